"""One agent's work in hand: which of its sources wait to be read, and in what order."""

import enum
import os
import re
import time
from collections.abc import Callable

from agentlogd.core.config import Config
from agentlogd.core.errors import Notice
from agentlogd.export.extraction import Extract, Extractor
from agentlogd.export.held import Held
from agentlogd.export.log_writer import LogWriter
from agentlogd.health.stats import AgentStats
from agentlogd.log.record import CallRecord
from agentlogd.privacy.learning import learn_exclusions
from agentlogd.privacy.redaction import Redactor
from agentlogd.privacy.verdict import Selection
from agentlogd.sources.backlog import Backlog
from agentlogd.sources.checkpoints import source_key
from agentlogd.sources.listing import AgentFiles
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.recent_files import RecentFiles
from agentlogd.sources.slices import Failure, Retries, Slice, read_slice
from agentlogd_exporters.agent import Agent, SkipReason
from agentlogd_exporters.discovery import Listing, Source

# More than this at once is a backlog, and must not hold up other live sessions.
MAX_LIVE_BYTES = 16 << 20
MAX_LIVE_SOURCES = 64
MAX_SORTED_IN_A_PASS = 500
SKIP_ADVICE = {
    "malformed": ("damaged, and skipped", "Whole records around them were exported."),
    "oversize": ("too large, and skipped", "The records after them were exported."),
}


class State(enum.Enum):
    """A queue goes round these. In any of them, a source that is noticed is read at once."""

    SWEEP_DUE = enum.auto()  # All sources are to be looked at, as soon as no backlog is left.
    READING = enum.auto()  # A sweep has queued what had changed; held calls are settled after it.
    SETTLED = enum.auto()


