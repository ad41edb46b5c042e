"""Reading a source: the turns of `memory.db`, and the titles and tokens of `sessions.db`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from agentlogd_exporters.agent import BusyError, Reading, Request, UnreadableError
from agentlogd_exporters.database import read_database
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, Usage
from agentlogd_exporters.gormes import AUDIT, METADATA_BUCKET, NO_SESSION, SESSIONS
from agentlogd_exporters.gormes.bolt import read_buckets
from agentlogd_exporters.gormes.calls import read_calls
from agentlogd_exporters.tables import RowCursor, Table, digest
from agentlogd_exporters.values import count, modified_time, restore, save, text, timestamp

TURN_COLUMNS = ("session_id", "role", "content", "ts_unix")
TWIN = "SELECT 1 FROM turns WHERE session_id = ? AND ts_unix = ? AND content = ?"
ROW_OVERHEAD_BYTES = 200

# Fit for a landmark: one that did not decode cleanly would never be found again.
_PLAIN_ID = re.compile(r"[ -~]{1,128}")
# Gormes puts this before the prompt of a scheduled job.
_CRON_PREAMBLE = re.compile(
    r"\A\[(?:SYSTEM|IMPORTANT): You are running as a scheduled cron job.*\]"
)


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    if source.path.endswith(AUDIT):
        if Kind.CALLS in request.kinds:
            return read_calls(source, checkpoint, request)
    elif source.path.endswith(SESSIONS):
        if request.kinds & (Kind.SESSIONS | Kind.USAGE):
            return _read_sessions(source, request.kinds)
    elif Kind.MESSAGES in request.kinds:
        return _read_turns(source, checkpoint, request.budget_bytes)
    return Reading(checkpoint=checkpoint)


def read_metadata(path: str) -> dict[str, dict[str, Any]]:
    """Each session's record in a `sessions.db`. A damaged one is empty."""
    if not os.stat(path).st_size:  # Just created.
        return {}
    stored = read_buckets(Path(path), [METADATA_BUCKET]).buckets[METADATA_BUCKET]
    return {
        key.decode(errors="replace"): load_object(value) for key, value in stored.items() if key
    }


def origin_in(session_id: str, record: dict[str, Any]) -> Origin:
    return Origin(session_id, parent_session_id=text(record.get("parent_session_id")))


def _read_sessions(source: Source, kinds: Kind) -> Reading:
    """Records change in place, so all are read each time."""
    reading = Reading()
    for session_id, record in read_metadata(source.path).items():
        if not record:
            reading.skip("malformed")
            continue
        origin = origin_in(session_id, record)
        if Kind.SESSIONS in kinds:
            started_at = timestamp(record.get("created_at") or None)
            reading.events.append(SessionFacts(origin, text(record.get("title")), started_at))
        sent, received = count(record.get("tokens_in_total")), count(record.get("tokens_out_total"))
        if Kind.USAGE in kinds and (sent or received):
            ts = timestamp(record.get("updated_at") or None) or modified_time(source.modified_at)
            total = Usage(session_id, origin, ts, sent, output=received, running_total=True)
            reading.events.append(total)
    return reading


def turns_table(connection: Connection) -> Table | None:
    """None if Gormes has created the file, and not yet the table."""
    turns = Table(connection, "turns", ("session_id", "ts_unix"))
    if turns.columns.issuperset(TURN_COLUMNS):
        return turns
    if connection.execute("SELECT 1 FROM sqlite_master WHERE tbl_name != 'schema_meta'").fetchone():
        raise UnreadableError("it has no table of Gormes's turns")
    return None


def _read_turns(source: Source, checkpoint: bytes, budget_bytes: int) -> Reading:
    reading = Reading()
    with read_database(source.path) as connection:
        if not (turns := turns_table(connection)):
            return reading
        cursor = restore(checkpoint, RowCursor).verified(turns)
        rows = list(_next_rows(turns, cursor, budget_bytes))
        metadata = _metadata_beside(source) if rows else {}
        for _, session_id, role, content, seconds in rows:
            if role not in ("user", "assistant"):
                reading.skip("unknown_type", role)
            elif not isinstance(content, str):
                reading.skip("malformed")
            elif said := (_CRON_PREAMBLE.sub("", content) if role == "user" else content).strip():
                origin = origin_in(text(session_id) or NO_SESSION, metadata.get(session_id, {}))
                # A fork's copy, and a turn that is stored twice, keep only these three.
                key = f"{timestamp(seconds)}:{role}:{digest(content):x}"
                ts = timestamp(seconds) or modified_time(source.modified_at)
                parent = origin.parent_session_id
                twin = parent and connection.execute(TWIN, (parent, seconds, content)).fetchone()
                reading.events.append(Message(key, origin, ts, role, said, copied=bool(twin)))
        reading.remaining_bytes = max(turns.last_row_id() - cursor.row_id, 0) * ROW_OVERHEAD_BYTES
    reading.checkpoint = save(cursor)
    return reading


def _next_rows(turns: Table, cursor: RowCursor, budget_bytes: int) -> Iterator[Any]:
    """Moves the cursor past them."""
    last, landmarks = cursor.row_id, []
    for row in turns.rows_after(last, ", ".join(TURN_COLUMNS)):
        yield row
        last, session_id, _, content, seconds = row
        if type(seconds) is int and _PLAIN_ID.fullmatch(text(session_id) or ""):
            landmarks.append((last, session_id, seconds))
        budget_bytes -= ROW_OVERHEAD_BYTES + len(text(content) or "")
        if budget_bytes <= 0:
            break
    cursor.advance(last, landmarks)


def _metadata_beside(memory: Source) -> dict[str, dict[str, Any]]:
    """Only `sessions.db` names a fork's parent. If it is missing or damaged, do without."""
    try:
        return read_metadata(os.path.join(os.path.dirname(memory.path), SESSIONS))
    except BusyError:
        raise
    except (OSError, UnreadableError):
        return {}
