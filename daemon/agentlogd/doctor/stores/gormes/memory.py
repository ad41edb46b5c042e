"""The audit of `memory.db`."""

import os
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from agentlogd.core.units import format_count, format_duration, format_size
from agentlogd.doctor.database_checks import (
    check_for_stuck_writer,
    check_wal_size,
    checkpoint_commands,
)
from agentlogd.doctor.databases import query, wal_bytes, wal_file
from agentlogd.doctor.logs import tally
from agentlogd.doctor.model import Audit, after_backup
from agentlogd.doctor.processes import lock_holders
from agentlogd.doctor.stores.gormes import rules
from agentlogd.doctor.stores.gormes.turns import GIVEN_UP, SAME_TURN, WAITING, Memory, read_memory

DELETE_DUPLICATES = (
    f"DELETE FROM turns WHERE id NOT IN (SELECT min(id) FROM turns GROUP BY {SAME_TURN})"
)
QUEUE_AGAIN = (
    f"UPDATE turns SET extracted = {WAITING}, extraction_attempts = 0 WHERE extracted = {GIVEN_UP}"
)


def audit_memory(audit: Audit, path: Path, has_owner: bool) -> None:
    if not os.path.lexists(path):
        audit.summary["memory"] = f"no {path.name}"
        return
    audit.summary["memory"] = "unreadable"
    with audit.checking(path, "memory.db: integrity, duplicates, extractor, summaries, WAL"):
        memory = query(path, read_memory)
        check_for_stuck_writer(audit, path)
        _report(audit, path, memory)
    check_wal_size(audit, path)
    if not (has_owner or lock_holders(path, "POSIX", shared=True)) and (size := wal_bytes(path)):
        commands = checkpoint_commands(path)
        audit.flag(rules.WAL_LEFT_BEHIND, wal_file(path), 1, format_size(size), commands)


def _report(audit: Audit, path: Path, memory: Memory) -> None:
    def repair(statement: str) -> list[str]:
        return after_backup(path, "sqlite3", path, statement)

    groups = memory.duplicate_groups
    detail = (
        f"{memory.rows_in_duplicate_groups:,} rows in {format_count(groups, 'group')}, "
        f"{memory.extra_rows:,} extra"
    )
    audit.flag(rules.DUPLICATE_TURNS, path, groups, detail, repair(DELETE_DUPLICATES))
    waited = format_duration(time.time() - (memory.oldest_waiting or 0))
    audit.flag(rules.EXTRACTOR_BACKLOG, path, memory.backlog, f"the oldest for {waited}")
    errors = Counter(memory.dead_letter_errors)
    audit.flag(rules.DEAD_LETTERS, path, memory.dead_letters, tally(errors), repair(QUEUE_AGAIN))
    audit.flag(rules.PENDING_TURNS, path, memory.pending)
    audit.counts[str(path)] = asdict(memory) | {
        "dead_letter_errors": dict(errors),
        "extra_rows": memory.extra_rows,
        "worker_health": memory.worker_health,
        "wal_bytes": wal_bytes(path),
    }
    summaries = "1 summary" if memory.summaries == 1 else f"{memory.summaries or 0:,} summaries"
    audit.summary["memory"] = (
        f"{format_count(memory.turns, 'turn')} in {format_count(memory.sessions, 'session')}, "
        f"{summaries}; extractor {memory.worker_health}, {memory.backlog:,} waiting; "
        f"schema {memory.schema_version}"
    )
