"""The archive: a sync with nothing new, and the size of a week of hourly syncs."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import (
    MB,
    Row,
    agentlogd,
    fastest,
    measure,
    scratch_home,
    size_of,
)
from benchmarks.history import DEFAULT_PROJECT, WRITERS, make_history
from benchmarks.history.sessions import Session, make_session, make_text

TARGET_SECONDS = 3
REPEATS = 3
# Each agent has one session a day, which grows in every hour of it.
CALLS_PER_HOUR = 10
CLONE = ".local/share/agentlogd/archive"


def make_remote(folder: Path) -> Path:
    measure(["git", "init", "--bare", "remote.git"], folder)
    return folder / "remote.git"


def nothing_new(sessions: int, calls: int) -> Iterator[Row]:
    with scratch_home() as laptop, scratch_home() as server:
        remote = make_remote(server)
        make_history(laptop, sessions, calls=calls)
        for home, alias in ((laptop, "laptop"), (server, "server")):
            agentlogd(home, "archive", "init", remote, "--host", alias)
            first = agentlogd(home, "archive", "sync", watch_memory=True)
            idle = fastest(agentlogd(home, "archive", "sync") for _ in range(REPEATS))
            whose = "its own" if home == laptop else "another host's"
            yield Row(
                f"Sync with nothing new, {sessions:,} short sessions of {whose}",
                f"{idle.seconds:.2f} s, {idle.cpu_seconds:.2f} s CPU",
                f"first sync: {first.seconds:.0f} s, {first.cpu_seconds:.0f} s CPU,"
                f" {first.peak_bytes / MB:.0f} MB",
                f"under {TARGET_SECONDS} s",
                idle.seconds < TARGET_SECONDS,
            )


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
        transcripts = sum(size_of(home / f".{provider}") for provider in WRITERS)
        yield Row(
            f"Repository after {hours} hourly syncs, Hermes included",
            f"{packed / MB:.1f} MB packed ({packed / transcripts:.2f}x);"
            f" {local / MB:.1f} MB in the clone as it was left",
            f"transcripts: {transcripts / MB:.1f} MB",
            "packed at most 1x",
            packed <= transcripts,
        )
