"""The details of some calls of one session, from the first source that has the end of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from agentlogd import archive
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, explain
from agentlogd.details.finding import own_sources
from agentlogd.details.parts import DetailPart, shown_part
from agentlogd.history import History, Session, StoredStep, all_steps, short_key
from agentlogd.log.record import make_id
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd.sources.slices import Failure, read_source
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Detail, Event, Kind, Outcome, PartKind, ToolCall
from agentlogd_exporters.values import timestamp

Place = Literal["agent", "archive"]

# Reading stops with the slice in which the last wanted call has ended.
SLICE_BYTES = 1 << 20


class CallDetails(Struct, frozen=True):
    number: int  # Of the step.
    parts: list[DetailPart]  # At most one of each kind, in the order arguments, diff, output.
    source: Place | None  # None if the source is gone or cannot be read.
    note: str | None = None  # A sentence on why there are no parts.


def call_details(config: Config, history: History, session: Session, number: int) -> CallDetails:
    """Of the call that is step `number`. Raises AgentlogdError if that step is no call."""
    if found := details_of_calls(config, history, session, [number]):
        return found[number]
    problem = f"step {number} of this session is not a call"
    raise AgentlogdError(problem, "`agentlogd show --json` gives the number of each call.")


def details_of_calls(
    config: Config, history: History, session: Session, numbers: Iterable[int]
) -> dict[int, CallDetails]:
    """By number, for those of these steps that are calls, in one reading of each source."""
    steps = all_steps(history, session)
    calls = {number: step for number, step in enumerate(steps, 1) if step.role == "call"}
    asked = {number: calls[number] for number in numbers if number in calls}
    search = _Search(session, load_privacy(config), [*calls.values()], asked.values())
    search.read(own_sources(config, session, dict(search.wanted)), "agent")
    archived = archive.ArchivedSession(session.host, session.provider, session.session_id)
    try:
        search.read(archive.archived_sources(config, archived), "archive")
    except (AgentlogdError, OSError) as error:
        search.problem = explain(error).problem
    return {number: search.result(number, call.key) for number, call in asked.items()}


class _Search:
    """A call is known here by its key in the index, which is a hash of the reader's."""

    def __init__(
        self,
        session: Session,
        privacy: Privacy,
        calls: list[StoredStep],
        asked: Iterable[StoredStep],
    ) -> None:
        self.provider = session.provider
        # The `ts` of each call of which no source has had the end.
        self.wanted = {call.key: call.ts for call in asked}
        self.problem: str | None = None
        self._session_id = session.session_id
        self._redact = privacy.redact
        self._calls = calls
        self._keys: dict[str, int] = {}  # By the reader's key.
        self._places: dict[int, Place] = {}
        self._parts: dict[tuple[int, PartKind], DetailPart] = {}

    def read(self, sources: Iterator[Source], place: Place) -> None:
        tried = set()
        while self.wanted and (source := next(sources, None)):
            if source.path not in tried:
                tried.add(source.path)
                others = self._read_source(source, place)
                if place == "archive" and self.wanted and self._recognise(others):
                    self._read_source(source, place)

    def request(self) -> Request:
        first = timestamp(min(self.wanted.values()))
        return Request(
            Kind.CALLS | Kind.DETAILS,
            SLICE_BYTES,
            wants_details_of=lambda key: self._index_key(key) in self.wanted,
            session_id=self._session_id,
            near=datetime.fromisoformat(first).timestamp() if first else 0,
        )

    def digest(self, source: Source, events: list[Event]) -> list[Event]:
        return events

    def result(self, number: int, key: int) -> CallDetails:
        parts = [part for kind in get_args(PartKind) if (part := self._parts.get((key, kind)))]
        place, title = self._places.get(key), load_agent(self.provider).title
        if parts:
            return CallDetails(number, parts, place)
        if place:
            note = "There is nothing more to show of this call."
        elif self.problem:
            problem = self._redact(self.problem.encode(errors="replace").decode())
            note = f"The source cannot be read: {problem}."
        else:
            note = f"The source is gone: neither the files of {title} nor an archive has this call."
        return CallDetails(number, [], place, note)

    def _read_source(self, source: Source, place: Place) -> dict[int, ToolCall]:
        """Returns the calls in it that were not wanted."""
        others: dict[int, ToolCall] = {}
        ended: set[int] = set()
        restated: set[int] = set()  # Compaction stores a call again, with less of its text.
        for piece in read_source(self, source):
            if isinstance(piece, Failure):
                self.problem = f"{source.path}: {piece.reason}"
                break
            for event in (e for e in piece.found if isinstance(e, ToolCall | Outcome | Detail)):
                if (key := self._index_key(event.key)) not in self.wanted:
                    if isinstance(event, ToolCall):
                        others[key] = event
                    continue
                self._places[key] = place
                if isinstance(event, Detail):
                    if key not in restated or (key, event.part) not in self._parts:
                        self._parts[key, event.part] = shown_part(event, self._redact)
                elif key in ended and isinstance(event, ToolCall):
                    restated.add(key)
                elif event.status != "pending":
                    ended.add(key)
            if len(ended) == len(self.wanted):
                break
        for key in ended:
            del self.wanted[key]
        return others

    def _recognise(self, found: dict[int, ToolCall]) -> bool:
        """Some keys are made of a call's arguments, and so change when the archive redacts those.

        Such calls are known by what the index has of them, if both sides have equally many.
        """
        indexed = {call.key for call in self._calls}
        strangers = defaultdict(list)
        for key, call in found.items():
            if key not in indexed and call.origin.session_id == self._session_id:
                files = "\n".join(call.files or [call.file or call.search_root or ""])
                ts = "" if call.ts_approximate else call.ts
                strangers[self._look(ts, call.tool, call.cmd, call.query, files)].append(call.key)
        missing = defaultdict(list)
        for step in self._calls if strangers else ():
            if step.key not in found and step.key not in self._places:
                ts = "" if step.approximate else step.ts
                missing[self._look(ts, step.tool, step.text, step.query, step.files)].append(
                    step.key
                )
        known = {
            name: key
            for look, keys in missing.items()
            if len(keys) == len(strangers[look])
            for name, key in zip(strangers[look], keys, strict=True)
        }
        self._keys |= known
        return not self.wanted.keys().isdisjoint(known.values())

    def _look(self, *texts: str | None) -> tuple[str, ...]:
        return tuple(self._redact(text or "") for text in texts)

    def _index_key(self, key: str) -> int:
        if key not in self._keys:
            self._keys[key] = short_key(make_id(self.provider, "call", key).hex())
        return self._keys[key]
