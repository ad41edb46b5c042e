"""Keeping the index current while someone is looking.

A child process does the work, so that no page waits for it. For each line on its input it catches
up once, and writes how far it is as lines of JSON. It ends when either pipe closes.
"""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from agentlogd.core.config import Overrides, load_config
from agentlogd.core.errors import explain
from agentlogd.core.processes import own_module_command
from agentlogd.core.progress import Progress
from agentlogd.history import catch_up

# After a round it rests this many times as long as the round took, within these bounds.
REST_FACTOR = 4
REST_SECONDS = (1.0, 20.0)
PATIENCE_SECONDS = 3.0
# A round that is over sooner is not worth a progress bar.
NOTICEABLE_SECONDS = 2.0


class Report(Struct, frozen=True):
    doing: str | None = None  # None once the round is over.
    percent: int = 0
    warnings: list[str] = []


class CatchingUp:
    def __init__(self, overrides: Overrides, *, enabled: bool) -> None:
        self.warnings: list[str] = []  # Of the last round.
        self.is_first_round = enabled
        self._command = [*own_module_command(__name__), *overrides.words]
        self._enabled = enabled
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._report = Report()
        self._began_at = self._rests_until = 0.0

    @property
    def progress(self) -> Report | None:
        is_long = self.is_first_round or time.monotonic() - self._began_at > NOTICEABLE_SECONDS
        return self._report if self._report.doing and is_long else None

    def ask(self) -> None:
        """Begin a round, unless one is under way or has only just ended."""
        with self._lock:
            if self._enabled and not self._report.doing and time.monotonic() >= self._rests_until:
                self._report, self._began_at = Report("Looking"), time.monotonic()
                threading.Thread(target=self._round, daemon=True).start()

    def close(self) -> None:
        self._enabled = False
        if self._child:
            self._child.kill()  # The log and the index are made to survive that.
            self._child.wait()

    def _round(self) -> None:
        warnings = ["the import has stopped; run `agentlogd index` to see why."]
        with suppress(OSError):
            if not self._child or self._child.poll() is not None:
                pipe = subprocess.PIPE
                self._child = subprocess.Popen(self._command, stdin=pipe, stdout=pipe)
            assert self._child.stdin and self._child.stdout
            os.write(self._child.stdin.fileno(), b"\n")
            for line in self._child.stdout:
                if not (report := msgspec.json.decode(line, type=Report)).doing:
                    warnings = report.warnings
                    break
                self._report = report
        now, (least, most) = time.monotonic(), REST_SECONDS
        self._rests_until = now + min(max(REST_FACTOR * (now - self._began_at), least), most)
        self.warnings, self.is_first_round, self._report = warnings, False, Report()


def _send(report: Report) -> None:
    try:
        sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)  # Raised, it would be recorded as a failure of the export or the index.


@contextmanager
def _reporting(label: str) -> Iterator[Progress]:
    last = -1

    def progress(done: int, total: int) -> None:
        nonlocal last
        if (percent := 100 * done // max(total, 1)) != last:
            _send(Report(label, last := percent))

    yield progress


def _work(overrides: Overrides) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    gc.set_threshold(100_000)  # Reading makes millions of objects and next to no cycles.
    for _ in sys.stdin:
        try:
            warnings = catch_up(
                load_config(overrides.config_file),
                output=overrides.output,
                wait_seconds=PATIENCE_SECONDS,
                progress_bar=_reporting,
            )
        except Exception as error:
            warnings = [str(explain(error))]
        _send(Report(warnings=[text.encode(errors="replace").decode() for text in warnings]))


if __name__ == "__main__":
    _work(Overrides.in_command(sys.argv[1:]))
