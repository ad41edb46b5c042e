"""The tables of `history.db`, and the steps from each released version of them to the next."""

import sqlite3

APPLICATION_ID = 0x616C6768
WORDS_TABLE = (
    "fts5 (title, said, done, steps UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2')"
)
VERSION_1 = f"""
PRAGMA application_id = {APPLICATION_ID};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
-- The machines that rows came from, by their alias. A column `feed` holds the id of one.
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
CREATE TABLE checkpoints (
    provider TEXT NOT NULL,
    source INTEGER NOT NULL,
    reader_version INTEGER NOT NULL,
    stamp TEXT NOT NULL,
    bytes_read INTEGER NOT NULL,
    checkpoint BLOB NOT NULL,
    PRIMARY KEY (source, provider)
);
CREATE INDEX checkpoint_stamps ON checkpoints (provider, reader_version, source, stamp);
"""
ADDED_IN_VERSION_2 = {
    "steps": (
        *("reason TEXT", "background INTEGER", "ended_at TEXT", "branch TEXT", "subject TEXT"),
        *("skill_name TEXT", "mcp_server TEXT", "lines_added INTEGER", "lines_removed INTEGER"),
    ),
    "usage": (
        *("cache_write_1h INTEGER", "reported_cost_usd REAL", "tier TEXT"),
        *("project TEXT", "repo TEXT", "branch TEXT"),
    ),
}
VERSION_2 = "".join(
    f"ALTER TABLE {table} ADD COLUMN {column};"
    for table, columns in ADDED_IN_VERSION_2.items()
    for column in columns
)
# A released step never changes. A new index takes them all, so that there is only one schema.
STEPS = (VERSION_1, VERSION_2)
FORMAT_VERSION = len(STEPS)
CALL_NAMES = ("subject", "skill_name", "mcp_server", "branch")
# By table: the column that names the session, and those that hold text from a transcript.
TEXTS = {
    "steps": ("session", "text", "query", "files", "error", "tool", *CALL_NAMES),
    "sessions": ("id", "given_title", "title", "cwd", "project", "repo", "model"),
    "places": ("session", "cwd"),
    "usage": ("session", "model", "project", "repo", "branch", "tier"),
}


def migrate(database: sqlite3.Connection, version: int) -> None:
    """In one transaction: a kill or a full disk leaves the index at the version that it had."""
    if version < FORMAT_VERSION:
        steps = "".join(STEPS[version:])
        database.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")


def view_as_current(database: sqlite3.Connection, version: int) -> None:
    """Let the queries read an older index without writing to it."""
    if version == 1:
        for table, columns in ADDED_IN_VERSION_2.items():
            empty = ", ".join(f"NULL AS {column.split()[0]}" for column in columns)
            database.execute(f"CREATE TEMP VIEW {table} AS SELECT *, {empty} FROM main.{table}")
