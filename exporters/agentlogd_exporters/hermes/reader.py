"""Reading a source. `state.db` is read in slices, at a cost that follows what is new in it.

One cursor takes every row in order, and alone would give every event. While it is behind, a second
takes the rows that have come since, and gives early those calls that the first will give the same.
"""

import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.database import read_database
from agentlogd_exporters.details import details_if_wanted
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Origin, Outcome, ToolCall
from agentlogd_exporters.hermes.rows import Row, is_summary, seconds
from agentlogd_exporters.hermes.session_files import inheritance_of, read_json, read_jsonl
from agentlogd_exporters.hermes.store import ROW_OVERHEAD_BYTES, Session, Store
from agentlogd_exporters.hermes.transcript import (
    MAX_REMEMBERED,
    PAUSE_SECONDS,
    Inheritance,
    Memory,
    Transcript,
    in_one_batch,
    scope_of,
)
from agentlogd_exporters.tables import Landmark, RowCursor, digest
from agentlogd_exporters.values import modified_time, restore, save, text

LOOK_BACK_ROWS = 48
# Time goes by rows more than by bytes, and a live call waits for the slice in hand.
MAX_SLICE_ROWS = 2000
MAX_REMEMBERED_SESSIONS = 8
MAX_LANDMARK_ID_LENGTH = 128
# Content that is not asked for still has to be stepped over, at the cost of about a page.
UNREAD_CONTENT_BYTES = 4096


@dataclass
class NewRows:
    """The rows that one slice has of one session."""

    first_id: int
    last_id: int
    rows: list[Row]


@dataclass
class Resumer:
    """Reports a session's new rows, reading as few of its old ones as will do."""

    store: Store
    home: str
    kinds: Kind
    session: Session
    new: NewRows
    # Set if the earlier rows have not been reported: a key that is too low would take their place.
    needs_history: bool = False

    def report(self, memory: Memory | None) -> tuple[Reading, Memory | None]:
        """The events of the new rows, and the memory to keep for the next ones."""
        if memory:
            transcript, reading = self._run([], memory=memory)
            if not transcript.is_in_doubt:
                return reading, transcript.memory_to_keep()
        session_id = self.session.origin.session_id
        places = self.store.places(session_id, self.new.first_id, LOOK_BACK_ROWS)
        if len(places) == LOOK_BACK_ROWS:
            if self._may_skip_history(places):
                transcript, reading = self._run(places)
                # A call with a random id is the first of its kind, whatever came before.
                if not (transcript.reuses_ids or transcript.has_stray_result):
                    return reading, None
            places = self.store.places(session_id, self.new.first_id)
        inheritance = inheritance_of(self.session, self.store, self.home)
        transcript, reading = self._run(places, inheritance)
        return reading, transcript.memory_to_keep()

    def _may_skip_history(self, places: list[Any]) -> bool:
        """Not if texts are to be counted, or the new rows may be copies."""
        if self.needs_history or Kind.MESSAGES in self.kinds or any(map(is_summary, self.new.rows)):
            return False
        if not (self.session.inherits or self.session.is_branch):
            return True
        times = [max(seconds(time) or 0, self.session.started_at) for _, time in places]
        return any(later - earlier > PAUSE_SECONDS for earlier, later in pairwise(times))

    def _run(
        self, places: list[Any], inheritance: Inheritance = (), memory: Memory | None = None
    ) -> tuple[Transcript, Reading]:
        transcript = Transcript(self.session, self.kinds, inheritance, memory, self.store)
        transcript.default_ts = modified_time(self.session.last_active_at)
        reading = Reading()
        rows = chain(self._old_rows(places), self.new.rows, [Row()])
        for number, (row, following) in enumerate(pairwise(rows)):
            is_new = number >= len(places)
            transcript.add(row, reading if is_new else None, seconds(following.timestamp))
        return transcript, reading

    def _old_rows(self, places: list[Any]) -> Iterable[Row]:
        """Results are skimmed, but for those of a response that has more of them to come."""
        results: list[tuple[int, Row]] = []
        for (row_id, _), row in zip(places, self.store.outline(places), strict=True):
            if row.role == "tool":
                results.append((row_id, row))
                continue
            yield from (result for _, result in results)
            results.clear()
            yield row
        for row_id, result in results:
            if self.new.rows[0].role == "tool":
                result.tool_call_id = self.store.answered_call_id(row_id)
            yield result


class Remembered(Struct, array_like=True):
    last_row_id: int
    memory: Memory


