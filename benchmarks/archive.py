"""The archive: what a sync costs, and the size of a week of hourly syncs."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.harness import (
    MB,
    Cost,
    Row,
    agentlogd,
    fastest,
    measure,
    scratch_home,
    size_of,
)
from benchmarks.history import DEFAULT_PROJECT, WRITERS, make_history
from benchmarks.history.codex import codex_call, codex_path, write_codex
from benchmarks.history.sessions import Session, make_session, make_text
from benchmarks.history.writing import jsonl

FIRST_SECONDS = 20
IDLE_SECONDS = 3
FORGETTING_TIMES = 2
ONE_CALL_BYTES = 5 * MB
REPEATS = 3
# Each agent has one session a day, which grows in every hour of it.
CALLS_PER_HOUR = 10
CLONE = ".local/share/agentlogd/archive"


def make_remote(folder: Path) -> Path:
    measure(["git", "init", "--bare", "remote.git"], folder)
    return folder / "remote.git"


def sync_and_count(home: Path) -> tuple[Cost, int]:
    """With the bytes that all its processes read. What git maps into memory is not among them."""
    before = psutil.Process().io_counters().read_chars  # It includes the children that have ended.
    cost = agentlogd(home, "archive", "sync")
    return cost, psutil.Process().io_counters().read_chars - before


def many_sessions(sessions: int) -> Iterator[Row]:
    with scratch_home() as laptop, scratch_home() as server:
        remote = make_remote(server)
        make_history(laptop, sessions, calls=1)
        agentlogd(laptop, "archive", "init", remote, "--host", "laptop")
        first = agentlogd(laptop, "archive", "sync")
        yield Row(
            f"First sync, {sessions:,} short sessions, with their export and index",
            f"{first.seconds:.1f} s, {first.cpu_seconds:.1f} s CPU",
            f"transcripts: {transcript_bytes(laptop) / MB:.0f} MB",
            f"{FIRST_SECONDS} s",
            first.seconds <= FIRST_SECONDS,
        )
        yield nothing_new(laptop, f"{sessions:,} short sessions of its own", first)
        agentlogd(server, "archive", "init", remote, "--host", "server")
        fetched = agentlogd(server, "archive", "sync")
        yield nothing_new(server, f"{sessions:,} short sessions of another host's", fetched)
        yield after_forgetting(laptop, sessions)


def nothing_new(home: Path, what: str, first: Cost) -> Row:
    idle = fastest(agentlogd(home, "archive", "sync") for _ in range(REPEATS))
    return Row(
        f"Sync with nothing new, {what}",
        f"{idle.seconds:.2f} s, {idle.cpu_seconds:.2f} s CPU",
        f"first sync: {first.seconds:.0f} s, {first.cpu_seconds:.0f} s CPU",
        f"under {IDLE_SECONDS} s",
        idle.seconds < IDLE_SECONDS,
    )


def after_forgetting(home: Path, sessions: int) -> Row:
    """Taking a session out should cost about as much as putting it in did."""
    agentlogd(home, "archive", "sync")
    rng = random.Random(2)
    WRITERS["claude"](home, session := make_session(rng, make_text(rng), DEFAULT_PROJECT, 1))
    added, bytes_to_add = sync_and_count(home)
    agentlogd(home, "forget", "--session", session.id, "--yes")
    removed, bytes_to_remove = sync_and_count(home)
    return Row(
        f"Sync after forgetting one of those {sessions:,}",
        f"{removed.cpu_seconds:.1f} s CPU, {bytes_to_remove / MB:.0f} MB read",
        f"the sync that added it: {added.cpu_seconds:.1f} s CPU, {bytes_to_add / MB:.0f} MB",
        f"{FORGETTING_TIMES} times the CPU",
        removed.cpu_seconds <= FORGETTING_TIMES * added.cpu_seconds,
    )


def one_more_call(calls: int) -> Iterator[Row]:
    rng = random.Random(1)
    session = make_session(rng, make_text(rng), DEFAULT_PROJECT, calls + 1)
    *earlier, last = session.calls
    with scratch_home() as home, scratch_home() as server:
        write_codex(home, replace(session, calls=earlier))
        agentlogd(home, "archive", "init", make_remote(server), "--host", "laptop")
        for _ in range(REPEATS):
            _, idle_bytes = sync_and_count(home)
        with (path := codex_path(home, session)).open("a") as file:
            file.write(jsonl(codex_call(session, last)))
        cost, read = sync_and_count(home)
        yield Row(
            f"Sync after one more call in a session of {calls:,}",
            f"{read / MB:.1f} MB read, or {(read - idle_bytes) / MB:.1f} MB more than with nothing"
            f" new; {cost.cpu_seconds:.1f} s CPU",
            f"with nothing new, which reads the program's code: {idle_bytes / MB:.1f} MB;"
            f" the file: {path.stat().st_size / MB:.0f} MB",
            f"under {ONE_CALL_BYTES / MB:.0f} MB",
            read < ONE_CALL_BYTES,
        )


def transcript_bytes(home: Path) -> int:
    return sum(size_of(home / f".{provider}") for provider in WRITERS)


def grow(home: Path, provider: str, session: Session, hour: int) -> None:
    """Write a session as it is after this hour of its day."""
    start, end = hour * CALLS_PER_HOUR, (hour + 1) * CALLS_PER_HOUR
    if provider != "hermes":
        start = 0  # The file is written again, and begins as it did before.
    elif hour:
        with closing(sqlite3.connect(home / ".hermes/state.db")) as database, database:
            database.execute("DELETE FROM sessions WHERE rowid = (SELECT max(rowid) FROM sessions)")
    WRITERS[provider](home, replace(session, calls=session.calls[start:end]))


def hourly_syncs(hours: int) -> Iterator[Row]:
    rng = random.Random(1)
    text = make_text(rng)
    with scratch_home() as home, scratch_home() as server:
        remote = make_remote(server)
        agentlogd(home, "archive", "init", remote, "--host", "laptop")
        today: dict[str, Session] = {}
        for hour in range(hours):
            for provider in WRITERS:
                if hour % 24 == 0:
                    today[provider] = make_session(rng, text, DEFAULT_PROJECT, 24 * CALLS_PER_HOUR)
                grow(home, provider, today[provider], hour % 24)
            agentlogd(home, "archive", "sync")
        measure(["git", "-C", remote, "gc"], server)
        packed, local = size_of(remote / "objects"), size_of(home / CLONE / ".git/objects")
        transcripts = transcript_bytes(home)
        yield Row(
            f"Repository after {hours} hourly syncs, Hermes included",
            f"{packed / MB:.1f} MB packed ({packed / transcripts:.2f}x);"
            f" {local / MB:.1f} MB in the clone as it was left",
            f"transcripts: {transcripts / MB:.1f} MB",
            "packed at most 1x",
            packed <= transcripts,
        )
