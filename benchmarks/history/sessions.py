"""Made-up sessions, before any agent has written them down.

They average about 60 calls, and outputs about 3 KB, both with a long tail.
"""

import random
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from benchmarks.history.text import make_text as make_text

FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
DAYS = 300
MAX_CHARACTERS = 40_000
COMMANDS = (
    "git status --short",
    "git diff --stat HEAD~{n}",
    "sed -n '1,{n}p' src/module_{n}.py",
    "cd src && uv run pytest -q tests/test_{n}.py",
    "rg -n 'handler_{n}' src",
    "python3 -m scripts.report --limit {n} 2>/dev/null | head",
)


@dataclass
class Call:
    id: str
    number: int
    time: datetime
    command: str
    output: str
    exit_code: int
    remark: str


@dataclass
class Session:
    id: str
    time: datetime
    cwd: str
    prompt: str
    calls: list[Call]


def make_session(
    rng: random.Random,
    text: str,
    cwd: str,
    calls: int | None = None,
    first_day: datetime = FIRST_DAY,
) -> Session:
    """`text` is from `make_text`."""
    prose, code = 0, len(text) // 2

    def excerpt(half: int, size: float) -> str:
        start = half + rng.randrange(len(text) // 2 - MAX_CHARACTERS)
        return text[start : start + min(int(size), MAX_CHARACTERS)]

    start = first_day + timedelta(seconds=rng.uniform(0, DAYS * 86_400))
    made = [
        Call(
            id=f"{rng.getrandbits(96):024x}",
            number=i + 1,
            time=start + timedelta(seconds=5 * (i + 1)),
            command=rng.choice(COMMANDS).format(n=rng.randrange(1, 400)),
            output=excerpt(code, rng.lognormvariate(7.0, 1.5)),
            exit_code=int(rng.random() < 0.08),
            remark=excerpt(prose, rng.lognormvariate(5.0, 0.8)),
        )
        for i in range(calls or 1 + int(rng.lognormvariate(3.5, 1.1)))
    ]
    return Session(
        str(uuid.UUID(int=rng.getrandbits(128), version=4)), start, cwd, excerpt(prose, 300), made
    )
