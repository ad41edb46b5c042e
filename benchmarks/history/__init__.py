"""A large, seeded, synthetic home, in the shapes that the real agents write."""

import random
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path

from benchmarks.history.claude import write_claude
from benchmarks.history.codex import write_codex
from benchmarks.history.gemini import write_gemini
from benchmarks.history.hermes import write_hermes
from benchmarks.history.sessions import FIRST_DAY, Session, make_session, make_text

DEFAULT_PROJECT = "/home/dev/projects/demo"
WRITERS: dict[str, Callable[[Path, Session], None]] = {
    "codex": write_codex,
    "gemini": write_gemini,
    "hermes": write_hermes,
    "claude": write_claude,
}


def make_history(
    home: Path,
    sessions: int,
    providers: Sequence[str] = tuple(WRITERS),
    calls: int | None = None,
    project: str = DEFAULT_PROJECT,
    seed: int = 1,
    first_day: datetime = FIRST_DAY,
) -> dict[str, int]:
    """Write the sessions, and return the number of calls by provider."""
    rng = random.Random(seed)
    text = make_text(rng)
    counts = dict.fromkeys(providers, 0)
    for provider in islice(cycle(providers), sessions):
        session = make_session(rng, text, project, calls, first_day)
        WRITERS[provider](home, session)
        counts[provider] += len(session.calls)
    return counts
