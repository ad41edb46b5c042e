"""The queries on `memory.db`, for every version of its schema."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlogd.doctor.databases import query_once, require_integrity, require_table
from agentlogd.doctor.logs import error_kind
from agentlogd.doctor.model import label
from agentlogd.doctor.stores.gormes.homes import MEMORY, find_homes
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.database import columns

WAITING, GIVEN_UP = 0, 2
BACKLOG_SECONDS = 1.0
SAME_TURN = "session_id, role, ts_unix, content"


@dataclass(frozen=True)
class Memory:
    schema_version: str
    turns: int
    sessions: int
    backlog: int
    oldest_waiting: float | None
    dead_letters: int
    dead_letter_errors: list[str]
    skipped: int
    pending: int
    duplicate_groups: int
    rows_in_duplicate_groups: int
    summaries: int | None  # None before the schema had them.

    @property
    def extra_rows(self) -> int:
        return self.rows_in_duplicate_groups - self.duplicate_groups

    @property
    def worker_health(self) -> str:
        return "degraded" if self.dead_letters else "backlog" if self.backlog else "idle"


class _Conditions:
    """SQL for kinds of turn. A column that the schema lacks stands as the value it implies."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.columns = require_table(connection, "turns")
        status = self.column("memory_sync_status", "'ready'")
        from_chat = f"{self.column('cron', '0')} = 0"
        extractable = f"{from_chat} AND {status} = 'ready' AND {self.column('extracted', 'NULL')}"
        self.backlog = f"{extractable} = {WAITING}"
        self.dead = f"{extractable} = {GIVEN_UP}"
        self.skipped = f"{from_chat} AND {status} = 'skipped'"
        self.pending = f"{status} = 'pending'"

    def column(self, name: str, implied: str) -> str:
        return name if name in self.columns else implied


def _count(connection: sqlite3.Connection, condition: str = "1", table: str = "turns") -> int:
    return int(connection.execute(f"SELECT count(*) FROM {table} WHERE {condition}").fetchone()[0])


def read_memory(connection: sqlite3.Connection) -> Memory:
    require_integrity(connection)
    where = _Conditions(connection)
    ask = connection.execute
    # Narrowing by the index first keeps SQLite from sorting the text of every turn.
    groups, rows = ask(
        f"""SELECT count(*), total(copies) FROM (
            SELECT count(*) AS copies FROM turns WHERE (session_id, ts_unix) IN (
                SELECT session_id, ts_unix FROM turns GROUP BY 1, 2, role HAVING count(*) > 1)
            GROUP BY {SAME_TURN} HAVING copies > 1)"""
    ).fetchone()
    errors = ask(f"SELECT {where.column('extraction_error', 'NULL')} FROM turns WHERE {where.dead}")
    error_kinds = [error_kind(error) for (error,) in errors]
    version = None
    if columns(connection, "schema_meta"):
        (version,) = ask("SELECT max(v) FROM schema_meta WHERE k = 'version'").fetchone()
    summaries = "goncho_session_summaries"
    return Memory(
        schema_version=label(version),
        turns=_count(connection),
        sessions=ask("SELECT count(DISTINCT session_id) FROM turns").fetchone()[0],
        backlog=_count(connection, where.backlog),
        oldest_waiting=ask(
            f"SELECT min(CAST(ts_unix AS INTEGER)) FROM turns WHERE {where.backlog}"
        ).fetchone()[0],
        dead_letters=len(error_kinds),
        dead_letter_errors=error_kinds,
        skipped=_count(connection, where.skipped),
        pending=_count(connection, where.pending),
        duplicate_groups=groups,
        rows_in_duplicate_groups=int(rows),
        summaries=_count(connection, table=summaries) if columns(connection, summaries) else None,
    )


def backlogs(folders: list[Path]) -> dict[str, int]:
    """Turns that wait for the extractor, by profile. What cannot be read cheaply is left out."""

    def count_backlog(connection: sqlite3.Connection) -> int:
        return _count(connection, _Conditions(connection).backlog)

    found: dict[str, int] = {}
    for home in find_homes(folders):
        with suppress(OSError, UnreadableError):
            turns = query_once(home.path / MEMORY, count_backlog, BACKLOG_SECONDS, may_copy=False)
            profile = home.profile.encode(errors="replace").decode()  # Fit for a metric's label.
            found[profile] = found.get(profile, 0) + turns
    return found
