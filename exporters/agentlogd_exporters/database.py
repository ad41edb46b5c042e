"""Reading another program's SQLite database, which may be live, without leaving a trace."""

import os
import shutil
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.discovery import WAL_SUFFIX, stat_source

SHM_SUFFIX = "-shm"
BUSY_TIMEOUT_SECONDS = 0.2
# File times advance in ticks. A write within the same tick as the last one would not show.
CLOCK_TICK_SECONDS = 0.02
PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", "SQLITE_READONLY")


@contextmanager
def read_database(path: str, *, may_copy: bool = True) -> Iterator[sqlite3.Connection]:
    """A read-only connection inside one transaction. Fetch a bounded batch, then leave.

    Raises BusyError or UnreadableError in place of SQLite's errors, possibly only on leaving: use
    nothing that was read until then. Never open the same file by other means meanwhile, since
    closing any descriptor drops SQLite's locks.
    """
    path = os.path.realpath(path)  # SQLite keeps its side files beside the target of a link.
    info = os.stat(path)
    if not stat.S_ISREG(info.st_mode):
        raise UnreadableError("not a regular file")
    # Without a -shm file there may be no locks, and then only the stamp shows a torn read. The
    # wait also lets a writer finish closing, which removes the -shm before the WAL.
    if not os.path.exists(path + SHM_SUFFIX):
        age = time.time() - info.st_mtime
        time.sleep(CLOCK_TICK_SECONDS - age if 0 <= age < CLOCK_TICK_SECONDS else 0)
    before = _stamp(path)
    with ExitStack() as stack:
        uri, takes_locks = _choose_uri(path, may_copy, stack)
        try:
            connection = sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS)
            with closing(connection):
                connection.text_factory = partial(str, encoding="utf-8", errors="replace")
                connection.execute("BEGIN")
                yield connection
        except (sqlite3.Error, UnicodeError, UnreadableError) as error:
            name = getattr(error, "sqlite_errorname", type(error).__name__)
            if name.startswith(PASSING_FAULTS) or _stamp(path) != before:
                raise BusyError("the database is locked or changing") from error
            if isinstance(error, UnreadableError):
                raise
            raise UnreadableError(f"SQLite cannot read it: {_describe(error)}") from error
    if not takes_locks and _stamp(path) != before:
        raise BusyError("the database changed while it was read")


def _stamp(path: str) -> str:
    return stat_source("", path, is_database=True).stamp


def _choose_uri(path: str, may_copy: bool, stack: ExitStack) -> tuple[str, bool]:
    """How to open the database, and whether SQLite's locks then keep the view consistent."""
    uri = Path(path).as_uri()
    try:
        wal_bytes = os.stat(path + WAL_SUFFIX).st_size
    except FileNotFoundError:
        wal_bytes = None
    if wal_bytes is not None and os.path.exists(path + SHM_SUFFIX):
        return uri + "?mode=ro&readonly_shm=1", True
    if not wal_bytes:
        if os.path.exists(path + "-journal"):
            return uri + "?mode=ro", True
        # With plain mode=ro, SQLite would leave a new -wal and -shm behind.
        return uri + "?immutable=1", False
    if not may_copy:
        raise BusyError("the database has a WAL but no -shm file")
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agentlogd-")), "copy.db")
    try:
        shutil.copyfile(path + WAL_SUFFIX, f"{copy}{WAL_SUFFIX}")
    except FileNotFoundError as error:
        raise BusyError("the database is being closed") from error
    shutil.copyfile(path, copy)
    return copy.as_uri() + "?mode=ro", False


def _describe(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "its schema is not valid text"
    # Of a garbled schema SQLite goes on to quote the bytes, which can be anything.
    return str(error).partition(" (")[0]


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    """The names of a table's columns; empty if there is no such table."""
    return {row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}
