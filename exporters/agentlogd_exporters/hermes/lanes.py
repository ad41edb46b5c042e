"""Going through the rows of `state.db` from a given one, a slice at a time."""

from collections import deque

from msgspec import Struct

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.hermes.copies import in_one_batch
from agentlogd_exporters.hermes.new_rows import NewRows, Resumer
from agentlogd_exporters.hermes.rows import Row, seconds
from agentlogd_exporters.hermes.store import ROW_OVERHEAD_BYTES, Store
from agentlogd_exporters.hermes.transcript import MAX_REMEMBERED, Memory
from agentlogd_exporters.values import text

# Time goes by rows more than by bytes, and a live call waits for the slice in hand.
MAX_SLICE_ROWS = 2000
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


class Lane(Struct):
    cursor: int = 0  # The last row taken.
    landmarks: list[Landmark] = []  # Oldest first, and ever closer together.
    sessions: dict[str, Remembered] = {}  # The one that was written to last comes last.

    def verified(self, store: Store) -> "Lane":
        """This lane, or a new one from the last landmark that stands.

        Hermes deletes rows without reusing their ids, but a database that was made anew or
        restored does reuse them. Nothing tells the two apart, and reading a row twice is harmless.
        """
        standing = list(self.landmarks)
        while standing:
            last = standing[-1]
            if store.has_row(last.row_id, last.session_id, last.time):
                break
            standing.pop()
        if standing == self.landmarks and self.cursor <= store.last_row_id():
            return self
        return Lane(standing[-1].row_id, standing) if standing else Lane()

    def take_slice(
        self, store: Store, request: Request, reading: Reading
    ) -> tuple[dict[str, NewRows], int]:
        """The next rows by session, in the order in which those first appear, and their size."""
        found: dict[str, NewRows] = {}
        times: deque[float | None] = deque([None, None], maxlen=2)
        spent = 0
        rows = store.rows_after(self.cursor, request.kinds)
        for taken, (row_id, session_id, row) in enumerate(rows):
            time = seconds(row.timestamp)
            is_full = taken and (spent >= request.budget_bytes or taken >= MAX_SLICE_ROWS)
            # The first row of a batch is known for one only by the second, so they stay together.
            if is_full and (in_one_batch(*times) or not in_one_batch(times[-1], time)):
                break
            times.append(time)
            spent += _size(row)
            self.cursor = row_id
            if not text(session_id):
                reading.skip("malformed")
                continue
            if (new := found.get(session_id)) is None:
                new = found[session_id] = NewRows(row_id, row_id, [])
            new.last_id = row_id
            new.rows.append(row)
            # An id that did not decode cleanly would never be found again.
            if time and len(session_id) <= MAX_LANDMARK_ID_LENGTH and "\ufffd" not in session_id:
                self.landmarks.append(Landmark(row_id, session_id, time))
        self.landmarks = _thinned(self.landmarks)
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


def _thinned(landmarks: list[Landmark]) -> list[Landmark]:
    """One for each doubling of the distance from the last."""
    kept: dict[int, Landmark] = {}
    for landmark in landmarks:
        kept.setdefault((landmarks[-1].row_id - landmark.row_id).bit_length(), landmark)
    return list(kept.values())
