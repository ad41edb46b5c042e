"""The SQLite cache of a log: its tables, and throwing it away when it cannot be trusted."""

import os
import sqlite3
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import compress
from pathlib import Path

import msgspec

from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd.core.storage import private_opener
from agentlogd.export.blocks import Total
from agentlogd.export.day_files import FileState
from agentlogd.export.running_totals import NO_TOTAL
from agentlogd.health.stats import CounterKey
from agentlogd.log.folder import LogFolder
from agentlogd.sources import checkpoints
from agentlogd.sources.checkpoints import source_key
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.database import read_database

FORMAT_VERSION = 1
APPLICATION_ID = 0x616C6763
# In the one table that gets large, a provider is a number. Later ones get a checksum of their name.
FIRST_NUMBERS = {"codex": 0, "gemini": 1, "hermes": 2, "claude": 3, "pi": 4, "cursor": 5}
PAGE_CACHE_KIB = 48 << 10
SERIES_PER_QUERY = 500
# These say nothing against the file: throwing it away would not help.
ENVIRONMENT_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM", "SQLITE_BUSY")
# But this says that its journal was deleted during a commit.
JOURNAL_IS_GONE = "SQLITE_IOERR_DELETE_NOENT"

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
    """The cache was damaged or deleted, and is gone. The pass can simply be run again."""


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
    try:
        with _sealed_cache(folder) as database:
            yield database
    except FileNotFoundError as error:
        if not Path(error.filename or "").is_relative_to(folder.cache):
            raise
        raise _discard(folder, "was deleted") from error


def _discard(folder: LogFolder, reason: str) -> CacheDiscardedError:
    discard_cache(folder)
    return CacheDiscardedError(f"{cache_file(folder)} {reason}", "It will be rebuilt from the log.")


@contextmanager
def _sealed_cache(folder: LogFolder) -> Iterator[sqlite3.Connection]:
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
        name = getattr(error, "sqlite_errorname", "")
        if name == JOURNAL_IS_GONE or not path.exists():
            raise _discard(folder, "was deleted") from error
        if name.startswith(ENVIRONMENT_FAULTS):
            next_step = "Free some disk space, or check the file system; nothing is lost meanwhile."
            raise AgentlogdError(f"cannot write {path}: {error}", next_step) from error
        raise _discard(folder, f"was damaged ({error})") from error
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


def _stamp(path: Path) -> bytes:
    info = path.stat()
    return f"{info.st_size}:{info.st_mtime_ns}".encode()


class ProviderState(msgspec.Struct):
    # Changes whenever the checkpoints are dropped, which voids all reading done ahead of time.
    generation: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    selection: str = ""
    held_serial: int = 0
    has_unmatched_old_lines: bool = False


class Tables:
    def __init__(self, database: sqlite3.Connection, provider: str) -> None:
        self._database = database
        self._provider = provider
        self._number = FIRST_NUMBERS.get(provider, zlib.crc32(provider.encode()))

    def state(self) -> ProviderState | None:
        row = self._select("SELECT state FROM providers WHERE provider = ?").fetchone()
        try:
            return msgspec.json.decode(row[0], type=ProviderState) if row else None
        except (msgspec.DecodeError, TypeError, UnicodeError):
            return None

    def save_state(self, state: ProviderState) -> None:
        if state != self.state():
            self._replace("providers", [(msgspec.json.encode(state),)])

    def files(self) -> dict[str, FileState]:
        rows = self._select("SELECT name, inode, length FROM files WHERE provider = ?")
        return {name: FileState(inode, length) for name, inode, length in rows}

    def save_file(self, name: str, state: FileState) -> None:
        self._replace("files", [(name, *state)])

    def drop_file(self, name: str) -> None:
        self._select("DELETE FROM files WHERE provider = ? AND name = ?", name)

    def known(self, ids: Iterable[bytes]) -> set[bytes]:
        ids = [*ids]
        return self._known(ids, _in_order(ids))

    def add_ids(self, ids: Iterable[bytes]) -> set[bytes]:
        """Returns those that were known already."""
        if not (ids := [*ids]):
            return set()
        values = (self._number, keys := _in_order(ids))
        with suppress(sqlite3.IntegrityError):  # Which undoes the statement, and nothing more.
            self._database.execute("INSERT INTO ids SELECT value, ? FROM json_each(?)", values)
            return set()
        known = self._known(ids, keys)
        self._database.execute(
            "INSERT OR IGNORE INTO ids SELECT value, ? FROM json_each(?)", values
        )
        return known

    def _known(self, ids: list[bytes], keys: str) -> set[bytes]:
        query = "SELECT value FROM json_each(?) CROSS JOIN ids ON ids.id = value"
        found = {key for (key,) in self._database.execute(query, (keys,))}
        return {*compress(ids, map(found.__contains__, _keys(ids)))} if found else set()

    def totals(self, series: list[bytes]) -> dict[bytes, Total]:
        found = {}
        for start in range(0, len(series), SERIES_PER_QUERY):
            some = series[start : start + SERIES_PER_QUERY]
            query = "SELECT series, counts FROM totals WHERE provider = ? AND series IN"
            for key, counts in self._select(f"{query} (?{',?' * (len(some) - 1)})", *some):
                # The first release stored only the tokens.
                found[key] = (*msgspec.msgpack.decode(counts), 0, 0)[: len(NO_TOTAL)]
        return found

    def save_totals(self, totals: dict[bytes, Total]) -> None:
        rows = [(series, msgspec.msgpack.encode(totals[series])) for series in sorted(totals)]
        self._replace("totals", rows)

    def counters(self) -> dict[CounterKey, float]:
        rows = self._select("SELECT name, first, second, value FROM counters WHERE provider = ?")
        return {(name, first, second): value for name, first, second, value in rows}

    def add_to_counters(self, amounts: Counter[CounterKey]) -> None:
        self._database.executemany(
            "INSERT INTO counters VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (provider, name, first, second)"
            " DO UPDATE SET value = value + excluded.value",
            [(self._provider, *key, float(amount)) for key, amount in amounts.items() if amount],
        )

    def drop_counters_before(self, name: str, first: str) -> None:
        self._select(
            "DELETE FROM counters WHERE provider = ? AND name = ? AND first < ?", name, first
        )

    def note_unknown_files(self, paths: list[str]) -> list[str]:
        """Those of `paths` that had not been noted before."""
        noted = {
            row[0] for row in self._select("SELECT file FROM unknown_files WHERE provider = ?")
        }
        new = [path for path in paths if source_key(path) not in noted]
        self._replace("unknown_files", [(source_key(path),) for path in new])
        return new

    def clear(self) -> None:
        self._database.execute("DELETE FROM ids WHERE provider = ?", (self._number,))
        for table in ("providers", "files", "totals", "counters", "unknown_files"):
            self._select(f"DELETE FROM {table} WHERE provider = ?")

    def _select(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(statement, (self._provider, *values))

    def _replace(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        if rows:
            statement = f"INSERT OR REPLACE INTO {table} VALUES (?{', ?' * len(rows[0])})"
            self._database.executemany(statement, [(self._provider, *row) for row in rows])


def _keys(ids: Iterable[bytes]) -> tuple[int, ...]:
    """The first 64 bits of each id: integer keys make the table twice as fast."""
    data = b"".join(ids)
    return struct.unpack(f"<{len(data) // 8}q", data)[::2]


def _in_order(ids: Iterable[bytes]) -> str:
    """Their keys as JSON. In this order, each page of the table is visited once."""
    return msgspec.json.encode(sorted(_keys(ids))).decode()
