"""Token usage: a record per response in recent files, and a repeated running total in all."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.codex.records import Line, Payload
from agentlogd_exporters.codex.thread import Thread, is_random
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Origin, Usage
from agentlogd_exporters.values import count, text

FIRST_RELEASE_WITH_RECORDS = (0, 153, 4)
MODEL_OUTPUT = ("function_call", "custom_tool_call", "reasoning", "AgentMessage")


class TokenState(Struct):
    has_record: bool = False
    turn_of_record: str | None = None
    total: int = 0
    # When the total last started again or stepped back. Since then it has named each response.
    counting_since: str | None = None
    # The model has answered in this file, or a total has been seen.
    under_way: bool = False


class Tokens:
    def __init__(self, state: TokenState, thread: Thread) -> None:
        self._state = state
        self._thread = thread

    def read_record(self, record: Payload, line: Line) -> None:
        thread = self._thread
        self._state.has_record, self._state.turn_of_record = True, thread.state.turn
        origin = thread.origin
        if record.model != origin.model and (model := text(record.model)):
            origin = replace(origin, model=model)
        copied = thread.state.copied or thread.is_foreign(record)
        ts = thread.time(line)
        key = text(record.response_id) or ""
        if not is_random(key):
            if copied:
                return
            key = f"{origin.session_id}:{ts}:{key}"
        self._spend(key, origin, ts, record.usage, copied)

    def read_total(self, event: Payload, line: Line) -> None:
        state, thread = self._state, self._thread
        context = thread.state
        if context.release >= FIRST_RELEASE_WITH_RECORDS or not (info := load_object(event.info)):
            return
        totals = info["total_token_usage"]
        spent_in, spent_out = count(totals.get("input_tokens")), count(totals.get("output_tokens"))
        before, state.total = state.total, spent_in + spent_out
        if state.total < before:
            state.counting_since = thread.time(line)
        inherited = context.has_base and not state.under_way
        state.under_way = True
        recorded = state.has_record and state.turn_of_record == context.turn
        if state.total == before or inherited or recorded or context.copied:
            return
        # No turn in the key: a turn opens by repeating the total, and once migration has dropped
        # a rolled-back turn, that repeat looks like a new response.
        since = state.counting_since or context.started_at
        key = f"{context.own.session_id}:{since}:{spent_in}:{spent_out}"
        self._spend(key, thread.origin, thread.time(line), info["last_token_usage"], copied=False)

    def _spend(self, key: str, origin: Origin, ts: str, used: dict[str, Any], copied: bool) -> None:
        get = used.get
        sent, output = count(get("input_tokens")), count(get("output_tokens"))
        read, written = count(get("cached_input_tokens")), count(get("cache_write_input_tokens"))
        if sent or output:
            fresh = max(sent - read - written, 0)
            reasoning = count(get("reasoning_output_tokens"))
            self._thread.emit(
                Usage(key, origin, ts, fresh, read, written, output, reasoning, copied=copied)
            )
