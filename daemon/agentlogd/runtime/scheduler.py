"""What the daemon does by the clock."""

import math
import pickle
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.events import EVENT_JOB_ERROR, JobExecutionEvent
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from agentlogd.core.config import HOUR, MINUTE
from agentlogd.core.errors import EXIT_LOCKED, AgentlogdError, explain
from agentlogd.core.processes import end_process_group, own_module_command
from agentlogd.core.tasks import TASKS, TaskResult, failure, read_tasks, record_task
from agentlogd.core.units import time_or_zero
from agentlogd.health.heartbeat import renew_heartbeat
from agentlogd.log.folder import LogFolder
from agentlogd.log.reader_versions import last_correction
from agentlogd.runtime import journal
from agentlogd.runtime.live_config import LiveConfig, LoadedConfig
from agentlogd.runtime.metrics import Collector
from agentlogd.runtime.worker import Worker

HEARTBEAT_SECONDS = 20.0
TASK_CHECK_SECONDS = 10.0
FIRST_RUN_SECONDS = 2.0
RETRY_SECONDS = 15 * MINUTE
SHIP_RETRY_SECONDS = 30.0
TIME_LIMIT_SECONDS = 6 * HOUR
SMALLEST_JUMP_SECONDS = 2.0
REMEMBERED_SLEEPS = 1000


class Scheduler:
    """For one config. Another config gets another scheduler."""

    def __init__(
        self, loaded: LoadedConfig, live: LiveConfig, worker: Worker, collector: Collector
    ) -> None:
        config = loaded.config
        self._live = live
        self._worker = worker
        self._collector = collector
        self._extractors: set[tuple[str, str]] | None = None
        self._indexed_slices = -1
        self._indexed_at = time.monotonic()
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            # One for each task, which waits for its process, and one for the short jobs.
            executors={"default": ThreadPoolExecutor(len(TASKS))},
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
        self._scheduler.add_listener(_log_error, EVENT_JOB_ERROR)
        every = partial(self._scheduler.add_job, trigger="interval")
        every(worker.request_sweep, id="sweep", seconds=config.sweep_interval)
        every(partial(renew_heartbeat, config), id="heartbeat", seconds=HEARTBEAT_SECONDS)
        soon = datetime.now(UTC) + timedelta(seconds=FIRST_RUN_SECONDS)
        every(self._watch_extractors, id="extractor", seconds=MINUTE, next_run_time=soon)
        has_work = {"index": self._index_has_work, "wiki": self._wiki_has_work}
        self._tasks = [
            ShipTask(loaded, worker)
            if name == "ship"
            else ScheduledTask(name, loaded, has_work.get(name, self._is_calm))
            for name, task in TASKS.items()
            if task.function and task.is_on(config)
        ]
        for task in self._tasks:
            seconds = min(task.interval, task.check_seconds)
            every(task.run_if_due, id=task.name, seconds=seconds, next_run_time=soon)

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)
        for task in self._tasks:
            task.stop()

    def run_everything_now(self) -> None:
        """For when the clock has jumped. Set back by an hour, it would stall each job that long."""
        for job in self._scheduler.get_jobs():
            job.modify(next_run_time=datetime.now(UTC))

    def _watch_extractors(self) -> None:
        """A database that stops answering may be damaged, and one that answers again repaired."""
        before, self._extractors = self._extractors, self._collector.refresh_extractor_backlogs()
        for task in self._tasks:
            if task.name == "doctor" and before not in (None, self._extractors):
                task.make_due()

    def _is_calm(self) -> bool:
        return not (self._worker.is_importing or self._live.has_news())

    def _wiki_has_work(self) -> bool:
        """Not before a sync has pushed and given its figures, or it would stay empty for a day."""
        return self._is_calm() and bool(read_tasks().get("archive", TaskResult()).figures)

    def _index_has_work(self) -> bool:
        """The hourly run is for what an `--once` has read in the daemon's place."""
        is_current = self._indexed_slices == self._worker.slices_read
        if not self._is_calm() or (is_current and time.monotonic() - self._indexed_at < HOUR):
            return False
        self._indexed_slices, self._indexed_at = self._worker.slices_read, time.monotonic()
        return True


def _log_error(event: JobExecutionEvent) -> None:
    error = explain(event.exception)
    journal.error("job_failed", job=event.job_id, problem=error.problem, next_step=error.next_step)


