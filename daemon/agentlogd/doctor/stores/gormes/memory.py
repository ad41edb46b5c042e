"""What `memory.db` holds, for every version of its schema. The daemon imports this."""

import sqlite3
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from agentlogd.core.units import format_count, format_duration
from agentlogd.doctor.databases import query_once, require_integrity, require_table, wal_bytes
from agentlogd.doctor.findings import Area, Fix, StoreReport, after_backup, label
from agentlogd.doctor.logs import breakdown, error_kind
from agentlogd.doctor.stores.gormes.homes import find_homes
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.database import columns
from agentlogd_exporters.gormes import MEMORY

WAITING, GIVEN_UP = 0, 2
BACKLOG_SECONDS = 1.0
SAME_TURN = "session_id, role, ts_unix, content"

DELETE_DUPLICATES = (
    f"DELETE FROM turns WHERE id NOT IN (SELECT min(id) FROM turns GROUP BY {SAME_TURN})"
)
QUEUE_AGAIN = (
    f"UPDATE turns SET extracted = {WAITING}, extraction_attempts = 0 WHERE extracted = {GIVEN_UP}"
)

DUPLICATE_TURNS = Area.QUALITY.warning(
    "duplicate_turns",
    "turns are stored more than once",
    Fix.APPROVAL,
    "Upgrade Gormes, or more will come. To keep the first of each group: stop Gormes, back up, "
    "and delete the rest.",
)
EXTRACTOR_BACKLOG = Area.RUNTIME.warning(
    "extractor_backlog",
    "turns wait for the memory extractor",
    Fix.CODE,
    "It works only while Gormes runs. If the number does not fall, check its model.",
)
DEAD_LETTERS = Area.QUALITY.warning(
    "dead_letters",
    "the memory extractor has given up on turns",
    Fix.APPROVAL,
    "Correct the cause. Then stop Gormes, back up, and queue them again.",
)
PENDING_TURNS = Area.QUALITY.warning(
    "pending_turns",
    "turns were begun and never finalized",
    Fix.DATA,
    "Unless a reply is being written now, Gormes died mid-turn. Send the prompt again.",
)


@dataclass(frozen=True)
class MemoryFigures:
    schema_version: str
    turns: int
    sessions: int
    backlog: int
    oldest_waiting: float | None
    dead_letters: int
    dead_letter_errors: list[str]
    skipped: int
    pending_times: list[object]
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


def read_memory(connection: sqlite3.Connection) -> MemoryFigures:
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
    return MemoryFigures(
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
        pending_times=[at for (at,) in ask(f"SELECT ts_unix FROM turns WHERE {where.pending}")],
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


def report_memory(report: StoreReport, path: Path, memory: MemoryFigures) -> None:
    def repair(statement: str) -> list[str]:
        return after_backup(path, "sqlite3", path, statement)

    groups = memory.duplicate_groups
    detail = (
        f"{memory.rows_in_duplicate_groups:,} rows in {format_count(groups, 'group')}, "
        f"{memory.extra_rows:,} extra"
    )
    report.flag(DUPLICATE_TURNS, path, groups, detail, repair(DELETE_DUPLICATES))
    waited = format_duration(time.time() - (memory.oldest_waiting or 0))
    report.flag(EXTRACTOR_BACKLOG, path, memory.backlog, f"the oldest for {waited}")
    errors = Counter(memory.dead_letter_errors)
    report.flag(DEAD_LETTERS, path, memory.dead_letters, breakdown(errors), repair(QUEUE_AGAIN))
    report.flag(PENDING_TURNS, path, sum(map(report.counts_event, memory.pending_times)))
    figures = asdict(memory)
    figures["pending"] = len(figures.pop("pending_times"))
    report.counts[str(path)] = figures | {
        "dead_letter_errors": dict(errors),
        "extra_rows": memory.extra_rows,
        "worker_health": memory.worker_health,
        "wal_bytes": wal_bytes(path),
    }
    summaries = "1 summary" if memory.summaries == 1 else f"{memory.summaries or 0:,} summaries"
    report.summary["memory"] = (
        f"{format_count(memory.turns, 'turn')} in {format_count(memory.sessions, 'session')}, "
        f"{summaries}; extractor {memory.worker_health}, {memory.backlog:,} waiting; "
        f"schema {memory.schema_version}"
    )
