"""How far each source has been read, as a table in the cache or in the index.

The table names no path, session or project, so an excluded or forgotten one leaves nothing
readable in it: a row is found by the hash of its path, and its checkpoint is masked with the path.
"""

import sqlite3
from collections.abc import Iterable
from hashlib import blake2b

from agentlogd.core.storage import mask
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.discovery import Source

# The index has such a table too, in a schema of its own.
SCHEMA = """
CREATE TABLE checkpoints (
    provider TEXT NOT NULL,
    source INTEGER NOT NULL,
    reader_version INTEGER NOT NULL,
    stamp TEXT NOT NULL,
    bytes_read INTEGER NOT NULL,
    checkpoint BLOB NOT NULL,
    PRIMARY KEY (source, provider)
);
CREATE INDEX checkpoint_stamps ON checkpoints (provider, reader_version, source, stamp);
"""


def source_key(path: str) -> int:
    digest = blake2b(path.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _unread(source: Source, bytes_read: int) -> int:
    return source.size - bytes_read if bytes_read <= source.size else source.size


class Checkpoints:
    """One agent's rows. Those of another version of its reader count as absent."""

    def __init__(self, database: sqlite3.Connection, agent: Agent) -> None:
        self._database = database
        self._provider = agent.name
        self._version = agent.version

    def sweep(self, sources: Iterable[Source]) -> list[Source]:
        """Those of all the agent's sources that have changed. Rows of others are dropped."""
        query = "SELECT source, stamp FROM checkpoints WHERE provider = ? AND reader_version = ?"
        stamps = dict(self._database.execute(query, (self._provider, self._version)))
        changed = [
            source
            for source in sources
            if stamps.pop(source_key(source.path), None) != source.stamp
        ]
        if stamps:
            self._database.executemany(
                "DELETE FROM checkpoints WHERE source = ? AND provider = ?",
                [(key, self._provider) for key in stamps],
            )
        return changed

    def has_changed(self, source: Source) -> bool:
        return self._row(source)[0] != source.stamp

    def has_any(self, keys: Iterable[int]) -> bool:
        query = "SELECT 1 FROM checkpoints WHERE source = ? AND provider = ?"
        return any(self._database.execute(query, (key, self._provider)).fetchone() for key in keys)

    def unread_bytes(self, source: Source) -> int:
        return _unread(source, self._row(source)[1])

    def with_unread_bytes(self, sources: list[Source]) -> list[tuple[Source, int]]:
        """In one query, however many they are."""
        keys = [source_key(source.path) for source in sources]
        query = (
            "SELECT source, bytes_read FROM json_each(?) CROSS JOIN checkpoints ON source = value"
            " WHERE provider = ? AND reader_version = ?"
        )
        read = dict(self._database.execute(query, (str(keys), self._provider, self._version)))
        return [(s, _unread(s, read.get(key, 0))) for s, key in zip(sources, keys, strict=True)]

    def load(self, source: Source) -> bytes:
        return mask(self._row(source)[2], source.path)

    def save(self, source: Source, checkpoint: bytes, remaining_bytes: int, final: bool) -> None:
        """Unless it is `final`, the source goes on counting as changed."""
        self._database.execute(
            "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)",
            (
                self._provider,
                source_key(source.path),
                self._version,
                source.stamp if final else "",
                max(source.size - remaining_bytes, 0),
                mask(checkpoint, source.path),
            ),
        )

    def clear(self) -> None:
        self._database.execute("DELETE FROM checkpoints WHERE provider = ?", (self._provider,))

    def _row(self, source: Source) -> tuple[str, int, bytes]:
        row: tuple[str, int, bytes] | None = self._database.execute(
            "SELECT stamp, bytes_read, checkpoint FROM checkpoints"
            " WHERE source = ? AND provider = ? AND reader_version = ?",
            (source_key(source.path), self._provider, self._version),
        ).fetchone()
        return row or ("", 0, b"")
