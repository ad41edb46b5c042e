"""The details of some calls of one session, from the first source that has each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from msgspec import Struct

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.details.finding import own_sources
from agentlogd.details.parts import DetailPart, shown_part
from agentlogd.history import History, Session, short_key
from agentlogd.log.record import make_id
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd.sources.slices import Failure, read_source
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Detail, Event, Kind, Outcome, PartKind, ToolCall

Place = Literal["agent", "archive"]

# Reading stops with the slice in which the last wanted call has ended.
SLICE_BYTES = 2 << 20


class CallDetails(Struct, frozen=True):
    number: int  # Of the step.
    parts: list[DetailPart]  # At most one of each kind: arguments, diff, output.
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
    """By number, for those of these steps that are calls. Each source is read once at most."""
    steps = dict(enumerate(history.steps(session), 1))
    calls = {n: step for n in numbers if (step := steps.get(n)) and step.role == "call"}
    search = _Search(session, load_privacy(config), {call.key: call.ts for call in calls.values()})
    if calls:
        search.read(own_sources(config, session, dict(search.wanted)), "agent")
    return {number: search.result(number, call.key) for number, call in calls.items()}


@dataclass
class _Search:
    session: Session
    privacy: Privacy
    # All by a call's key in the index. It is wanted, with its `ts`, until a source has its end.
    wanted: dict[int, str]
    places: dict[int, Place] = field(default_factory=dict)
    parts: dict[tuple[int, PartKind], DetailPart] = field(default_factory=dict)
    problem: str | None = None

    @property
    def provider(self) -> str:
        return self.session.provider

    def read(self, sources: Iterator[Source], place: Place) -> None:
        seen = set()
        while self.wanted and (source := next(sources, None)):
            if source.path not in seen:
                seen.add(source.path)
                self._read_source(source, place)

    def request(self) -> Request:
        return Request(
            Kind.CALLS | Kind.DETAILS,
            SLICE_BYTES,
            wants_details_of=lambda key: self._index_key(key) in self.wanted,
            session_id=self.session.session_id,
        )

    def digest(self, source: Source, events: list[Event]) -> list[Event]:
        return events

    def result(self, number: int, key: int) -> CallDetails:
        parts = [part for kind in get_args(PartKind) if (part := self.parts.get((key, kind)))]
        place, title = self.places.get(key), load_agent(self.provider).title
        if parts:
            return CallDetails(number, parts, place)
        if place:
            note = f"{title} has stored nothing more of this call."
        elif self.problem:
            note = f"The source cannot be read: {self.privacy.redact(self.problem)}."
        else:
            note = f"The source is gone: neither the files of {title} nor an archive has this call."
        return CallDetails(number, [], place, note)

    def _read_source(self, source: Source, place: Place) -> None:
        ended: set[int] = set()
        for piece in read_source(self, source):
            if isinstance(piece, Failure):
                self.problem = f"{source.path.encode(errors='replace').decode()}: {piece.reason}"
                break
            for event in piece.found:
                if not isinstance(event, ToolCall | Outcome | Detail):
                    continue
                if (key := self._index_key(event.key)) not in self.wanted:
                    continue
                self.places[key] = place
                if isinstance(event, Detail):
                    self.parts[key, event.part] = shown_part(event, self.privacy.redact)
                elif event.status != "pending":
                    ended.add(key)
            if len(ended) == len(self.wanted):
                break
        for key in ended:
            del self.wanted[key]

    def _index_key(self, key: str) -> int:
        return short_key(make_id(self.provider, "call", key).hex())
