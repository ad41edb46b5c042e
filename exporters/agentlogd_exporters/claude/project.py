"""A project's folder and memory files, and what it and a transcript tell of a session."""

import os
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.agent import Reading, Request, UnreadableError
from agentlogd_exporters.claude.calls import title_of_plan
from agentlogd_exporters.claude.records import RECORD, Body, Record, blocks_of
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, load_object
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Event, Kind, Message, Origin, SessionFacts
from agentlogd_exporters.files import Position, open_file, open_tail
from agentlogd_exporters.folders import shared_by_old_sources
from agentlogd_exporters.values import modified_time, text, timestamp

GLANCE_BYTES = 32 << 10
PEEK_BYTES = 1 << 20
# A longer slug is cut here and given a hash.
MAX_SLUG_LENGTH = 200
MAX_NEIGHBOURS = 8
# In a copy or a checkout, file times say little about which sessions belong together.
MAX_FAR_NEIGHBOURS = 64
ENDING_BYTES = 128 << 10
MAX_MEMORY_BYTES = 4 << 20

_modified_at = attrgetter("modified_at")


def is_memory(source: Source) -> bool:
    return source.path.endswith(".md")


def is_subagent(source: Source) -> bool:
    return os.path.basename(source.path).startswith("agent-")


def has_subagent_file(source: Source, session_id: str, agent_id: str) -> bool:
    folder, name = f"{source.root}/projects/{slug_of(source)}", f"agent-{agent_id}.jsonl"
    return any(map(os.path.isfile, (f"{folder}/{session_id}/subagents/{name}", f"{folder}/{name}")))


def slug_of(source: Source) -> str:
    return source.relative_path.split("/")[1]


def oldest_first(sources: list[Source]) -> list[Source]:
    """Sort by the first reply, which is never earlier in a fork than in its original.

    A session that is sent to the background goes on in a copy, whose lines are all marked `bg`.
    """

    def age(source: Source) -> tuple[str, bool, bool, float, str]:
        reply = None if is_memory(source) else _first_reply(source)
        ts = timestamp(reply and reply.timestamp) or modified_time(source.modified_at)
        in_background = reply is not None and reply.session_kind == "bg"
        return ts, is_subagent(source), in_background, source.modified_at, source.path

    return sorted(sources, key=age) if len(sources) > 1 else sources


def project_cwd(source: Source, known_folders: Iterable[str]) -> str | None:
    """The folder whose slug the source is filed under. A slug alone cannot be decoded."""
    slug = slug_of(source)[:MAX_SLUG_LENGTH]

    def fits(folder: str) -> bool:
        return re.sub(r"[^A-Za-z0-9]", "-", folder)[:MAX_SLUG_LENGTH] == slug

    def transcripts() -> Iterator[Source]:
        if not is_memory(source):
            yield source  # It usually knows, which saves listing a folder of thousands.
        yield from _neighbours(source)

    fallback = None
    for transcript in transcripts():
        cwd = next((r.cwd for r in _opening(transcript) if text(r.cwd)), None)
        if cwd and fits(cwd):
            return str(cwd)
        fallback = fallback or cwd
    return next(filter(fits, known_folders), fallback)


def _neighbours(source: Source, count: int = MAX_NEIGHBOURS) -> list[Source]:
    """The few sessions of the project that were last written nearest in time to the source."""
    sessions = _sessions_by_time(source, f"{source.root}/projects/{slug_of(source)}")
    middle = bisect(sessions, source.modified_at, key=_modified_at)
    around = sessions[max(middle - count, 0) : middle + count]
    around.sort(key=lambda other: abs(other.modified_at - source.modified_at))
    return around[:count]


@shared_by_old_sources
def _sessions_by_time(root: str, folder: str) -> list[Source]:
    found = []
    with suppress(OSError):
        for name in sorted(os.listdir(folder)):
            if name.endswith(".jsonl") and not name.startswith("agent-"):
                with suppress(OSError):
                    found.append(stat_source(root, f"{folder}/{name}"))
    return sorted((session for session in found if session.size), key=_modified_at)


