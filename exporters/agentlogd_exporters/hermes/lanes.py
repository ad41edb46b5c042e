"""Going through the rows of `state.db` from a given one, a slice at a time."""

from collections import deque

from msgspec import Struct

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.hermes.copies import in_one_batch
from agentlogd_exporters.hermes.new_rows import NewRows, Resumer
from agentlogd_exporters.hermes.rows import Row, seconds
from agentlogd_exporters.hermes.store import ROW_OVERHEAD_BYTES, Store
from agentlogd_exporters.hermes.transcript import MAX_REMEMBERED, Memory
from agentlogd_exporters.tables import Landmark, RowCursor
from agentlogd_exporters.values import text

# Time goes by rows more than by bytes, and a live call waits for the slice in hand.
MAX_SLICE_ROWS = 2000
MAX_REMEMBERED_SESSIONS = 8
MAX_LANDMARK_ID_LENGTH = 128
# Content that is not asked for still has to be stepped over, at the cost of about a page.
UNREAD_CONTENT_BYTES = 4096


class Remembered(Struct, array_like=True):
    last_row_id: int
    memory: Memory


class MessageCursor(RowCursor):
    """A place in `messages`, and what is remembered there of the latest sessions."""

    sessions: dict[str, Remembered] = {}  # The one that was written to last comes last.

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
