"""Reading a source. `state.db` is read in slices, at a cost that follows what is new in it.

One cursor takes every row in order, and alone would give every event. While it is behind, a second
takes the rows that have come since, and gives early those calls that the first will give the same.
"""

import os

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.database import read_database
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Origin, Outcome, ToolCall
from agentlogd_exporters.hermes.changed_sessions import Rounds, report_changes
from agentlogd_exporters.hermes.lanes import MessageCursor
from agentlogd_exporters.hermes.new_rows import Resumer
from agentlogd_exporters.hermes.rows import calls_of
from agentlogd_exporters.hermes.session import Session
from agentlogd_exporters.hermes.session_files import read_json, read_jsonl
from agentlogd_exporters.hermes.store import Store
from agentlogd_exporters.hermes.transcript import scope_of
from agentlogd_exporters.values import restore, save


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
        state = _verified(restore(checkpoint, State), store)
        _read_in_order(state, store, source, request, reading)
        if Kind.CALLS not in request.kinds or state.in_order.row_id >= store.messages.last_row_id():
            state.ahead = None
        elif state.ahead and state.ahead.row_id > state.in_order.row_id:
            reading.events += _read_ahead(state.ahead, store, source, request.budget_bytes)
        else:
            state.ahead = MessageCursor(store.messages.last_row_id())
    reading.checkpoint = save(state)
    return reading


def _verified(state: State, store: Store) -> State:
    in_order = state.in_order.verified(store.messages)
    if in_order is not state.in_order and not in_order.landmarks:
        return State()  # It may be another database altogether.
    return State(in_order, state.ahead and state.ahead.verified(store.messages), state.rounds)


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
        inherited = _call_ids_of_ancestors(session, store) if found else set()
        events += [event for event in found if scope_of(event.key) not in inherited]
    return events


def _call_ids_of_ancestors(session: Session, store: Store) -> set[str]:
    """A copy with one of these has its original's key, even if nothing else shows it for one."""
    ancestors = store.ancestor_ids(session.origin.session_id)
    rows = (row for ancestor in ancestors for row in store.requests(ancestor))
    return {call.id for row in rows for call in calls_of(row) if call}


def _session(session_id: str, store: Store, source: Source) -> Session:
    return store.session(session_id) or Session(Origin(session_id), 0, source.modified_at)
