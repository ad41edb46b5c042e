"""What a `state.db` says about its own health."""

import sqlite3

from agentlogd_exporters.agent import DatabaseHealth, UnreadableError
from agentlogd_exporters.database import columns
from agentlogd_exporters.hermes.rows import Row, calls_of, seconds


def read_health(connection: sqlite3.Connection) -> DatabaseHealth:
    present = columns(connection, "messages")
    if not (present and columns(connection, "sessions")):
        raise UnreadableError("it has no sessions or no messages table")
    sessions = connection.execute(
        """SELECT id, started_at, ended_at IS NOT NULL, CASE WHEN ended_at IS NULL THEN
            (SELECT max(timestamp) FROM messages WHERE session_id = sessions.id) END
        FROM sessions"""
    ).fetchall()
    compacted = "compacted = 1" if "compacted" in present else "0"
    messages, put_aside = connection.execute(
        f"SELECT count(*), total({compacted}) FROM messages"
    ).fetchone()
    return DatabaseHealth(
        session_ids=frozenset(str(session[0]) for session in sessions),
        messages=messages,
        unended=[seconds(last or start) or 0 for _, start, ended, last in sessions if not ended],
        prunable=[seconds(start) or 0 for _, start, ended, _ in sessions if ended],
        compacted_messages=int(put_aside),
        repeated_messages=_repeats(connection, "active = 1" if "active" in present else "1"),
    )


def _repeats(connection: sqlite3.Connection, is_active: str) -> dict[str, int]:
    """A row is a repeat if it has another's time and content, or its calls with random ids.

    Either can only be one message stored twice. The same words at another time are not.
    """
    found: dict[str, int] = {}
    without_calls = connection.execute(
        f"""SELECT session_id, count(*) - 1 FROM messages
        WHERE {is_active} AND tool_calls IS NULL AND (session_id, timestamp) IN (
            SELECT session_id, timestamp FROM messages GROUP BY 1, 2 HAVING count(*) > 1)
        GROUP BY session_id, timestamp, role, content, tool_call_id HAVING count(*) > 1"""
    )
    for session, extra in without_calls:
        found[str(session)] = found.get(str(session), 0) + extra
    with_calls = connection.execute(
        f"""SELECT session_id, tool_calls, count(*), count(DISTINCT timestamp) FROM messages
        WHERE {is_active} AND tool_calls IS NOT NULL GROUP BY 1, 2 HAVING count(*) > 1"""
    )
    for session, stored, rows, times in with_calls:
        calls = calls_of(Row("assistant", tool_calls=stored))
        originals = 1 if any(call and call.has_random_id for call in calls) else times
        if rows > originals:
            found[str(session)] = found.get(str(session), 0) + rows - originals
    return found
