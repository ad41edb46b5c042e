"""Adding one machine's sessions, steps and usage. Adding anything twice is harmless."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import Struct

from agentlogd.core import projects
from agentlogd.log.record import ID_BYTES, MAX_NAME_CHARACTERS, MAX_VALUE_CHARACTERS
from agentlogd.privacy.forgotten import forgotten_ids
from agentlogd.privacy.verdict import Privacy
from agentlogd.sources.checkpoints import Checkpoints
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.events import Origin

COMMIT_SECONDS = 5.0

Row = tuple[Any, ...]


class StoredOrigin(Struct, frozen=True, array_like=True):
    """An origin as it is stored: redacted, and with the names of its project."""

    session_id: str
    cwd: str | None
    project_hash: str | None
    project: str | None
    repo: str | None
    model: str | None
    parent_session_id: str | None


def stored_origin(origin: Origin, privacy: Privacy, repo: str | None) -> StoredOrigin:
    def clean(name: str | None, limit: int = MAX_NAME_CHARACTERS) -> str | None:
        return name and privacy.redact(name.encode(errors="replace").decode(), limit)

    cwd = clean(origin.cwd, MAX_VALUE_CHARACTERS)
    project = cwd and projects.folder_name(cwd)
    return StoredOrigin(
        origin.session_id.encode(errors="replace").decode(),
        cwd,
        origin.project_hash,
        project,
        clean(repo),
        clean(origin.model),
        origin.parent_session_id,
    )


def short_key(record_id: str) -> int:
    """The first 63 bits of an id in hexadecimal, which SQLite stores and compares cheaply."""
    return int(record_id[:16], 16) >> 1


def id_of_key(key: int) -> bytes:
    """An id of which `key` is the short key."""
    return (key << 1).to_bytes(8).ljust(ID_BYTES, b"\0")


class IndexWriter:
    def __init__(self, database: sqlite3.Connection, alias: str, host: str) -> None:
        self.database = database
        self.alias = alias
        self.host = host
        self.warnings: list[str] = []
        # Whether a message with anything redacted is taken anew, since the rules may have erred.
        self.redacts_anew = False
        database.execute("INSERT OR IGNORE INTO feeds (name) VALUES (?)", (alias,))
        query = "SELECT id FROM feeds WHERE name = ?"
        self.machine: int = database.execute(query, (alias,)).fetchone()[0]
        self._committed_at = time.monotonic()
        self._forgotten_keys = {short_key(identity.hex()) for identity in forgotten_ids()}

    def checkpoints(self, agent: Agent, part: str) -> Checkpoints:
        return Checkpoints(
            self.database, replace(agent, name=f"{self.machine}/{agent.name}/{part}")
        )

    def drop_checkpoints(self) -> None:
        statement = "DELETE FROM checkpoints WHERE provider GLOB ?"
        self.database.execute(statement, (f"{self.machine}/*",))

    def commit_now_and_then(
        self, first: Callable[[sqlite3.Connection], None] | None = None
    ) -> None:
        """Call where the rows and the checkpoints agree. `first` goes before each commit."""
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            if first:
                first(self.database)
            self.database.commit()
            self._committed_at = time.monotonic()

    def cannot_read(self, path: str, reason: str) -> None:
        self.warnings.append(f"{path.encode(errors='replace').decode()}: cannot be read: {reason}")

    def find_session(self, provider: str, session_id: str) -> int:
        """Its row, or 0."""
        query = "SELECT id FROM sessions WHERE session_id = ? AND provider = ? AND feed = ?"
        found = self.database.execute(query, (session_id, provider, self.machine)).fetchone()
        return int(found[0]) if found else 0

    def session(self, provider: str, origin: StoredOrigin, host: str | None = None) -> int:
        """The row of a session that is about to change. The first value of each fact stands.

        Only the log, which names the `host`, can correct what the first folder is called.
        """
        renames = "?10 IS NOT NULL AND ifnull(cwd, excluded.cwd) = excluded.cwd"
        self.database.execute(
            "INSERT INTO sessions"
            " (feed, provider, host, session_id, cwd, project, repo, model, parent_session_id)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session_id, provider, feed)"
            " DO UPDATE SET cwd = ifnull(cwd, excluded.cwd), host = ifnull(?10, host),"
            f" project = iif(project IS NULL OR {renames}, excluded.project, project),"
            f" repo = iif(repo IS NULL OR {renames}, excluded.repo, repo),"
            " model = ifnull(model, excluded.model),"
            " parent_session_id = ifnull(parent_session_id, excluded.parent_session_id)",
            (
                *(self.machine, provider, host or self.host, origin.session_id, origin.cwd),
                *(origin.project, origin.repo, origin.model, origin.parent_session_id, host),
            ),
        )
        row = self.find_session(provider, origin.session_id)
        self.database.execute("INSERT OR IGNORE INTO stale VALUES (?)", (row,))
        if origin.cwd or origin.project_hash:
            where = (row, origin.cwd or "", origin.project_hash or "")
            self.database.execute("INSERT OR IGNORE INTO places VALUES (?, ?, ?)", where)
        return row

    def add_facts(
        self,
        session: int,
        origin: StoredOrigin,
        title: str | None,
        start: str | None,
        subagent: bool,
    ) -> None:
        self.database.execute(
            "UPDATE sessions SET given_title = ifnull(?, given_title), model = ifnull(?, model),"
            " given_start = ifnull(?, given_start), given_subagent = given_subagent OR ?"
            " WHERE id = ?",
            (title, origin.model, start, subagent, session),
        )

    def add_messages(self, rows: list[Row]) -> None:
        """The first sighting stands, but an original replaces a copy, and a memory its past."""
        if self._forgotten_keys:
            rows = [row for row in rows if row[1] not in self._forgotten_keys]
        self.database.executemany(
            "INSERT INTO steps (session, key, ts, subagent, role, text, copied, feed)"
            f" VALUES (?, ?, ?, ?, ?, ?, ?, {self.machine}) ON CONFLICT (key, feed) DO UPDATE"
            " SET session = excluded.session, ts = excluded.ts, subagent = excluded.subagent,"
            " text = excluded.text, copied = excluded.copied"
            " WHERE copied > excluded.copied OR (role = 'memory' AND text != excluded.text)"
            + " OR (session = excluded.session AND instr(text, '[REDACTED:'))"
            * self.redacts_anew,
            rows,
        )
        # Not every agent says what a session was copied from, and `forget` has to know.
        self.database.executemany(
            "UPDATE sessions SET parent_session_id = ("
            " SELECT source.session_id FROM steps JOIN sessions AS source ON source.id = session"
            f" WHERE key = ?2 AND steps.feed = {self.machine} AND NOT copied AND session != ?1"
            ") WHERE id = ?1 AND parent_session_id IS NULL",
            [(session, key) for session, key, *_, copied in rows if copied],
        )

    def retract_messages(self, keys: list[int]) -> None:
        where = f"WHERE key = ? AND feed = {self.machine} AND role != 'call'"
        for statement in ("INSERT OR IGNORE INTO stale SELECT session FROM", "DELETE FROM"):
            self.database.executemany(f"{statement} steps {where}", [(key,) for key in keys])

    def add_calls(self, rows: list[Row]) -> None:
        """The log's latest word stands, since `--all` corrects records."""
        columns = (
            "session, key, ts, subagent, tool, status, reason, background, exit_code, duration_ms,"
            " ended_at, approximate, lines_added, lines_removed,"
            " text, query, files, error, subject, skill_name, mcp_server, branch,"
            " tool_call_id, parent_call_id, cwd, repo, workdir, search_root"
        )
        self.database.executemany(
            f"INSERT INTO steps ({columns}, role, feed)"
            f" VALUES ({'?, ' * 28} 'call', {self.machine})"
            f" ON CONFLICT (key, feed) DO UPDATE {_replacing(columns)}",
            rows,
        )

    def add_usage(self, rows: list[Row]) -> None:
        """The id of a series' record names a total. If it is known, all that growth is counted."""
        tokens = "input, cache_read, cache_write, output, reasoning"
        columns = (
            f"session, key, ts, model, series, {tokens},"
            " cache_write_1h, reported_cost_usd, tier, project, repo, branch"
        )
        self.database.executemany(
            f"INSERT INTO usage ({columns}, feed) VALUES ({'?, ' * 16} {self.machine})"
            f" ON CONFLICT (key, feed) DO UPDATE {_replacing(columns)}"
            f" AND (series IS NULL OR ({tokens}) = ({_excluded(tokens)}))",
            rows,
        )


@cache
def _excluded(columns: str) -> str:
    return ", ".join(f"excluded.{name}" for name in columns.split(", "))


@cache
def _replacing(columns: str) -> str:
    new = _excluded(columns)
    return f"SET ({columns}) = ({new}) WHERE ({columns}) IS NOT ({new})"
