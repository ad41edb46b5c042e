"""A project's folder: its memory files, and what can be learnt from a transcript's neighbours."""

import os
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter

from agentlogd_exporters.agent import Reading, Request, UnreadableError
from agentlogd_exporters.claude.records import RECORD, Record
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts
from agentlogd_exporters.files import Position, open_file, open_tail
from agentlogd_exporters.folders import shared_by_old_sources
from agentlogd_exporters.values import modified_time, text, timestamp

GLANCE_BYTES = 32 << 10
PEEK_BYTES = 1 << 20
# A longer slug is cut here and given a hash.
MAX_SLUG_LENGTH = 200
MAX_NEIGHBOURS = 8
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


def endings_nearby(source: Source) -> list[bytes]:
    """The last bytes of the transcripts written at about the same time, originals first."""
    endings = []
    for neighbour in oldest_first(_neighbours(source)):
        with suppress(OSError, UnreadableError), open_file(neighbour.path) as file:
            file.seek(max(neighbour.size - ENDING_BYTES, 0))
            endings.append(file.read(ENDING_BYTES))
    return endings


def _neighbours(source: Source) -> list[Source]:
    """The few sessions of the project that were last written nearest in time to the source."""
    sessions = _sessions_by_time(source, f"{source.root}/projects/{slug_of(source)}")
    middle = bisect(sessions, source.modified_at, key=_modified_at)
    around = sessions[max(middle - MAX_NEIGHBOURS, 0) : middle + MAX_NEIGHBOURS]
    around.sort(key=lambda other: abs(other.modified_at - source.modified_at))
    return around[:MAX_NEIGHBOURS]


@shared_by_old_sources
def _sessions_by_time(root: str, folder: str) -> list[Source]:
    found = []
    with suppress(OSError):
        for name in sorted(os.listdir(folder)):
            if name.endswith(".jsonl") and not name.startswith("agent-"):
                with suppress(OSError):
                    found.append(stat_source(root, f"{folder}/{name}"))
    return sorted((session for session in found if session.size), key=_modified_at)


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
