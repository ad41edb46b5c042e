"""The running daemon: what it costs while idle, and how soon a call and a scrape come through."""

import json
import os
import random
import shutil
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import psutil

from agentlogd.core.config import DAY, HOUR
from benchmarks.harness import (
    MB,
    PROGRAM,
    Row,
    agentlogd,
    environment,
    resident_bytes,
    scratch_home,
)
from benchmarks.history import make_history
from benchmarks.history.codex import codex_call, codex_path, write_codex
from benchmarks.history.sessions import make_session, make_text
from benchmarks.history.writing import jsonl

OUTPUT = ".local/share/agentlogd/logs"
# The doctor begins at once, and the index 30 to 40 s after its last run.
SECONDS_UNTIL_TASKS_HAVE_BEGUN = 45
FIRST_SWEEPS = 5
SECONDS_OF_A_START = 3
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def running_daemon(home: Path) -> Iterator[tuple[psutil.Process, str]]:
    """The daemon with its default config but for the port, and its address."""
    note = home / OUTPUT / ".agentlogd-kept/daemon.json"
    command = [PROGRAM, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=environment(home), stderr=subprocess.DEVNULL) as process:
        try:
            while not note.exists():
                if process.poll() is not None:
                    raise SystemExit(f"the daemon exited {process.returncode}")
                time.sleep(0.01)
            yield psutil.Process(process.pid), json.loads(note.read_bytes())["address"]
        finally:
            process.terminate()


def scrape(address: str) -> tuple[float, str]:
    started = time.perf_counter()
    with NO_PROXY.open(f"http://{address}/metrics", timeout=60) as reply:
        text = reply.read().decode()
    return time.perf_counter() - started, text


def idle(home: Path, sessions: int, seconds: float) -> Iterator[Row]:
    """`home` has been exported and indexed. Tasks too rare for the window count at their rate."""
    hourly = agentlogd(home, "index").cpu_seconds
    with running_daemon(home) as (daemon, _):
        time.sleep(SECONDS_UNTIL_TASKS_HAVE_BEGUN)
        while daemon.children():
            time.sleep(1)
        at_start = daemon.cpu_times()
        time.sleep(seconds)
        steady = (sum(daemon.cpu_times()[:4]) - sum(at_start[:4])) / seconds
        resident, threads = resident_bytes(daemon), daemon.num_threads()
        descriptors = Path(f"/proc/{daemon.pid}/fdinfo").iterdir()
        watches = sum(path.read_text().count("inotify wd:") for path in descriptors)
    daily = at_start.children_user + at_start.children_system
    share = steady + hourly / HOUR + daily / DAY
    folders = sum(1 for _ in os.walk(home))
    yield Row(
        f"Idle daemon, {sessions:,} sessions, over {seconds:.0f} s",
        f"{share:.2%} of a core, with {hourly:.1f} s an hour and {daily:.0f} s a day for tasks;"
        f" {resident / MB:.0f} MB resident; {watches} watches; {threads} threads",
        f"{folders:,} folders",
        "0.25%; 50 MB; a few hundred; 20",
        share < 0.0025 and resident < 50 * MB and watches <= 400 and threads <= 20,
    )


class LiveSession:
    """A Codex session of today, to which calls are added one by one."""

    def __init__(self, home: Path) -> None:
        self._random = random.Random()
        self._home = home
        made = make_session(self._random, make_text(self._random), "/work", 1)
        self._session = replace(made, time=datetime.now(UTC), calls=[])
        self._call = made.calls[0]
        write_codex(home, self._session)

    def seconds_until_logged(self) -> float:
        time.sleep(self._random.random() * 0.2)
        call = replace(self._call, id=self._random.randbytes(12).hex(), time=datetime.now(UTC))
        day_file = self._home / OUTPUT / f"codex/session_{call.time:%Y%m%d}.jsonl"
        with codex_path(self._home, self._session).open("a") as file:
            file.write(jsonl(codex_call(self._session, call)))
        started = time.perf_counter()
        while not (day_file.exists() and call.id.encode() in day_file.read_bytes()):
            if time.perf_counter() - started > 600:
                raise SystemExit("an appended call never reached the log")
            time.sleep(0.01)
        return time.perf_counter() - started


def responsiveness(home: Path, samples: int) -> Iterator[Row]:
    """Runs first imports until it has enough samples from the midst of them."""
    waits: dict[bool, list[float]] = {True: [], False: []}
    scrapes: dict[bool, list[float]] = {True: [], False: []}
    while len(waits[False]) < samples:
        shutil.rmtree(home / ".local", ignore_errors=True)
        with running_daemon(home) as (_, address):
            session = LiveSession(home)
            importing = True
            while importing or (len(waits[True]) >= samples > len(waits[False])):
                waits[importing].append(session.seconds_until_logged())
                seconds, text = scrape(address)
                scrapes[importing].append(seconds)
                importing = _is_importing(text)
    for importing, when in ((False, ""), (True, ", during a first import")):
        percentiles = statistics.quantiles(waits[importing], n=100, method="inclusive")
        yield Row(
            f"From an agent's write to the record{when}",
            f"99% within {percentiles[98]:.2f} s, of {len(waits[importing])}",
            f"the median: {percentiles[49]:.2f} s",
            "1 s",
            percentiles[98] < 1,
        )
    slowest = max(scrapes[True] + scrapes[False])
    yield Row(
        "A scrape, also during a first import",
        f"{slowest * 1000:.0f} ms at most",
        f"the median when idle: {statistics.median(scrapes[False]) * 1000:.0f} ms",
        "100 ms",
        slowest < 0.1,
    )


def first_sweep(sessions: int) -> Iterator[Row]:
    waits = []
    with scratch_home() as home:
        make_history(home, sessions, ["claude"], calls=1)
        for _ in range(FIRST_SWEEPS):
            shutil.rmtree(home / ".local", ignore_errors=True)
            session = LiveSession(home)
            with running_daemon(home):
                until = time.monotonic() + SECONDS_OF_A_START
                while time.monotonic() < until:
                    waits.append(session.seconds_until_logged())
    yield Row(
        f"A live call during the first sweep of {sessions:,} short Claude Code sessions",
        f"{max(waits):.2f} s at most, of {len(waits)}",
        f"the median: {statistics.median(waits):.2f} s",
        "0.5 s",
        max(waits) < 0.5,
    )


def _is_importing(metrics: str) -> bool:
    prefix = "agentlogd_last_success_timestamp_seconds{"
    lines = [line for line in metrics.splitlines() if line.startswith(prefix) and "export" in line]
    return not lines or any(line.endswith(" 0.0") for line in lines)
