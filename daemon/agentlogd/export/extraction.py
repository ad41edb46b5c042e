"""From one slice of a source to entries for the log. This may run in a helper process."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import msgspec
from msgspec import Struct

from agentlogd.core import projects
from agentlogd.core.privacy import Privacy
from agentlogd.export.records import Entry, Place, RecordMaker, make_id
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Origin, Outcome, ToolCall, Usage


@dataclass
class Selection:
    """Which sessions an output takes: all that may be stored, or those of one repository."""

    privacy: Privacy
    repository: str | None = None

    def includes(self, origin: Origin) -> bool:
        if self.privacy.excludes(origin):
            return False
        if self.repository is None:
            return True
        if origin.cwd is None:
            return False
        folders = (origin.cwd, projects.repository_of(origin.cwd) or origin.cwd)
        return any(projects.is_within(name, root) for name in folders for root in self._checkouts)

    def repository_of(self, origin: Origin) -> str | None:
        return self.repository or (origin.cwd and projects.repository_of(origin.cwd))

    @property
    def signature(self) -> str:
        """Changes with the selection. Sources must then be read again for what was left out."""
        return make_id(
            "", "selection", repr((self.repository, self.privacy.exclude_projects))
        ).hex()

    def request(self, kinds: Kind) -> Request:
        return Request(kinds, known_folders=self._known_folders, redact=self.privacy.redact)

    @cached_property
    def _checkouts(self) -> list[str]:
        if self.repository is None:
            return []
        names = {self.repository, os.path.realpath(self.repository)}
        return sorted({*names, *projects.worktrees_of(self.repository)})

    @cached_property
    def _known_folders(self) -> tuple[str, ...]:
        return (*projects.with_subfolders(self._checkouts), *self.privacy.excluded_folders)


class LateOutcome(Struct, array_like=True):
    """The outcome of a call that was not in the same slice."""

    id: bytes
    keys: dict[str, Any]
    copied: bool


class Extract(Struct, array_like=True):
    entries: list[Entry] = []
    outcomes: list[LateOutcome] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # On the way from a helper process, pickling each entry would take three times as long.
        return _unpack, (msgspec.msgpack.encode(self),)


def _unpack(data: bytes) -> Extract:
    return msgspec.msgpack.decode(data, type=Extract)


@dataclass
class Extractor:
    provider: str
    host: str
    selection: Selection

    def request(self) -> Request:
        return self.selection.request(Kind.CALLS | Kind.USAGE)

    def digest(self, source: Source, events: list[Event]) -> Extract:
        maker = RecordMaker(self.provider, self.host, source.path, self.selection.privacy)
        calls, outcomes, usages = pair_events(events)
        forgotten_until = self.selection.privacy.forgotten_until

        @cache
        def place_of(origin: Origin) -> Place | None:
            if not self.selection.includes(origin):
                return None
            return maker.place(origin, self.selection.repository_of(origin))

        extract = Extract()
        for call in calls:
            if (place := place_of(call.origin)) and call.ts > forgotten_until:
                extract.entries.append(maker.call(call, place))
        for usage in usages:
            if (place := place_of(usage.origin)) and usage.ts > forgotten_until:
                extract.entries.append(maker.usage(usage, place))
        for outcome in outcomes:
            identity = make_id(self.provider, "call", outcome.key)
            keys = maker.add_outcome({}, outcome)
            extract.outcomes.append(LateOutcome(identity, keys, outcome.copied))
        return extract


def pair_events(events: list[Event]) -> tuple[list[ToolCall], list[Outcome], list[Usage]]:
    """Join the calls and outcomes of one slice, so that most calls never have to be held."""
    originals: dict[str, ToolCall] = {}
    copies: dict[str, ToolCall] = {}
    unpaired: dict[tuple[str, bool], Outcome] = {}
    usages: list[Usage] = []
    for event in events:
        if isinstance(event, Usage):
            _add_usage(usages, event)
        elif isinstance(event, ToolCall):
            calls = copies if event.copied else originals
            if (earlier := calls.get(event.key)) is None or earlier.status == "pending":
                calls[event.key] = event
                if unpaired and (outcome := unpaired.get((event.key, event.copied))):
                    _complete(event, outcome)
        elif isinstance(event, Outcome):
            call = (None if event.copied else originals.get(event.key)) or copies.get(event.key)
            if call is not None and call.status == "pending":
                _complete(call, event)
            if call is None or call.copied != event.copied:
                unpaired.setdefault((event.key, event.copied), event)
    return [*originals.values(), *copies.values()], [*unpaired.values()], usages


def _add_usage(usages: list[Usage], usage: Usage) -> None:
    if not (usage.input or usage.output or usage.cache_read or usage.cache_write):
        return
    last = usages[-1] if usage.running_total and usages else None
    if last and (last.key, last.origin, last.copied) == (usage.key, usage.origin, usage.copied):
        last.input = max(last.input, usage.input)
        last.cache_read = max(last.cache_read, usage.cache_read)
        last.cache_write = max(last.cache_write, usage.cache_write)
        last.output = max(last.output, usage.output)
        last.reasoning = max(last.reasoning, usage.reasoning)
    else:
        usages.append(usage)


def _complete(call: ToolCall, outcome: Outcome) -> None:
    call.status = outcome.status
    call.exit_code = outcome.exit_code
    call.duration_ms = outcome.duration_ms
    call.error = outcome.error