class MessageCursor(RowCursor):
    """A place in `messages`, and what is remembered there of the latest sessions."""

    sessions: dict[str, Remembered] = field(default_factory=dict)  # The latest comes last.

    def take_slice(
        self, store: Store, request: Request, reading: Reading
    ) -> tuple[dict[str, NewRows], int]:
        """The next rows by session, in the order in which those first appear, and their size."""
        found: dict[str, NewRows] = {}
        times: deque[float | None] = deque([None, None], maxlen=2)
        spent, last_id = 0, self.row_id
        landmarks: list[Landmark] = []
        rows = store.rows_after(last_id, request.kinds)
        for taken, (row_id, session_id, row) in enumerate(rows):
            time = seconds(row.timestamp)
            is_full = taken and (spent >= request.budget_bytes or taken >= MAX_SLICE_ROWS)
            # The first row of a batch is known for one only by the second, so they stay together.
            if is_full and (in_one_batch(*times) or not in_one_batch(times[-1], time)):
                break
            times.append(time)
            spent += _size(row)
            last_id = row_id
            if not text(session_id):
                reading.skip("malformed")
                continue
            if (new := found.get(session_id)) is None:
                new = found[session_id] = NewRows(row_id, row_id, [])
            new.last_id = row_id
            new.rows.append(row)
            # An id that did not decode cleanly would never be found again.
            if time and len(session_id) <= MAX_LANDMARK_ID_LENGTH and "\ufffd" not in session_id:
                landmarks.append((row_id, session_id, time))
        self.advance(last_id, landmarks)
        return found, spent

    def report(self, resumer: Resumer) -> Reading:
        """The events of one session's part of the slice."""
        session_id, sessions = resumer.session.origin.session_id, self.sessions
        known = sessions.pop(session_id, None)
        # The gateway's /retry deletes all of a session's rows, and inserts some of them again.
        is_intact = known and resumer.store.has_row_id(known.last_row_id)
        part, memory = resumer.report(known.memory if known and is_intact else None)
        if memory:
            sessions[session_id] = Remembered(resumer.new.last_id, memory)
        while (
            len(sessions) > MAX_REMEMBERED_SESSIONS
            or sum(kept.memory.size for kept in sessions.values()) > MAX_REMEMBERED
        ):
            del sessions[next(iter(sessions))]
        return part


def _size(row: Row) -> int:
    content, calls = row.content, row.tool_calls
    return (
        ROW_OVERHEAD_BYTES
        + (len(content) if isinstance(content, (str, bytes)) else UNREAD_CONTENT_BYTES)
        + (len(calls) if isinstance(calls, (str, bytes)) else 0)
    )


class Rounds(Struct):
    stamp: str = ""
    watched: dict[str, int] = {}  # Session id to a digest of what was reported.
    active: list[str] = []  # The one that was written to last comes last.
    cursor: int = 0
    is_under_way: bool = True
    is_owed: bool = False
    bytes_read: int = 0
    rest_seconds: int = 0
    ended_at: float = 0


class State(Struct):
    in_order: MessageCursor = field(default_factory=MessageCursor)
    ahead: MessageCursor | None = None
    rounds: Rounds | None = None


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    if source.path.endswith(".json"):
        return read_json(source, checkpoint, request)
    if source.path.endswith(".jsonl"):
        return read_jsonl(source, checkpoint, request)
    reading = Reading()
    with read_database(source.path) as connection:
        store = Store(connection)
        if store.is_empty:
            return reading
        if request.session_id:
            return _read_session(
                _session(request.session_id, store, source), store, source, request
            )
        last = restore(checkpoint, State)
        if request.since and not checkpoint:
            old = store.messages.last_row_id_before("timestamp", request.since)
            last = State(MessageCursor(old), rounds=Rounds(is_under_way=False))
        in_order = last.in_order.verified(store.messages)
        state = State()  # With no landmark left, it may be another database altogether.
        if in_order is last.in_order or in_order.landmarks:
            state = State(in_order, last.ahead and last.ahead.verified(store.messages), last.rounds)
        _read_in_order(state, store, source, request, reading)
        if Kind.CALLS not in request.kinds or state.in_order.row_id >= store.messages.last_row_id():
            state.ahead = None
        elif state.ahead and state.ahead.row_id > state.in_order.row_id:
            reading.events += _read_ahead(state.ahead, store, source, request.budget_bytes)
        else:
            state.ahead = MessageCursor(store.messages.last_row_id())
    reading.checkpoint = save(state)
    return reading


def _read_session(session: Session, store: Store, source: Source, request: Request) -> Reading:
    """In one slice, since a key counts all that came before it."""
    reading = Reading()
    inheritance = inheritance_of(session, store, os.path.dirname(source.path))
    transcript = Transcript(session, request.kinds, inheritance, store=store)
    transcript.default_ts = modified_time(session.last_active_at)
    transcript.details = details_if_wanted(request, reading.events)
    for row, following in pairwise(chain(store.rows_of(session.origin.session_id), [Row()])):
        transcript.add(row, reading, seconds(following.timestamp))
    return reading


