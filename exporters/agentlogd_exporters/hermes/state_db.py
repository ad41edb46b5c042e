"""Reading `state.db` in slices, at a cost that follows what is new and not what is there."""

import os
from collections import deque

from msgspec import Struct

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.database import read_database
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Origin
from agentlogd_exporters.hermes.copies import in_one_batch
from agentlogd_exporters.hermes.resuming import NewRows, Resumer
from agentlogd_exporters.hermes.rounds import Rounds, report_changes
from agentlogd_exporters.hermes.rows import Row, seconds
from agentlogd_exporters.hermes.session import Session
from agentlogd_exporters.hermes.store import ROW_OVERHEAD_BYTES, Store
from agentlogd_exporters.hermes.transcript import MAX_REMEMBERED, Memory
from agentlogd_exporters.values import restore, save, text

MAX_REMEMBERED_SESSIONS = 8
MAX_LANDMARK_ID_LENGTH = 128
# Content that is not asked for still has to be stepped over, at the cost of about a page.
UNREAD_CONTENT_BYTES = 4096


class Landmark(Struct, array_like=True, gc=False):
    """A row that was read. While it stands, so does everything that was read before it."""

    row_id: int
    session_id: str
    time: float


class Remembered(Struct, array_like=True):
    last_row_id: int
    memory: Memory


class State(Struct):
    cursor: int = 0
    landmarks: list[Landmark] = []  # Oldest first, and ever closer together.
    sessions: dict[str, Remembered] = {}  # The one that was written to last comes last.
    rounds: Rounds | None = None


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    with read_database(source.path) as connection:
        store = Store(connection)
        if store.is_empty:
            return reading
        state = _verified(restore(checkpoint, State), store)
        start = state.cursor
        new_rows, spent = _take_slice(state, store, request, reading)
        sessions = [
            store.session(session_id) or Session(Origin(session_id), 0, source.modified_at)
            for session_id in new_rows
        ]
        if rows_left := max(store.last_row_id() - state.cursor, 0):
            reading.remaining_bytes = max(spent * rows_left // (state.cursor - start), 1)
        if request.kinds & (Kind.USAGE | Kind.SESSIONS):
            state.rounds = report_changes(state.rounds, sessions, store, source, request, reading)
        if request.kinds & (Kind.CALLS | Kind.MESSAGES):
            home = os.path.dirname(source.path)
            for session, new in zip(sessions, new_rows.values(), strict=True):
                _report_rows(Resumer(store, home, request.kinds, session, new), state, reading)
    reading.checkpoint = save(state)
    return reading


def _verified(state: State, store: Store) -> State:
    """Go back to the last landmark that stands.

    Hermes deletes rows without reusing their ids, but a database that was made anew or restored
    does reuse them. Nothing tells the two apart, and reading a row twice is harmless.
    """
    standing = list(state.landmarks)
    while standing:
        last = standing[-1]
        if store.has_row(last.row_id, last.session_id, last.time):
            break
        standing.pop()
    if standing == state.landmarks and state.cursor <= store.last_row_id():
        return state
    return State(standing[-1].row_id, standing, rounds=state.rounds) if standing else State()


def _take_slice(
    state: State, store: Store, request: Request, reading: Reading
) -> tuple[dict[str, NewRows], int]:
    """The next rows by session, in the order in which those first appear, and their size."""
    found: dict[str, NewRows] = {}
    landmarks = state.landmarks
    times: deque[float | None] = deque([None, None], maxlen=2)
    spent = 0
    for row_id, session_id, row in store.rows_after(state.cursor, request.kinds):
        time = seconds(row.timestamp)
        # The first row of a batch is known for one only by the second, so the two stay together.
        is_second = in_one_batch(times[-1], time) and not in_one_batch(*times)
        if spent and spent >= request.budget_bytes and not is_second:
            break
        times.append(time)
        spent += _size(row)
        state.cursor = row_id
        if not text(session_id):
            reading.skip("malformed")
            continue
        if (new := found.get(session_id)) is None:
            new = found[session_id] = NewRows(row_id, row_id, [])
        new.last_id = row_id
        new.rows.append(row)
        # An id that did not decode cleanly would never be found again.
        if time and len(session_id) <= MAX_LANDMARK_ID_LENGTH and "\ufffd" not in session_id:
            landmarks.append(Landmark(row_id, session_id, time))
    state.landmarks = _thinned(landmarks)
    return found, spent


def _size(row: Row) -> int:
    content, calls = row.content, row.tool_calls
    return (
        ROW_OVERHEAD_BYTES
        + (len(content) if isinstance(content, str | bytes) else UNREAD_CONTENT_BYTES)
        + (len(calls) if isinstance(calls, str | bytes) else 0)
    )


def _thinned(landmarks: list[Landmark]) -> list[Landmark]:
    """One for each doubling of the distance from the last."""
    kept: dict[int, Landmark] = {}
    for landmark in landmarks:
        kept.setdefault((landmarks[-1].row_id - landmark.row_id).bit_length(), landmark)
    return list(kept.values())


def _report_rows(resumer: Resumer, state: State, reading: Reading) -> None:
    session_id, sessions = resumer.session.origin.session_id, state.sessions
    known = sessions.pop(session_id, None)
    # The gateway's /retry deletes all of a session's rows, and inserts some of them again.
    is_intact = known and resumer.store.has_row_id(known.last_row_id)
    part, memory = resumer.report(known.memory if known and is_intact else None)
    reading.events += part.events
    reading.skipped.update(part.skipped)
    if memory:
        sessions[session_id] = Remembered(resumer.new.last_id, memory)
    while (
        len(sessions) > MAX_REMEMBERED_SESSIONS
        or sum(kept.memory.size for kept in sessions.values()) > MAX_REMEMBERED
    ):
        del sessions[next(iter(sessions))]
