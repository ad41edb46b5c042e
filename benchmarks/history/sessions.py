"""Made-up sessions, before any agent has written them down.

They average about 60 calls, and outputs about 3 KB, both with a long tail.
"""

import random
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

VOCABULARY = """
self return config retry request parse value index cache error token stream buffer import class
def assert None True "name" path=os.getcwd() {0} [i] naïve → timeout handler schema migrate
"""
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


def make_text(rng: random.Random) -> str:
    words = VOCABULARY.split()
    return "\n".join(
        "    " * rng.randrange(3) + " ".join(rng.choices(words, k=7)) for _ in range(20_000)
    )


def make_session(rng: random.Random, text: str, cwd: str, calls: int | None = None) -> Session:
    def excerpt(size: float) -> str:
        start = rng.randrange(len(text) // 2)
        return text[start : start + min(int(size), 40_000)]

    start = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.uniform(0, 300 * 86_400))
    made = [
        Call(
            id=f"{rng.getrandbits(96):024x}",
            number=i + 1,
            time=start + timedelta(seconds=5 * (i + 1)),
            command=rng.choice(COMMANDS).format(n=rng.randrange(1, 400)),
            output=excerpt(rng.lognormvariate(7.0, 1.5)),
            exit_code=int(rng.random() < 0.08),
            remark=excerpt(rng.lognormvariate(5.0, 0.8)),
        )
        for i in range(calls or 1 + int(rng.lognormvariate(3.5, 1.1)))
    ]
    return Session(
        str(uuid.UUID(int=rng.getrandbits(128), version=4)), start, cwd, excerpt(300), made
    )
