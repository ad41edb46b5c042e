"""The export pass: discover, read, deduplicate, redact, append."""

import itertools
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.host_identity import host_name
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.export.agent_queue import AgentQueue
from agentlogd.export.cache import CacheDiscardedError, copy_of_cache, open_cache
from agentlogd.export.correction import correct_log, rereading
from agentlogd.export.extraction import Extractor
from agentlogd.export.held import Held
from agentlogd.export.log_writer import LogWriter
from agentlogd.export.report import PassReport
from agentlogd.health.stats import AgentStats, read_stats, write_stats
from agentlogd.log.folder import PASS_WAIT_SECONDS, LogFolder
from agentlogd.log.old_lines import match_old_lines
from agentlogd.privacy.verdict import Selection, load_privacy
from agentlogd.sources.backlog import PoolOnDemand
from agentlogd_exporters import load_agent


def _never_asleep(since: float) -> float:
    return 0


@dataclass(frozen=True)
class ExportOptions:
    providers: Sequence[str] = ()  # Empty for all that are enabled.
    repository: Path | None = None
    dry_run: bool = False
    lock_wait_seconds: float = PASS_WAIT_SECONDS
    progress: Progress = ignore_progress  # In bytes.
    # For how many seconds the machine has slept since a given time.
    asleep_since: Callable[[float], float] = _never_asleep


