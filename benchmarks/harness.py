"""What the benchmarks share: scratch homes, timing a process, and the table of results."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PROGRAM = str(Path(sys.executable).with_name("agentlogd"))
SAMPLE_SECONDS = 0.05
MB = 1e6


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    # The largest sum of resident memory over the process and its children, if it was watched.
    peak_bytes: int
    stdout: str


@dataclass
class Row:
    work: str
    measured: str
    baseline: str
    target: str
    met: bool


@contextmanager
def scratch_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="agentlogd-benchmark-") as folder:
        yield Path(folder)


def environment(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "PATH": os.environ["PATH"], "TZ": "UTC"}


def resident_bytes(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total


def measure(
    command: Iterable[object],
    home: Path,
    *,
    watch_memory: bool = False,
    variables: dict[str, str] | None = None,
) -> Cost:
    """Run a command to its end. Watching its memory takes some of the CPU that it could use."""
    words = [str(word) for word in command]
    peak = 0
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        before, started = os.times(), time.perf_counter()
        env = environment(home) | (variables or {})
        with subprocess.Popen(words, env=env, cwd=home, stdout=stdout, stderr=stderr) as process:
            while watch_memory and process.poll() is None:
                peak = max(peak, resident_bytes(psutil.Process(process.pid)))
                time.sleep(SAMPLE_SECONDS)
        seconds, after = time.perf_counter() - started, os.times()
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(words)} exited {process.returncode}: {stderr.read()}")
        cpu_seconds = sum(after[2:4]) - sum(before[2:4])
        return Cost(seconds, cpu_seconds, peak, stdout.read())


def agentlogd(home: Path, *words: object, watch_memory: bool = False) -> Cost:
    return measure([PROGRAM, *words], home, watch_memory=watch_memory)


def fastest(costs: Iterable[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.seconds)


def middle(costs: Iterable[Cost]) -> Cost:
    """The median. For a ratio it is fairer than the best, which one lucky run decides."""
    ordered = sorted(costs, key=lambda cost: cost.seconds)
    return ordered[len(ordered) // 2]


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def print_table(rows: Iterable[Row]) -> bool:
    """Print Markdown, a row at a time. Returns whether every target was met."""
    print("| Work | Measured | Baseline | Target | Met |\n|---|---|---|---|---|", flush=True)
    all_met = True
    for row in rows:
        cells = (row.work, row.measured, row.baseline, row.target, "yes" if row.met else "**no**")
        print(f"| {' | '.join(cells)} |", flush=True)
        all_met = all_met and row.met
    return all_met
