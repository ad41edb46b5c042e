"""One provider's rows in the cache, apart from its checkpoints."""

import os
import sqlite3
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import msgspec

from agentlogd.export.checkpoints import source_key
from agentlogd.export.totals import NO_TOTAL, Total
from agentlogd_exporters import PROVIDERS

# A counter's name and its two labels.
CounterKey = tuple[str, str, str]


class FileState(NamedTuple):
    inode: str  # As text, since an inode number need not fit SQLite's integers.
    length: int


class ProviderState(msgspec.Struct):
    # Changes whenever the checkpoints are dropped, which voids all reading done ahead of time.
    generation: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    selection: str = ""
    # The digest of a sweep's listing, once all of it has been read and nothing else since.
    fully_read: str = ""
    held_serial: int = 0
    has_unmatched_old_lines: bool = False


class Tables:
    def __init__(self, database: sqlite3.Connection, provider: str) -> None:
        self._database = database
        self._provider = provider
        self._number = PROVIDERS.index(provider)  # Shorter, in the one table that gets large.

    def state(self) -> ProviderState | None:
        row = self._select("SELECT state FROM providers WHERE provider = ?").fetchone()
        try:
            return msgspec.json.decode(row[0], type=ProviderState) if row else None
        except (msgspec.DecodeError, TypeError, UnicodeError):
            return None

    def save_state(self, state: ProviderState) -> None:
        if state != self.state():
            self._replace("providers", [(msgspec.json.encode(state),)])

    def files(self) -> dict[str, FileState]:
        rows = self._select("SELECT name, inode, length FROM files WHERE provider = ?")
        return {name: FileState(inode, length) for name, inode, length in rows}

    def save_file(self, name: str, state: FileState) -> None:
        self._replace("files", [(name, *state)])

    def drop_file(self, name: str) -> None:
        self._select("DELETE FROM files WHERE provider = ? AND name = ?", name)

    def known(self, ids: Iterable[bytes]) -> set[bytes]:
        ids = [*ids]
        return self._known(ids, _in_order(ids))

    def add_ids(self, ids: Iterable[bytes]) -> set[bytes]:
        """Returns those that were known already."""
        if not (ids := [*ids]):
            return set()
        values = (self._number, keys := _in_order(ids))
        with suppress(sqlite3.IntegrityError):  # Which undoes the statement, and nothing more.
            self._database.execute("INSERT INTO ids SELECT value, ? FROM json_each(?)", values)
            return set()
        known = self._known(ids, keys)
        self._database.execute(
            "INSERT OR IGNORE INTO ids SELECT value, ? FROM json_each(?)", values
        )
        return known

    def _known(self, ids: list[bytes], keys: str) -> set[bytes]:
        query = "SELECT value FROM json_each(?) CROSS JOIN ids ON ids.id = value"
        found = {key for (key,) in self._database.execute(query, (keys,))}
        return {*compress(ids, map(found.__contains__, _keys(ids)))} if found else set()

    def total(self, series: bytes) -> Total:
        query = "SELECT counts FROM totals WHERE provider = ? AND series = ?"
        row = self._select(query, series).fetchone()
        # The first release stored only the tokens.
        return (*msgspec.msgpack.decode(row[0]), 0, 0)[: len(NO_TOTAL)] if row else NO_TOTAL

    def save_totals(self, totals: dict[bytes, Total]) -> None:
        rows = [(series, msgspec.msgpack.encode(totals[series])) for series in sorted(totals)]
        self._replace("totals", rows)

    def counters(self) -> dict[CounterKey, float]:
        rows = self._select("SELECT name, first, second, value FROM counters WHERE provider = ?")
        return {(name, first, second): value for name, first, second, value in rows}

    def add_to_counters(self, amounts: Counter[CounterKey]) -> None:
        self._database.executemany(
            "INSERT INTO counters VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (provider, name, first, second)"
            " DO UPDATE SET value = value + excluded.value",
            [(self._provider, *key, float(amount)) for key, amount in amounts.items() if amount],
        )

    def drop_counters_before(self, name: str, first: str) -> None:
        self._select(
            "DELETE FROM counters WHERE provider = ? AND name = ? AND first < ?", name, first
        )

    def note_unknown_files(self, paths: list[str]) -> list[str]:
        """Those of `paths` that had not been noted before."""
        noted = {
            row[0] for row in self._select("SELECT file FROM unknown_files WHERE provider = ?")
        }
        new = [path for path in paths if source_key(path) not in noted]
        self._replace("unknown_files", [(source_key(path),) for path in new])
        return new

    def clear(self) -> None:
        self._database.execute("DELETE FROM ids WHERE provider = ?", (self._number,))
        for table in ("providers", "files", "totals", "counters", "unknown_files"):
            self._select(f"DELETE FROM {table} WHERE provider = ?")

    def _select(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(statement, (self._provider, *values))

    def _replace(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        if rows:
            statement = f"INSERT OR REPLACE INTO {table} VALUES (?{', ?' * len(rows[0])})"
            self._database.executemany(statement, [(self._provider, *row) for row in rows])


def _keys(ids: Iterable[bytes]) -> tuple[int, ...]:
    """The first 64 bits of each id: integer keys make the table twice as fast."""
    data = b"".join(ids)
    return struct.unpack(f"<{len(data) // 8}q", data)[::2]


def _in_order(ids: Iterable[bytes]) -> str:
    """Their keys as JSON. In this order, each page of the table is visited once."""
    return msgspec.json.encode(sorted(_keys(ids))).decode()
