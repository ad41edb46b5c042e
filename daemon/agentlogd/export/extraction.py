"""From the events of one slice to records for the log. This may run in the process pool."""

import os
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

from msgspec import Struct

from agentlogd.core import projects
from agentlogd.export.blocks import Block
from agentlogd.export.records import RecordMaker, SessionKeys
from agentlogd.log.record import SUCCESS_KEYS, RawRecord, Record, make_id, to_raw
from agentlogd.privacy.verdict import Privacy
from agentlogd.privacy.verdict import Selection as Selection
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Origin, Outcome, ToolCall, Usage


class LateOutcome(Struct):
    """The outcome of a call that was not in the same slice."""

    id: str
    keys: RawRecord
    copied: bool


class Extract(Struct):
    """What one slice has for the log."""

    blocks: list[Block] = []  # Finished records. Each is written unless its id is known.
    entries: list[Record] = []  # Those that cannot just be appended, such as pending calls.
    outcomes: list[LateOutcome] = []
    copies: list[Record] = []  # What a fork took over. It counts only if there is no original.
    former_series: dict[str, bytes] = {}  # By id; see `Usage.former_key`.

    def __bool__(self) -> bool:
        return bool(self.blocks or self.entries or self.outcomes or self.copies)

    def add(self, record: Record, copied: bool, former_series: bytes | None = None) -> None:
        (self.copies if copied else self.entries).append(record)
        if former_series:
            self.former_series[record.id] = former_series

    def all_entries(self) -> list[Record]:
        """All but the copies."""
        return [record for block in self.blocks for record in block.entries()] + self.entries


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
        calls, outcomes, usages = pair_events(self.selection.privacy.without_excluded(events))
        if forgotten_until := self.selection.privacy.forgotten_until:
            calls = [call for call in calls if call.ts > forgotten_until]
            usages = [usage for usage in usages if usage.ts > forgotten_until]

        keys_of = cache(partial(self._session_keys, maker=maker))
        extract = Extract()
        for (origin, hour, is_finished), some_calls in groupby(calls, _group_of_call):
            if (shared := keys_of(origin)) and is_finished:
                extract.blocks.append(maker.call_block(some_calls, shared, hour))
            elif shared:
                for call in some_calls:
                    extract.add(maker.call(call, shared), call.copied)
        for (origin, hour, is_finished), group in groupby(usages, _group_of_usage):
            some_usages = [*group]
            is_finished &= len({usage.key for usage in some_usages}) == len(some_usages)
            if (shared := keys_of(origin)) and is_finished:
                extract.blocks.append(maker.usage_block(some_usages, shared, hour))
            elif shared:
                for usage in some_usages:
                    former = usage.former_key and make_id(self.provider, "usage", usage.former_key)
                    extract.add(maker.usage(usage, shared), usage.copied, former or None)
        for outcome in outcomes:
            identity = make_id(self.provider, "call", outcome.key).hex()
            extract.outcomes.append(LateOutcome(identity, maker.outcome(outcome), outcome.copied))
        return extract

    def _session_keys(self, origin: Origin, maker: RecordMaker) -> SessionKeys | None:
        """None for a session that is left out."""
        if origin.cwd and not self.dry_run and os.path.isdir(origin.cwd):
            projects.remember_worktree(origin.cwd)
        if not self.selection.includes(origin):
            return None
        return maker.session_keys(origin, self.selection.repository_of(origin))


def open_call_record(
    call: ToolCall, provider: str, host: str, path: str, privacy: Privacy
) -> RawRecord:
    """A call that has no result yet, as the log would have it."""
    maker = RecordMaker(provider, host, path, privacy)
    repository = Selection(privacy).repository_of(call.origin)
    record = maker.call(call, maker.session_keys(call.origin, repository))
    return {key: value for key, value in to_raw(record).items() if key not in SUCCESS_KEYS}


def _group_of_call(call: ToolCall) -> tuple[Origin, str, bool]:
    return call.origin, call.ts[:13], not (call.copied or call.status == "pending")


def _group_of_usage(usage: Usage) -> tuple[Origin, str, bool]:
    return usage.origin, usage.ts[:13], not (usage.copied or usage.former_key)


def pair_events(events: list[Event]) -> tuple[list[ToolCall], list[Outcome], list[Usage]]:
    """The calls, the outcomes whose calls are in another slice, and the usage.

    A call gets its outcome here if it can, so that most calls never have to be held.
    """
    originals: dict[str, ToolCall] = {}
    copies: dict[str, ToolCall] = {}
    unpaired: dict[tuple[str, bool], Outcome] = {}
    usages: list[Usage] = []
    for event in events:
        if type(event) is Usage:
            is_spent = event.input or event.output or event.cache_read or event.cache_write
            if not (is_spent or event.emptied):
                continue
            if not (event.running_total and usages and _absorb(usages[-1], event)):
                usages.append(event)
        elif type(event) is ToolCall:
            calls = copies if event.copied else originals
            if (earlier := calls.get(event.key)) is None or earlier.status == "pending":
                calls[event.key] = event
                if unpaired and (outcome := unpaired.get((event.key, event.copied))):
                    event.complete(outcome)
        elif type(event) is Outcome:
            call = (None if event.copied else originals.get(event.key)) or copies.get(event.key)
            if call is not None and call.status == "pending":
                call.complete(event)
            if call is None or call.copied != event.copied:
                unpaired.setdefault((event.key, event.copied), event)
    return [*originals.values(), *copies.values()], [*unpaired.values()], usages


def _absorb(last: Usage, total: Usage) -> bool:
    """Take in a later sighting of the same running total, if that is what it is."""
    if (last.key, last.origin, last.copied) != (total.key, total.origin, total.copied):
        return False
    last.input = max(last.input, total.input)
    last.cache_read = max(last.cache_read, total.cache_read)
    last.cache_write = max(last.cache_write, total.cache_write)
    last.output = max(last.output, total.output)
    last.reasoning = max(last.reasoning, total.reasoning)
    last.cache_write_1h = max(last.cache_write_1h, total.cache_write_1h)
    last.reported_cost_usd = max(last.reported_cost_usd or 0, total.reported_cost_usd or 0) or None
    last.tier = last.tier or total.tier
    return True
