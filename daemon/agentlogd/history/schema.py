"""The tables of `history.db`, and the steps from each released version of them to the next."""

import sqlite3
from collections.abc import Iterable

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
        *("tool_call_id TEXT", "parent_call_id TEXT", "cwd TEXT", "repo TEXT", "workdir TEXT"),
        "search_root TEXT",  # If it is set, `files` repeats it.
    ),
    "usage": (
        *("cache_write_1h INTEGER", "reported_cost_usd REAL", "tier TEXT"),
        *("project TEXT", "repo TEXT", "branch TEXT"),
    ),
}
STOPPED = "(reason > '' OR status = 'cancelled')"
# What `sums.py` derives from a session. `{schema}` is `main`, or `temp` if that cannot be written.
SUMS = """
-- A session's records of one folder and branch. `identity` is the same on every host. `twins`
-- lists the rows of `sessions` that hold a better copy of these records, from other hosts.
CREATE TABLE {schema}.parts (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, identity INTEGER NOT NULL,
    cwd TEXT, project TEXT, repo TEXT, branch TEXT, twins TEXT, first_at TEXT, last_at TEXT
);
CREATE INDEX {schema}.parts_of_session ON parts (session);
-- A part's tokens in a quarter of an hour. `dollars` leaves the user's own prices aside, and
-- `costs` gives it for each row of `usage`.
CREATE TABLE {schema}.spending (
    part INTEGER, first_at TEXT, model TEXT, priced INTEGER, last_at TEXT,
    input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER, reasoning INTEGER,
    cache_write_1h INTEGER, dollars REAL, costs BLOB,
    PRIMARY KEY (part, first_at, model, priced)
) WITHOUT ROWID;
-- What calls are counted under, such as the command `git push`, or a file.
CREATE TABLE {schema}.names (id INTEGER PRIMARY KEY, kind TEXT, text TEXT, UNIQUE (kind, text));
-- A part's calls of one name and outcome. `steps` lists their rows.
CREATE TABLE {schema}.tallies (
    name INTEGER, part INTEGER, tool TEXT, status TEXT, reason TEXT,
    calls INTEGER, added INTEGER, removed INTEGER, last_at TEXT, steps TEXT,
    PRIMARY KEY (name, part, tool, status, reason)
) WITHOUT ROWID;
CREATE INDEX {schema}.tallies_of_part ON tallies (part);
CREATE INDEX {schema}.stopped_tallies ON tallies (status, reason) WHERE {stopped};
-- What genai-prices has said about a model and a tier.
CREATE TABLE {schema}.rates (name BLOB PRIMARY KEY, card BLOB NOT NULL) WITHOUT ROWID;
"""
SUM_TABLES = ("parts", "spending", "names", "tallies", "rates")
# A setting, which stands from a migration or a repair until every session has its sums.
LACKS_SUMS = "lacks_sums"
# A setting, which stands while a new index holds the log at most. It says until when, in seconds
# since 1970, the transcripts and the search pages may wait.
LACKS_TEXT = "lacks_text"
# What the wiki's summarizer has said of a session. It can be taken from the wiki again.
SUMMARIES = "summaries (session INTEGER PRIMARY KEY, text TEXT NOT NULL) WITHOUT ROWID"
NEW_COLUMNS = "".join(
    f"ALTER TABLE {table} ADD COLUMN {column};"
    for table, columns in ADDED_IN_VERSION_2.items()
    for column in columns
)
VERSION_2 = f"""
{NEW_COLUMNS}
CREATE TABLE {SUMMARIES};
{SUMS.format(schema="main", stopped=STOPPED)}
CREATE TRIGGER usage_moved AFTER UPDATE OF session ON usage WHEN old.session != new.session BEGIN
    INSERT INTO stale SELECT old.session WHERE old.session NOT IN stale;
END;
-- The log is read again for the new columns, and all is derived anew.
DELETE FROM checkpoints WHERE provider GLOB '*/log';
INSERT OR IGNORE INTO stale SELECT id FROM sessions;
INSERT INTO settings SELECT '{LACKS_SUMS}', 'yes' FROM sessions LIMIT 1;
"""
VERSION_3 = """
-- How far a long session has been derived; see `bookmarks.py`.
CREATE TABLE bookmarks (session INTEGER PRIMARY KEY, state BLOB NOT NULL, checksum INTEGER);
""" + "".join(
    f"CREATE TRIGGER bookmark_after_{event.lower()}_on_{table} AFTER {event} ON {table} BEGIN"
    f" DELETE FROM bookmarks WHERE session IN ({sessions}); END;"
    for table in ("steps", "usage")
    for event, sessions in (("UPDATE", "old.session, new.session"), ("DELETE", "old.session"))
)
# A released step never changes. A new index takes them all, so that there is only one schema.
STEPS = (VERSION_1, VERSION_2, VERSION_3)
FORMAT_VERSION = len(STEPS)
CALL_NAMES = (
    *("subject", "skill_name", "mcp_server", "branch", "tool_call_id", "parent_call_id"),
    *("cwd", "repo", "workdir", "search_root"),
)
# By table: the column that names the session, and those that hold text from a transcript.
TEXTS = {
    "steps": ("session", "text", "query", "files", "error", "tool", *CALL_NAMES),
    "sessions": ("id", "given_title", "title", "cwd", "project", "repo", "model"),
    "places": ("session", "cwd"),
    "summaries": ("session", "text"),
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
        database.execute(f"CREATE TEMP TABLE {SUMMARIES}")
        for table, columns in ADDED_IN_VERSION_2.items():
            empty = ", ".join(f"NULL AS {column.split()[0]}" for column in columns)
            database.execute(f"CREATE TEMP VIEW {table} AS SELECT *, {empty} FROM main.{table}")
    query = "SELECT 1 FROM settings WHERE name = ?"
    if version == 1 or database.execute(query, (LACKS_SUMS,)).fetchone():
        # Empty tables for `History.need_sums` to fill. A script would end the transaction.
        for statement in SUMS.format(schema="temp", stopped=STOPPED).split(";\n"):
            database.execute(statement)


def drop_sums(database: sqlite3.Connection, sessions: Iterable[int]) -> None:
    of_session = "part IN (SELECT id FROM parts WHERE session = ?)"
    rows = [(session,) for session in sessions]
    database.executemany(f"DELETE FROM spending WHERE {of_session}", rows)
    database.executemany(f"DELETE FROM tallies WHERE {of_session}", rows)
    database.executemany("DELETE FROM parts WHERE session = ?", rows)
