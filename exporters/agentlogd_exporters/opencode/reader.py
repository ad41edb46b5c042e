"""Reading a source. A database is read in slices, at a cost that follows what is new in it.

A cursor finds the messages that have new rows. Those that are still open are then watched, since
their rows change in place. Either way a message is read whole: giving an event again is harmless.
While the cursor is behind, a second one takes the rows that have come since.
"""

import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.database import read_database
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, loads
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind
from agentlogd_exporters.opencode import tree
from agentlogd_exporters.opencode.messages import PART_TYPES, MessageReader
from agentlogd_exporters.opencode.records import (
    MESSAGE,
    PART,
    Part,
    Session,
    StoredMessage,
    from_next_engine,
)
from agentlogd_exporters.opencode.store import Store
from agentlogd_exporters.tables import RowCursor, Table, digest
from agentlogd_exporters.values import restore, save, text

# Time goes by rows more than by bytes, and a live call waits for the slice in hand.
MAX_SLICE_ROWS = 4000
# A message that was killed stays open for ever, so only those that changed last are watched.
MAX_WATCHED = 128
# The second cursor starts this far from the end, to find the calls that are running already.
RECENT_ROWS = 64
MAX_ID_LENGTH = 128
SESSIONS_PER_BLOCK = 64
ROW_OVERHEAD_BYTES = 200

# Two updates can share a millisecond, so the length counts too.
_STAMP = "SELECT count(*), total(time_updated), total(length(CAST(data AS BLOB))) FROM"


class Progress(Struct):
    """In one table."""

    in_order: RowCursor = field(default_factory=RowCursor)
    of_session: int = 0  # If only one session is wanted, how many of its messages were read.
    ahead: RowCursor | None = None
    # The stamps of the open messages, by id. The one that changed last comes last.
    watched: dict[str, int] = {}


class State(Struct):
    inode: int = 0
    parts: Progress = field(default_factory=Progress)
    next_messages: Progress = field(default_factory=Progress)
    # By block of sessions, a checksum of their titles and folders. A renaming changes no time.
    titles: dict[int, int] = {}


@dataclass
class LoadedMessage:
    session_id: str
    message: StoredMessage
    parts: list[Part]
    size: int


@dataclass
class Engine:
    """One of the two ways in which a database holds messages."""

    table: Table
    message_column: str
    # Together they give rows that differ whenever the message does.
    stamp_queries: tuple[str, ...]
    # Takes a message's id, the last row that is not new, and where to count skips among new ones.
    load: Callable[[Store, str, int, Reading], LoadedMessage | None]


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    if not source.is_database and source.path.endswith(".json"):
        return tree.read(source, request)
    reading, state = Reading(), restore(checkpoint, State)
    # In another file, such as one made from an archive, any row may be new.
    if state.inode != (inode := os.stat(source.path).st_ino):
        state = State(inode)
    with read_database(source.path) as connection:
        store = Store(connection)
        if store.is_empty:
            return reading
        part_stamps = (f"{_STAMP} part WHERE message_id = ?", f"{_STAMP} message WHERE id = ?")
        next_stamps = (f"{_STAMP} session_message WHERE id = ?",)
        for engine, progress in (
            (Engine(store.parts, "message_id", part_stamps, _load), state.parts),
            (Engine(store.next_messages, "id", next_stamps, _load_next), state.next_messages),
        ):
            if request.since and not checkpoint:
                old = engine.table.last_row_id_before("time_created", request.since * 1000)
                progress.in_order = RowCursor(old)
            if engine.table.columns and request.session_id:
                _TableReader(store, engine, progress, request, reading).read_session()
            elif engine.table.columns:
                _TableReader(store, engine, progress, request, reading).read()
        if Kind.SESSIONS in request.kinds and not (reading.remaining_bytes or request.since):
            state.titles = _report_changed_sessions(store, state.titles, reading)
    reading.checkpoint = save(state)
    return reading


