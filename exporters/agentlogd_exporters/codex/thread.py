"""Whose lines these are: the thread, its turn, and whether the turn was copied by a fork."""

import os
import re
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.codex import UUID
from agentlogd_exporters.codex.records import Line, Payload
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin, SessionFacts
from agentlogd_exporters.values import count, modified_time, text, timestamp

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


def initial_state(source: Source) -> ThreadState:
    """What the file's name says, in case its header is damaged."""
    name = os.path.basename(source.path)
    match = UUID.search(name)
    thread_id = match[0] if match else name.partition(".")[0].encode(errors="replace").decode()
    return ThreadState(Origin(thread_id), modified_time(source.modified_at))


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
        self._update(state.own)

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
        self._update(replace(own, cwd=cwd, model=text(turn.model) or own.model, branch=branch))

    def read_name(self, event: Payload, line: Line) -> None:
        if self.is_own(event):
            self.emit(SessionFacts(self.origin, title=text(event.thread_name)))

    def move_to(self, cwd: str) -> None:
        self._update(replace(self.state.own, cwd=cwd))

    def watch_for_end_of_copy(self, line: Line) -> None:
        before = datetime.fromisoformat(self.state.time)
        if datetime.fromisoformat(self.time(line)) - before > LONGEST_PAUSE_IN_A_COPY:
            self.state.copied = False
            self._update(self.state.own)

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

    def _update(self, own: Origin) -> None:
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
