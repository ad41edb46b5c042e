"""One agent's way into the log: what is known to be new, and what is done about it in a pass."""

import os
import re
import time
from collections.abc import Callable

from agentlogd.core.config import Config, expand_root
from agentlogd.core.errors import Notice
from agentlogd.core.projects import is_within
from agentlogd.export.extraction import Extract, Extractor
from agentlogd.export.held import Held
from agentlogd.export.log_writer import LogWriter
from agentlogd.health.stats import AgentStats
from agentlogd.privacy.redaction import Redactor
from agentlogd.sources.backlog import Backlog, PoolOnDemand
from agentlogd.sources.checkpoints import source_key
from agentlogd.sources.listing import Census, take_census
from agentlogd.sources.recent_files import RecentFiles
from agentlogd.sources.retries import Retries
from agentlogd.sources.slices import Failure, Slice, read_slice
from agentlogd_exporters.agent import Agent, SkipReason
from agentlogd_exporters.discovery import (
    DATABASE_SUFFIX,
    Listing,
    Source,
    discover_path,
    still_holds,
)

# More than this at once is a backlog, and must not hold up other live sessions.
MAX_LIVE_BYTES = 16 << 20
MAX_LIVE_SOURCES = 64


class AgentQueue:
    def __init__(self, agent: Agent, config: Config, helpers: PoolOnDemand) -> None:
        self.agent = agent
        self.roots = config.roots(agent)
        self.faults = Retries()
        self.activity = RecentFiles(self.roots)
        self.wants_sweep = True
        self._skips = Skips(agent, config.provider(agent.name).ignore_types)
        self._config = config
        self._helpers = helpers
        self._started_at = time.time()
        self._generation = ""
        self._backlog: Backlog[Extract] | None = None
        self._queued: set[str] = set()
        self._noticed: dict[str, Source] = {}
        # Of the sweep in hand, for as long as each of its sources is read just as it was listed.
        self._listing_digest = ""
        self._must_settle = False
        self._census: Census | None = None

    @property
    def backlog_bytes(self) -> int:
        return self._backlog.bytes if self._backlog else 0

    @property
    def has_backlog(self) -> bool:
        return bool(self._queued)

    @property
    def has_news(self) -> bool:
        return bool(self._noticed)

    @property
    def has_work(self) -> bool:
        may_settle = self._must_settle and not self.faults.retries()
        return self.wants_sweep or self.has_news or self.has_backlog or may_settle

    def look_around(self) -> None:
        """Find the files in use, which a sweep does too but only along with much else."""
        self.activity.replace(self._renew_census().listing)
        self._noticed |= self._live_sources()

    def notice(self, path: str) -> None:
        """Hear that a file or folder may have changed."""
        for root in map(str, self.roots):
            if is_within(path, root):
                listing = discover_path(self.agent.layout, root, path, self.activity.folders)
                self.activity.add(listing)
                self._noticed |= {source.path: source for source in listing.sources}
                # Only a sweep can tell what else a new root holds, or that an old one is gone.
                if path == root and self._census and self._census.is_installed != self._has_root():
                    self.wants_sweep = True

    def notice_due_retries(self) -> None:
        for path, due in self.faults.retries().items():
            if due <= time.monotonic():
                self.notice(path)
                if path not in self._noticed:
                    self.faults.clear(path)

    def restart(self) -> None:
        """Drop all work in hand. It builds on checkpoints that no longer hold."""
        self._backlog = None
        self._queued.clear()
        self._must_settle = False
        self.wants_sweep = True

    def join(self, ledger: LogWriter) -> None:
        if ledger.state.generation != self._generation:
            self._generation = ledger.state.generation
            self.restart()

    def read_news(self, ledger: LogWriter, extractor: Extractor) -> None:
        """Read the sources that were noticed, ahead of any backlog."""
        noticed, self._noticed, self._listing_digest = self._noticed, {}, ""
        changed = [*filter(ledger.checkpoints.has_changed, noticed.values())]
        for path in noticed.keys() - {source.path for source in changed}:
            self.faults.clear(path)  # Another run has read it.
        budget = MAX_LIVE_BYTES
        for number, source in enumerate(self._in_order(changed)):
            unread_bytes = ledger.checkpoints.unread_bytes(source)
            # Any slice of a database has its newest calls, however much else is unread.
            is_too_long = unread_bytes > budget and not source.path.endswith(DATABASE_SUFFIX)
            if is_too_long or number >= MAX_LIVE_SOURCES:
                self._enqueue(source, unread_bytes, extractor)
                continue
            budget -= unread_bytes if unread_bytes <= budget else 0
            result = read_slice(extractor, source, ledger.checkpoints.load(source))
            self._take(result, ledger)
            if isinstance(result, Slice) and result.remaining_bytes:
                self._enqueue(source, result.remaining_bytes, extractor)

    def sweep(self, ledger: LogWriter, extractor: Extractor) -> None:
        """Look at every source, and queue those that have changed."""
        census = self._renew_census()
        listing = census.listing
        ledger.report.notices += self.faults.update(listing)
        ledger.report.notices += map(self._empty_root_notice, self._empty_roots(listing))
        self._skips.count_files(listing.unknown, ledger)
        # Most sweeps see just what the last one saw, and then need not look up each source.
        digest = self._generation + census.digest
        is_as_before = digest == ledger.state.fully_read
        if not (is_as_before and listing.folders == self.activity.folders):
            self.activity.replace(listing)
        changed = [] if is_as_before else ledger.checkpoints.sweep(listing.sources)
        for source in self._in_order(changed):
            self._enqueue(source, ledger.checkpoints.unread_bytes(source), extractor)
        self._listing_digest = digest if len(self._queued) == len(changed) else ""
        # A session that went on before it was watched must not wait at the end of a backlog.
        live = self._live_sources()
        self._noticed |= {path: live[path] for path in live if path in self._queued}
        self.wants_sweep, self._must_settle = False, True

    def read_backlog(
        self, ledger: LogWriter, deadline: float | None, tick: Callable[[], object]
    ) -> None:
        if self._backlog is None:
            return
        for result in self._backlog.read(ledger.checkpoints.load, deadline):
            if not (isinstance(result, Slice) and result.remaining_bytes):
                self._queued.discard(path := result.source.path)
                if self.activity.sources.get(path, result.source).stamp != result.source.stamp:
                    self.notice(path)  # It changed again while it waited.
            self._take(result, ledger)
            tick()
        if not self._queued:
            self._backlog = None

    def read_ahead(self, ledger: LogWriter) -> None:
        if self._backlog:
            self._backlog.read_ahead(ledger.checkpoints.load)

    def settle(self, ledger: LogWriter, is_overdue: Callable[[Held], bool]) -> None:
        """Once a sweep has been read to its end, write what has nothing left to wait for."""
        if not self._must_settle or self.has_backlog or self.faults.retries():
            return
        self._must_settle = False
        ledger.state.fully_read = self._listing_digest
        ledger.settle(is_overdue)

        def has_no_hope(held: Held) -> bool:
            return held.has_ended or not ledger.checkpoints.has_any(held.sources)

        if any(map(has_no_hope, ledger.waitlist.held.values())) and self._saw_everything(ledger):
            ledger.settle(has_no_hope)

    def _saw_everything(self, ledger: LogWriter) -> bool:
        """Look again: a file that the agent moved during the sweep was in neither place."""
        listing = self._renew_census().listing
        changed = ledger.checkpoints.sweep(listing.sources)
        were_read = (ledger.checkpoints.has_any([source_key(source.path)]) for source in changed)
        return all(were_read) and not listing.unreadable

    def update_facts(self, facts: AgentStats, ledger: LogWriter) -> None:
        facts.roots = [os.fsencode(root).decode(errors="replace") for root in self.roots]
        facts.installed = self._has_root()
        facts.first_seen = (facts.first_seen or time.time()) if facts.installed else None
        facts.backlog_files = len(self._queued)
        facts.backlog_bytes = self.backlog_bytes
        facts.held_calls = sum("hook" in held.record for held in ledger.waitlist.held.values())
        facts.set_counters(ledger.tables.counters())
        facts.note_unknown_types(self._skips.take_unknown_types())
        if self._census:
            facts.sources = len(self._census.listing.sources)
            facts.empty_roots = self._empty_roots(self._census.listing)
            facts.unreadable = self.faults.unreadable()
            if not (self.wants_sweep or self.has_backlog):
                facts.last_success = time.time()

    def _renew_census(self) -> Census:
        roots = self._config.roots(self.agent)  # A wildcard may match others by now.
        if not (self._census and roots == self.roots and still_holds(self._census.listing)):
            self.roots, self.activity.roots = roots, [*map(str, roots)]
            self._census = take_census(self.agent, roots)
        return self._census

    def _empty_roots(self, listing: Listing) -> list[str]:
        """Those of the config that hold no source."""
        if not (configured := self._config.provider(self.agent.name).roots):
            return []
        used = set(map(os.path.realpath, {source.root for source in listing.sources}))
        return [
            os.fsencode(entry).decode(errors="replace")
            for entry in configured
            if used.isdisjoint(map(os.path.realpath, expand_root(entry)))
        ]

    def _empty_root_notice(self, root: str) -> Notice:
        problem = f"this root holds no session of {self.agent.title}"
        next_step = f"If it should, name the folder that is like ~/{self.agent.default_roots[0]}."
        return Notice("empty_root", root, problem, next_step)

    def _has_root(self) -> bool:
        return any(map(os.path.exists, self.roots))

    def _live_sources(self) -> dict[str, Source]:
        latest = self.activity.sources
        return {path: source for path, source in latest.items() if self._is_live(source)}

    def _is_live(self, source: Source) -> bool:
        return source.modified_at > self._started_at

    def _in_order(self, sources: list[Source]) -> list[Source]:
        worth_trying = [*filter(self.faults.is_worth_trying, sources)]
        return self.agent.order(worth_trying) if len(worth_trying) > 1 else worth_trying

    def _enqueue(self, source: Source, unread_bytes: int, extractor: Extractor) -> None:
        if source.path not in self._queued:
            self._queued.add(source.path)
            self._backlog = self._backlog or Backlog(extractor, self._helpers)
            self._backlog.add(source, unread_bytes)

    def _take(self, result: Slice[Extract] | Failure, ledger: LogWriter) -> None:
        source = result.source
        if isinstance(result, Failure):
            self._listing_digest = ""
            if notice := self.faults.add(result):
                ledger.report.notices.append(notice)
            return
        self.faults.clear(source.path)
        ledger.state.fully_read = ""
        if not (result.final or result.remaining_bytes):
            self._listing_digest = ""
        ledger.report.slices_read += 1
        is_live = self._is_live(source)
        ledger.admit(result.found, source, is_live)
        ledger.checkpoints.save(source, result.checkpoint, result.remaining_bytes, result.final)
        self._skips.count_records(result, ledger)
        if is_live and result.found:
            ledger.counts.add_lag(max(time.time() - source.modified_at, 0))
        ledger.make_room()


