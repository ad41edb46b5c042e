"""The tasks, and `latest.json`, which says how the last run of each ended."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.config import HOUR, Config
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.locks import locked
from agentlogd.core.storage import JsonFormat
from agentlogd.core.units import format_time

LOCK_WAIT_SECONDS = 10
SHIP_HEARTBEAT_SECONDS = 300.0


class Task(NamedTuple):
    command: str  # By which the user runs it.
    is_on: Callable[[Config], bool]  # One that the daemon does not run raises no alarm.
    interval: Callable[[Config], float]
    # Takes the config, and returns a TaskResult. By name, so that only its own process imports it.
    # The export has none: the daemon's worker does it.
    function: str | None = None
    is_check: bool = False  # Exit code 1 is then its report, and no fault of its own.
    sends: bool = False  # Off this machine, which only a config that is up to date may allow.


TASKS = {
    "export": Task(
        "agentlogd --once", is_on=lambda config: True, interval=lambda config: config.sweep_interval
    ),
    "index": Task(
        "agentlogd index",
        is_on=lambda config: config.index.enabled,
        interval=lambda config: config.index.interval,
        function="agentlogd.history:update_index",
    ),
    "audit": Task(
        "agentlogd audit",
        is_on=lambda config: bool(config.repos),
        # Each repository has its own interval, and the task skips those that are not due.
        interval=lambda config: min(HOUR, *(repo.interval for repo in config.repos)),
        function="agentlogd.audit:audit_repositories",
        is_check=True,
    ),
    "archive": Task(
        "agentlogd archive sync",
        is_on=lambda config: bool(config.archive.remote),
        interval=lambda config: config.archive.interval,
        function="agentlogd.wiki:sync_archive",
        sends=True,
    ),
    "wiki": Task(
        "agentlogd wiki ingest",
        is_on=lambda config: bool(config.archive.remote) and config.archive.ingest,
        interval=lambda config: config.wiki.interval,
        function="agentlogd.wiki:scheduled_ingest",
        sends=True,
    ),
    "ship": Task(
        "agentlogd ship",
        is_on=lambda config: bool(config.destinations()),
        interval=lambda config: SHIP_HEARTBEAT_SECONDS,  # New records make it due sooner.
        function="agentlogd.fleet:scheduled_ship",
        sends=True,
    ),
    "doctor": Task(
        "agentlogd doctor",
        is_on=lambda config: config.doctor.enabled,
        interval=lambda config: config.doctor.interval,
        function="agentlogd.doctor:run_doctor",
        is_check=True,
    ),
}


class TaskResult(Struct):
    """How a run ended. It is private to this machine, and holds no transcript text."""

    phase: str = "done"  # Or the phase in which it stopped.
    exit_code: int = 0
    # A check that ran and found something exits 1, but has not failed.
    failed: bool = False
    problem: str = ""
    next_step: str = ""
    warnings: list[str] = []
    # Numbers for the metrics. They carry over until a later run gives new ones.
    figures: dict[str, float] = {}
    # `record_task` fills in the rest.
    finished_at: str = ""
    last_success_at: str | None = None
    failures: int = 0
    # Set by the task: what it has changed, if anything, as a line for the daemon's log.
    changes: str = ""

    @property
    def errors_found(self) -> dict[str, int]:
        """Doctor's findings of the severity `error`, by store."""
        counts = ((key.partition("/"), int(count)) for key, count in self.figures.items())
        return {store: n for (store, _, severity), n in counts if n and severity == "error"}

    def by_destination(self, figure: str) -> dict[str, int]:
        """Shipping's `backlog` or `refused` records."""
        parts = ((key.partition(":"), count) for key, count in self.figures.items())
        return {name: int(count) for (kind, _, name), count in parts if kind == figure}


class _Latest(Struct):
    tasks: dict[str, TaskResult] = {}


_LATEST = JsonFormat(_Latest, version=1, durable=False)


def failure(error: AgentlogdError, phase: str) -> TaskResult:
    return TaskResult(phase, error.exit_code, True, error.problem, error.next_step)


def latest_file() -> Path:
    return paths.state_folder() / "latest.json"


def read_tasks() -> dict[str, TaskResult]:
    return (_LATEST.load_or_empty(latest_file())).tasks


def scheduled_results(config: Config) -> dict[str, TaskResult]:
    """Of the tasks that are on. One that has not run yet has an empty result."""
    results = read_tasks()
    return {name: results.get(name, TaskResult()) for name in TASKS if TASKS[name].is_on(config)}


def record_task(name: str, result: TaskResult) -> None:
    lock = paths.state_folder() / "latest.lock"
    with locked(lock, "another run", wait_seconds=LOCK_WAIT_SECONDS):
        tasks = read_tasks()
        before = tasks.get(name, TaskResult())
        result.finished_at = format_time(time.time())
        result.last_success_at = before.last_success_at if result.failed else result.finished_at
        result.failures = before.failures + result.failed
        # A bool passes for a float here, but would make the whole file unreadable.
        figures = result.figures or before.figures
        result.figures = {key: float(number) for key, number in figures.items()}
        _LATEST.save(latest_file(), _Latest(tasks=tasks | {name: result}))


def run_task(name: str, work: Callable[[], TaskResult]) -> TaskResult:
    """Do a task's work and record how it ended. An error is recorded, and raised again.

    Finding the lock taken is no failure: the run that holds it records its own result.
    """
    try:
        result = work()
    except LockedError:
        raise
    except (AgentlogdError, OSError) as error:
        problem = explain(error)
        with suppress(OSError):  # The disk may be full.
            record_task(name, failure(problem, name))
        raise problem from None
    record_task(name, result)
    return result
