"""What every simulated agent can do. Each writes files the way the real program does."""

import random
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2025, 3, 1, 23, 59, tzinfo=UTC)


@dataclass(eq=False)
class Session:
    id: str
    cwd: str
    path: Path  # The file that holds it now.
    private: dict = field(default_factory=dict)  # Whatever the simulator has to remember.


@dataclass(eq=False)
class Call:
    session: Session
    id: str
    cmd: str


class SimulatedAgent(ABC):
    provider: str
    # The generations of its format that it can write, the current one first.
    styles: tuple[str, ...]
    # The styles in which a session is one JSONL file that only grows.
    appending_styles: tuple[str, ...] = ()
    # The styles that store no results, so that every call is `unknown`.
    resultless_styles: tuple[str, ...] = ()
    # Whether its files tell in which folder a session ran.
    stores_folders = True

    def __init__(self, home, style=None, seed=0):
        self.home = Path(home)
        self.style = style or self.styles[0]
        self.random = random.Random(f"{self.provider} {self.style} {seed}")
        self.now = START

    def tick(self):
        """The time of the next record. A few dozen of them cross midnight."""
        self.now += timedelta(milliseconds=self.random.randrange(1100, 3000))
        return self.now

    def new_uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def run(self, session, cmd, exit_code=0, output="ok"):
        call = self.begin(session, cmd)
        self.finish(call, exit_code, output)
        return call

    @abstractmethod
    def start(self, cwd="/work/demo") -> Session:
        """Begin a session, and write its file."""

    @abstractmethod
    def say(self, session, prompt, reply):
        """One exchange of text."""

    @abstractmethod
    def begin(self, session, cmd) -> Call:
        """Write a shell call that has no result yet. A session has one open call at most."""

    @abstractmethod
    def finish(self, call, exit_code=0, output="ok"):
        """Write the call's result."""

    @abstractmethod
    def fork(self, session) -> Session:
        """Start a session from this one, copying its history if the agent does."""

    @abstractmethod
    def rewrite(self, session):
        """Compact, migrate, compress or move the session, losing no call. It can go on after."""

    @abstractmethod
    def delete(self, session):
        """Remove the session."""


def iso(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