class Exporter:
    """Exports into `config.output`. It holds no lock and no file between passes."""

    def __init__(self, config: Config, options: ExportOptions) -> None:
        self.folder = LogFolder(config.output)
        self.facts: dict[str, AgentStats] = {}
        self._config = config
        self._options = options
        self._helpers = PoolOnDemand()
        self._host = host_name(config, remember=not options.dry_run)
        self._largest_backlog = 0
        self._turns = itertools.count()
        names = dict.fromkeys(options.providers or config.enabled_providers())
        self.feeds = [AgentQueue(load_agent(name), config, self._helpers) for name in names]
        self._never_looked_at = [*self.feeds]
        # What has been done since `take_reports`, even by a pass that then failed.
        self._reports = {name: PassReport() for name in names}

    @property
    def has_work(self) -> bool:
        return any(feed.has_work for feed in self.feeds)

    def next_retry(self) -> float | None:
        """When a source that was busy should be tried again, by `time.monotonic()`."""
        return min(
            (due for feed in self.feeds for due in feed.faults.retries().values()), default=None
        )

    def take_reports(self) -> dict[str, PassReport]:
        reports, self._reports = self._reports, {name: PassReport() for name in self._reports}
        return reports

    def close(self) -> None:
        self._helpers.close()

    def run_pass(self, seconds: float) -> None:
        """Do what there is to do, leaving a backlog for later once `seconds` have passed."""
        with self._locked() as database:
            self._work(database, time.monotonic() + seconds)

    def run_to_end(self, *, revise: bool = False) -> None:
        """Export all that there is. With `revise`, first correct the log from the sources."""
        try:
            self._run_to_end(revise)
        except CacheDiscardedError:
            self._run_to_end(revise)

    def _run_to_end(self, revise: bool) -> None:
        with self._locked() as database:
            if revise:
                for feed in self.feeds:
                    self._revise(database, feed)
            self._work(database, None)
            while (retry_at := self.next_retry()) or self.has_work:
                time.sleep(max((retry_at or 0) - time.monotonic(), 0))
                self._work(database, None)

    @contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        with ExitStack() as stack:
            if self._options.dry_run:
                database = stack.enter_context(copy_of_cache(self.folder))
            else:
                stack.enter_context(self.folder.pass_lock(self._options.lock_wait_seconds))
                database = stack.enter_context(open_cache(self.folder))
            try:
                yield database
            except BaseException:
                # What was read since the last commit is void, and so is all that follows on it.
                for feed in self.feeds:
                    feed.restart()
                raise
            finally:
                if not any(feed.has_backlog for feed in self.feeds):
                    self._helpers.close()
                    self._largest_backlog = 0

    def _work(self, database: sqlite3.Connection, deadline: float | None) -> None:
        """Each ledger is committed before the next is touched: they share a transaction."""
        selection = self._selection()
        ledgers: dict[AgentQueue, LogWriter] = {}
        errors: list[Exception] = []

        @contextmanager
        def sparing_the_others(feed: AgentQueue) -> Iterator[None]:
            try:
                yield
            except (AgentlogdError, OSError) as error:
                database.rollback()
                ledgers.pop(feed, None)
                errors.append(error)

        for feed in self.feeds:
            feed.notice_due_retries()
        resting = set() if deadline is None else self._resting_feeds()
        busy = [
            feed for feed in self.feeds if feed.has_news or (feed.has_work and feed not in resting)
        ]
        for feed in sorted(busy, key=lambda feed: not feed.has_news):  # Live sessions come first.
            with sparing_the_others(feed):
                ledgers[feed] = self._look(database, feed, selection)
                if len(ledgers) == 1 and deadline is None:
                    feed.read_ahead(ledgers[feed])  # Helpers start up while the others are swept.
        if any(feed.has_backlog for feed in ledgers):
            self._publish(ledgers)
        for feed, ledger in list(ledgers.items()):
            with sparing_the_others(feed):
                if feed not in resting:
                    feed.read_backlog(ledger, deadline, self._tick)
                # The helpers need not stand idle while this agent's records are synced.
                if waiting := next((other for other in ledgers if other.has_backlog), None):
                    waiting.read_ahead(ledgers[waiting])
                feed.settle(ledger, self._is_overdue)
                ledger.commit()
        self._publish(ledgers)
        if errors:
            raise errors[0]

    def _resting_feeds(self) -> set[AgentQueue]:
        """A live session waits for a pass to end, so that takes on one long job at most.

        The agents' first sweeps come first, and then their backlogs take turns.
        """
        backlogs = deque(feed for feed in self.feeds if feed.has_backlog)
        backlogs.rotate(next(self._turns))
        return set([*self._never_looked_at, *backlogs][1:])

    def _look(
        self, database: sqlite3.Connection, feed: AgentQueue, selection: Selection
    ) -> LogWriter:
        """Export an agent's live sessions, and find out what else it has."""
        self._never_looked_at = [other for other in self._never_looked_at if other is not feed]
        extractor = Extractor(feed.agent.name, self._host, selection, self._options.dry_run)
        ledger = self._open_ledger(database, feed, extractor)
        if feed.has_news:
            feed.read_news(ledger, extractor)
        if feed.wants_sweep and not feed.has_backlog:
            feed.sweep(ledger, extractor)
        ledger.commit()
        return ledger

    def _selection(self) -> Selection:
        """Made anew for each pass, since the user may have had something forgotten meanwhile."""
        repository = self._options.repository
        return Selection(load_privacy(self._config), str(repository) if repository else None)

    def _new_ledger(self, database: sqlite3.Connection, feed: AgentQueue) -> LogWriter:
        report = self._reports[feed.agent.name]
        return LogWriter(self.folder, database, feed.agent, report, self._options.dry_run)

    def _open_ledger(
        self, database: sqlite3.Connection, feed: AgentQueue, extractor: Extractor
    ) -> LogWriter:
        ledger = self._new_ledger(database, feed)
        ledger.catch_up(extractor.selection, self._tick)
        feed.join(ledger)
        if ledger.state.has_unmatched_old_lines:
            with rereading(extractor, feed.roots, self._options.progress) as survey:
                ledger.mark_logged(match_old_lines(ledger.days.path, survey.calls()).values())
            ledger.state.has_unmatched_old_lines = False
            ledger.commit()
        return ledger

    def _revise(self, database: sqlite3.Connection, feed: AgentQueue) -> None:
        extractor = Extractor(feed.agent.name, self._host, self._selection())
        ledger = self._new_ledger(database, feed)
        ledger.start_over(self._tick)
        if ledger.days.on_disk() and not self._options.dry_run:
            with rereading(extractor, feed.roots, self._options.progress) as survey:
                correct_log(ledger, survey)
            ledger.note_log_is_current()

    def _is_overdue(self, held: Held) -> bool:
        waited = time.time() - held.since - self._options.asleep_since(held.since)
        return max(waited, 0) >= self._config.settle_after

    def _tick(self) -> None:
        left = sum(feed.backlog_bytes for feed in self.feeds)
        self._largest_backlog = max(self._largest_backlog, left)
        self._options.progress(self._largest_backlog - left, self._largest_backlog)

    def _publish(self, ledgers: dict[AgentQueue, LogWriter]) -> None:
        self.facts |= read_stats(self.folder.path) if not self._options.dry_run else {}
        for feed, ledger in ledgers.items():
            feed.update_facts(self.facts.setdefault(feed.agent.name, AgentStats()), ledger)
        if not self._options.dry_run:
            write_stats(self.folder.path, self.facts)
