"""Sessions and messages from leashd's stores, turns from its app logs, calls from its audit logs.

No text of a message is ever selected. A turn or a call can begin in one file and end in another.
"""

import sqlite3
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from agentlogd.doctor.databases import require_integrity, require_table
from agentlogd.doctor.findings import label
from agentlogd.doctor.logs import JsonObject, error_kind
from agentlogd_exporters.database import columns
from agentlogd_exporters.values import text, timestamp

AGENT_SESSION_COLUMNS = ("agent_resume_token", "claude_session_id", "resumable_token")

OUTCOMES = {
    "request_completed": "completed",
    "request_failed": "failed",
    "execution_interrupted": "interrupted",
    "agent_execution_timeout": "timed out",
}
SESSION_EVENTS = ("session_created", "session_restored", "session_reset", "directory_switched")

PENDING, ALLOWED = "approval_pending", "allowed"
STATE_BY_DECISION = {"deny": "denied", "require_approval": PENDING}


class ChatSession(NamedTuple):
    """A chat's current session."""

    id: str
    user: str
    chat: str
    directory: str
    last_used: str
    turns: int
    cost: float
    is_active: bool
    agent_sessions: frozenset[str]


class ChatMessage(NamedTuple):
    id: int
    user: str
    chat: str
    role: str
    time: str  # In full, as it is what ties a message to a turn.
    cost: float
    agent_session: str | None


def read_sessions(connection: sqlite3.Connection) -> tuple[list[ChatSession], Counter[str]]:
    """The sessions, and the number of task runs by phase."""
    wanted = """
        session_id user_id chat_id working_directory last_used message_count total_cost is_active
    """
    rows = _select(connection, "sessions", *wanted.split(), *AGENT_SESSION_COLUMNS)
    sessions = [
        ChatSession(
            str(session),
            str(user),
            str(chat),
            text(directory) or "",
            timestamp(last_used) or "",
            int(amount(turns)),
            amount(cost),
            is_active != 0,
            frozenset(filter(None, map(text, tokens))),
        )
        for session, user, chat, directory, last_used, turns, cost, is_active, *tokens in rows
    ]
    has_tasks = "phase" in columns(connection, "task_runs")
    phases = connection.execute("SELECT phase FROM task_runs") if has_tasks else ()
    return sessions, Counter(label(phase) for (phase,) in phases)


