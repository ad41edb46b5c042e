"""Noticing the token totals and titles that change in place, without scanning for them each time.

Nearly all such changes are in the sessions that were active last, so those are always looked at,
with a few of the others in turn. A write that this leaves unexplained starts a round of them all.
"""

from msgspec import Struct

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.hermes.store import Session, Store
from agentlogd_exporters.tables import digest
from agentlogd_exporters.values import text

WATCHED_ACTIVE = 4
WATCHED_NEWEST = 2
# What is read of the others with each change.
TURN_SESSIONS = 32
TURN_BYTES = 64 << 10
MAX_SLICE_SESSIONS = 1000
# Between full rounds, so that a large table is not read over and over.
REST_SECONDS_PER_MIB = 10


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
    if not reading.remaining_bytes:  # New rows go first.
        if rounds.is_under_way:
            _go_on(rounds, changed, store, source, request, reading)
        elif has_changed:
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


def _go_on(
    rounds: Rounds,
    changed: dict[str, Session],
    store: Store,
    source: Source,
    request: Request,
    reading: Reading,
) -> None:
    spent = _visit(rounds, changed, store, request.budget_bytes, MAX_SLICE_SESSIONS)
    rounds.bytes_read += spent
    if rounds.cursor:
        reading.remaining_bytes = spent  # A guess: at least one more slice.
        return
    rounds.rest_seconds = (rounds.bytes_read >> 20) * REST_SECONDS_PER_MIB if rounds.ended_at else 0
    rounds.is_under_way, rounds.bytes_read, rounds.ended_at = False, 0, source.modified_at


def _visit(
    rounds: Rounds, changed: dict[str, Session], store: Store, budget: int, most: int
) -> int:
    """Add the next sessions to `changed`, and return their size. At the end the cursor is 0."""
    spent = 0
    for number, (row_id, session_id) in enumerate(store.session_ids_after(rounds.cursor)):
        if spent and (spent >= budget or number >= most):
            return spent
        rounds.cursor = row_id
        if text(session_id) and (session := changed.get(session_id) or store.session(session_id)):
            changed[session_id] = session
            spent += session.stored_bytes
    rounds.cursor = 0
    return spent
