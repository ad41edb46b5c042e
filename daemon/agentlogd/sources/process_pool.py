"""The processes that read a large backlog.

`ProcessPoolExecutor` does not fit a daemon: its workers outlive a parent that is killed, and its
resource tracker stays for good. A process here ends when its pipe closes, whatever the cause.
"""

import fcntl
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn, TypeVar

from agentlogd.core.processes import own_module_command

T = TypeVar("T")
J = TypeVar("J")

MAX_PROCESSES = 4
JOBS_AHEAD_PER_PROCESS = 2
PIPE_BYTES = 1 << 20


class ProcessDiedError(Exception):
    pass


def helper_count() -> int:
    if sys.platform == "linux":
        return min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
    return min(os.cpu_count() or 1, MAX_PROCESSES)


class _Fork:
    """A copy of this process, which need not import anything again. It stands in for `Popen`."""

    def __init__(self) -> None:
        (its_input, jobs), (results, its_output) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(jobs, "wb"), os.fdopen(results, "rb")
        self._reaping = threading.Lock()
        try:
            self._pid = os.fork() or _serve_as_fork(its_input, its_output)
        finally:
            os.close(its_input)
            os.close(its_output)

    def kill(self) -> None:
        with self._reaping, suppress(ChildProcessError, ProcessLookupError):
            pid, self._pid = self._pid, 0
            if pid:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def wait(self) -> None:
        """`kill` has waited already."""


_Process = subprocess.Popen[bytes] | _Fork


class ProcessPool:
    """Runs functions in processes that are started as needed. A thread waits on each.

    It costs nothing until it is used, and can be used again after `close`.
    """

    def __init__(self, *, forks: bool = True) -> None:
        self.count = helper_count()
        self._forks = forks and sys.platform == "linux"
        self._threads = ThreadPoolExecutor(self.count, "pool")
        # The one used last goes first: it has its reader imported and its patterns compiled.
        self._idle: queue.LifoQueue[_Process] = queue.LifoQueue()
        self._processes: list[_Process] = []

    @property
    def will_fork(self) -> bool:
        # Another thread's locks would stay held in a fork, and macOS's libraries do not bear one.
        return not self._processes and threading.active_count() == 1 and self._forks

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """The future raises ProcessDiedError if its process is killed."""
        if self.will_fork:
            with suppress(OSError):  # Each job then tries to start a process, and reports failure.
                for _ in range(self.count):
                    self._processes.append(fork := _Fork())
                    self._idle.put(fork)
        return self._threads.submit(self._call, pickle.dumps((function, arguments)))

    def map(
        self, function: Callable[..., T], jobs: Iterable[J], *arguments: object
    ) -> Iterator[tuple[J, T | None]]:
        """Each job in order with its result, or with None if its process was killed."""
        waiting = iter(jobs)
        started: deque[tuple[J, Future[T]]] = deque()
        while True:
            for job in islice(waiting, self.count * JOBS_AHEAD_PER_PROCESS - len(started)):
                started.append((job, self.submit(function, job, *arguments)))
            if not started:
                return
            (job, future), result = started.popleft(), None
            with suppress(ProcessDiedError):
                result = future.result()
            yield job, result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            _reap(process)
        self._threads = ThreadPoolExecutor(self.count, "pool")
        self._idle, self._processes = queue.LifoQueue(), []

    def _call(self, job: bytes) -> Any:
        process = None
        try:
            process = self._take_process()
            assert process.stdin and process.stdout
            process.stdin.write(job)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            if process:
                _reap(process)
            raise ProcessDiedError from error
        self._idle.put(process)
        return result

    def _take_process(self) -> _Process:
        with suppress(queue.Empty):
            return self._idle.get_nowait()
        pipe = subprocess.PIPE
        process = subprocess.Popen(own_module_command(__name__), stdin=pipe, stdout=pipe)
        self._processes.append(process)
        return process


def _reap(process: _Process) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()


def _serve_as_fork(its_input: int, its_output: int) -> NoReturn:
    try:
        gc.freeze()  # Nothing of the parent's is finalized here, least of all its databases.
        os.dup2(its_input, 0)
        os.dup2(its_output, 1)
        # Nor may its locks, or its ends of the pipes, outlive it here.
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _serve()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Decoding makes millions of objects and next to no cycles.
    gc.set_threshold(100_000)
    if sys.platform == "linux":
        with suppress(OSError):  # With a wide pipe, a result is handed over in one go.
            fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with (
        open(0, "rb") as jobs,
        open(1, "wb") as results,
        suppress(EOFError, pickle.UnpicklingError),
    ):
        while True:
            function, arguments = pickle.load(jobs)
            pickle.dump(function(*arguments), results)
            results.flush()


if __name__ == "__main__":
    _serve()
