"""Reading the tree of JSON files, in which each session, message and part is a file of its own.

A file is rewritten in place, so it has no checkpoint, and it may be empty for a moment.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.json import Decoder

from agentlogd_exporters.agent import BusyError, Reading, Request, UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Kind
from agentlogd_exporters.files import read_document
from agentlogd_exporters.folders import shared_by_old_sources
from agentlogd_exporters.opencode.messages import PART_TYPES, MessageReader
from agentlogd_exporters.opencode.records import MESSAGE, PART, Part, Session, Times
from agentlogd_exporters.opencode.store import MAX_GENERATIONS
from agentlogd_exporters.values import count

T = TypeVar("T")

REWRITING_SECONDS = 2
TYPES_WITH_EVENTS = ("tool", "step-start", "step-finish", "text", "subtask")


class SessionFile(Struct):
    directory: Any = None
    title: Any = None
    parent_id: Any = field(default=None, name="parentID")
    time: Times = Times()


_SESSION = Decoder(SessionFile)
_ID = re.compile(r"[\w-]{1,128}", re.ASCII)


@dataclass
class Tree:
    """The folder that holds `message` and `part`."""

    top: str

    @property
    def is_early(self) -> bool:
        return self.top.endswith("/storage/session")

    def messages(self, session_id: str) -> str:
        return f"{self.top}/message/{session_id}"

    def parts(self, session_id: str, message_id: str) -> str:
        folder = f"{self.top}/part/{session_id}" if self.is_early else f"{self.top}/part"
        return f"{folder}/{message_id}"

    def session_folders(self) -> list[str]:
        return [f"{self.top}/info"] if self.is_early else _children(f"{self.top}/session", "")


def read(source: Source, request: Request) -> Reading:
    reading = Reading()
    names = source.relative_path.split("/")
    depth = 1 if names[0] == "storage" else 4
    tree = Tree("/".join([source.root, *names[:depth]]))
    own_id, part = names[-1].removesuffix(".json"), None
    if names[depth] == "part":
        if not (part := _read_part(source, reading)):
            return reading
        session_id, message_id = part.session_id, names[-2]
    elif names[depth] == "message":
        if not read_document(source, MESSAGE, reading):
            return reading
        session_id, message_id = names[-2], own_id
    elif read_document(source, _SESSION, reading):
        session_id, message_id = own_id, ""
    else:
        return reading
    if not _ID.fullmatch(session_id):
        reading.skip("malformed")
        return reading
    has_events = message_id and (part is None or part.type in TYPES_WITH_EVENTS)
    if Kind.SESSIONS in request.kinds:
        reading.events.append(_session(source, tree.messages(session_id)).facts())
    if has_events and request.kinds != Kind.SESSIONS:
        # These two decide what the other parts mean, and may have come after them.
        only = source.path if part and part.type != "step-start" else None
        _read_message(source, tree, session_id, message_id, only, request, reading)
    return reading


def _read_part(source: Source, reading: Reading) -> Part | None:
    if not (part := read_document(source, PART, reading)):
        return None
    if not isinstance(part.session_id, str):
        reading.skip("malformed")
        return None
    if part.type not in PART_TYPES:
        reading.skip("unknown_type", part.type)
    return part


def _read_message(
    source: Source,
    tree: Tree,
    session_id: str,
    message_id: str,
    only: str | None,
    request: Request,
    reading: Reading,
) -> None:
    folder = tree.messages(session_id)
    if not (message := _neighbour(f"{folder}/{message_id}.json", MESSAGE)):
        return  # Once it is written, it gives all its parts.
    paths = _children(tree.parts(session_id, message_id), "prt")
    parts = {path: part for path in paths if (part := _neighbour(path, PART))}
    try:
        reader = MessageReader(_session(source, folder), message, [*parts.values()], request)
        for path, part in parts.items():
            events = [*reader.events(part)]  # Each counts towards the keys of the later ones.
            reading.events += events if only in (None, path) else []
    except SHAPE_ERRORS:
        reading.skip("malformed")


@shared_by_old_sources
def _session(root: str, messages: str) -> Session:
    """The session of a folder of messages."""
    top, session_id = messages.rsplit("/message/", 1)
    tree = Tree(top)
    for folder in tree.session_folders():
        if os.path.exists(path := f"{folder}/{session_id}.json"):
            session = ancestor = _read_session(path)
            for _ in range(MAX_GENERATIONS):
                if not (original := _original(tree, folder, ancestor)):
                    break
                ancestor.original = original
                ancestor = original
            return session
    return Session(session_id)


def _read_session(path: str) -> Session:
    name = os.path.basename(path).removesuffix(".json")
    source, faults = stat_source("", path), Reading()
    if stored := read_document(source, _SESSION, faults):
        created = stored.time.created
        return Session.of(name, stored.directory, stored.title, stored.parent_id, created)
    # Without its time, a copy would pass for the original.
    if not faults.skipped and abs(time.time() - source.modified_at) < REWRITING_SECONDS:
        raise BusyError("its session's file is being written")
    return Session(name)


def _original(tree: Tree, folder: str, fork: Session) -> Session | None:
    copies = []
    for created in _message_times(tree, fork.id):
        if created >= fork.created:
            break
        copies.append(created)
    # Ids fall with time, so the sessions just before the fork come first.
    own = f"{folder}/{fork.id}.json"
    for path in sorted(_children(folder, "ses"), key=lambda path: path < own) if copies else ():
        stored = _neighbour(path, _SESSION)
        if stored and count(stored.time.created) <= copies[-1]:
            times = _message_times(tree, os.path.basename(path).removesuffix(".json"))
            if next(times, None) == copies[0] and (len(copies) == 1 or copies[-1] in times):
                return _read_session(path)
    return None


def _message_times(tree: Tree, session_id: str) -> Iterator[int]:
    messages = (_neighbour(path, MESSAGE) for path in _children(tree.messages(session_id), "msg"))
    return filter(None, (count(message.time.created) for message in messages if message))


def _neighbour(path: str, decoder: Decoder[T]) -> T | None:
    """Its faults are left for its own read to report."""
    with suppress(OSError, UnreadableError):
        return read_document(stat_source("", path), decoder, Reading())
    return None


def _children(folder: str, prefix: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    suffix = ".json" if prefix else ""
    return [f"{folder}/{n}" for n in names if n.startswith(prefix) and n.endswith(suffix)]
