"""A thread and its turns: whose lines these are, whether a fork copied them, and their tokens."""

import os
import re
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.codex import UUID
from agentlogd_exporters.codex.records import Line, Payload
from agentlogd_exporters.decoding import decode, load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin, SessionFacts, Usage
from agentlogd_exporters.values import LARGEST_INTEGER, count, modified_time, text, timestamp

SHORTEST_RANDOM_ID = 20
MAX_ANCESTORS = 64
# A fork writes its copy in one go. Where turns have no ids, the first pause is the end of it.
LONGEST_PAUSE_IN_A_COPY = timedelta(seconds=1)

_COUNTER_AT_END = re.compile(r"[-_:.]\d{1,6}\Z")
_RELEASE = re.compile(r"(\d{1,6})\.(\d{1,6})\.(\d{1,6})")


def is_random(identifier: str) -> bool:
    """False for ids such as `call_0` or `functions.exec_command:12`, which come again."""
    end = identifier[-7:]
    numbered = not end.isalnum() and _COUNTER_AT_END.search(end)
    return len(identifier) >= SHORTEST_RANDOM_ID and not numbered


class ThreadState(Struct):
    own: Origin
    # The last time seen, for records that have none.
    time: str
    started_at: str | None = None
    release: tuple[int, ...] = ()
    # True once a header can no longer be the first line.
    past_first_line: bool = False
    # The thread goes on from another file, without a copy of it.
    has_base: bool = False
    ancestors: list[str] = []
    turn: str | None = None
    # Where the turn's start sorts among UUIDs of version 7, if that is known.
    turn_order: str | None = None
    copied: bool = False


def initial_state(source: Source, old: ThreadState | None) -> ThreadState:
    """What the file's name says, in case its header is damaged."""
    name = os.path.basename(source.path)
    match = UUID.search(name)
    thread_id = match[0] if match else name.partition(".")[0].encode(errors="replace").decode()
    # The folder and model are kept for a file that was emptied and goes on without a header.
    own = Origin(thread_id, old.own.cwd, old.own.model) if old else Origin(thread_id)
    return ThreadState(own, modified_time(source.modified_at))


class Thread:
    def __init__(self, state: ThreadState, reading: Reading, wants_facts: bool) -> None:
        self.state = state
        self.emit = reading.events.append
        self.origin = self._current_origin()
        self._reading = reading
        self._wants_facts = wants_facts

    @property
    def scope(self) -> str:
        """What a fork's copy has in common with the original: the turn, or else the family."""
        state = self.state
        return state.turn or (state.ancestors[-1] if state.ancestors else state.own.session_id)

    def time(self, line: Line) -> str:
        state = self.state
        if line.timestamp != state.time:
            state.time = timestamp(line.timestamp) or state.time
        return state.time

    def is_own(self, event: Payload) -> bool:
        """False for a copy, and for a reviewer's events, which its parent's file has too."""
        state = self.state
        named = event.thread_id
        return not state.copied and (named == state.own.session_id or not text(named))

    def read_header(self, header: Payload, line: Line) -> None:
        state = self.state
        thread_id = text(header.id) or state.own.session_id
        may_be_own = thread_id == state.own.session_id or not (
            state.past_first_line or self._reading.skipped
        )
        state.past_first_line = True
        if may_be_own and not state.started_at:
            self._begin(thread_id, header, line)
        elif thread_id != state.own.session_id and not state.turn:
            self._add_ancestor(thread_id)
            state.copied = True
            self.time(line)
        elif thread_id == state.own.session_id and (branch := _branch(header)):
            state.own = replace(state.own, branch=branch)
        self.update(state.own)

    def read_turn(self, turn: Payload, line: Line) -> None:
        state = self.state
        # Migration makes up ids such as `rollout-7`, which must not change any key.
        if turn_id := UUID.fullmatch(text(turn.turn_id) or ""):
            if turn_id[0] != state.turn:
                state.turn = turn_id[0]
                state.turn_order = turn_id[0] if turn_id["version"] == "7" else None
            state.turn_order = state.turn_order or _order_of_second(count(turn.started_at))
            state.copied = bool(state.ancestors) and self._began_earlier(line)
        own = state.own
        cwd = text(turn.cwd) or own.cwd
        # The header's branch is that of the header's folder.
        branch = own.branch if own.cwd in (cwd, None) else None
        self.update(replace(own, cwd=cwd, model=text(turn.model) or own.model, branch=branch))

    def read_name(self, event: Payload, line: Line) -> None:
        if self.is_own(event):
            self.emit(SessionFacts(self.origin, title=text(event.thread_name)))

    def watch_for_end_of_copy(self, line: Line) -> None:
        before = datetime.fromisoformat(self.state.time)
        if datetime.fromisoformat(self.time(line)) - before > LONGEST_PAUSE_IN_A_COPY:
            self.state.copied = False
            self.update(self.state.own)

    def _begin(self, thread_id: str, header: Payload, line: Line) -> None:
        state = self.state
        self.time(line)
        state.started_at = timestamp(header.timestamp) or state.time
        if release := _RELEASE.match(text(header.cli_version) or ""):
            state.release = tuple(map(int, release.groups()))
        state.has_base = bool(header.history_base)
        subagent = header.source.get("subagent") if isinstance(header.source, dict) else None
        spawn = load_object(load_object(subagent).get("thread_spawn"))
        spawned_by = text(header.parent_thread_id) or text(spawn.get("parent_thread_id"))
        forked_from = text(header.forked_from_id)
        state.own = Origin(
            thread_id,
            cwd=text(header.cwd),
            parent_session_id=spawned_by or forked_from,
            subagent=bool(subagent or spawned_by),
            branch=_branch(header),
        )
        if self._wants_facts:
            self.emit(SessionFacts(state.own, started_at=state.started_at))
        self.origin = state.own
        if forked_from and not state.has_base:
            self._add_ancestor(forked_from)
            state.copied = True

    def _add_ancestor(self, thread_id: str) -> None:
        ancestors = self.state.ancestors
        if thread_id not in ancestors and len(ancestors) < MAX_ANCESTORS:
            ancestors.append(thread_id)

    def _began_earlier(self, line: Line) -> bool:
        """Whether the turn is older than the thread. UUIDs of version 7 sort by time."""
        thread_id = UUID.fullmatch(self.state.own.session_id)
        if thread_id and thread_id["version"] == "7" and self.state.turn_order:
            return self.state.turn_order < thread_id[0]
        if self.state.copied:
            self.watch_for_end_of_copy(line)
        return self.state.copied

    def update(self, own: Origin) -> None:
        self.state.own = own
        if (origin := self._current_origin()) != self.origin:
            self.origin = origin
            if self._wants_facts and not self.state.copied:
                self.emit(SessionFacts(origin))

    def _current_origin(self) -> Origin:
        state = self.state
        if not state.copied:
            return state.own
        # The best guess at the owner of a copy: the youngest ancestor that is older than the turn.
        older = [thread for thread in state.ancestors if thread < (state.turn_order or "")]
        return Origin(max(older, default=state.ancestors[0]), state.own.cwd, state.own.model)


def _branch(header: Payload) -> str | None:
    return text(load_object(header.git).get("branch"))


def _order_of_second(epoch_seconds: int) -> str | None:
    """For a goal's turn, whose id is random: how a UUID made at the end of that second begins.

    So a turn of the fork's own second is the fork's. Were it the parent's, it would hold no work.
    """
    digits = f"{(epoch_seconds + 1) * 1000:012x}"
    return f"{digits[:8]}-{digits[8:]}" if epoch_seconds else None


# Token usage: a record per response in recent files, and a repeated running total in all.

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
