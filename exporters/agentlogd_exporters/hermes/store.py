"""The queries on `state.db`. None scans a table, and none reads a large value without need."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Kind, Origin
from agentlogd_exporters.hermes.rows import Row, seconds
from agentlogd_exporters.hermes.session import TOKEN_COLUMNS, ModelUse, Session, cwd_in_prompt
from agentlogd_exporters.tables import Table
from agentlogd_exporters.values import count, dollars, text

MESSAGE_COLUMNS = ("role", "timestamp", "content", "tool_calls", "tool_call_id")
COST_COLUMNS = ("actual_cost_usd", "estimated_cost_usd")
SESSION_COLUMNS = (
    *("source", "model", "model_config", "system_prompt", "system_prompt_hash", "cwd", "title"),
    *("parent_session_id", "started_at", "ended_at", "end_reason", "git_branch"),
    *TOKEN_COLUMNS,
    *COST_COLUMNS,
)
USE_COLUMNS = ("model", "task", "first_seen", "last_seen", *COST_COLUMNS, *TOKEN_COLUMNS)
# An upgrade puts this on ordinary sessions too.
NO_DELEGATOR = "__orphaned__"
MAX_ANCESTORS = 64
ROW_OVERHEAD_BYTES = 200

Record = dict[str, Any]


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.messages = Table(connection, "messages", ("session_id", "timestamp"))
        self._sessions = Table(connection, "sessions")
        self._usage = Table(connection, "session_model_usage")
        self._prompts = Table(connection, "system_prompts")
        # Hermes creates the file before its tables.
        self.is_empty = not (self.messages.columns and self._sessions.columns)
        if self.is_empty and self._one("SELECT count(*) > 2 FROM sqlite_master WHERE sql NOTNULL"):
            raise UnreadableError("it has no tables of Hermes sessions and messages")
        # Earlier releases stored a turn's rows only when it ended.
        self.has_call_times = "compacted" in self.messages.columns
        self._message_list = self.messages.select_list(MESSAGE_COLUMNS)
        self._session_list = self._sessions.select_list(SESSION_COLUMNS)
        self._use_list = self._usage.select_list(USE_COLUMNS)

    def _one(self, query: str, *parameters: object) -> Any:
        found = self._execute(query, parameters).fetchone()
        return found[0] if found else None

    def has_row_id(self, row_id: int) -> bool:
        return bool(self._one("SELECT 1 FROM messages WHERE rowid = ?", row_id))

    def rows_after(self, row_id: int, kinds: Kind) -> Iterator[tuple[int, Any, Row]]:
        """Row id, session id and row, for all sessions."""
        wants_content = kinds & (Kind.CALLS | Kind.MESSAGES)
        selected = self._message_list if wants_content else "role, timestamp"
        for found in self.messages.rows_after(row_id, f"session_id, {selected}"):
            yield found[0], found[1], Row(*found[2:])

    def places(self, session_id: str, before: int = 1 << 62, most: int = -1) -> list[Any]:
        """Row id and time of a session's latest rows, in order of id. Only the index is read."""
        query = (
            "SELECT rowid, timestamp FROM messages WHERE session_id = ? AND +rowid < ?"
            " ORDER BY timestamp DESC LIMIT ?"
        )
        return sorted(self._execute(query, (session_id, before, most)))

    def outline(self, places: Iterable[Any]) -> Iterator[Row]:
        """The rows at these places, but of a result only that it is one."""
        query = f"SELECT {self._message_list} FROM messages WHERE rowid = ? AND role IS NOT 'tool'"
        for row_id, time in places:
            found = self._execute(query, (row_id,)).fetchone()
            yield Row(*found) if found else Row("tool", time)

    def requests(self, session_id: str) -> Iterator[Row]:
        """The calls that a session has made, and nothing else of their rows."""
        selected = self.messages.select_list(("role", "tool_calls"))
        query = f"SELECT {selected} FROM messages WHERE session_id = ? AND role = 'assistant'"
        for role, calls in self._execute(query, (session_id,)):
            yield Row(role, tool_calls=calls)

    def answered_call_id(self, row_id: int) -> Any:
        return self._one("SELECT tool_call_id FROM messages WHERE rowid = ?", row_id)

    def session_ids_after(self, row_id: int) -> Iterator[tuple[int, Any]]:
        return self._sessions.rows_after(row_id, "id")

    def newest_session_ids(self, most: int) -> list[str]:
        found = self._execute("SELECT id FROM sessions ORDER BY rowid DESC LIMIT ?", (most,))
        return [session_id for (session_id,) in found if text(session_id)]

    def ancestor_ids(self, session_id: str) -> Iterator[str]:
        for _ in range(MAX_ANCESTORS):
            record = self._record(session_id)
            if not record or not text(session_id := record["parent_session_id"]):
                return
            yield session_id

    def session(self, session_id: str) -> Session | None:
        if not (record := self._record(session_id)):
            return None
        config = load_object(record["model_config"])
        parent_id = text(record["parent_session_id"])
        parent = self._record(parent_id) if parent_id else None
        is_branch = bool(config.get("_branched_from"))
        delegator = config.get("_delegate_from") or NO_DELEGATOR
        subagent = record["source"] == "subagent" or delegator != NO_DELEGATOR
        # A sub-agent has only new calls, unless it is the sequel of one that was compressed.
        inherits = parent is not None and (not subagent or _follows(record, parent))
        if parent and not (subagent or is_branch or _follows(record, parent)):
            # Before 0.17 nothing marks a sub-agent, but a fork opens as its parent does.
            subagent = self._opening(session_id) != self._opening(parent["id"])
        cwd = self._cwd(record, parent)
        started_at = seconds(record["started_at"]) or 0
        latest = self._one("SELECT max(timestamp) FROM messages WHERE session_id = ?", session_id)
        model, branch = text(record["model"]), text(record["git_branch"])
        return Session(
            Origin(session_id, cwd, model, parent_id, subagent, branch=branch),
            started_at=started_at,
            last_active_at=seconds(latest) or started_at,
            title=text(record["title"]),
            inherits=inherits,
            is_branch=is_branch,
            tokens=tuple(count(record[name]) for name in TOKEN_COLUMNS),
            cost=_cost(*(record[name] for name in COST_COLUMNS)),
            uses=self._uses(session_id),
            stored_bytes=ROW_OVERHEAD_BYTES + len(text(record["system_prompt"]) or ""),
        )

    def _record(self, session_id: str) -> Record | None:
        query = f"SELECT {self._session_list} FROM sessions WHERE id = ?"
        found = self._execute(query, (session_id,)).fetchone()
        return dict(zip(SESSION_COLUMNS, found, strict=True), id=session_id) if found else None

    def _opening(self, session_id: str) -> Any:
        return self._one(
            "SELECT content FROM messages WHERE session_id = ? AND role = 'user'"
            " ORDER BY timestamp LIMIT 1",
            session_id,
        )

    def _cwd(self, record: Record, parent: Record | None) -> str | None:
        for _ in range(MAX_ANCESTORS):
            if cwd := text(record["cwd"]) or cwd_in_prompt(self._prompt(record)):
                return cwd
            if parent is None:
                break
            record, parent = parent, self._record(parent["parent_session_id"])
        return None

    def _prompt(self, record: Record) -> Any:
        if record["system_prompt"] or not {"hash", "prompt"} <= self._prompts.columns:
            return record["system_prompt"]
        query = "SELECT prompt FROM system_prompts WHERE hash = ?"
        return self._one(query, record["system_prompt_hash"])

    def _uses(self, session_id: str) -> list[ModelUse]:
        if "session_id" not in self._usage.columns:
            return []
        query = f"SELECT {self._use_list} FROM session_model_usage WHERE session_id = ?"
        found = self._execute(query, (session_id,))
        uses = [
            ModelUse(
                text(model),
                bool(task),
                seconds(first_seen) or 0,
                seconds(last_seen) or 0,
                tuple(map(count, tokens)),
                _cost(billed, estimated),
            )
            for model, task, first_seen, last_seen, billed, estimated, *tokens in found
        ]
        return sorted(uses, key=lambda use: use.last_seen)


def _cost(billed: object, estimated: object) -> float:
    return dollars(billed) or dollars(estimated) or 0


def _follows(child: Record, parent: Record) -> bool:
    """Whether the child began once the parent was over, which no delegated task does."""
    started_at, ended_at = seconds(child["started_at"]), seconds(parent["ended_at"])
    return started_at is not None and ended_at is not None and started_at >= ended_at
