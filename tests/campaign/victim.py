"""The daemon under test, and the things that can be done to its process."""

import glob
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.home import PROGRAM, wait_for

FAKETIME = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
CAN_LIMIT_FILES = hasattr(resource, "prlimit")
CONFIG = """
listen = "off"
watch = {watch}
poll_interval = "50ms"
sweep_interval = "400ms"
settle_after = "3650d"
index.enabled = {index}
index.interval = "200ms"
doctor.enabled = false
"""


class Victim:
    def __init__(self, home, sabotage):
        self.home = home
        self.process = None
        self._command = [PROGRAM]
        if sabotage:
            self._command = [sys.executable, str(Path(__file__).with_name("sabotage.py"))]
        self._clock_file = home.path / "clock"
        self._seconds_behind = 0
        self.set_clock_back(0)
        self.env = dict(home.env)
        if FAKETIME:
            self.env |= {
                "LD_PRELOAD": FAKETIME,
                "FAKETIME_TIMESTAMP_FILE": str(self._clock_file),
                "FAKETIME_NO_CACHE": "1",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_FORCE_MONOTONIC_FIX": "0",
                "NO_FAKE_STAT": "1",
                "PYTHONPATH": str(Path(__file__).with_name("under_faketime")),
            }

    def start(self, watch, faketime, index=False):
        self.home.configure(CONFIG.format(watch=str(watch).lower(), index=str(index).lower()))
        env = self.env if faketime else self.home.env
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self._command, env=env, stdout=quiet, stderr=quiet)

    def wait_until_started(self):
        note = self.home.output / ".agentlogd-kept/daemon.json"

        def has_started():
            assert self.process.poll() is None, f"the daemon exited {self.process.returncode}"
            return note.exists() and f'"pid": {self.process.pid},' in note.read_text()

        wait_for(has_started, 120)

    def helpers(self):
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).children()
        return []

    def kill(self):
        """Returns the helper processes that it had, which must now end by themselves."""
        helpers = self.helpers()
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL, "the daemon had ended by itself"
        return helpers

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def with_full_disk(self, largest_file):
        """No file can grow past this size: a write is cut short, and the next one fails."""
        limits = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (largest_file, limits[1]))
        try:
            yield
        finally:
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, limits)

    def set_clock_back(self, seconds):
        self._seconds_behind += seconds
        (new := self._clock_file.with_suffix(".new")).write_text(f"-{self._seconds_behind}\n")
        os.replace(new, self._clock_file)


def has_open(process, file_name):
    with suppress(psutil.Error, OSError):
        files = psutil.Process(process.pid).open_files()
        return any(Path(file.path).name == file_name for file in files)
    return False


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