def _endings_of(transcripts: list[Source]) -> list[bytes]:
    endings = []
    for transcript in oldest_first(transcripts):
        with suppress(OSError, UnreadableError), open_file(transcript.path) as file:
            file.seek(max(transcript.size - ENDING_BYTES, 0))
            endings.append(file.read(ENDING_BYTES))
    return endings


def _first_reply(source: Source) -> Record | None:
    """A first import waits for this of every file, and one bare read nearly always holds it."""
    start = b""
    with suppress(OSError):
        descriptor = os.open(source.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            start = os.pread(descriptor, GLANCE_BYTES, 0)
        finally:
            os.close(descriptor)
    before, found, after = start.partition(b'"assistant"')
    with suppress(*SHAPE_ERRORS):
        record = RECORD.decode(before.rpartition(b"\n")[2] + found + after.partition(b"\n")[0])
        if record.type == "assistant":
            return record
    return next((record for record in _opening(source) if record.type == "assistant"), None)


def _opening(source: Source) -> Iterator[Record]:
    """The first records of a transcript. Faults are left for its own read to report."""
    with suppress(OSError, UnreadableError), open_tail(source, Position(), Reading()) as tail:
        for line in tail.lines(PEEK_BYTES):
            with suppress(*SHAPE_ERRORS):
                yield decode(RECORD, line)


def read_memory(source: Source, request: Request) -> Reading:
    """Each file is one message of a session that stands for the project's memory."""
    reading = Reading()
    if not request.kinds & (Kind.MESSAGES | Kind.SESSIONS):
        return reading
    if source.size > MAX_MEMORY_BYTES:
        reading.skip("oversize")
        return reading
    origin = Origin(f"memory:{slug_of(source)}", project_cwd(source, request.known_folders))
    if Kind.SESSIONS in request.kinds:
        reading.events.append(SessionFacts(origin, title="Project memory"))
    if Kind.MESSAGES in request.kinds:
        with open_file(source.path) as file:
            notes = file.read(MAX_MEMORY_BYTES).decode("utf-8-sig", "replace")
        if notes := notes.replace("\r\n", "\n").strip():
            key = f"{origin.session_id}/{os.path.basename(source.path)}"
            ts = modified_time(source.modified_at)
            reading.events.append(Message(key, origin, ts, "memory", notes))
    return reading


# What a transcript says about its session: folder, model, title, and what a fork copied.

PLAN_OPENING = "Implement the following plan:"
# Version 1 stamps all copies with the time of copying, which takes a few milliseconds.
COPYING_TIME = timedelta(seconds=1)


class GivenFacts(Struct, array_like=True):
    """The facts given so far."""

    origin: Origin | None = None
    named_by_user: bool = False
    has_title: bool = False


@dataclass
class FactFinder:
    source: Source
    request: Request
    given: GivenFacts
    events: list[Event]

    @cached_property
    def project_cwd(self) -> str | None:
        """The folder of last resort. Without one, an excluded project could not be told."""
        return project_cwd(self.source, self.request.known_folders)

    @cached_property
    def _endings(self) -> list[bytes]:
        """The last bytes of the transcripts written at about the same time, originals first."""
        return _endings_of(_neighbours(self.source))

    @cached_property
    def _far_endings(self) -> list[bytes]:
        return _endings_of(_neighbours(self.source, MAX_FAR_NEIGHBOURS)[MAX_NEIGHBOURS:])

    def _nearest_endings(self) -> Iterator[bytes]:
        yield from self._endings
        yield from self._far_endings

    def observe(self, origin: Origin, started_at: str | None, is_reply: bool) -> None:
        """Take in a line of the session's own. Its folder stays the one that it started in."""
        last = self.given.origin
        if last and last.session_id == origin.session_id:
            model = origin.model if is_reply else last.model
            if (model, origin.parent_session_id) == (last.model, last.parent_session_id):
                return
            origin = replace(origin, cwd=last.cwd, model=model)
            started_at = None
        self.given.origin = origin
        self.events.append(SessionFacts(origin, started_at=started_at))

    def name(self, record: Record, session_id: str, parent: str | None) -> None:
        """Take in a title. One that the user gave outranks any that the model gives later."""
        custom = text(record.custom_title)
        self.given.named_by_user |= custom is not None
        if title := custom or (not self.given.named_by_user and text(record.ai_title)):
            self.given.has_title = True
            self._entitle(session_id, title, parent)

    def name_after_plan(self, record: Record, prompt: str, session_id: str) -> None:
        """All sessions that carry out a plan open with the same words."""
        plan = record.plan_content
        if not plan and prompt.startswith(PLAN_OPENING):
            plan = prompt.removeprefix(PLAN_OPENING)
        if not self.given.has_title and (title := title_of_plan(plan)):
            self.given.has_title = True
            self._entitle(session_id, title)

    def summarize(self, record: Record) -> None:
        """A `summary` names the session that ended in a given line, usually in another file."""
        title, leaf = text(record.summary), text(record.leaf_uuid)
        if not title or not leaf:
            return
        for ending in self._nearest_endings():
            before, found, after = ending.partition(f'"uuid":"{leaf}"'.encode())
            if found:
                line = before.rpartition(b"\n")[2] + found + after.partition(b"\n")[0]
                session_id = text(load_object(line).get("sessionId"))
                if session_id and b'"type":"custom-title"' not in ending:
                    self._entitle(session_id, title)
                return

    def _entitle(self, session_id: str, title: str, parent: str | None = None) -> None:
        """A fork takes over its parent's title, before it has any line of its own."""
        origin = self.given.origin
        if not origin or origin.session_id != session_id:
            origin = Origin(session_id, self.project_cwd, parent_session_id=parent)
        self.events.append(SessionFacts(origin, title))


class Lineage(Struct, array_like=True):
    """Tells a session's own lines from those that a fork copied. Each generation differs."""

    # The session that the file is named after. A sub-agent's file has none.
    file_session: str | None = None
    # When the first prompt was queued, if the file says so ahead of the conversation.
    queued_at: str = ""
    first_at: str = ""
    # Copies come first, so after a reply of the session's own a line's time says nothing more.
    has_own_reply: bool = False
    # The session of the latest prompt, while that is a copy.
    prompt_session: str | None = None
    # The session that this one was forked from.
    parent: str | None = None

    def copied_from(self, record: Record, session_id: str, ts: str) -> str | None:
        """None for an original. For a copy, the session in which it ran, as far as it shows."""
        if not self.first_at and record.type != "call-started":  # That one jumps the queue.
            self.first_at = ts
        owner = self._owner(record, session_id, ts)
        if owner is None:
            self.has_own_reply |= record.type == "assistant"
        elif owner != (self.file_session or session_id):
            self.parent = owner
        return owner

    def _owner(self, record: Record, session_id: str, ts: str) -> str | None:
        if record.request_session_id and record.request_session_id != session_id:
            return text(record.request_session_id)
        if record.forked_from and isinstance(record.forked_from, dict):
            return text(record.forked_from.get("sessionId")) or session_id
        version = record.version if type(record.version) is str else ""
        if version.startswith(("0.", "1.")):
            # Another session's id proves nothing here: after /compact, new lines have one too.
            return None if self.has_own_reply or not self._is_restamped(record, ts) else session_id
        foreign = self.file_session is not None and session_id != self.file_session
        if version.startswith("2.0."):
            body = record.message
            if record.type == "user" and type(body) is Body and not blocks_of(body, "tool_result"):
                self.prompt_session = session_id if foreign else None
            if self.prompt_session:
                return self.prompt_session
        inherited = not self.has_own_reply and ts < self.queued_at
        return session_id if foreign or inherited else None

    def _is_restamped(self, record: Record, ts: str) -> bool:
        """A copy made by version 1 has lost its request id, and a prompt has become blocks."""
        body = record.message
        if record.request_id or not isinstance(body, Body) or not isinstance(body.content, list):
            return False
        return datetime.fromisoformat(ts) - datetime.fromisoformat(self.first_at) < COPYING_TIME
