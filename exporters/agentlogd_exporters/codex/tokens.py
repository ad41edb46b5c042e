"""Token usage: a record per response in recent files, and a repeated running total in all."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from agentlogd_exporters.codex.records import Line, Payload
from agentlogd_exporters.codex.thread import Thread, is_random
from agentlogd_exporters.decoding import decode, load_object
from agentlogd_exporters.events import Origin, Usage
from agentlogd_exporters.values import LARGEST_INTEGER, text

FIRST_RELEASE_WITH_RECORDS = (0, 153, 4)
MODEL_OUTPUT = ("function_call", "custom_tool_call", "reasoning", "AgentMessage")
STANDARD_TIERS = ("auto", "default")

Count = Annotated[int, Meta(ge=0, lt=LARGEST_INTEGER)]


class _Counts(Struct, gc=False):
    """The input includes the cache, and the output includes reasoning."""

    input_tokens: Count = 0
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    output_tokens: Count = 0
    reasoning_output_tokens: Count | None = None


class _Totals(Struct, gc=False):
    total_token_usage: _Counts
    last_token_usage: _Counts


_COUNTS = Decoder(_Counts)
_TOTALS: Decoder[_Totals | None] = Decoder(_Totals | None)


class TokenState(Struct):
    has_record: bool = False
    turn_of_record: str | None = None
    total: int = 0
    # The model has answered in this file, or a total has been seen.
    under_way: bool = False
    tier: str | None = None


class Tokens:
    def __init__(self, state: TokenState, thread: Thread) -> None:
        self._state = state
        self._thread = thread

    def read_settings(self, event: Payload, line: Line) -> None:
        """The tier holds until the next settings, and a fork takes over its parent's."""
        context = self._thread.state
        if event.thread_id in (None, context.own.session_id, *context.ancestors):
            tier = text(load_object(event.thread_settings).get("service_tier"))
            self._state.tier = None if tier in STANDARD_TIERS else tier

    def read_record(self, record: Payload, line: Line) -> None:
        thread = self._thread
        self._state.has_record, self._state.turn_of_record = True, thread.state.turn
        origin = thread.origin
        if record.model != origin.model and (model := text(record.model)):
            origin = replace(origin, model=model)
        copied = not thread.is_own(record)
        ts = thread.time(line)
        key = text(record.response_id) or ""
        if not is_random(key):
            if copied:
                return
            key = f"{origin.session_id}:{ts}:{key}"
        self._spend(key, origin, ts, decode(_COUNTS, record.usage), copied)

    def read_total(self, event: Payload, line: Line) -> None:
        state, thread = self._state, self._thread
        context = thread.state
        if context.release >= FIRST_RELEASE_WITH_RECORDS:
            return
        if not (info := decode(_TOTALS, event.info)):
            return
        totals = info.total_token_usage
        before, state.total = state.total, totals.input_tokens + totals.output_tokens
        # A file that goes on from another may open by repeating that one's total.
        inherited = context.has_base and not state.under_way
        state.under_way = True
        recorded = state.has_record and state.turn_of_record == context.turn
        if state.total == before or inherited or recorded or context.copied:
            return
        ts = thread.time(line)
        place = context.turn or f"{context.own.session_id}:{ts}"
        self._spend(f"{place}:{state.total}", thread.origin, ts, info.last_token_usage, False)

    def _spend(self, key: str, origin: Origin, ts: str, used: _Counts, copied: bool) -> None:
        if used.input_tokens or used.output_tokens:
            read, written = used.cached_input_tokens or 0, used.cache_write_input_tokens or 0
            fresh = max(used.input_tokens - read - written, 0)
            output, reasoning = used.output_tokens, used.reasoning_output_tokens or 0
            usage = Usage(key, origin, ts, fresh, read, written, output, reasoning, False, copied)
            usage.tier = self._state.tier
            self._thread.emit(usage)
