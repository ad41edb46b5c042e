"""The sessions and messages of `state.db`. Only the check of its health scans a table."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import add
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentlogd_exporters.agent import DatabaseHealth, UnreadableError
from agentlogd_exporters.database import columns
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Event, Kind, Origin, SessionFacts, Usage
from agentlogd_exporters.hermes.rows import Row, calls_of, seconds
from agentlogd_exporters.tables import Table
from agentlogd_exporters.values import count, dollars, modified_time, text, timestamp

# In the order of the fields of `Usage`.
TOKEN_COLUMNS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
)
NO_TOKENS = (0,) * len(TOKEN_COLUMNS)
# A response is stored a moment after its tokens are counted.
STORE_DELAY_SECONDS = 1.0
# Sums of the same costs in another order differ in their last digits.
COST_DECIMALS = 9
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

_CWD_LINE = re.compile(r"^Current working directory: (.+?)\r?$", re.M)

Record = dict[str, Any]


class ModelUse(NamedTuple):
    """A row of `session_model_usage`."""

    model: str | None
    is_side_task: bool  # A title or a summary. The session's own totals leave those out.
    first_seen: float
    last_seen: float
    tokens: tuple[int, ...]
    cost: float  # In dollars. 0 if Hermes knows no price.


@dataclass
class Session:
    origin: Origin
    started_at: float = 0
    last_active_at: float = 0
    title: str | None = None
    # Whether it may open with copies of its parent's messages.
    inherits: bool = False
    is_branch: bool = False
    tokens: tuple[int, ...] = NO_TOKENS
    cost: float = 0
    uses: list[ModelUse] = field(default_factory=list)  # In order of last use.
    stored_bytes: int = 0

    def origin_at(self, time: float | None) -> Origin:
        """The origin with the model in use then. The session's own column misses a change."""
        if time is None or not self.uses:
            return self.origin
        begun = [use for use in self.uses if use.first_seen <= time and not use.is_side_task]
        if not begun:
            return self.origin
        going_on = [use for use in begun if time <= use.last_seen + STORE_DELAY_SECONDS]
        latest = max(going_on, key=lambda use: use.first_seen, default=begun[-1])
        return self._with_model(latest.model)

    def _with_model(self, model: str | None) -> Origin:
        return replace(self.origin, model=model) if model != self.origin.model else self.origin

    def events(self, kinds: Kind) -> list[Event]:
        events: list[Event] = []
        if Kind.SESSIONS in kinds:
            started_at = timestamp(self.started_at) if self.started_at else None
            events.append(SessionFacts(self.origin, self.title, started_at))
        if Kind.USAGE in kinds:
            events += self._running_totals()
        return events

    def _running_totals(self) -> list[Usage]:
        """Sums that take in one model after another, so that growth falls to the latest one."""
        counted = [use for use in self.uses if not use.is_side_task]
        columns = zip(self.tokens, *(use.tokens for use in counted), strict=True)
        other_tokens = tuple(max(total - sum(parts), 0) for total, *parts in columns)
        other_cost = max(self.cost - sum(use.cost for use in counted), 0)
        rest = ModelUse(self.origin.model, False, 0, self.last_active_at, other_tokens, other_cost)
        totals, sums, cost = [], NO_TOKENS, 0.0
        for use in (rest, *self.uses):
            cost += use.cost
            if any(use.tokens):
                sums = tuple(map(add, sums, use.tokens))
                origin = self._with_model(use.model)
                ts = modified_time(use.last_seen or self.last_active_at)
                fresh, cache_read, cache_write, output, reasoning = sums
                counts = fresh, cache_read, cache_write, output, reasoning
                total = Usage(origin.session_id, origin, ts, *counts, running_total=True)
                total.reported_cost_usd = dollars(round(cost, COST_DECIMALS))
                totals.append(total)
        return totals


