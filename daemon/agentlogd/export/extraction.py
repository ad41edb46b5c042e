"""From one slice of a source to entries for the log. This may run in a helper process."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from agentlogd.core import projects
from agentlogd.core.privacy import Privacy
from agentlogd.export.entries import Block, Entry
from agentlogd.export.pairing import pair_events
from agentlogd.export.records import Place, RecordMaker, make_id
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Origin, ToolCall, Usage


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
    blocks: list[Block] = []
    entries: list[Entry] = []
    outcomes: list[LateOutcome] = []

    def __bool__(self) -> bool:
        return bool(self.blocks or self.entries or self.outcomes)

    def all_entries(self) -> list[Entry]:
        return [entry for block in self.blocks for entry in block.entries()] + self.entries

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
    dry_run: bool = False

    def request(self) -> Request:
        return self.selection.request(Kind.CALLS | Kind.USAGE)

    def digest(self, source: Source, events: list[Event]) -> Extract:
        maker = RecordMaker(self.provider, self.host, source.path, self.selection.privacy)
        calls, outcomes, usages = pair_events(events)
        if forgotten_until := self.selection.privacy.forgotten_until:
            calls = [call for call in calls if call.ts > forgotten_until]
            usages = [usage for usage in usages if usage.ts > forgotten_until]

        @cache
        def place_of(origin: Origin) -> Place | None:
            if origin.cwd and not self.dry_run and os.path.isdir(origin.cwd):
                projects.remember_worktree(origin.cwd)
            if not self.selection.includes(origin):
                return None
            return maker.place(origin, self.selection.repository_of(origin))

        extract = Extract()
        for (origin, hour, is_plain), some_calls in groupby(calls, _group_of_call):
            if (place := place_of(origin)) and is_plain:
                extract.blocks.append(maker.call_block(some_calls, place, hour))
            elif place:
                extract.entries += [maker.call_entry(call, place) for call in some_calls]
        for (origin, hour, is_plain), some_usages in groupby(usages, _group_of_usage):
            if (place := place_of(origin)) and is_plain:
                extract.blocks.append(maker.usage_block(some_usages, place, hour))
            elif place:
                extract.entries += [maker.usage_entry(usage, place) for usage in some_usages]
        for outcome in outcomes:
            identity = make_id(self.provider, "call", outcome.key)
            extract.outcomes.append(LateOutcome(identity, maker.outcome(outcome), outcome.copied))
        return extract


def _group_of_call(call: ToolCall) -> tuple[Origin, str, bool]:
    return call.origin, call.ts[:13], not (call.copied or call.status == "pending")


def _group_of_usage(usage: Usage) -> tuple[Origin, str, bool]:
    return usage.origin, usage.ts[:13], not (usage.copied or usage.running_total)
