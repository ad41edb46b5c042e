"""Reading `sessions/session_<id>.json` and the gateway's `sessions/<id>.jsonl`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from agentlogd_exporters.agent import BusyError, Reading, Request, UnreadableError
from agentlogd_exporters.database import read_database
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode
from agentlogd_exporters.details import details_if_wanted
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Kind, Origin
from agentlogd_exporters.files import MAX_DOCUMENT_BYTES, Position, open_tail, read_document
from agentlogd_exporters.hermes.rows import Row, calls_of, mark_of, seconds
from agentlogd_exporters.hermes.store import Session, Store, cwd_in_prompt
from agentlogd_exporters.hermes.transcript import Inheritance, Memory, Transcript, is_fresh_prompt
from agentlogd_exporters.values import modified_time, restore, save, text, timestamp


class Document(Struct):
    messages: list[Raw]
    session_id: Any = None
    model: Any = None
    platform: Any = None
    system_prompt: Any = None
    session_start: Any = None
    last_updated: Any = None


class Line(Row):
    model: Any = None


class JsonState(Struct):
    was_read: bool = False


class JsonlState(Struct):
    position: Position = field(default_factory=Position)
    # A rewritten file no longer names its model, and its kept lines have no time.
    model: str | None = None
    last_ts: str | None = None
    memory: Memory | None = None


_TIME_IN_ID = re.compile(r"(?<![^_])\d{8}_\d{6}(?![^_])")
_DOCUMENT = Decoder(Document)
_ROW = Decoder(Row)
_LINE = Decoder(Line)


def read_json(source: Source, checkpoint: bytes, request: Request) -> Reading:
    """The file is replaced whole, so it is read whole."""
    reading = Reading(checkpoint=checkpoint)
    if request.kinds == Kind.USAGE or not (document := read_document(source, _DOCUMENT, reading)):
        return reading
    session, inheritance = _look_up(source, text(document.session_id) or _id_in_name(source))
    known = session.origin
    session.origin = replace(
        known,
        cwd=known.cwd or cwd_in_prompt(document.system_prompt),
        model=known.model or text(document.model),
        subagent=known.subagent or document.platform == "subagent",
    )
    reading.events += session.events(request.kinds & Kind.SESSIONS)
    transcript = Transcript(session, request.kinds, inheritance)
    transcript.details = details_if_wanted(request, reading.events)
    # Whatever is new in a file that was read before has only just happened.
    was_read = restore(checkpoint, JsonState).was_read
    ts = timestamp(document.last_updated if was_read else document.session_start)
    transcript.default_ts = ts or modified_time(session.started_at or source.modified_at)
    if request.kinds & (Kind.CALLS | Kind.MESSAGES):
        for row in _rows(document):
            transcript.add(row, reading)
    reading.checkpoint = save(JsonState(was_read=True))
    return reading


def read_jsonl(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading(checkpoint=checkpoint)
    if request.kinds == Kind.USAGE:
        return reading
    state = restore(checkpoint, JsonlState)
    session, inheritance = _look_up(source, _id_in_name(source))
    session.origin = replace(session.origin, model=state.model or session.origin.model)
    budget = request.budget_bytes
    if state.memory is None:  # Too much to remember: count from the top again, and get further.
        budget, state.position = budget + 2 * state.position.offset, Position()

    def handle(line: Line) -> None:
        if line.role == "session_meta" and text(line.model):
            state.model = line.model
            session.origin = replace(session.origin, model=line.model)
        if ts := timestamp(line.timestamp):
            state.last_ts = transcript.default_ts = ts
        transcript.add(line, reading)

    with open_tail(source, state.position, reading) as tail:
        if tail.from_start:
            transcript = Transcript(session, request.kinds, inheritance)
        else:
            transcript = Transcript(session, request.kinds, memory=state.memory)
        transcript.details = details_if_wanted(request, reading.events)
        transcript.default_ts = state.last_ts or modified_time(
            session.started_at or source.modified_at
        )
        tail.feed(_LINE, handle, budget)
        moved, state.position = tail.position() != state.position, tail.position()
    if moved:
        reading.events[:0] = session.events(request.kinds & Kind.SESSIONS)
    state.memory = transcript.memory_to_keep()
    reading.checkpoint = save(state)
    return reading


def _id_in_name(source: Source) -> str:
    name = os.path.basename(source.path).encode(errors="replace").decode()
    stem, extension = os.path.splitext(name)
    return stem.removeprefix("session_") if extension == ".json" else stem


def _start_in_id(session_id: str) -> float:
    """An id holds the local time of the start. The one in a JSON file is reset by resuming."""
    found = _TIME_IN_ID.search(session_id)
    ts = timestamp(found[0].replace("_", "T")) if found else None
    return datetime.fromisoformat(ts).timestamp() if ts else 0


def _rows(document: Document) -> Iterator[Row]:
    for message in document.messages:
        try:
            yield decode(_ROW, message)
        except SHAPE_ERRORS:
            yield Row()


def _look_up(source: Source, session_id: str) -> tuple[Session, Inheritance]:
    """Only the database names a file's parent. If it is missing or damaged, do without."""
    home = os.path.dirname(os.path.dirname(source.path))
    try:
        with read_database(f"{home}/state.db") as connection:
            store = Store(connection)
            if not store.is_empty and (session := store.session(session_id)):
                parents = inheritance_of(session, store, home)
                return session, [iter(list(ahead)) for ahead in parents]
    except BusyError:
        raise
    except (OSError, UnreadableError):
        pass
    return Session(Origin(session_id), _start_in_id(session_id)), ()


def inheritance_of(session: Session, store: Store, home: str) -> Inheritance:
    """What a session may open with. It is read as needed, so the store must stay open."""
    stores = []
    if session.inherits and (parent_id := session.origin.parent_session_id):
        # Up to 0.14, any one store may lack some of the parent's turns.
        stores.append(store.outline(store.places(parent_id)))
        stores.append(_rows_in_file(home, f"session_{parent_id}.json"))
        stores.append(_rows_in_file(home, f"{parent_id}.jsonl"))
    elif session.is_branch:  # Its parent is gone.
        rows = store.outline(store.places(session.origin.session_id))
        stores.append(_opening_run(rows, session.started_at))
    return [(mark_of(row, calls_of(row)) for row in rows) for rows in stores]


def _opening_run(rows: Iterator[Row], started_at: float) -> Iterator[Row]:
    """The rows that a branch began with, going by their times alone."""
    previous_time = None
    for row in rows:
        if is_fresh_prompt(row, previous_time, started_at):
            return
        previous_time = seconds(row.timestamp)
        yield row


def _rows_in_file(home: str, name: str) -> Iterator[Row]:
    rows: list[Row] = []
    if "/" in name or "\0" in name:
        return
    with suppress(OSError, UnreadableError):
        source = stat_source(home, f"{home}/sessions/{name}")
        if name.endswith(".jsonl"):
            with open_tail(source, Position(), Reading()) as tail:
                tail.feed(_ROW, rows.append, MAX_DOCUMENT_BYTES)
        elif document := read_document(source, _DOCUMENT, Reading()):
            rows += _rows(document)
    yield from rows