def _read_in_order(
    state: State, store: Store, source: Source, request: Request, reading: Reading
) -> None:
    cursor = state.in_order
    start = cursor.row_id
    new_rows, spent = cursor.take_slice(store, request, reading)
    sessions = [_session(session_id, store, source) for session_id in new_rows]
    if rows_left := max(store.messages.last_row_id() - cursor.row_id, 0):
        reading.remaining_bytes = max(spent * rows_left // (cursor.row_id - start), 1)
    if request.kinds & (Kind.USAGE | Kind.SESSIONS):
        state.rounds = report_changes(state.rounds, sessions, store, source, request, reading)
    if request.kinds & (Kind.CALLS | Kind.MESSAGES):
        home = os.path.dirname(source.path)
        for session, new in zip(sessions, new_rows.values(), strict=True):
            part = cursor.report(Resumer(store, home, request.kinds, session, new))
            reading.events += part.events
            reading.retracted_messages += part.retracted_messages
            reading.skipped.update(part.skipped)


def _read_ahead(
    cursor: MessageCursor, store: Store, source: Source, budget_bytes: int
) -> list[Event]:
    """The first sighting of a call stands, so whatever may be a copy must wait for its turn."""
    events: list[Event] = []
    home = os.path.dirname(source.path)
    # What is skipped here is counted when the other cursor comes to it.
    new_rows, _ = cursor.take_slice(store, Request(Kind.CALLS, budget_bytes), Reading())
    for session_id, new in new_rows.items():
        session = _session(session_id, store, source)
        part = cursor.report(Resumer(store, home, Kind.CALLS, session, new, needs_history=True))
        found = [e for e in part.events if isinstance(e, ToolCall | Outcome) and not e.copied]
        inherited = set(store.call_ids_of_ancestors(session_id)) if found else set()
        events += [event for event in found if scope_of(event.key) not in inherited]
    return events


def _session(session_id: str, store: Store, source: Source) -> Session:
    return store.session(session_id) or Session(Origin(session_id), 0, source.modified_at)


# Noticing the token totals and titles that change in place, without scanning for them each time.
# Nearly all such changes are in the sessions that were active last, so those are always looked at,
# with a few of the others in turn. A write that this leaves unexplained starts a round of them all.

WATCHED_ACTIVE = 4
WATCHED_NEWEST = 2
# What is read of the others with each change.
TURN_SESSIONS = 32
TURN_BYTES = 64 << 10
MAX_SLICE_SESSIONS = 1000
# Between full rounds, so that a large table is not read over and over.
REST_SECONDS_PER_MIB = 10


def report_changes(
    rounds: Rounds | None,
    written_to: list[Session],
    store: Store,
    source: Source,
    request: Request,
    reading: Reading,
) -> Rounds:
    """Add the facts and totals of the sessions with new rows, and of any that may have changed."""
    is_first, rounds = rounds is None, rounds or Rounds()
    has_changed = bool(written_to) or source.stamp != rounds.stamp
    rounds.stamp = source.stamp
    changed = {session.origin.session_id: session for session in written_to}
    if has_changed:
        _watch(rounds, changed, store)
        rounds.is_owed |= not (changed or is_first)
    is_rested = abs(source.modified_at - rounds.ended_at) >= rounds.rest_seconds
    if rounds.is_owed and is_rested and not (written_to or rounds.is_under_way):
        rounds.is_under_way, rounds.is_owed, rounds.cursor = True, False, 0
    has_time = not reading.remaining_bytes  # New rows go first.
    if has_time and rounds.is_under_way:
        spent = _visit(rounds, changed, store, request.budget_bytes, MAX_SLICE_SESSIONS)
        rounds.bytes_read += spent
        if rounds.cursor:
            reading.remaining_bytes = spent  # A guess: at least one more slice.
        else:
            rest = (rounds.bytes_read >> 20) * REST_SECONDS_PER_MIB
            rounds.rest_seconds = rest if rounds.ended_at else 0
            rounds.is_under_way, rounds.bytes_read, rounds.ended_at = False, 0, source.modified_at
    elif has_time and has_changed:
        _visit(rounds, changed, store, TURN_BYTES, TURN_SESSIONS)
    for session in changed.values():
        reading.events += session.events(request.kinds)
    return rounds


def _watch(rounds: Rounds, changed: dict[str, Session], store: Store) -> None:
    """Add to `changed` the watched sessions that are not as they were."""
    before = rounds.active
    rounds.active = [*(name for name in before if name not in changed), *changed][-WATCHED_ACTIVE:]
    watched = {}
    for session_id in dict.fromkeys(
        [*before, *rounds.active, *store.newest_session_ids(WATCHED_NEWEST)]
    ):
        if session := changed.get(session_id) or store.session(session_id):
            watched[session_id] = digest(
                session.origin, session.title, session.tokens, session.cost, session.uses
            )
            if watched[session_id] != rounds.watched.get(session_id):
                changed[session_id] = session
    rounds.watched = watched


def _visit(
    rounds: Rounds, changed: dict[str, Session], store: Store, budget: int, most: int
) -> int:
    """Add the next sessions to `changed`, and return their size. At the end the cursor is 0."""
    spent = 0
    for number, (row_id, session_id) in enumerate(store.sessions.rows_after(rounds.cursor, "id")):
        if spent and (spent >= budget or number >= most):
            return spent
        rounds.cursor = row_id
        if text(session_id) and (session := changed.get(session_id) or store.session(session_id)):
            changed[session_id] = session
            spent += session.stored_bytes
    rounds.cursor = 0
    return spent
