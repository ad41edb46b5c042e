"""The export: a first run, a run with nothing new, and one call added to a huge source."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from agentlogd.history.database import PAGE_CACHE_KIB
from agentlogd.history.schema import SUM_TABLES, migrate
from benchmarks.harness import (
    MB,
    Cost,
    Row,
    agentlogd,
    environment,
    fastest,
    measure,
    middle,
    scratch_home,
    size_of,
)
from benchmarks.history import make_history
from benchmarks.history.codex import codex_call, codex_path, write_codex
from benchmarks.history.opencode import OpenCodeDatabase
from benchmarks.history.sessions import make_session, make_text
from benchmarks.history.writing import jsonl

REPEATS = 7
LARGER = 5  # With ten times the sessions, their files alone would take 12 GB.
COMMON_AGENTS = ("claude", "codex")
SCREENSHOT_BYTES = 3_000_000
CALLS_PER_HERMES_SESSION = 100
# What the interpreter reads to start up does not count: the meter covers only the second export.
COUNT_READ_BYTES = """
import psutil, time
from agentlogd.core.config import Config
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once
export_once(Config(), ExportOptions())
input('ready\\n')
before, started = psutil.Process().io_counters().read_chars, time.process_time()
calls = sum(report.calls for report in export_once(Config(), ExportOptions()).reports.values())
print(calls, psutil.Process().io_counters().read_chars - before, time.process_time() - started)
"""


def uninstall(home: Path) -> None:
    for own in (".local/share/agentlogd", ".local/state/agentlogd"):
        shutil.rmtree(home / own, ignore_errors=True)
    os.sync()


def first_export(home: Path, expected: dict[str, int], watch_memory: bool = False) -> Cost:
    uninstall(home)
    cost = agentlogd(home, "--once", "--json", watch_memory=watch_memory)
    exported = json.loads(cost.stdout)["providers"]
    if any(exported[provider]["calls"] != calls for provider, calls in expected.items()):
        raise SystemExit(f"expected {expected} calls, and got {cost.stdout}")
    return cost


def floor(home: Path, watch_memory: bool = False) -> Cost:
    return measure(
        [sys.executable, Path(__file__).with_name("floor.py"), home],
        home,
        watch_memory=watch_memory,
    )


def readers_alone(home: Path) -> Cost:
    script = Path(__file__).with_name("readers_alone.py")
    return measure([sys.executable, script, home, *COMMON_AGENTS], home)


def sqlite_alone(home: Path) -> float:
    """The CPU in which SQLite copies the finished index, row by row, into an empty one."""
    started = time.process_time()
    with scratch_home() as folder, closing(sqlite3.connect(folder / "copy.db")) as copy:
        copy.executescript(f"PRAGMA journal_mode = WAL; PRAGMA cache_size = -{PAGE_CACHE_KIB}")
        migrate(copy, 0)
        copy.execute("ATTACH ? AS full", (f"{home}/.local/share/agentlogd/history.db",))
        for table in ("sessions", "steps", "usage", "pages", "words", *SUM_TABLES):
            copy.execute(f"INSERT INTO main.{table} SELECT * FROM full.{table} WHERE true")
        copy.commit()
    return time.process_time() - started


def first_exports(sessions: int) -> Iterator[Row]:
    with scratch_home() as home:
        calls = make_history(home, sessions, COMMON_AGENTS)
        size = size_of(home)
        runs = [
            (floor(home), readers_alone(home), first_export(home, calls)) for _ in range(REPEATS)
        ]
    base, readers, small = (middle(costs) for costs in zip(*runs, strict=True))
    ratio = small.seconds / base.seconds
    yield Row(
        f"First export, {sessions:,} Claude Code and Codex sessions ({size / 1e9:.1f} GB)",
        f"{small.seconds:.1f} s, {ratio:.2f} times the floor; {small.cpu_seconds:.1f} s of CPU",
        f"the floor: {base.seconds:.1f} s; the readers alone: {readers.seconds:.1f} s,"
        f" {readers.seconds / base.seconds:.2f} times; {readers.cpu_seconds:.1f} s of CPU",
        "0.9 times",
        ratio <= 0.9,
    )
    with scratch_home() as home:
        calls = make_history(home, LARGER * sessions, COMMON_AGENTS)
        growth = size_of(home) / size
        peak = first_export(home, calls, watch_memory=True).peak_bytes
        large_base, large = floor(home), first_export(home, calls)
    ratio = large.seconds / small.seconds
    yield Row(
        f"The same with {LARGER * sessions:,} sessions ({growth:.1f} times the bytes)",
        f"{large.seconds:.1f} s, {ratio:.1f} times as long; {peak / MB:.0f} MB over all processes",
        f"the floor: {large_base.seconds:.1f} s, {large_base.seconds / base.seconds:.1f} times",
        f"{1.1 * LARGER:.1f} times; 300 MB",
        ratio <= 1.1 * LARGER and peak < 300 * MB,
    )


def first_answers(sessions: int) -> Iterator[Row]:
    """On a new install. `index` exports first."""
    with scratch_home() as home:
        make_history(home, sessions, COMMON_AGENTS)

        def first(words: str) -> Cost:
            uninstall(home)
            return agentlogd(home, *words.split())

        for words, target in (("usage", 1.25), ("calls -n 25", 1.25), ("index", 2.0)):
            runs = [(floor(home), first(words)) for _ in range(3)]
            base, cost = (middle(costs) for costs in zip(*runs, strict=True))
            ratio = cost.seconds / base.seconds
            yield Row(
                f"The first `{words}`, {sessions:,} Claude Code and Codex sessions",
                f"{cost.seconds:.1f} s, {ratio:.2f} times the floor;"
                f" {cost.cpu_seconds:.1f} s of CPU",
                f"the floor: {base.seconds:.1f} s; SQLite alone: {sqlite_alone(home):.1f} s of CPU",
                f"{target} times",
                ratio <= target,
            )


def nothing_new(home: Path, sessions: int) -> Iterator[Row]:
    """`home` has been exported."""
    cost = fastest(agentlogd(home, "--once") for _ in range(5))
    bare = fastest(measure([sys.executable, "-c", ""], home) for _ in range(5))
    yield Row(
        f"`--once` with nothing new, {sessions:,} sessions",
        f"{cost.seconds:.2f} s",
        f"an empty interpreter: {bare.seconds:.2f} s",
        "0.6 s",
        cost.seconds < 0.6,
    )


def huge_rollout(size: int) -> Iterator[Row]:
    rng = random.Random(1)
    session = make_session(rng, make_text(rng), "/work", size // SCREENSHOT_BYTES + 1)
    *calls, last = session.calls
    with scratch_home() as home:
        write_codex(home, replace(session, calls=[]))
        path = codex_path(home, session)
        with path.open("a") as file:
            for call in calls:
                lines = codex_call(session, call)
                image = "data:image/png;base64," + rng.randbytes(SCREENSHOT_BYTES // 2).hex()
                result = next(line["payload"] for line in lines if "output" in line["payload"])
                result["output"] = [{"type": "input_image", "image_url": image}]
                file.write(jsonl(lines))
        peak = first_export(home, {"codex": len(calls)}, watch_memory=True).peak_bytes
        name = f"a rollout of {path.stat().st_size / 1e9:.1f} GB"
        baseline = f"the floor: {floor(home, watch_memory=True).peak_bytes / MB:.0f} MB"
        yield Row(
            f"First export of {name}",
            f"{peak / MB:.0f} MB resident",
            baseline,
            "150 MB",
            peak < 150 * MB,
        )

        def append() -> None:
            with path.open("a") as file:
                file.write(jsonl(codex_call(session, last)))

        yield _appended_call(name, home, path, append)


def huge_database(messages: int) -> Iterator[Row]:
    with scratch_home() as home:
        sessions = messages // (2 * CALLS_PER_HERMES_SESSION + 1) + 1
        calls = make_history(home, sessions, ["hermes"], CALLS_PER_HERMES_SESSION)
        first_export(home, calls)
        path = home / ".hermes/state.db"

        def append() -> None:
            with closing(sqlite3.connect(path)) as database, database:
                database.execute(
                    "INSERT INTO messages"
                    " (session_id, role, content, tool_call_id, tool_calls, timestamp)"
                    " SELECT session_id, role, content, replace(tool_call_id, 'call_', 'call_new'),"
                    " replace(tool_calls, '\"call_', '\"call_new'), timestamp + 60 FROM messages"
                    " WHERE id > (SELECT max(id) - 2 FROM messages) ORDER BY id"
                )

        yield _appended_call(f"a Hermes database of {messages:,} messages", home, path, append)


def huge_opencode_database(parts: int) -> Iterator[Row]:
    """And one of a tenth of the size, to show that neither time nor memory grows with it."""
    measured = []
    for size in (parts // 10, parts):
        with scratch_home() as home:
            database = OpenCodeDatabase(home)
            first = first_export(home, {"opencode": database.fill(size)}, watch_memory=True)
            calls, _, cpu_seconds = _meter(home, database.add_call)
            database.add_call()
            peak = agentlogd(home, "--once", watch_memory=True).peak_bytes
            measured.append((cpu_seconds, peak, database.path.stat().st_size))
    (small_cpu, small_peak, _), (cpu_seconds, peak, file_size) = measured
    name = f"an OpenCode database of {parts:,} parts ({file_size / MB:,.0f} MB)"
    yield Row(
        f"One call added to {name}",
        f"{cpu_seconds:.3f} s of CPU; {peak / MB:.0f} MB resident",
        f"a tenth of it: {small_cpu:.3f} s; {small_peak / MB:.0f} MB",
        "0.1 s; a tenth more memory",
        calls == 1 and cpu_seconds < 0.1 and peak < 1.1 * small_peak,
    )
    yield Row(
        "First export of that database",
        f"{first.cpu_seconds:.0f} s of CPU; {first.peak_bytes / MB:.0f} MB over all processes",
        "",
        "300 MB",
        first.peak_bytes < 300 * MB,
    )


def _appended_call(name: str, home: Path, path: Path, append: Callable[[], None]) -> Row:
    calls, read, _ = _meter(home, append)
    return Row(
        f"One call appended to {name}",
        f"{read / 1e3:.0f} kB read",
        f"the file: {path.stat().st_size / MB:,.0f} MB",
        "1 MB",
        calls == 1 and read < MB,
    )


def _meter(home: Path, append: Callable[[], None]) -> tuple[float, ...]:
    """The calls, the bytes read and the CPU seconds of the export that follows `append`."""
    pipe = subprocess.PIPE
    command = [sys.executable, "-c", COUNT_READ_BYTES]
    with subprocess.Popen(
        command, env=environment(home), stdin=pipe, stdout=pipe, text=True
    ) as meter:
        assert meter.stdout
        meter.stdout.readline()
        append()
        return tuple(map(float, meter.communicate("\n")[0].split()))
