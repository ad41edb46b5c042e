"""What a transcript says about its session: folder, model, start, parent and title."""

from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.agent import Request
from agentlogd_exporters.claude.calls import title_of_plan
from agentlogd_exporters.claude.project import endings_nearby, project_cwd
from agentlogd_exporters.claude.records import Record
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Origin, SessionFacts
from agentlogd_exporters.values import text

PLAN_OPENING = "Implement the following plan:"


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