ADVICE = {
    "malformed": ("damaged, and skipped", "Whole records around them were exported."),
    "oversize": ("too large, and skipped", "The records after them were exported."),
}


class Skips:
    def __init__(self, agent: Agent, ignored_types: list[str]) -> None:
        self._title = agent.title
        self._ignored_types = ignored_types
        self._unknown_types: dict[str, float] = {}

    def count_records(self, result: Slice[Extract], ledger: LogWriter) -> None:
        for (reason, name), number in result.skipped.items():
            if reason != "unknown_type":
                what, next_step = ADVICE.get(reason, ADVICE["malformed"])
                notice = Notice(reason, result.source.path, f"some records are {what}", next_step)
                _count(reason, number, notice, ledger)
            elif name not in self._ignored_types:
                name = _safe_type_name(name)
                self._unknown_types[name] = time.time()
                problem = f"{self._title} writes records of the unknown type {name!r}"
                next_step = "Upgrade agentlogd; if they are harmless, add it to ignore_types."
                notice = Notice(reason, result.source.root, problem, next_step)
                _count(reason, number, notice, ledger)

    def count_files(self, unknown: list[str], ledger: LogWriter) -> None:
        if unknown and (new := ledger.tables.note_unknown_files(unknown)):
            others = f" (nor are {len(new) - 1} more)" if len(new) > 1 else ""
            problem = f"not a known file of {self._title}{others}"
            next_step = "If the agent made it, its format may have changed: upgrade agentlogd."
            notice = Notice("unknown_file", new[0], problem, next_step)
            _count("unknown_file", len(new), notice, ledger)

    def take_unknown_types(self) -> dict[str, float]:
        """Those seen since the last call, each with the time."""
        seen, self._unknown_types = self._unknown_types, {}
        return seen


def _count(reason: SkipReason, number: int, notice: Notice, ledger: LogWriter) -> None:
    ledger.counts.add_skipped(reason, number)
    ledger.report.skipped[reason] += number
    ledger.report.notices.append(notice)


def _safe_type_name(name: str) -> str:
    """It goes into the daemon's log, so it must be a name and not a piece of a transcript."""
    return Redactor().redact(name) if re.fullmatch(r"[\w$./:-]+", name, re.ASCII) else "(no name)"
