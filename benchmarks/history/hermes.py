"""A session as rows of Hermes's `state.db`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.history.sessions import Session

HERMES_SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, source TEXT NOT NULL, user_id TEXT, model TEXT, model_config TEXT,
    system_prompt TEXT, parent_session_id TEXT, started_at REAL NOT NULL, ended_at REAL,
    end_reason TEXT, message_count INTEGER DEFAULT 0, tool_call_count INTEGER DEFAULT 0,
    input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0,
    cache_read_tokens INTEGER DEFAULT 0, cache_write_tokens INTEGER DEFAULT 0,
    reasoning_tokens INTEGER DEFAULT 0, cwd TEXT, title TEXT, estimated_cost_usd REAL,
    actual_cost_usd REAL, cost_status TEXT, cost_source TEXT, api_call_count INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL, role TEXT NOT NULL,
    content TEXT, tool_call_id TEXT, tool_calls TEXT, tool_name TEXT, timestamp REAL NOT NULL,
    token_count INTEGER, finish_reason TEXT, reasoning TEXT, reasoning_content TEXT,
    reasoning_details TEXT, codex_reasoning_items TEXT, codex_message_items TEXT,
    active INTEGER NOT NULL DEFAULT 1, compacted INTEGER NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS idx_messages_session ON messages(session_id, timestamp);
"""


def write_hermes(home: Path, session: Session) -> None:
    session_id = f"{session.time:%Y%m%d_%H%M%S}_{session.id[:6]}"
    rows: list[tuple[Any, ...]] = [
        ("user", session.prompt, None, None, None, session.time.timestamp(), None)
    ]
    for call in session.calls:
        call_id, time = f"call_{call.id}", call.time.timestamp()
        function = {"name": "terminal", "arguments": json.dumps({"command": call.command})}
        calls = json.dumps(
            [{"id": call_id, "call_id": call_id, "type": "function", "function": function}]
        )
        result = json.dumps({"output": call.output, "exit_code": call.exit_code, "error": None})
        rows.append(("assistant", call.remark, None, calls, None, time, "tool_calls"))
        rows.append(("tool", result, call_id, None, "terminal", time + 0.04, None))
    (home / ".hermes/sessions").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home / ".hermes/state.db")) as db, db:
        db.executescript("PRAGMA synchronous=OFF;" + HERMES_SCHEMA)
        db.execute(
            "INSERT INTO sessions (id, source, model, started_at, cwd)"
            " VALUES (?, 'cli', 'hermes-4', ?, ?)",
            (session_id, session.time.timestamp(), session.cwd),
        )
        db.executemany(
            "INSERT INTO messages (session_id, role, content, tool_call_id, tool_calls,"
            " tool_name, timestamp, finish_reason) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(session_id, *row) for row in rows],
        )
