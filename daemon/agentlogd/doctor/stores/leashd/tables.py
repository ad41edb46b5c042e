"""The rows of the session and message stores. No text of a message is ever selected."""

import sqlite3
from collections import Counter
from typing import Any, NamedTuple

from agentlogd.doctor.databases import require_integrity, require_table
from agentlogd.doctor.model import label
from agentlogd_exporters.database import columns
from agentlogd_exporters.values import text, timestamp

AGENT_SESSION_COLUMNS = ("agent_resume_token", "claude_session_id", "resumable_token")


class Session(NamedTuple):
    """A chat's current session."""

    id: str
    chat: str
    directory: str
    last_used: str
    turns: int
    cost: float
    is_active: bool
    agent_sessions: frozenset[str]


class Message(NamedTuple):
    id: int
    user: str
    chat: str
    role: str
    time: str  # In full, as it is what ties a message to a turn.
    cost: float
    agent_session: str | None


def read_sessions(connection: sqlite3.Connection) -> tuple[list[Session], Counter[str]]:
    """The sessions, and the number of task runs by phase."""
    wanted = "session_id chat_id working_directory last_used message_count total_cost is_active"
    rows = _select(connection, "sessions", *wanted.split(), *AGENT_SESSION_COLUMNS)
    sessions = [
        Session(
            str(session),
            str(chat),
            text(directory) or "",
            timestamp(last_used) or "",
            int(amount(turns)),
            amount(cost),
            is_active != 0,
            frozenset(filter(None, map(text, tokens))),
        )
        for session, chat, directory, last_used, turns, cost, is_active, *tokens in rows
    ]
    has_tasks = "phase" in columns(connection, "task_runs")
    phases = connection.execute("SELECT phase FROM task_runs") if has_tasks else ()
    return sessions, Counter(label(phase) for (phase,) in phases)


def read_messages(connection: sqlite3.Connection) -> list[Message]:
    wanted = ("id", "user_id", "chat_id", "role", "created_at", "cost", "session_id")
    rows = _select(connection, "messages", *wanted)
    return sorted(
        Message(
            int(amount(row)),
            str(user),
            str(chat),
            label(role),
            str(time),
            amount(cost),
            text(agent),
        )
        for row, user, chat, role, time, cost, agent in rows
    )


def _select(connection: sqlite3.Connection, table: str, *wanted: str) -> list[Any]:
    require_integrity(connection)
    present = require_table(connection, table)
    names = ", ".join(name if name in present else "NULL" for name in wanted)
    return connection.execute(f"SELECT {names} FROM {table}").fetchall()


def amount(value: object) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e15 else 0.0


def unanswered(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The prompts that another prompt followed, and those that are their chat's last row."""
    superseded = []
    last: dict[tuple[str, str], Message] = {}
    for message in messages:
        before = last.get((message.user, message.chat))
        if before and before.role == message.role == "user":
            superseded.append(before)
        last[message.user, message.chat] = message
    return superseded, [message for message in last.values() if message.role == "user"]
