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
from agentlogd.export import checkpoints
from agentlogd.export.cache import ENVIRONMENT_FAULTS

FORMAT_VERSION = 1
APPLICATION_ID = 0x616C6768
PAGE_CACHE_KIB = 48 << 10
BUSY_SECONDS = 20.0
# A feed is where rows came from: this machine, or another host of the archive by its alias.
THIS_MACHINE = ""

WORDS_TABLE = (
    "fts5 (title, said, done, steps UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2')"
)
SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE feeds (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY, feed INTEGER NOT NULL, provider TEXT NOT NULL, host TEXT NOT NULL,
    session_id TEXT NOT NULL, given_title TEXT, given_start TEXT, given_subagent INTEGER,
    project TEXT, repo TEXT, cwd TEXT, model TEXT, parent_session_id TEXT,
    -- The rest is derived from the other tables, and out of date while the session is stale.
    title TEXT, subagent INTEGER, is_memory INTEGER, started_at TEXT, ended_at TEXT,
    messages INTEGER, calls INTEGER, failures INTEGER, fingerprint TEXT,
    input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER, reasoning INTEGER,
    UNIQUE (session_id, provider, feed)
);
CREATE TABLE stale (session INTEGER PRIMARY KEY);
-- Every folder that a session has worked in, since any of them may be excluded later.
CREATE TABLE places (
    session INTEGER, cwd TEXT, project_hash TEXT, PRIMARY KEY (session, cwd, project_hash)
) WITHOUT ROWID;
-- Messages and calls. A call has the role 'call', and its command as `text`.
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, feed INTEGER NOT NULL, key INTEGER NOT NULL,
    ts TEXT NOT NULL, subagent INTEGER NOT NULL, role TEXT NOT NULL, text TEXT, copied INTEGER,
    tool TEXT, status TEXT, query TEXT, files TEXT, exit_code INTEGER, duration_ms INTEGER,
    error TEXT, approximate INTEGER,
    UNIQUE (key, feed)
);
CREATE INDEX steps_of_session ON steps (session);
-- An original has replaced its copy, or `--all` has corrected a record.
CREATE TRIGGER step_moved AFTER UPDATE OF session ON steps WHEN old.session != new.session BEGIN
    INSERT INTO stale SELECT old.session WHERE old.session NOT IN stale;
    UPDATE sessions SET parent_session_id = (SELECT session_id FROM sessions WHERE id = new.session)
    WHERE id = old.session AND old.copied AND parent_session_id IS NULL;
END;
CREATE TABLE usage (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, feed INTEGER NOT NULL, key INTEGER NOT NULL,
    ts TEXT NOT NULL, model TEXT, series INTEGER,
    input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER, reasoning INTEGER,
    UNIQUE (key, feed)
);
CREATE INDEX usage_of_session ON usage (session);
-- A page is what a search matches: a whole session, or a stretch of a long one.
CREATE TABLE pages (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, subagent INTEGER NOT NULL,
    digest BLOB NOT NULL
);
CREATE INDEX pages_of_session ON pages (session);
CREATE VIRTUAL TABLE words USING {WORDS_TABLE};
{checkpoints.SCHEMA}
COMMIT;
"""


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
                if _has_schema(database, path):
                    yield database
                    return
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(SCHEMA)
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
            has_schema = _has_schema(database, path)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute(f"PRAGMA cache_size = -{PAGE_CACHE_KIB}")
            if not has_schema:
                database.executescript(SCHEMA)
            yield database
            database.commit()


def setting(database: sqlite3.Connection, name: str) -> str | None:
    row = database.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def save_setting(database: sqlite3.Connection, name: str, value: str) -> None:
    if setting(database, name) != value:
        database.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))


def _has_schema(database: sqlite3.Connection, path: Path) -> bool:
    is_ours, version, tables = database.execute(
        "SELECT application_id = ?, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version",
        (APPLICATION_ID,),
    ).fetchone()
    if version > FORMAT_VERSION:
        raise NewerFormatError(path, version, FORMAT_VERSION)
    if tables and not is_ours:
        raise sqlite3.DatabaseError("it is not an index of agentlogd")
    return bool(tables)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            raise LockedError(f"another program holds {path}", "Close it and try again.") from error
        if name.startswith((*ENVIRONMENT_FAULTS, "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            next_step = "Check its permissions and the free disk space; nothing is lost meanwhile."
            raise AgentlogdError(f"cannot use {path}: {error}", next_step) from error
        raise AgentlogdError(
            f"{path} is damaged ({error}), and was left as it is, since it may hold the only copy"
            " of deleted sessions",
            "Restore it from a backup. Or move it aside, with its -wal and -shm files, and run"
            " `agentlogd index` to index what the log and the agents still have.",
        ) from error
