"""The SQLite cache of a log: opening it, and throwing it away when it cannot be trusted."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd.core.storage import private_opener
from agentlogd.export import checkpoints
from agentlogd.export.folder import LogFolder
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.database import read_database

FORMAT_VERSION = 1
APPLICATION_ID = 0x616C6763
PAGE_CACHE_KIB = 48 << 10
# These say nothing against the file: throwing it away would not help.
ENVIRONMENT_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM", "SQLITE_BUSY")

SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE providers (provider TEXT PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE files (
    provider TEXT, name TEXT, inode TEXT NOT NULL, length INTEGER NOT NULL,
    PRIMARY KEY (provider, name)
) WITHOUT ROWID;
CREATE TABLE ids (id INTEGER PRIMARY KEY, provider INTEGER NOT NULL);
CREATE TABLE totals (
    provider TEXT, series BLOB, counts BLOB NOT NULL, PRIMARY KEY (provider, series)
) WITHOUT ROWID;
CREATE TABLE counters (
    provider TEXT, name TEXT, first TEXT, second TEXT, value REAL NOT NULL,
    PRIMARY KEY (provider, name, first, second)
) WITHOUT ROWID;
CREATE TABLE unknown_files (provider TEXT, file INTEGER, PRIMARY KEY (provider, file));
{checkpoints.SCHEMA}
COMMIT;
"""


class CacheDiscardedError(AgentlogdError):
    """The cache turned out to be damaged, and is gone. The pass can simply be run again."""


def cache_file(folder: LogFolder) -> Path:
    return folder.cache / "cache.db"


def discard_cache(folder: LogFolder) -> None:
    """Call with the pass lock held."""
    for suffix in ("", "-journal", ".seal"):
        Path(f"{cache_file(folder)}{suffix}").unlink(missing_ok=True)


@contextmanager
def open_cache(folder: LogFolder) -> Iterator[sqlite3.Connection]:
    """The cache, created if need be. Call with the pass lock held; commit before leaving.

    A seal records the file as we left it. A broken seal means that something else wrote to it,
    which SQLite may never notice. A missing one means a crash, and gets a full check.
    """
    path = cache_file(folder)
    seal = Path(f"{path}.seal")
    folder.prepare()
    sealed_as = seal.read_bytes() if seal.exists() else b""
    if not sealed_as:
        folder.remove_leftovers()
    if path.exists() and sealed_as != _stamp(path) and not (_is_sound(path) and not sealed_as):
        discard_cache(folder)
    seal.unlink(missing_ok=True)
    os.close(private_opener(str(path), os.O_CREAT))
    inode = path.stat().st_ino
    try:
        with closing(sqlite3.connect(path)) as database:
            _prepare(database, path)
            yield database
    except sqlite3.Error as error:
        if _is_environment_fault(error):
            next_step = "Free some disk space, or check the file system; nothing is lost meanwhile."
            raise AgentlogdError(f"cannot write {path}: {error}", next_step) from error
        discard_cache(folder)
        problem = f"{path} was damaged ({error})"
        raise CacheDiscardedError(problem, "It will be rebuilt from the log.") from error
    with suppress(OSError):
        if path.stat().st_ino == inode:
            with open(seal, "wb", opener=private_opener) as file:
                file.write(_stamp(path))


@contextmanager
def copy_of_cache(folder: LogFolder) -> Iterator[sqlite3.Connection]:
    """A private copy that vanishes when closed, for a run that must change nothing."""
    path = cache_file(folder)
    with closing(sqlite3.connect("")) as copy, closing(sqlite3.connect("")) as empty:
        with suppress(OSError, UnreadableError), read_database(str(path)) as original:
            original.backup(copy)
        database = copy if _passes_check(copy, path) else empty
        _prepare(database, path)
        yield database


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    database.execute(f"PRAGMA cache_size = -{PAGE_CACHE_KIB}")
    database.execute("PRAGMA synchronous = NORMAL")
    if _version(database, path) == 0:
        database.executescript(SCHEMA)


def _version(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    is_ours = database.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
    if is_ours and version > FORMAT_VERSION:
        raise NewerFormatError(path, version, FORMAT_VERSION)
    return version if is_ours else 0


def _is_sound(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        return _passes_check(database, path)
    return False


def _passes_check(database: sqlite3.Connection, path: Path) -> bool:
    try:
        verdict = database.execute("PRAGMA integrity_check(1)").fetchone()[0]
        return bool(verdict == "ok" and _version(database, path) == FORMAT_VERSION)
    except (sqlite3.Error, UnicodeError):
        return False


def _is_environment_fault(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(ENVIRONMENT_FAULTS)


def _stamp(path: Path) -> bytes:
    info = path.stat()
    return f"{info.st_size}:{info.st_mtime_ns}".encode()
