"""How the index differs from the log."""

import sqlite3
from collections import Counter
from contextlib import closing

from benchmarks.history import DEFAULT_PROJECT
from tests.fleet.warehouse import tokens_by_session

CALL_KEYS = ("session_id", "ts", "tool", "tool_status", "cmd")
CALLS = """
SELECT session_id, ts, tool, status, text FROM steps LEFT JOIN sessions ON sessions.id = session
WHERE role = 'call'
"""
# A prompt and a reply each, which only the transcripts have.
SEARCHABLE = """
SELECT count(*) FROM sessions
WHERE cwd = ? AND messages = 2 AND id IN (SELECT session FROM pages JOIN words ON words.rowid = id)
"""


def index_faults(home, old_sessions):
    """Call while nothing runs. It gives the index one update, which must make it whole."""
    counts = home.json("index")
    records = home.records()
    logged = Counter(tuple(record.get(key, "") for key in CALL_KEYS) for record in records)
    spent = tokens_by_session(home.records("usage"))
    summed = tokens_by_session(home.json("usage", "--by", "session", "--no-sync")["rows"])
    with closing(sqlite3.connect(home.data / "history.db")) as database:
        integrity = [line for (line,) in database.execute("PRAGMA integrity_check")]
        database.execute("INSERT INTO words (words) VALUES ('integrity-check')")  # Or it raises.
        indexed = Counter(database.execute(CALLS))
        (searchable,) = database.execute(SEARCHABLE, (DEFAULT_PROJECT,)).fetchone()
    return [
        *(f"index: {line}" for line in integrity if line != "ok"),
        *(f"not in the index: {call}" for call in logged - indexed),
        *(f"only in the index: {call}" for call in indexed - logged),
        *[f"the index counts {counts['calls']} of {len(records)} calls"]
        * (counts["calls"] != len(records)),
        *[f"{searchable} of {old_sessions} old sessions can be searched"]
        * (searchable != old_sessions),
        *(
            f"{key}: {spent[key]} logged, {summed[key]} in the index"
            for key in {*spent, *summed}
            if spent[key] != summed[key]
        ),
    ]
