"""How to tell that an agent is running, and on which session."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct

from agentlogd_exporters.discovery import Source

# `waiting` is for the user, in the middle of a turn. `idle` is between turns.
State = Literal["working", "waiting", "idle"]


class Statement(Struct, frozen=True):
    """What an agent has written down about one of its processes, which may have ended since."""

    pid: int
    start_ticks: int | None  # On Linux, field 22 of /proc/PID/stat.
    written_at: float
    session_id: str
    cwd: str | None
    state: State | None
    since: str | None
    waiting_for: str | None
    # Lists the session's transcripts, with those of its sub-agents.
    sources: Callable[[], list[Source]]


def _nothing_stated(root: Path) -> None:
    return None


@dataclass(frozen=True)
class Liveness:
    # The names of its programs, or of the scripts that Node or Python runs for it.
    programs: tuple[str, ...] = ()
    # Those under a root; None if the version that is used there makes none.
    statements: Callable[[Path], list[Statement] | None] = _nothing_stated
    # Whether a process holds its transcripts open. If not, they are told by folder and time.
    holds_open: bool = False
    # A source, relative to the root, that has the titles of sessions.
    titles: str | None = None