class ScheduledTask:
    """Due by the wall clock and the last recorded run, so neither sleep nor a restart delays it."""

    check_seconds = TASK_CHECK_SECONDS

    def __init__(self, name: str, loaded: LoadedConfig, has_work: Callable[[], bool]) -> None:
        self.name = name
        self.interval = TASKS[name].interval(loaded.config)
        self._loaded = loaded
        self._has_work = has_work
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._finished_at: float = 0
        self._note(read_tasks().get(name))

    def run_if_due(self) -> None:
        # A run that seems to lie in the future was made before the clock was set back.
        is_due = not 0 <= time.time() - self._finished_at < self._pause
        if is_due and self._may_run() and self._has_work():
            self._run()

    def _may_run(self) -> bool:
        is_held_back = TASKS[self.name].sends and self._loaded.is_outdated()
        return not (is_held_back or self._stopping.is_set())

    def make_due(self) -> None:
        self._finished_at = 0

    def stop(self) -> None:
        self._stopping.set()
        if process := self._process:
            with suppress(ProcessLookupError):
                process.terminate()

    def _note(self, result: TaskResult | None) -> None:
        self._finished_at = time_or_zero(result.finished_at) if result else 0
        # What needs attention is looked at again soon, so that a repair ends the alarm.
        is_bad = result and (result.failed or result.errors_found)
        self._pause = min(self.interval, RETRY_SECONDS) if is_bad else self.interval

    def _run(self) -> None:
        before = read_tasks().get(self.name)
        self._finished_at, self._pause = time.time(), min(self.interval, MINUTE)
        exit_code = self._run_child()
        if exit_code == EXIT_LOCKED or self._stopping.is_set():
            return
        result = read_tasks().get(self.name)
        if result is None or result == before:
            problem = f"the {self.name} task ended with status {exit_code}, and left no result"
            next_step = "Check free memory and disk space, and run its command by hand."
            result = failure(AgentlogdError(problem, next_step), self.name)
            record_task(self.name, result)
        self._note(result)
        self._log(result)

    def _run_child(self) -> int:
        self._process = process = subprocess.Popen(
            own_module_command("agentlogd.runtime.task_process"),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if self._stopping.is_set():  # `stop` came too early to see it.
            process.terminate()
        try:
            process.communicate(pickle.dumps((self.name, self._loaded)), TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            end_process_group(process)
        self._process = None
        return process.wait()

    def _log(self, result: TaskResult) -> None:
        advice = {"problem": result.problem, "next_step": result.next_step}
        if result.changes:
            journal.info("task_done", task=self.name, changes=result.changes)
        if result.failed:
            journal.error("task_failed", task=self.name, phase=result.phase, **advice)
            return
        journal.recovered("task_failed", task=self.name)
        if result.exit_code:
            journal.warning("task_findings", task=self.name, **advice)
        elif result.warnings:
            journal.warning("task_warning", task=self.name, problem=result.warnings[0])


class ShipTask(ScheduledTask):
    """Also due when the log has changed, and when a destination's backoff is over."""

    check_seconds = 1.0

    def __init__(self, loaded: LoadedConfig, worker: Worker) -> None:
        super().__init__("ship", loaded, lambda: True)
        self._worker = worker
        self._folder = LogFolder(loaded.config.output)
        self._least_gap = min(each.interval for each in loaded.config.destinations().values())
        self._started_at = -math.inf
        self._shipped: object = None
        self._takes_records = True  # A restart or a new config may have mended what failed.
        self.make_due()

    def run_if_due(self) -> None:
        if time.monotonic() - self._started_at < self._least_gap:
            return
        state = (self._worker.log_size, last_correction(self._folder))
        if state != self._shipped and self._takes_records:
            self.make_due()
        self._state = state
        super().run_if_due()

    def _run(self) -> None:
        self._started_at, self._shipped = time.monotonic(), self._state
        super()._run()

    def _run_child(self) -> int:
        if (exit_code := super()._run_child()) == EXIT_LOCKED:
            self._shipped = None  # The run that holds the lock may have missed the last records.
        return exit_code

    def _note(self, result: TaskResult | None) -> None:
        super()._note(result)
        self._takes_records = not (result and result.failed) or result.phase == "send to some"
        if result and result.failed:
            retry_at = result.figures.get("retry_at", 0) if result.phase.startswith("send") else 0
            wait = max(retry_at - self._finished_at, 0) if retry_at else SHIP_RETRY_SECONDS
            self._pause = min(self.interval, wait)


class Clock:
    """Notices when the machine has slept or its clock was set back.

    The monotonic clock stands still during sleep, on Linux and macOS alike, so both show as a gap
    between it and the wall clock.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offset = time.time() - time.monotonic()
        self._sleeps: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_SLEEPS)
        self._jumps = 0

    def jumps(self) -> int:
        """How often the wall clock has jumped so far, either way."""
        with self._lock:
            now = time.time()
            offset = now - time.monotonic()
            jump, self._offset = offset - self._offset, offset
            if jump > SMALLEST_JUMP_SECONDS:
                self._sleeps.append((now - jump, now))
            self._jumps += abs(jump) > SMALLEST_JUMP_SECONDS
            return self._jumps

    def asleep_since(self, moment: float) -> float:
        self.jumps()  # The caller may be the first to wake.
        with self._lock:
            return sum(max(end - max(start, moment), 0) for start, end in self._sleeps)
