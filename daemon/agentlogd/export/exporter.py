"""The export pass. For each agent: recover, read live sessions, sweep, read the backlog, settle."""

import itertools
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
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
from agentlogd.log.reader_versions import note_correction, note_current
from agentlogd.privacy.verdict import Selection, load_privacy
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.recent_files import RecentFiles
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
        self._pool = ProcessPool()
        self._host = host_name(config, remember=not options.dry_run)
        self._largest_backlog = 0
        self._turns = itertools.count()
        names = dict.fromkeys(options.providers or config.enabled_providers())
        self.queues = [
            AgentQueue(load_agent(name), config, self._pool, self._tick) for name in names
        ]
        self._never_looked_at = [*self.queues]
        # What has been done since `take_reports`, even by a pass that then failed.
        self._reports = {name: PassReport() for name in names}

    @property
    def has_work(self) -> bool:
        return any(queue.has_work for queue in self.queues)

    @property
    def has_backlog(self) -> bool:
        return any(queue.has_backlog for queue in self.queues)

    @property
    def is_caught_up(self) -> bool:
        return not any(queue.has_backlog or queue.wants_sweep for queue in self.queues)

    @property
    def recent_files(self) -> list[RecentFiles]:
        return [queue.recent for queue in self.queues]

    def backlog_bytes(self) -> dict[str, int]:
        """For each agent that has a backlog."""
        return {queue.agent.name: queue.backlog_bytes for queue in self.queues if queue.has_backlog}

    @property
    def feeds(self) -> list[AgentQueue]:
        """The first release's name for `queues`."""
        return self.queues

    def look_around(self) -> None:
        for queue in self.queues:
            queue.look_around()

    def notice(self, path: str) -> None:
        for queue in self.queues:
            queue.notice(path)

    def request_sweep(self, quiet_folders: Container[str] = ()) -> None:
        """No file in `quiet_folders` has been written to since the last request."""
        for queue in self.queues:
            queue.files.quiet_folders = () if queue.has_work else quiet_folders
            queue.wants_sweep = True

    def next_retry(self) -> float | None:
        """When a source that was busy should be tried again, by `time.monotonic()`."""
        return min(
            (due for queue in self.queues for due in queue.retries.due_times().values()),
            default=None,
        )

    def take_reports(self) -> dict[str, PassReport]:
        reports, self._reports = self._reports, {name: PassReport() for name in self._reports}
        return reports

    def close(self) -> None:
        self._pool.close()

    def run_pass(self, seconds: float) -> None:
        """Do what there is to do, leaving a backlog for later once `seconds` have passed."""
        with self._locked() as database:
            self._pass(database, time.monotonic() + seconds)

    def run_to_end(self, *, revise: bool = False) -> None:
        """Export all that there is. With `revise`, first correct the log from the sources."""
        try:
            self._run_to_end(revise)
        except CacheDiscardedError:
            self._run_to_end(revise)

    def _run_to_end(self, revise: bool) -> None:
        with self._locked() as database:
            if revise:
                for queue in self.queues:
                    self._revise(database, queue)
            self._pass(database, None)
            while (retry_at := self.next_retry()) or self.has_work:
                time.sleep(max((retry_at or 0) - time.monotonic(), 0))
                self._pass(database, None)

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
                for queue in self.queues:
                    queue.restart()
                raise
            finally:
                if not self.has_backlog:
                    self._pool.close()
                    self._largest_backlog = 0

    def _pass(self, database: sqlite3.Connection, deadline: float | None) -> None:
        """Each writer commits before the next is touched, since they share a transaction."""
        selection = self._selection()
        writers: dict[AgentQueue, LogWriter] = {}
        errors: list[Exception] = []

        @contextmanager
        def sparing_the_others(queue: AgentQueue) -> Iterator[None]:
            try:
                yield
            except (AgentlogdError, OSError) as error:
                database.rollback()
                writers.pop(queue, None)
                errors.append(error)

        for queue in self.queues:
            queue.notice_due_retries()
        resting = set() if deadline is None else self._resting_queues()
        busy = [q for q in self.queues if q.has_news or (q.has_work and q not in resting)]
        # First what is live, and what else each agent has.
        for queue in sorted(busy, key=lambda queue: not queue.has_news):
            self._never_looked_at = [other for other in self._never_looked_at if other is not queue]
            extractor = Extractor(queue.agent.name, self._host, selection, self._options.dry_run)
            with sparing_the_others(queue):
                writers[queue] = writer = self._open_writer(database, queue, extractor)
                queue.read_news(writer, extractor)
                queue.sweep(writer, extractor, briefly=deadline is not None)
                writer.commit()
                if len(writers) == 1 and deadline is None:
                    queue.read_ahead(writer)  # The pool starts up while the others are swept.
        if any(queue.has_backlog for queue in writers):
            self._publish(writers)
        # Then the backlogs, and the held calls that have waited long enough.
        for queue, writer in list(writers.items()):
            with sparing_the_others(queue):
                if queue not in resting:
                    queue.read_backlog(writer, deadline)
                # The pool need not stand idle while this agent's records are synced.
                if waiting := next((other for other in writers if other.has_backlog), None):
                    waiting.read_ahead(writers[waiting])
                queue.settle(writer, self._is_overdue)
                writer.commit()
        self._publish(writers)
        if errors:
            raise errors[0]

    def _resting_queues(self) -> set[AgentQueue]:
        """A live session waits for a pass to end, so that takes on one long job at most.

        The agents' first sweeps come first, and then their backlogs take turns.
        """
        backlogs = deque(queue for queue in self.queues if queue.has_backlog)
        backlogs.rotate(next(self._turns))
        return set([*self._never_looked_at, *backlogs][1:])

    def _selection(self) -> Selection:
        """Made anew for each pass, since the user may have had something forgotten meanwhile."""
        repository = self._options.repository
        return Selection(load_privacy(self._config), str(repository) if repository else None)

    def _new_writer(self, database: sqlite3.Connection, queue: AgentQueue) -> LogWriter:
        report = self._reports[queue.agent.name]
        return LogWriter(self.folder, database, queue.agent, report, self._options.dry_run)

    def _open_writer(
        self, database: sqlite3.Connection, queue: AgentQueue, extractor: Extractor
    ) -> LogWriter:
        writer = self._new_writer(database, queue)
        if queue.begin_idle_sweep(writer, extractor.selection):
            return writer
        writer.catch_up(extractor.selection, self._tick)
        queue.restart_if_rebuilt(writer)
        if writer.state.has_unmatched_old_lines:
            with rereading(extractor, queue.files.roots, self._options.progress) as reread:
                writer.mark_logged(match_old_lines(writer.days.path, reread.calls()).values())
            writer.state.has_unmatched_old_lines = False
            writer.commit()
        return writer

    def _revise(self, database: sqlite3.Connection, queue: AgentQueue) -> None:
        extractor = Extractor(queue.agent.name, self._host, self._selection())
        writer = self._new_writer(database, queue)
        writer.start_over(self._tick)
        if writer.days.on_disk() and not self._options.dry_run:
            with rereading(extractor, queue.files.roots, self._options.progress) as reread:
                note_correction(self.folder, queue.agent)
                correct_log(writer, reread, extractor.selection.privacy)
            note_current(self.folder, queue.agent, was_corrected=True)

    def _is_overdue(self, held: Held) -> bool:
        waited = time.time() - held.since - self._options.asleep_since(held.since)
        return max(waited, 0) >= self._config.settle_after

    def _tick(self) -> None:
        left = sum(queue.backlog_bytes for queue in self.queues)
        self._largest_backlog = max(self._largest_backlog, left)
        self._options.progress(self._largest_backlog - left, self._largest_backlog)

    def _publish(self, writers: dict[AgentQueue, LogWriter]) -> None:
        self.facts |= read_stats(self.folder.path) if not self._options.dry_run else {}
        for queue, writer in writers.items():
            queue.update_stats(self.facts.setdefault(queue.agent.name, AgentStats()), writer)
        if not self._options.dry_run:
            write_stats(self.folder.path, self.facts)
