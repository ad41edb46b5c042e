"""Following a running session's transcripts, and keeping only what tells where it stands."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentlogd.sources.slices import Failure, read_source
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Message, Origin, Outcome, SessionFacts, ToolCall

# Small, since the daemon reads this way too, and keeps the memory that it has once used.
SLICE_BYTES = 1 << 20


@dataclass
class Trace:
    """What one source shows of a session, or of its sub-agents. Its text is not redacted."""

    source: Source
    origin: Origin
    places: set[Origin] = field(default_factory=set)  # All that may exclude it.
    title: str | None = None
    first_prompt: Message | None = None
    prompted_at: str = ""
    said_at: str = ""  # By either side.
    active_at: str = ""
    in_turn: bool = False
    is_turn_stated: bool = False  # Or else `in_turn` is a guess from the last step.
    open_calls: dict[str, ToolCall] = field(default_factory=dict)

    def take(self, event: ToolCall | Message | SessionFacts) -> None:
        if event.origin.cwd or not self.origin.cwd:
            self.origin = event.origin
        if isinstance(event, SessionFacts):
            self.title = event.title or self.title
        elif isinstance(event, Message):
            self.said_at = max(self.said_at, event.ts)
            if event.role == "user":
                self.first_prompt = self.first_prompt or event
                self.prompted_at = max(self.prompted_at, event.ts)
            self._step(event.ts, goes_on=event.role == "user")
        elif event.status == "pending":
            self.open_calls[event.key] = event
            self._step(event.ts, goes_on=True)
        else:
            self.end_call(event, event.ts)

    def end_call(self, ended: ToolCall | Outcome, began_at: str) -> None:
        self.open_calls.pop(ended.key, None)
        self._step(ended.ended_at or began_at, goes_on=ended.status != "cancelled")

    def _step(self, ts: str, goes_on: bool) -> None:
        if ts >= self.active_at:
            self.active_at = ts
            self.in_turn = self.in_turn if self.is_turn_stated else goes_on


@dataclass
class _Followed:
    stamp: str = ""
    checkpoint: bytes = b""
    is_unreadable: bool = False
    traces: dict[tuple[str, bool], Trace] = field(default_factory=dict)
    copied_places: set[Origin] = field(default_factory=set)

    def take(self, source: Source, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Outcome):
                for trace in self.traces.values():
                    if call := trace.open_calls.get(event.key):
                        trace.end_call(event, call.ts)
            elif isinstance(event, ToolCall | Message | SessionFacts):
                origin = event.origin
                if (key := (origin.session_id, origin.subagent)) not in self.traces:
                    self.traces[key] = Trace(source, origin)
                trace = self.traces[key]
                trace.places.add(origin)
                if isinstance(event, SessionFacts) or not event.copied:
                    trace.take(event)
                elif not source.is_database:
                    self.copied_places.add(origin)


@dataclass
class _Events:
    provider: str
    wanted: Request

    def request(self) -> Request:
        return self.wanted

    def digest(self, source: Source, events: list[Event]) -> list[Event]:
        return events


class Tracer:
    """One agent's live sources. Each look reads only what was added since the last."""

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._followed: dict[str, _Followed] = {}

    def follow(
        self, sources: Iterable[Source], folders: tuple[str, ...], since: float
    ) -> dict[str, list[Trace]]:
        """By session id, with those of its sub-agents. Any other source is let go."""
        kinds = Kind.CALLS | Kind.MESSAGES | Kind.SESSIONS
        consumer = _Events(self._provider, Request(kinds, SLICE_BYTES, folders, since=since))
        before, self._followed = self._followed, {}
        families: dict[str, list[Trace]] = defaultdict(list)
        for source in {source.path: source for source in sources}.values():
            followed = self._followed[source.path] = before.get(source.path) or _Followed()
            if followed.stamp != source.stamp:
                _read_on(followed, source, consumer)
            for (session_id, is_subagent), trace in followed.traces.items():
                trace.source = source
                trace.places |= followed.copied_places
                parent = trace.origin.parent_session_id if is_subagent else None
                families[parent or session_id].append(trace)
        return families

    def is_unreadable(self, source: Source) -> bool:
        return self._followed[source.path].is_unreadable


def _read_on(followed: _Followed, source: Source, consumer: _Events) -> None:
    for result in read_source(consumer, source, followed.checkpoint):
        followed.is_unreadable = isinstance(result, Failure)
        if isinstance(result, Failure):
            return
        followed.take(source, result.found)
        followed.checkpoint = result.checkpoint
        followed.stamp = source.stamp if result.final else ""
        if result.in_turn is not None:
            for trace in followed.traces.values():
                trace.in_turn, trace.is_turn_stated = result.in_turn, True