def read_messages(connection: sqlite3.Connection) -> list[ChatMessage]:
    wanted = ("id", "user_id", "chat_id", "role", "created_at", "cost", "session_id")
    rows = _select(connection, "messages", *wanted)
    return sorted(
        ChatMessage(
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


def unanswered(messages: list[ChatMessage]) -> tuple[list[ChatMessage], list[ChatMessage]]:
    """The prompts that another prompt followed, and those that are their chat's last row."""
    superseded = []
    last: dict[tuple[str, str], ChatMessage] = {}
    for message in messages:
        before = last.get((message.user, message.chat))
        if before and before.role == message.role == "user":
            superseded.append(before)
        last[message.user, message.chat] = message
    return superseded, [message for message in last.values() if message.role == "user"]


@dataclass(slots=True)
class ChatTurn:
    started_in: Path | None = None
    started_at: str = ""
    user: str = ""
    directory: str = ""  # Only some turns name it.
    chat: str = ""
    session: str | None = None
    outcome: str | None = None
    ended_at: str = ""
    cost: float = 0
    error: str = ""


@dataclass
class AppLogs:
    turns: dict[str, ChatTurn] = field(default_factory=dict)  # By request id.
    failures: dict[Path, list[tuple[str, str]]] = field(default_factory=dict)  # Time, kind.
    session_folders: dict[str, str] = field(default_factory=dict)  # After a /clear or a /dir.
    session_events: list[tuple[str, str, str]] = field(default_factory=list)  # Session, time, name.
    directories: dict[str, None] = field(default_factory=dict)  # Leads to further projects.

    def add(self, path: Path, record: JsonObject) -> None:
        event, time = label(record.get("event")), str(record.get("timestamp"))
        session = text(record.get("session_id"))
        if event == "request_failed":
            self.failures.setdefault(path, []).append((time, error_kind(record.get("error"))))
        if event in SESSION_EVENTS and session:
            self.session_events.append((session, time, event))
            if folder := text(record.get("working_directory") or record.get("directory")):
                self.session_folders[session] = folder
        self._note_directories(event, record)
        if not (request := text(record.get("request_id"))):
            return
        turn = self.turns.setdefault(request, ChatTurn())
        if event == "session_paths_realigned":
            turn.directory = text(record.get("directory")) or ""
        if event == "request_started":
            turn.started_in, turn.started_at, turn.chat = path, time, str(record.get("chat_id"))
            turn.user = str(record.get("user_id"))
        elif event in OUTCOMES:
            if turn.outcome not in ("completed", "failed"):
                turn.outcome, turn.ended_at = OUTCOMES[event], time
                turn.session = session or turn.session
                turn.cost = amount(record.get("cost_usd"))
                turn.error = error_kind(record.get("error")) if turn.outcome == "failed" else ""
        elif event not in SESSION_EVENTS:  # Those can carry the ids of an earlier turn.
            turn.session = turn.session or session

    def _note_directories(self, event: str, record: JsonObject) -> None:
        named = record.get("approved_directories") if event == "engine_building" else None
        directories = named if isinstance(named, list) else [record.get("directory")]
        if store := text(record.get("db_path")):
            directories = [*directories, str(Path(store).parent.parent)]
        self.directories |= dict.fromkeys(filter(None, map(text, directories)))


@dataclass(slots=True)
class GatedCall:
    path: Path  # The log in which it began.
    time: str
    session: str
    id: str | None
    tool: str
    state: str = ALLOWED
    ran_ungated: bool = False

    @property
    def lacks_result(self) -> bool:
        """Releases that write no ids write no results either."""
        return self.state == ALLOWED and self.id is not None


class CallTracker:
    """Takes lines in the order of their writing: a call can begin in one log and end in another."""

    def __init__(self) -> None:
        self.calls: list[GatedCall] = []
        self._by_id: dict[tuple[str, str | None], GatedCall] = {}
        # Old lines have no ids: an approval answers the earliest request of its session and tool.
        self._waiting: dict[tuple[str, str], deque[GatedCall]] = {}
        self._awaited_echo: dict[str, tuple[str, object]] = {}

    def add(self, path: Path, record: JsonObject) -> None:
        session, tool = label(record.get("session_id")), label(record.get("tool_name"))
        time, call_id = str(record.get("timestamp")), text(record.get("call_id"))
        line = GatedCall(path, time, session, call_id, tool)
        awaited_echo = self._awaited_echo.pop(session, None)
        match record.get("event"):
            case "tool_attempt":
                call = self._begin(line)
                call.state = STATE_BY_DECISION.get(label(record.get("decision")), ALLOWED)
                if call.state == PENDING:
                    self._waiting.setdefault((session, tool), deque()).append(call)
            case "tool_ran_ungated":
                self._begin(line).ran_ungated = True
            case "security_violation":
                # Each is written twice in a row, and only the first can have an id.
                violation = (tool, record.get("reason"))
                if violation != awaited_echo or (call_id and (session, call_id) not in self._by_id):
                    self._begin(line).state = "sandbox_denied"
                    self._awaited_echo[session] = violation
            case "approval":
                if (asked := self._asked(line)) and asked.state in (PENDING, ALLOWED):
                    asked.state = _answer(record)
            case "tool_finished":
                ran = self._by_id.get((session, call_id))
                if ran and (ran.ran_ungated or ran.state in (PENDING, ALLOWED)):
                    ran.state = "failed" if record.get("result") == "failed" else "succeeded"

    def _begin(self, line: GatedCall) -> GatedCall:
        call = self._by_id.setdefault((line.session, line.id), line) if line.id else line
        if call is line:
            self.calls.append(call)
        return call

    def _asked(self, approval: GatedCall) -> GatedCall | None:
        if approval.id:
            return self._by_id.get((approval.session, approval.id))
        waiting = self._waiting.get((approval.session, approval.tool), deque())
        while waiting:
            if (call := waiting.popleft()).state == PENDING:
                return call
        return None


def _answer(approval: JsonObject) -> str:
    if (outcome := approval.get("outcome")) == "timeout":
        return "approval_timeout"
    return ALLOWED if approval.get("approved") or outcome == "deferred" else "rejected"
