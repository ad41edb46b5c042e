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
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from agentlogd.core.processes import own_module_command

T = TypeVar("T")

MAX_PROCESSES = 4
PIPE_BYTES = 1 << 20


class ProcessDiedError(Exception):
    pass


def helper_count() -> int:
    if sys.platform == "linux":
        return min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
    return min(os.cpu_count() or 1, MAX_PROCESSES)


class ProcessPool:
    """Runs functions in processes that are started as needed. A thread waits on each.

    It costs nothing until it is used, and can be used again after `close`.
    """

    def __init__(self) -> None:
        self.count = helper_count()
        self._threads = ThreadPoolExecutor(self.count, "pool")
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._processes: list[subprocess.Popen[bytes]] = []

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """The future raises ProcessDiedError if its process is killed."""
        return self._threads.submit(self._call, pickle.dumps((function, arguments)))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            _reap(process)
        self._threads = ThreadPoolExecutor(self.count, "pool")
        self._idle, self._processes = queue.SimpleQueue(), []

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

    def _take_process(self) -> subprocess.Popen[bytes]:
        with suppress(queue.Empty):
            return self._idle.get_nowait()
        pipe = subprocess.PIPE
        process = subprocess.Popen(own_module_command(__name__), stdin=pipe, stdout=pipe)
        self._processes.append(process)
        return process


def _reap(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:
        pass


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Decoding makes millions of objects and next to no cycles.
    gc.set_threshold(100_000)
    if sys.platform == "linux":
        with suppress(OSError):  # With a wide pipe, a result is handed over in one go.
            fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
