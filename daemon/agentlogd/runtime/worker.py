"""The one thread that runs export passes. Everything else only tells it what to look at."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.tasks import failure, record_task
from agentlogd.export.exporter import Exporter, ExportOptions
from agentlogd.export.report import PassReport
from agentlogd.health.heartbeat import renew_heartbeat
from agentlogd.health.stats import AgentStats, enabled_stats, export_result
from agentlogd.runtime import journal
from agentlogd.runtime.live_config import LiveConfig
from agentlogd.runtime.watcher import ChangedPaths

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
        self, live: LiveConfig, providers: Sequence[str], asleep_since: Callable[[float], float]
    ) -> None:
        self.slices_read = 0  # When it rises, the index has work.
        self.log_size = 0  # In calls and tokens. When it changes, there is something to ship.
        self._live = live
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self._sweep_wanted = threading.Event()
        self._alive_at = self._unblocked_at = time.monotonic()
        self._failures = 0
        self._has_caught_up = False
        self._is_recorded = False  # Whether `latest.json` tells of the last sweep or failure.
        self._pass_log = _PassLog()
        self._options = ExportOptions(
            providers, None, False, LOCK_WAIT_SECONDS, self._tick, asleep_since
        )
        self._set_up(live.config)

    def start(self) -> None:
        self._thread.start()

    def stop(self, seconds: float) -> None:
        """A pass that does not end in time is abandoned, which is as safe as a crash."""
        self._stopping.set()
        self._wake.set()
        self._thread.join(seconds)

    def request_sweep(self) -> None:
        self._sweep_wanted.set()
        self._wake.set()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._alive_at > self._config.stuck_after

    @property
    def is_importing(self) -> bool:
        """Whether other tasks had better wait. A failing export must not keep them waiting."""
        is_behind = self._exporter.has_backlog or not self._has_caught_up
        return is_behind and not self._failures

    def _run(self) -> None:
        with self._surviving():
            self._look_around()
        while not self._stopping.is_set():
            self._wake.clear()
            self._tick()
            with self._surviving():
                self._gather()
                # After gathering: a session begun after an exclusion must not get ahead of it.
                if self._live.has_news():
                    self._stopping.wait(PAUSE_SECONDS)
                elif self._live.config is not self._config:
                    self._start_over()
                elif (seconds := self._seconds_until_work()) > 0:
                    self._wait(seconds)
                else:
                    self._export()
        self._pass_log.flush(self._exporter.backlog_bytes())
        self._exporter.close()

    def _set_up(self, config: Config) -> None:
        self._exporter = Exporter(config, self._options)
        recent = self._exporter.recent_files
        self._changed = ChangedPaths(recent, config, self._wake.set, self.request_sweep)
        self._config = config

    def _look_around(self) -> None:
        self._exporter.look_around()
        self._changed.renew_watches()

    def _start_over(self) -> None:
        """With the new config. What waited to be read is found again by the first sweep."""
        self._exporter.close()
        self._changed.close()
        self._has_caught_up = self._is_recorded = False
        self._set_up(self._live.config)
        self._look_around()

    def _gather(self) -> None:
        if self._sweep_wanted.is_set():
            self._sweep_wanted.clear()
            self._is_recorded = False
            self._exporter.request_sweep(self._changed.quiet_folders())
        for path in (paths := self._changed.take()):
            self._exporter.notice(path)
        if paths and not self._exporter.has_work:
            self._changed.renew_watches()  # It was a new folder, and is still empty.

    def _seconds_until_work(self) -> float:
        if self._exporter.has_work:
            return 0
        return (self._exporter.next_retry() or math.inf) - time.monotonic()

    def _wait(self, seconds: float) -> None:
        self._unblocked_at = now = time.monotonic()
        self._wake.wait(min(seconds, self._changed.poll_at - now, self._config.stuck_after / 2))

    def _export(self) -> None:
        try:
            self._exporter.run_pass(SLICE_SECONDS)
        finally:
            reports = self._exporter.take_reports()
            self.slices_read += sum(report.slices_read for report in reports.values())
            self.log_size = sum(map(_calls_and_tokens, self._exporter.facts.values()))
            self._pass_log.add(reports, self._exporter.backlog_bytes())
        self._unblocked_at = time.monotonic()
        self._changed.renew_watches()
        if self._exporter.is_caught_up:
            self._record_success()
            self._stopping.wait(PAUSE_SECONDS)

    def _record_success(self) -> None:
        if not self._is_recorded:
            journal.recovered("export_failed")
            record_task("export", export_result(enabled_stats(self._config)))
            renew_heartbeat(self._config)
        self._failures, self._is_recorded, self._has_caught_up = 0, True, True

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except LockedError as error:
            if time.monotonic() - self._unblocked_at > LOCK_PATIENCE_SECONDS:
                next_step = "If no `agentlogd --once` should be running, end it."
                journal.warning("waiting", problem=error.problem, next_step=next_step)
        except Exception as error:
            self._back_off(explain(error))

    def _back_off(self, error: AgentlogdError) -> None:
        journal.error("export_failed", problem=error.problem, next_step=error.next_step)
        with suppress(OSError, AgentlogdError):  # The disk may be full.
            record_task("export", failure(error, "export"))
        pause = min(0.25 * 2 ** min(self._failures, 16), LONGEST_BACKOFF_SECONDS)
        resume_at = time.monotonic() + pause
        self._failures, self._is_recorded = self._failures + 1, False
        while time.monotonic() < resume_at and not self._stopping.wait(0.25):
            self._tick()

    def _tick(self, *progress: int) -> None:
        self._alive_at = time.monotonic()


def _calls_and_tokens(stats: AgentStats) -> int:
    return stats.total_calls + sum(sum(by_kind.values()) for by_kind in stats.tokens.values())


class _PassLog:
    """Tells the daemon's log what the passes did. An import's hundreds get a line now and then."""

    def __init__(self) -> None:
        self._untold: dict[str, Counter[str]] = defaultdict(Counter)
        self._flushed_at = time.monotonic()

    def add(self, reports: dict[str, PassReport], backlog_bytes: dict[str, int]) -> None:
        for provider, report in reports.items():
            for notice in [*dict.fromkeys(report.notices)][:MAX_NOTICES_PER_PASS]:
                advice = {"problem": notice.problem, "next_step": notice.next_step}
                journal.warning(notice.event, provider=provider, path=notice.path, **advice)
            self._untold[provider].update(
                calls=report.calls, pending=report.pending, usage=report.usage_records
            )
            if provider not in backlog_bytes:
                self._tell(provider, 0)
        if time.monotonic() - self._flushed_at > IMPORT_PROGRESS_SECONDS:
            self.flush(backlog_bytes)

    def flush(self, backlog_bytes: dict[str, int]) -> None:
        self._flushed_at = time.monotonic()
        for provider in [*self._untold]:
            self._tell(provider, backlog_bytes.get(provider, 0))

    def _tell(self, provider: str, backlog_bytes: int) -> None:
        if (counts := self._untold.pop(provider)).total():
            journal.info("exported", provider=provider, **counts, backlog_bytes=backlog_bytes)
