"""The tasks beside the export. The daemon runs each in a child process.

So a task cannot slow the export or the scrapes, leaves no memory behind, and can be ended at once.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name

from agentlogd.core.config import HOUR, MINUTE, Config
from agentlogd.core.errors import EXIT_LOCKED, AgentlogdError, LockedError, explain
from agentlogd.core.processes import end_process_group, own_module_command
from agentlogd.core.tasks import TaskName, TaskResult, failure, read_tasks, record_task, run_task
from agentlogd.core.units import time_or_zero
from agentlogd.runtime import journal

# By name, so that only the child imports them.
FUNCTIONS: dict[TaskName, str] = {
    "index": "agentlogd.history:update_index",
    "audit": "agentlogd.audit:audit_repositories",
    "archive": "agentlogd.wiki:sync_archive",
    "wiki": "agentlogd.wiki:scheduled_ingest",
    "doctor": "agentlogd.doctor:run_doctor",
}
RETRY_SECONDS = 15 * MINUTE
TIME_LIMIT_SECONDS = 6 * HOUR
NICENESS = 10


def interval_of(name: TaskName, config: Config) -> float:
    if name == "audit":
        # Each repository has its own interval, and the task skips those that are not due.
        return min(HOUR, *(repo.interval for repo in config.repos))
    return {
        "index": config.index.interval,
        "archive": config.archive.interval,
        "wiki": config.wiki.interval,
        "doctor": config.doctor.interval,
    }[name]


class ScheduledTask:
    """Due by the wall clock and the last recorded run, so neither sleep nor a restart delays it."""

    def __init__(self, name: TaskName, config: Config, has_work: Callable[[], bool]) -> None:
        self.name = name
        self.interval = interval_of(name, config)
        self._config = config
        self._has_work = has_work
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._note(read_tasks().get(name))

    def run_if_due(self) -> None:
        # A run that seems to lie in the future was made before the clock was set back.
        is_due = not 0 <= time.time() - self._finished_at < self._pause
        if is_due and not self._stopping.is_set() and self._has_work():
            self._run()

    def stop(self) -> None:
        self._stopping.set()
        if process := self._process:
            with suppress(ProcessLookupError):
                process.terminate()

    def _note(self, result: TaskResult | None) -> None:
        self._finished_at = time_or_zero(result.finished_at) if result else 0
        self._pause = (
            min(self.interval, RETRY_SECONDS) if result and result.failed else self.interval
        )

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
            own_module_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            process.communicate(pickle.dumps((self.name, self._config)), TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            end_process_group(process)
        self._process = None
        return process.wait()

    def _log(self, result: TaskResult) -> None:
        advice = {"problem": result.problem, "next_step": result.next_step}
        if result.failed:
            journal.error("task_failed", task=self.name, phase=result.phase, **advice)
            return
        journal.recovered("task_failed", task=self.name)
        if result.exit_code:
            journal.warning("task_findings", task=self.name, **advice)
        elif result.warnings:
            journal.warning("task_warning", task=self.name, problem=result.warnings[0])


def _child() -> int:
    # As an exception, so that a git that is running gets to remove its lock files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    os.nice(NICENESS)
    name, config = pickle.load(sys.stdin.buffer)
    try:
        return run_task(name, lambda: resolve_name(FUNCTIONS[name])(config)).exit_code
    except LockedError:
        return EXIT_LOCKED
    except AgentlogdError as error:
        return error.exit_code
    except Exception as error:
        record_task(name, result := failure(explain(error), name))
        return result.exit_code


if __name__ == "__main__":
    sys.exit(_child())