def cwd_in_prompt(prompt: object) -> str | None:
    found = _CWD_LINE.search(prompt) if isinstance(prompt, str) else None
    return found[1] if found else None


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.messages = Table(connection, "messages", ("session_id", "timestamp"))
        self.sessions = Table(connection, "sessions")
        self._usage = Table(connection, "session_model_usage")
        self._prompts = Table(connection, "system_prompts")
        # Hermes creates the file before its tables.
        self.is_empty = not (self.messages.columns and self.sessions.columns)
        if self.is_empty and self._one("SELECT count(*) > 2 FROM sqlite_master WHERE sql NOTNULL"):
            raise UnreadableError("it has no tables of Hermes sessions and messages")
        # Earlier releases stored a turn's rows only when it ended.
        self.has_call_times = "compacted" in self.messages.columns
        self._message_list = self.messages.select_list(MESSAGE_COLUMNS)
        self._session_list = self.sessions.select_list(SESSION_COLUMNS)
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

    def rows_of(self, session_id: str) -> Iterator[Row]:
        query = f"SELECT {self._message_list} FROM messages WHERE rowid = ?"
        for row_id, _ in self.places(session_id):
            yield Row(*self._execute(query, (row_id,)).fetchone())

    def outline(self, places: Iterable[Any]) -> Iterator[Row]:
        """The rows at these places, but of a result only that it is one."""
        query = f"SELECT {self._message_list} FROM messages WHERE rowid = ? AND role IS NOT 'tool'"
        for row_id, time in places:
            found = self._execute(query, (row_id,)).fetchone()
            yield Row(*found) if found else Row("tool", time)

    def answered_call_id(self, row_id: int) -> Any:
        return self._one("SELECT tool_call_id FROM messages WHERE rowid = ?", row_id)

    def newest_session_ids(self, most: int) -> list[str]:
        found = self._execute("SELECT id FROM sessions ORDER BY rowid DESC LIMIT ?", (most,))
        return [session_id for (session_id,) in found if text(session_id)]

    def call_ids_of_ancestors(self, session_id: str) -> Iterator[str]:
        """A copy with one of these has its original's key, even if nothing else shows it is one."""
        selected = self.messages.select_list(["tool_calls"])
        query = f"SELECT {selected} FROM messages WHERE session_id = ? AND role = 'assistant'"
        for _ in range(MAX_ANCESTORS):
            record = self._record(session_id)
            if not record or not text(session_id := record["parent_session_id"]):
                return
            for (stored,) in self._execute(query, (session_id,)):
                yield from (c.id for c in calls_of(Row("assistant", tool_calls=stored)) if c)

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


# What a `state.db` says about its own health.


def read_health(connection: sqlite3.Connection) -> DatabaseHealth:
    present = columns(connection, "messages")
    if not (present and columns(connection, "sessions")):
        raise UnreadableError("it has no sessions or no messages table")
    sessions = connection.execute(
        """SELECT id, started_at, ended_at IS NOT NULL, CASE WHEN ended_at IS NULL THEN
            (SELECT max(timestamp) FROM messages WHERE session_id = sessions.id) END
        FROM sessions"""
    ).fetchall()
    compacted = "compacted = 1" if "compacted" in present else "0"
    messages, put_aside = connection.execute(
        f"SELECT count(*), total({compacted}) FROM messages"
    ).fetchone()
    return DatabaseHealth(
        session_ids=frozenset(str(session[0]) for session in sessions),
        messages=messages,
        unended=[seconds(last or start) or 0 for _, start, ended, last in sessions if not ended],
        prunable=[seconds(start) or 0 for _, start, ended, _ in sessions if ended],
        compacted_messages=int(put_aside),
        repeated_messages=_repeats(connection, "active = 1" if "active" in present else "1"),
    )


def _repeats(connection: sqlite3.Connection, is_active: str) -> dict[str, int]:
    """A row is a repeat if it has another's time and content, or its calls with random ids.

    Either can only be one message stored twice. The same words at another time are not.
    """
    found: dict[str, int] = {}
    without_calls = connection.execute(
        f"""SELECT session_id, count(*) - 1 FROM messages
        WHERE {is_active} AND tool_calls IS NULL AND (session_id, timestamp) IN (
            SELECT session_id, timestamp FROM messages GROUP BY 1, 2 HAVING count(*) > 1)
        GROUP BY session_id, timestamp, role, content, tool_call_id HAVING count(*) > 1"""
    )
    for session, extra in without_calls:
        found[str(session)] = found.get(str(session), 0) + extra
    with_calls = connection.execute(
        f"""SELECT session_id, tool_calls, count(*), count(DISTINCT timestamp) FROM messages
        WHERE {is_active} AND tool_calls IS NOT NULL GROUP BY 1, 2 HAVING count(*) > 1"""
    )
    for session, stored, rows, times in with_calls:
        calls = calls_of(Row("assistant", tool_calls=stored))
        originals = 1 if any(call and call.has_random_id for call in calls) else times
        if rows > originals:
            found[str(session)] = found.get(str(session), 0) + rows - originals
    return found