class AgentQueue:
    def __init__(
        self, agent: Agent, config: Config, pool: ProcessPool, tick: Callable[[], object]
    ) -> None:
        self.agent = agent
        self.state = State.SWEEP_DUE
        self.files = AgentFiles(agent, config)
        self.recent = RecentFiles()
        self.retries = Retries()
        self._ignored_types = config.provider(agent.name).ignore_types
        self._pool = pool
        self._tick = tick
        self._names_files = not config.exclude_projects
        self._started_at = time.time()
        self._generation = ""
        self._noticed: dict[str, Source] = {}
        self._backlog: Backlog[Extract] | None = None
        self._fully_read: Listing | None = None
        self._listed_for_sweep: Listing | None = None
        self._unknown_types: dict[str, float] = {}

    @property
    def wants_sweep(self) -> bool:
        return self.state is State.SWEEP_DUE

    @wants_sweep.setter
    def wants_sweep(self, is_wanted: bool) -> None:
        self.state = State.SWEEP_DUE if is_wanted else self.state

    @property
    def has_news(self) -> bool:
        return bool(self._noticed)

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog and self._backlog.paths)

    @property
    def backlog_bytes(self) -> int:
        return self._backlog.bytes if self._backlog else 0

    @property
    def has_work(self) -> bool:
        return self.wants_sweep or self.has_news or self.has_backlog or self._may_settle

    @property
    def _may_settle(self) -> bool:
        return self.state is State.READING and not (self.has_backlog or self.retries.due_times())

    def look_around(self) -> None:
        """Find the files in use, which a sweep does too but only along with much else."""
        self.recent.replace(self.files.list_all(), self.files.roots)
        self._noticed |= self._live_sources()

    def notice(self, path: str) -> None:
        """Hear that a file or folder may have changed."""
        for listing in self.files.list_path(path, self.recent.folders):
            self.recent.add(listing)
            self._noticed |= {source.path: source for source in listing.sources}
            # Only a sweep can tell what else a new root holds, or that an old one is gone.
            if path in self.recent.roots and self.files.has_come_or_gone():
                self.state = State.SWEEP_DUE

    def notice_due_retries(self) -> None:
        for path, due in self.retries.due_times().items():
            if due <= time.monotonic():
                self.notice(path)
                if path not in self._noticed:
                    self.retries.clear(path)

    def restart(self) -> None:
        """Drop all work in hand. It builds on checkpoints that no longer hold."""
        self.state, self._backlog, self._fully_read = State.SWEEP_DUE, None, None
        self._listed_for_sweep = None

    def restart_if_rebuilt(self, writer: LogWriter) -> None:
        if writer.state.generation != self._generation:
            self._generation = writer.state.generation
            self.restart()

    def read_news(self, writer: LogWriter, extractor: Extractor) -> None:
        """Read the sources that were noticed, ahead of any backlog."""
        noticed, self._noticed = self._noticed, {}
        changed = [*filter(writer.checkpoints.has_changed, noticed.values())]
        for path in noticed.keys() - {source.path for source in changed}:
            self.retries.clear(path)  # Another run has read it.
        changed = self._without_undecided(changed, writer, extractor, is_all=False)
        budget = MAX_LIVE_BYTES
        changed = [*filter(self.retries.is_worth_trying, changed)]
        for number, source in enumerate(self._in_order(changed)):
            unread_bytes = writer.checkpoints.unread_bytes(source)
            # Any slice of a database has its newest calls, however much else is unread.
            is_too_long = unread_bytes > budget and not source.is_database
            if is_too_long or number >= MAX_LIVE_SOURCES:
                self._enqueue(source, unread_bytes, extractor)
                continue
            budget -= unread_bytes if unread_bytes <= budget else 0
            result = read_slice(extractor, source, writer.checkpoints.load(source))
            self._take(result, writer)
            if isinstance(result, Slice) and result.remaining_bytes:
                self._enqueue(source, result.remaining_bytes, extractor)

    def begin_idle_sweep(self, writer: LogWriter, selection: Selection) -> bool:
        """List the sources early if only a quick sweep is due, and say whether nothing is new.

        This pass then writes no record, so the log need not be checked first.
        """
        state = writer.state
        is_in_step = (state.generation, state.selection) == (self._generation, selection.signature)
        holds_any = writer.waitlist.held or writer.waitlist.serial < state.held_serial
        is_only_sweep = self.wants_sweep and not (self.has_news or self.has_backlog or holds_any)
        if not (is_only_sweep and is_in_step and self.files.quiet_folders):
            return False
        self._listed_for_sweep = self.files.list_all()
        return self._listed_for_sweep is self._fully_read

    def sweep(self, writer: LogWriter, extractor: Extractor, *, briefly: bool = False) -> None:
        """If it is time to, look at every source and queue those that have changed."""
        if not self.wants_sweep or self.has_backlog:
            return
        self.state = State.READING
        listing, self._listed_for_sweep = self._listed_for_sweep or self.files.list_all(), None
        writer.report.notices += self.retries.update(listing) + self.files.notices()
        if listing is self._fully_read:
            return  # As in most sweeps, no file has changed since the last.
        self.recent.replace(listing, self.files.roots)
        self._count_unknown_files(listing.unknown, writer)
        changed = writer.checkpoints.sweep(listing.sources)
        self._fully_read = None if changed else listing
        changed = self._without_undecided(changed, writer, extractor, is_all=True)
        changed = [*filter(self.retries.is_worth_trying, changed)]
        sorts_aside = briefly and len(changed) > MAX_SORTED_IN_A_PASS
        changed = changed if sorts_aside else self._in_order(changed)
        for source, unread_bytes in writer.checkpoints.with_unread_bytes(changed):
            self._enqueue(source, unread_bytes, extractor)
        if sorts_aside and self._backlog:
            self._backlog.sort_aside(self.agent.order)
        # A session that went on before it was watched must not wait at the end of a backlog.
        live, queued = self._live_sources(), self._backlog.paths if self._backlog else ()
        self._noticed |= {path: live[path] for path in live if path in queued}

    def read_backlog(self, writer: LogWriter, deadline: float | None) -> None:
        if self._backlog is None:
            return
        for result in self._backlog.read(writer.checkpoints.load, deadline):
            path = result.source.path
            latest = self.recent.sources.get(path, result.source)
            if path not in self._backlog.paths and latest.stamp != result.source.stamp:
                self.notice(path)  # It changed again while it waited.
            self._take(result, writer)
            self._tick()
        if not self.has_backlog:
            self._backlog = None

    def read_ahead(self, writer: LogWriter) -> None:
        if self._backlog:
            self._backlog.read_ahead(writer.checkpoints.load)

    def settle(self, writer: LogWriter, is_overdue: Callable[[Held], bool]) -> None:
        """Once a sweep has been read to its end, write what has nothing left to wait for."""
        if not self._may_settle:
            return
        self.state = State.SETTLED
        writer.settle(is_overdue)

        def has_no_hope(held: Held) -> bool:
            return held.has_ended or not writer.checkpoints.has_any(held.sources)

        if any(map(has_no_hope, writer.waitlist.held.values())) and self._saw_everything(writer):
            writer.settle(has_no_hope)

    def update_stats(self, stats: AgentStats, writer: LogWriter) -> None:
        stats.roots = [os.fsencode(root).decode(errors="replace") for root in self.files.roots]
        stats.installed = self.files.is_installed()
        stats.first_seen = (stats.first_seen or time.time()) if stats.installed else None
        stats.backlog_files = len(self._backlog.paths) if self._backlog else 0
        stats.backlog_bytes = self.backlog_bytes
        held = writer.waitlist.held.values()
        stats.held_calls = sum(isinstance(each.record, CallRecord) for each in held)
        stats.set_counters(writer.tables.counters())
        stats.note_unknown_types(self._unknown_types)
        if self.files.listing:
            stats.sources = len(self.files.listing.sources)
            stats.empty_roots = self.files.empty_roots
            stats.unreadable = self._not_tried_again(stats.unreadable) | self.retries.unreadable()
            if not (self.wants_sweep or self.has_backlog):
                stats.last_success = time.time()
        self._unknown_types = {}

    def _not_tried_again(self, unreadable: dict[str, str]) -> dict[str, str]:
        """What an earlier run could not read stays a problem until this run has got to it."""
        queued = self._backlog.paths if self._backlog else ()
        return {path: why for path, why in unreadable.items() if path in queued}

    def _without_undecided(
        self, sources: list[Source], writer: LogWriter, extractor: Extractor, is_all: bool
    ) -> list[Source]:
        """Learn which sessions are excluded. A source of which that cannot be told has to wait."""
        privacy = extractor.selection.privacy
        if not (privacy.excludes_projects and (sources or is_all)):
            return sources
        failures = learn_exclusions(
            *(privacy, self.agent, lambda: self.files.list_all().sources, self._pool),
            only=None if is_all else sources,
            is_worth_trying=self.retries.is_worth_trying,
            tick=self._tick,
            dry_run=extractor.dry_run,
        )
        writer.release(lambda held: privacy.excludes(held.record.origin, held.record.ts))
        for failure in failures:
            self._take(failure, writer)
        undecided = {failure.source.path for failure in failures}
        return [source for source in sources if source.path not in undecided]

    def _saw_everything(self, writer: LogWriter) -> bool:
        """Look again: a file that the agent moved during the sweep was in neither place."""
        listing = self.files.list_all()
        changed = writer.checkpoints.sweep(listing.sources)
        were_read = (writer.checkpoints.has_any([source_key(source.path)]) for source in changed)
        return all(were_read) and not listing.unreadable

    def _live_sources(self) -> dict[str, Source]:
        return {path: each for path, each in self.recent.sources.items() if self._is_live(each)}

    def _is_live(self, source: Source) -> bool:
        return source.modified_at > self._started_at

    def _in_order(self, sources: list[Source]) -> list[Source]:
        return self.agent.order(sources) if len(sources) > 1 else sources

    def _enqueue(self, source: Source, unread_bytes: int, extractor: Extractor) -> None:
        self._backlog = self._backlog or Backlog(extractor, self._pool)
        self._backlog.consumer = extractor  # It knows of the latest exclusions.
        self._backlog.add(source, unread_bytes)

    def _take(self, result: Slice[Extract] | Failure, writer: LogWriter) -> None:
        source = result.source
        if isinstance(result, Failure):
            writer.report.notices += self.retries.add(result)
            return
        self.retries.clear(source.path)
        writer.report.slices_read += 1
        is_live = self._is_live(source)
        writer.admit(result.found, source, is_live)
        writer.checkpoints.save(source, result.checkpoint, result.remaining_bytes, result.final)
        for (reason, name), number in result.skipped.items():
            self._count_skipped_records(reason, name, number, source, writer)
        if is_live and result.found:
            writer.counts.add_lag(max(time.time() - source.modified_at, 0))
        writer.make_room()

    def _count_skipped_records(
        self, reason: SkipReason, type_name: str, number: int, source: Source, writer: LogWriter
    ) -> None:
        if reason != "unknown_type":
            what, next_step = SKIP_ADVICE.get(reason, SKIP_ADVICE["malformed"])
            notice = Notice(reason, self._shown(source.path), f"some records are {what}", next_step)
            writer.count_skipped(reason, number, notice)
        elif type_name not in self._ignored_types:
            name = _safe_type_name(type_name)
            self._unknown_types[name] = time.time()
            problem = f"{self.agent.title} writes records of the unknown type {name!r}"
            next_step = "Upgrade agentlogd; if they are harmless, add it to ignore_types."
            writer.count_skipped(reason, number, Notice(reason, source.root, problem, next_step))

    def _shown(self, path: str) -> str:
        """A path may name an excluded project, and the daemon's log must not."""
        if self._names_files:
            return path
        return f"a file of {self.agent.title}, not named since its project may be excluded"

    def _count_unknown_files(self, unknown: list[str], writer: LogWriter) -> None:
        if unknown and (new := writer.tables.note_unknown_files(unknown)):
            others = f" (nor are {len(new) - 1} more)" if len(new) > 1 else ""
            problem = f"not a known file of {self.agent.title}{others}"
            next_step = "If the agent made it, its format may have changed: upgrade agentlogd."
            notice = Notice("unknown_file", self._shown(new[0]), problem, next_step)
            writer.count_skipped("unknown_file", len(new), notice)


def _safe_type_name(name: str) -> str:
    """It goes into the daemon's log, so it must be a name and not a piece of a transcript."""
    return Redactor().redact(name) if re.fullmatch(r"[\w$./:-]+", name, re.ASCII) else "(no name)"
