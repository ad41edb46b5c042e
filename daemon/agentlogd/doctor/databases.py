"""Asking another program's SQLite database within a time limit, and checking its WAL."""

import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from agentlogd.core.units import format_size
from agentlogd.doctor.findings import Area, Fix, StoreReport, after_backup
from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.database import columns, read_database

T = TypeVar("T")

ATTEMPTS = 4
RETRY_SECONDS = 0.1
QUICK_SECONDS = 1.0
# A sound database is read much faster than this, even on a busy machine.
BASE_SECONDS = 5.0
SLOWEST_BYTES_PER_SECOND = 5e6
STEPS_BETWEEN_LOOKS_AT_THE_CLOCK = 10_000

# SQLite folds a WAL in at about 4 MB, unless a reader never lets go.
LARGE_WAL_BYTES = 64 << 20

WAL_LARGE = Area.RUNTIME.warning(
    "wal_large",
    "the write-ahead log is not being folded into the database",
    Fix.APPROVAL,
    "Stop the program, back the database up, and checkpoint it. Never delete a WAL.",
)


def query(path: Path, ask: Callable[[sqlite3.Connection], T]) -> T:
    """What `ask` gets from one consistent view. Raises OSError, BusyError or UnreadableError."""
    seconds = BASE_SECONDS + (path.stat().st_size + wal_bytes(path)) / SLOWEST_BYTES_PER_SECOND
    for _ in range(ATTEMPTS - 1):
        started = time.monotonic()
        try:
            return query_once(path, ask, seconds)
        except UnreadableError as error:
            # A writer that closes just as we open can make a sound database fail, but at once.
            if not isinstance(error, BusyError) and time.monotonic() - started > QUICK_SECONDS:
                raise
            time.sleep(RETRY_SECONDS)
    return query_once(path, ask, seconds)


def query_once(
    path: Path, ask: Callable[[sqlite3.Connection], T], seconds: float, *, may_copy: bool = True
) -> T:
    deadline = time.monotonic() + seconds
    try:
        with read_database(str(path), may_copy=may_copy) as connection:
            connection.set_progress_handler(
                lambda: time.monotonic() > deadline, STEPS_BETWEEN_LOOKS_AT_THE_CLOCK
            )
            return ask(connection)
    except BusyError:
        raise
    except UnreadableError as error:
        if time.monotonic() > deadline:
            raise UnreadableError(f"a query did not end within {seconds:.0f} s") from error
        raise


def require_integrity(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise UnreadableError("it fails SQLite's integrity check")


def require_table(connection: sqlite3.Connection, table: str) -> set[str]:
    """The table's columns."""
    if not (names := columns(connection, table)):
        raise UnreadableError(f"it has no {table} table")
    return names


def wal_file(path: Path) -> Path:
    """SQLite keeps it beside the target of a link."""
    return Path(f"{path.resolve() if path.is_symlink() else path}-wal")


def wal_bytes(path: Path) -> int:
    try:
        return wal_file(path).stat().st_size
    except (OSError, RuntimeError):  # The second is a loop of links.
        return 0


def checkpoint_commands(path: Path) -> list[str]:
    return after_backup(path, "sqlite3", path, "PRAGMA wal_checkpoint(TRUNCATE)")


def check_wal_size(report: StoreReport, path: Path) -> None:
    if (size := wal_bytes(path)) > LARGE_WAL_BYTES:
        report.flag(WAL_LARGE, wal_file(path), 1, format_size(size), checkpoint_commands(path))
