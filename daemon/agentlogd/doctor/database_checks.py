"""Checks that suit any program's SQLite database."""

import time
from pathlib import Path

from agentlogd.core.units import format_size
from agentlogd.doctor.databases import wal_bytes, wal_file
from agentlogd.doctor.model import LOCKED, Audit, Concern, Fix, Rule, Severity, after_backup
from agentlogd.doctor.processes import describe, lock_holders

# SQLite folds a WAL in at about 4 MB, unless a reader never lets go.
LARGE_WAL_BYTES = 64 << 20
WRITER_PATIENCE_SECONDS = 1.5
POLL_SECONDS = 0.05

WAL_LARGE = Rule(
    "wal_large",
    Severity.WARNING,
    Concern.RUNTIME,
    "the write-ahead log is not being folded into the database",
    Fix.APPROVAL,
    "Stop the program, back the database up, and checkpoint it. Never delete a WAL.",
)


def checkpoint_commands(path: Path) -> list[str]:
    return after_backup(path, "sqlite3", path, "PRAGMA wal_checkpoint(TRUNCATE)")


def check_wal_size(audit: Audit, path: Path) -> None:
    if (size := wal_bytes(path)) > LARGE_WAL_BYTES:
        audit.flag(WAL_LARGE, wal_file(path), 1, format_size(size), checkpoint_commands(path))


def check_for_stuck_writer(audit: Audit, path: Path) -> None:
    """Reading without locks can get past a writer that keeps the file's own program out."""
    deadline = time.monotonic() + WRITER_PATIENCE_SECONDS
    writers = set(lock_holders(path, "POSIX"))
    while writers and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        writers &= set(lock_holders(path, "POSIX"))
    if writers:
        audit.flag(LOCKED, path, detail=f"{describe(sorted(writers))} holds a write lock")
