"""`latest.json`: how the last run of each task ended."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.locks import locked
from agentlogd.core.storage import JsonFormat
from agentlogd.core.units import format_time

LOCK_WAIT_SECONDS = 10

TaskName = Literal["export", "index", "audit", "archive", "wiki", "doctor"]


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


class _Latest(Struct):
    tasks: dict[str, TaskResult] = {}


_LATEST = JsonFormat(_Latest, version=1, durable=False)


def failure(error: AgentlogdError, phase: str) -> TaskResult:
    return TaskResult(phase, error.exit_code, True, error.problem, error.next_step)


def latest_file() -> Path:
    return paths.state_folder() / "latest.json"


def read_tasks() -> dict[str, TaskResult]:
    return (_LATEST.load_or_empty(latest_file())).tasks


def record_task(name: TaskName, result: TaskResult) -> None:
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


def run_task(name: TaskName, work: Callable[[], TaskResult]) -> TaskResult:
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
