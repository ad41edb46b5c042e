"""`history.db`. It outlives the agents' files, so no error is ever answered by dropping it."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agentlogd.core.damage import index_file, note_index_is_new
from agentlogd.core.errors import AgentlogdError, LockedError, NewerFormatError
from agentlogd.core.locks import POLL_SECONDS, locked
from agentlogd.core.storage import private_opener
from agentlogd.history.schema import APPLICATION_ID, FORMAT_VERSION, migrate, view_as_current

OLDEST_SQLITE = (3, 34)
PAGE_CACHE_KIB = 48 << 10
BUSY_SECONDS = 20.0
# These say nothing against the file.
ENVIRONMENT_FAULTS = (
    *("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM", "SQLITE_CANTOPEN", "SQLITE_READONLY"),
    "SQLITE_PERM",
)
# Rows come from another host of the archive, which has an alias, or from this machine.
THIS_MACHINE = ""


class DamagedIndexError(AgentlogdError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"{path} is damaged ({reason}), and was left as it is, since it may hold the only copy"
            " of deleted sessions",
            "Run `agentlogd index --repair`, which will move it aside and keep all that can be"
            " read, or restore it from a backup.",
        )


@contextmanager
def reading_index() -> Iterator[sqlite3.Connection]:
    """One consistent view, even where nothing can be written. A missing index is empty."""
    path = index_file()
    with explaining(path), ExitStack() as stack:
        database, version = _begin_reading(path, stack) if path.exists() else (None, 0)
        if database and version:
            view_as_current(database, version)
        else:
            database = stack.enter_context(closing(sqlite3.connect(":memory:")))
            migrate(database, 0)
        yield database


def _begin_reading(path: Path, stack: ExitStack) -> tuple[sqlite3.Connection, int]:
    """To read beside a writer, SQLite needs a -shm file, which it cannot always make.

    Then it must read without its locks, so writers are kept out. One that is at work already has
    made that file.
    """
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return _begin(path, "mode=rw", stack)
        except sqlite3.DatabaseError as error:
            if not is_environment_fault(error) or time.monotonic() > deadline:
                raise
        if _keep_writers_out(stack):
            has_wal = os.path.exists(wal := f"{path.resolve()}-wal") and os.path.getsize(wal)
            return _begin(path, "mode=ro&vfs=unix-none" if has_wal else "immutable=1", stack)
        time.sleep(POLL_SECONDS)


def _begin(path: Path, how: str, stack: ExitStack) -> tuple[sqlite3.Connection, int]:
    with ExitStack() as attempt:
        database = sqlite3.connect(f"{path.as_uri()}?{how}", uri=True, timeout=BUSY_SECONDS)
        attempt.callback(database.close)
        if "unix-none" in how:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # The -shm is then in memory.
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute("BEGIN")
        version = index_version(database, path)
        stack.push(attempt.pop_all())
    return database, version


def _keep_writers_out(stack: ExitStack) -> bool:
    try:
        with suppress(FileNotFoundError):
            lock = stack.enter_context(index_file().with_suffix(".lock").open("rb"))
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return False
    return True


def index_lock(wait_seconds: float) -> AbstractContextManager[None]:
    return locked(index_file().with_suffix(".lock"), "another update", wait_seconds=wait_seconds)


@contextmanager
def writing_index(wait_seconds: float) -> Iterator[sqlite3.Connection]:
    """The index, created if need be, with every other writer kept out. Commits on leaving."""
    path = index_file()
    with index_lock(wait_seconds), explaining(path):
        if not path.exists():
            os.close(private_opener(str(path), os.O_CREAT))
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as database:
            if not (version := index_version(database, path)):
                note_index_is_new()
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute(f"PRAGMA cache_size = -{PAGE_CACHE_KIB}")
            migrate(database, version)
            yield database
            database.commit()


def setting(database: sqlite3.Connection, name: str) -> str | None:
    row = database.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def save_setting(database: sqlite3.Connection, name: str, value: str) -> None:
    if setting(database, name) != value:
        database.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))


def index_version(database: sqlite3.Connection, path: Path) -> int:
    """0 for a file that has no tables yet."""
    is_ours, version, tables = database.execute(
        "SELECT application_id = ?, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version",
        (APPLICATION_ID,),
    ).fetchone()
    if tables and not is_ours:
        raise sqlite3.DatabaseError("it is not an index of agentlogd")
    if version > FORMAT_VERSION:
        raise NewerFormatError(path, version, FORMAT_VERSION)
    return int(version) if tables else 0


def require_sound(database: sqlite3.Connection, check: str = "quick_check") -> None:
    if database.execute(f"PRAGMA main.{check}(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")


def is_environment_fault(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(ENVIRONMENT_FAULTS)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into advice."""
    require_fit_sqlite()
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if isinstance(error, UnicodeDecodeError):  # SQLite's message has quoted a garbled schema.
            raise DamagedIndexError(path, "malformed database schema") from None
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise LockedError(f"another program holds {path}", "Close it and try again.") from error
        if is_environment_fault(error):
            next_step = "Check its permissions and the free disk space; nothing is lost meanwhile."
            raise AgentlogdError(f"cannot use {path}: {error}", next_step) from error
        if str(error) == "no such module: fts5":
            raise _unfit_sqlite("was built without FTS5") from None
        # The rest of the message may quote what is stored.
        reason = str(error).partition(" with text")[0].partition(" (")[0]
        raise DamagedIndexError(path, reason) from None


def require_fit_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise _unfit_sqlite(f"is version {sqlite3.sqlite_version}")


def _unfit_sqlite(fault: str) -> AgentlogdError:
    return AgentlogdError(
        f"the history needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later with FTS5,"
        f" and this Python's {fault}",
        "Install agentlogd with another Python.",
    )
