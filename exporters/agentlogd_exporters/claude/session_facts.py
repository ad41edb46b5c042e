"""What a transcript says about its session: folder, model, title, and what a fork copied."""

from datetime import datetime, timedelta
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.agent import Request
from agentlogd_exporters.claude.calls import title_of_plan
from agentlogd_exporters.claude.project import endings_nearby, project_cwd
from agentlogd_exporters.claude.records import Block, Body, Record
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Origin, SessionFacts
from agentlogd_exporters.values import text

PLAN_OPENING = "Implement the following plan:"
# Version 1 stamps all copies with the time of copying, which takes a few milliseconds.
COPYING_TIME = timedelta(seconds=1)


class GivenFacts(Struct, array_like=True):
    """The facts given so far."""

    origin: Origin | None = None
    named_by_user: bool = False
    has_title: bool = False


class FactFinder:
    def __init__(
        self, source: Source, request: Request, given: GivenFacts, events: list[Event]
    ) -> None:
        self._source = source
        self._request = request
        self._given = given
        self._events = events

    @cached_property
    def project_cwd(self) -> str | None:
        """The folder of last resort. Without one, an excluded project could not be told."""
        return project_cwd(self._source, self._request.known_folders)

    @cached_property
    def _endings(self) -> list[bytes]:
        return endings_nearby(self._source)

    def observe(self, origin: Origin, started_at: str | None, is_reply: bool) -> None:
        """Take in a line of the session's own. Its folder stays the one that it started in."""
        last = self._given.origin
        if last and last.session_id == origin.session_id:
            model = origin.model if is_reply else last.model
            if (model, origin.parent_session_id) == (last.model, last.parent_session_id):
                return
            origin = replace(origin, cwd=last.cwd, model=model)
            started_at = None
        self._given.origin = origin
        self._events.append(SessionFacts(origin, started_at=started_at))

    def name(self, record: Record, session_id: str, parent: str | None) -> None:
        """Take in a title. One that the user gave outranks any that the model gives later."""
        custom = text(record.custom_title)
        self._given.named_by_user |= custom is not None
        if title := custom or (not self._given.named_by_user and text(record.ai_title)):
            self._given.has_title = True
            self._entitle(session_id, title, parent)

    def name_after_plan(self, record: Record, prompt: str, session_id: str) -> None:
        """All sessions that carry out a plan open with the same words."""
        plan = record.plan_content
        if not plan and prompt.startswith(PLAN_OPENING):
            plan = prompt.removeprefix(PLAN_OPENING)
        if not self._given.has_title and (title := title_of_plan(plan)):
            self._given.has_title = True
            self._entitle(session_id, title)

    def summarize(self, record: Record) -> None:
        """A `summary` names the session that ended in a given line, usually in another file."""
        title, leaf = text(record.summary), text(record.leaf_uuid)
        if not title or not leaf:
            return
        for ending in self._endings:
            before, found, after = ending.partition(f'"uuid":"{leaf}"'.encode())
            if found:
                line = before.rpartition(b"\n")[2] + found + after.partition(b"\n")[0]
                session_id = text(load_object(line).get("sessionId"))
                if session_id and b'"type":"custom-title"' not in ending:
                    self._entitle(session_id, title)
                return

    def _entitle(self, session_id: str, title: str, parent: str | None = None) -> None:
        """A fork takes over its parent's title, before it has any line of its own."""
        origin = self._given.origin
        if not origin or origin.session_id != session_id:
            origin = Origin(session_id, self.project_cwd, parent_session_id=parent)
        self._events.append(SessionFacts(origin, title))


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

    def note_queued(self, ts: str) -> None:
        if not self.queued_at and not self.first_at:
            self.queued_at = ts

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
            if _is_prompt(record):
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


def _is_prompt(record: Record) -> bool:
    if record.type != "user" or not isinstance(record.message, Body):
        return False
    content = record.message.content
    blocks = content if isinstance(content, list) else ()
    return not any(isinstance(block, Block) and block.type == "tool_result" for block in blocks)