class _TableReader:
    def __init__(
        self, store: Store, engine: Engine, progress: Progress, request: Request, reading: Reading
    ) -> None:
        self._store = store
        self._engine = engine
        self._progress = progress
        self._request = request
        self._reading = reading
        self._taken: set[str] = set()
        self._sessions: dict[str, Session] = {}

    def read(self) -> None:
        table, progress = self._engine.table, self._progress
        cursor = progress.in_order = progress.in_order.verified(table)
        start, end = cursor.row_id, table.last_row_id()
        watched = dict(progress.watched)
        spent = self._take_slice(cursor, self._reading)
        if start < cursor.row_id < end:
            row_bytes = spent // (cursor.row_id - start) + 1
            self._reading.remaining_bytes += row_bytes * (end - cursor.row_id)
            if Kind.CALLS in self._request.kinds:
                self._read_ahead(cursor.row_id, end)
        else:
            progress.ahead = None
        for message_id, stamp in watched.items():
            if message_id not in self._taken and self._stamp(message_id) != stamp:
                self._take(message_id, end, Reading())
        if Kind.SESSIONS in self._request.kinds:
            self._reading.events += [session.facts() for session in self._sessions.values()]

    def read_session(self) -> None:
        table = "message" if self._engine.table is self._store.parts else self._engine.table.name
        query = (
            f"SELECT id FROM {table} WHERE session_id = ?"
            " ORDER BY abs(time_created - ?), rowid LIMIT -1 OFFSET ?"
        )
        request, progress, spent = self._request, self._progress, 0
        values = (request.session_id, request.near * 1000, progress.of_session)
        for (message_id,) in self._store.execute(query, values):
            if spent >= request.budget_bytes:
                self._reading.remaining_bytes += spent  # A guess: at least one more slice.
                break
            spent += self._take(message_id, 0, self._reading) + ROW_OVERHEAD_BYTES
            progress.of_session += 1

    def _read_ahead(self, behind: int, end: int) -> None:
        """A copy is known by its time, so the order of reading does not matter."""
        ahead = self._progress.ahead and self._progress.ahead.verified(self._engine.table)
        if not ahead or ahead.row_id <= behind:
            ahead = RowCursor(max(end - RECENT_ROWS, behind))
        self._progress.ahead = ahead
        self._take_slice(ahead, Reading())  # Skips are counted when the other cursor comes to them.

    def _take_slice(self, cursor: RowCursor, skips: Reading) -> int:
        """Returns the size of what was read."""
        spent, start = 0, cursor.row_id
        last_row_id, landmarks = start, []
        rows = self._engine.table.rows_after(start, f"id, {self._engine.message_column}")
        for row_id, name, message_id in islice(rows, MAX_SLICE_ROWS):
            if not _is_plain(message_id):
                skips.skip("malformed")
            elif message_id not in self._taken:
                if spent >= self._request.budget_bytes:
                    break
                spent += self._take(message_id, start, skips)
            spent += ROW_OVERHEAD_BYTES
            last_row_id = row_id
            if _is_plain(name):
                landmarks.append((row_id, name))
        cursor.advance(last_row_id, landmarks)
        return spent

    def _take(self, message_id: str, last_old_row: int, skips: Reading) -> int:
        self._taken.add(message_id)
        watched = self._progress.watched
        watched.pop(message_id, None)
        try:
            if not (loaded := self._engine.load(self._store, message_id, last_old_row, skips)):
                return 0
            session = self._sessions[loaded.session_id] = self._store.session(loaded.session_id)
            reader = MessageReader(session, loaded.message, loaded.parts, self._request)
            for part in loaded.parts:
                self._reading.events += reader.events(part)
        except SHAPE_ERRORS:
            skips.skip("malformed")
            return 0
        if reader.is_open:
            watched[message_id] = self._stamp(message_id)
            while len(watched) > MAX_WATCHED:
                del watched[next(iter(watched))]
        return loaded.size

    def _stamp(self, message_id: str) -> int:
        execute, queries = self._store.execute, self._engine.stamp_queries
        return digest([execute(query, (message_id,)).fetchone() for query in queries])


def _load(store: Store, message_id: str, last_old_row: int, skips: Reading) -> LoadedMessage | None:
    query = "SELECT session_id, CAST(data AS BLOB) FROM message WHERE id = ?"
    if not (row := store.execute(query, (message_id,)).fetchone()):
        return None
    loaded = LoadedMessage(_session_id(row[0]), decode(MESSAGE, row[1]), [], len(row[1]))
    query = "SELECT rowid, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
    for row_id, data in store.execute(query, (message_id,)):
        try:
            loaded.parts.append(part := decode(PART, data))
        except SHAPE_ERRORS:
            part = Part()
        loaded.size += len(data or b"")
        if row_id > last_old_row and part.type not in PART_TYPES:
            skips.skip("unknown_type", part.type)
    return loaded


def _load_next(store: Store, name: str, last_old_row: int, skips: Reading) -> LoadedMessage | None:
    query = "SELECT session_id, type, CAST(data AS BLOB) FROM session_message WHERE id = ?"
    session_id, role, data = store.execute(query, (name,)).fetchone() or ("", "", b"")
    if role not in ("user", "assistant"):  # The rest is bookkeeping, of ordinary sessions too.
        return None
    message, parts = from_next_engine(role, loads(data))
    for part in parts:
        if part.type not in PART_TYPES:
            skips.skip("unknown_type", part.type)
    return LoadedMessage(_session_id(session_id), message, parts, len(data))


def _report_changed_sessions(
    store: Store, before: dict[int, int], reading: Reading
) -> dict[int, int]:
    checksums: dict[int, int] = {}
    selected = store.sessions.select_list(("id", "title", "directory"))
    for row_id, *values in store.sessions.rows_after(0, selected):
        block = row_id // SESSIONS_PER_BLOCK
        checksums[block] = zlib.crc32(repr(values).encode(), checksums.get(block, 0))
    for row_id, name in store.sessions.rows_after(0, "id"):
        block = row_id // SESSIONS_PER_BLOCK
        if checksums.get(block) != before.get(block) and text(name):
            reading.events.append(store.session(name).facts())
    return checksums


def _session_id(stored: Any) -> str:
    if not text(stored):
        raise ValueError("a message has no session")
    return str(stored)


def _is_plain(name: object) -> bool:
    """An id that did not decode cleanly would never be found again."""
    return isinstance(name, str) and len(name) <= MAX_ID_LENGTH and "\ufffd" not in name
