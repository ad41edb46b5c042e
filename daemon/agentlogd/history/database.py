"""`history.db`. It outlives the agents' files, so no error is ever answered by dropping it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError, LockedError, NewerFormatError
from agentlogd.core.locks import locked
from agentlogd.core.storage import private_opener
from agentlogd.history.schema import APPLICATION_ID, FORMAT_VERSION, migrate, view_as_current

PAGE_CACHE_KIB = 48 << 10
BUSY_SECONDS = 20.0
# These say nothing against the file.
ENVIRONMENT_FAULTS = (
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_NOMEM",
    "SQLITE_CANTOPEN",
    "SQLITE_READONLY",
)
# Rows come from another host of the archive, which has an alias, or from this machine.
THIS_MACHINE = ""


def index_file() -> Path:
    return paths.data_folder() / "history.db"


@contextmanager
def reading_index() -> Iterator[sqlite3.Connection]:
    """One consistent view, which no writer holds up. An index that is not there is empty."""
    path = index_file()
    with _explaining(path):
        if path.exists():
            with closing(sqlite3.connect(path, BUSY_SECONDS)) as database:
                database.execute("PRAGMA temp_store = MEMORY")
                database.execute("BEGIN")
                if version := _version(database, path):
                    view_as_current(database, version)
                    yield database
                    return
        with closing(sqlite3.connect(":memory:")) as database:
            migrate(database, 0)
            yield database


@contextmanager
def writing_index(wait_seconds: float) -> Iterator[sqlite3.Connection]:
    """The index, created if need be, with every other writer kept out. Commits on leaving."""
    path = index_file()
    lock = locked(path.with_suffix(".lock"), "another update", wait_seconds=wait_seconds)
    with lock, _explaining(path):
        if not path.exists():
            os.close(private_opener(str(path), os.O_CREAT))
        with closing(sqlite3.connect(path, BUSY_SECONDS)) as database:
            version = _version(database, path)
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


def _version(database: sqlite3.Connection, path: Path) -> int:
    """0 for a file that has no tables yet."""
    is_ours, version, tables = database.execute(
        "SELECT application_id = ?, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version",
        (APPLICATION_ID,),
    ).fetchone()
    if version > FORMAT_VERSION:
        raise NewerFormatError(path, version, FORMAT_VERSION)
    if tables and not is_ours:
        raise sqlite3.DatabaseError("it is not an index of agentlogd")
    return int(version) if tables else 0


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            raise LockedError(f"another program holds {path}", "Close it and try again.") from error
        if name.startswith(ENVIRONMENT_FAULTS):
            next_step = "Check its permissions and the free disk space; nothing is lost meanwhile."
            raise AgentlogdError(f"cannot use {path}: {error}", next_step) from error
        raise AgentlogdError(
            f"{path} is damaged ({error}), and was left as it is, since it may hold the only copy"
            " of deleted sessions",
            "Restore it from a backup. Or move it aside, with its -wal and -shm files, and run"
            " `agentlogd index` to index what the log and the agents still have.",
        ) from error
