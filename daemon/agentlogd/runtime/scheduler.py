"""What the daemon does by the clock."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.events import EVENT_JOB_ERROR, JobExecutionEvent
from apscheduler.schedulers.background import BackgroundScheduler

from agentlogd.core.config import HOUR, MINUTE, Config
from agentlogd.core.errors import explain
from agentlogd.health.heartbeat import renew_heartbeat
from agentlogd.runtime import journal
from agentlogd.runtime.metrics import Collector
from agentlogd.runtime.tasks import FUNCTIONS, ScheduledTask
from agentlogd.runtime.worker import Worker

HEARTBEAT_SECONDS = 20.0
TASK_CHECK_SECONDS = 10.0
FIRST_RUN_SECONDS = 2.0


class Scheduler:
    def __init__(self, config: Config, worker: Worker, collector: Collector) -> None:
        self._worker = worker
        self._indexed_changes = -1
        self._indexed_at = time.monotonic()
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
        self._scheduler.add_listener(_log_error, EVENT_JOB_ERROR)
        self._every(config.sweep_interval, "sweep", worker.request_sweep)
        self._every(HEARTBEAT_SECONDS, "heartbeat", partial(renew_heartbeat, config))
        soon = datetime.now(UTC) + timedelta(seconds=FIRST_RUN_SECONDS)
        self._every(MINUTE, "extractor", collector.refresh_extractor_backlogs, next_run_time=soon)
        self._tasks = [
            ScheduledTask(name, config, self._index_has_work if name == "index" else self._is_calm)
            for name in FUNCTIONS
            if config.schedules(name)
        ]
        for task in self._tasks:
            seconds = min(task.interval, TASK_CHECK_SECONDS)
            self._every(seconds, task.name, task.run_if_due, next_run_time=soon)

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

    def _every(
        self, seconds: float, name: str, job: Callable[[], object], **options: object
    ) -> None:
        self._scheduler.add_job(job, "interval", seconds=seconds, id=name, **options)

    def _is_calm(self) -> bool:
        return not self._worker.is_importing

    def _index_has_work(self) -> bool:
        """The hourly run is for what an `--once` has read in the daemon's place."""
        is_current = self._indexed_changes == self._worker.changes
        if not self._is_calm() or (is_current and time.monotonic() - self._indexed_at < HOUR):
            return False
        self._indexed_changes, self._indexed_at = self._worker.changes, time.monotonic()
        return True


def _log_error(event: JobExecutionEvent) -> None:
    error = explain(event.exception)
    journal.error("job_failed", job=event.job_id, problem=error.problem, next_step=error.next_step)
