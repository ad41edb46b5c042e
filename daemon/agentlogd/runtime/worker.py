"""The one thread that runs export passes. Everything else only tells it what to look at."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.tasks import failure, record_task
from agentlogd.export.exporter import Exporter, ExportOptions
from agentlogd.export.report import PassReport
from agentlogd.health.heartbeat import enabled_stats, export_result, renew_heartbeat
from agentlogd.runtime import journal
from agentlogd.runtime.watcher import Poller, Watcher
from agentlogd.sources.recent_files import MAX_WATCHED_FOLDERS

SLICE_SECONDS = 0.15
# Events come in bursts. The first is acted on at once, and the rest together after this.
PAUSE_SECONDS = 0.1
LOCK_WAIT_SECONDS = 1.0
LOCK_PATIENCE_SECONDS = 300.0
LONGEST_BACKOFF_SECONDS = 30.0
IMPORT_PROGRESS_SECONDS = 30.0
MAX_NOTICES_PER_PASS = 20


class Worker:
    def __init__(
        self, config: Config, providers: Sequence[str], asleep_since: Callable[[float], float]
    ) -> None:
        # Rises whenever a source was read, which tells the index that it has work.
        self.changes = 0
        self._config = config
        self._alive_at = time.monotonic()
        options = ExportOptions(providers, None, False, LOCK_WAIT_SECONDS, self._tick, asleep_since)
        self._exporter = Exporter(config, options)
        self._watcher = Watcher(self.mark_dirty, self.request_sweep) if config.watch else None
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self._dirty: set[str] = set()
        self._sweep_wanted = self._more_to_watch = False
        self._poller = Poller(
            [queue.recent for queue in self._exporter.queues], config.poll_interval
        )
        self._failures = 0
        self._sweep_is_unrecorded = True
        self._has_begun = self._has_concluded = False
        self._lock_taken_at = self._logged_at = time.monotonic()
        self._unlogged: dict[str, Counter[str]] = {}

    def start(self) -> None:
        self._thread.start()

    def stop(self, seconds: float) -> None:
        """A pass that does not end in time is abandoned, which is as safe as a crash."""
        self._stopping.set()
        self._wake.set()
        self._thread.join(seconds)

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._alive_at > self._config.stuck_after

    @property
    def is_importing(self) -> bool:
        """Whether other tasks had better wait. A failing export must not keep them waiting."""
        return (self._exporter.has_backlog or not self._has_concluded) and not self._failures

    def mark_dirty(self, path: str) -> None:
        self._dirty.add(path)
        self._wake.set()

    def request_sweep(self) -> None:
        self._sweep_wanted = True
        self._wake.set()

    def _tick(self, *progress: int) -> None:
        self._alive_at = time.monotonic()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            self._tick()
            try:
                self._step()
            except LockedError as error:
                if time.monotonic() - self._lock_taken_at > LOCK_PATIENCE_SECONDS:
                    next_step = "If no `agentlogd --once` should be running, end it."
                    journal.warning("waiting", problem=error.problem, next_step=next_step)
            except Exception as error:
                self._back_off(error)
        self._exporter.close()

    def _step(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._exporter.look_around()
            self._watch()
        self._gather()
        retry_at = self._exporter.next_retry() or math.inf
        if not self._exporter.has_work and retry_at > (now := time.monotonic()):
            self._lock_taken_at = now
            if self._more_to_watch:
                self._watch()
            else:
                wake_at = min(retry_at, self._poller.due_at, now + self._config.stuck_after / 2)
                self._wake.wait(wake_at - now)
            return
        try:
            self._exporter.run_pass(SLICE_SECONDS)
        finally:
            self._log(self._exporter.take_reports())
        self._lock_taken_at = time.monotonic()
        self._watch()
        if not any(queue.has_backlog or queue.wants_sweep for queue in self._exporter.queues):
            self._conclude()
            self._stopping.wait(PAUSE_SECONDS)

    def _gather(self) -> None:
        if self._sweep_wanted:
            self._sweep_wanted, self._sweep_is_unrecorded = False, True
            self._exporter.request_sweep()
        is_watching = self._watcher is not None and self._watcher.sees_every_write
        self._dirty.update(self._poller.poll(is_watching))
        if self._dirty:
            for path in [self._dirty.pop() for _ in range(len(self._dirty))]:
                self._exporter.notice(path)
            if not self._exporter.has_work:
                self._watch()

    def _watch(self) -> None:
        if self._watcher is None:
            return
        ranked = [
            (used_at, folder, stamp.inode)
            for queue in self._exporter.queues
            for folder, used_at in queue.recent.recent_folders.items()
            if (stamp := queue.recent.folders.get(folder))
        ]
        ranked.sort(key=lambda row: row[0], reverse=True)
        inodes = {folder: inode for _, folder, inode in ranked[:MAX_WATCHED_FOLDERS]}
        self._more_to_watch = self._watcher.watch_only(inodes)
        if self._more_to_watch:
            self._poller.hurry()  # What was written there before the watch began raised no event.

    def _conclude(self) -> None:
        if self._failures:
            journal.recovered("export_failed")
        if self._failures or self._sweep_is_unrecorded:
            record_task("export", export_result(enabled_stats(self._config)))
            renew_heartbeat(self._config)
        self._failures, self._sweep_is_unrecorded, self._has_concluded = 0, False, True

    def _back_off(self, error: Exception) -> None:
        result = failure(explain(error), "export")
        journal.error("export_failed", problem=result.problem, next_step=result.next_step)
        with suppress(OSError, AgentlogdError):  # The disk may be full.
            record_task("export", result)
        resume_at = time.monotonic() + min(
            0.25 * 2 ** min(self._failures, 16), LONGEST_BACKOFF_SECONDS
        )
        self._failures += 1
        while time.monotonic() < resume_at and not self._stopping.wait(0.25):
            self._tick()

    def _log(self, reports: dict[str, PassReport]) -> None:
        for provider, report in reports.items():
            self.changes += report.slices_read
            for notice in [*dict.fromkeys(report.notices)][:MAX_NOTICES_PER_PASS]:
                fields = {
                    "path": notice.path,
                    "problem": notice.problem,
                    "next_step": notice.next_step,
                }
                journal.warning(notice.event, provider=provider, **fields)
            counts = self._unlogged.setdefault(provider, Counter())
            counts.update(calls=report.calls, pending=report.pending, usage=report.usage_records)
        # A first import takes hundreds of passes, and gets a line only now and then.
        is_due = (
            time.monotonic() - self._logged_at > IMPORT_PROGRESS_SECONDS or self._stopping.is_set()
        )
        for queue in self._exporter.queues:
            counts = self._unlogged[queue.agent.name]
            if counts.total() and (is_due or not queue.has_backlog):
                name, left = queue.agent.name, queue.backlog_bytes
                journal.info("exported", provider=name, **counts, backlog_bytes=left)
                counts.clear()
        if is_due:
            self._logged_at = time.monotonic()
