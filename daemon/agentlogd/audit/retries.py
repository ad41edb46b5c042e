"""Finding the commands that failed again and again."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

FAILURES_OF_A_LOOP = 3

# One session's commands in order, each known by a checksum. A failure has its text and error too.
Attempts = list[int | tuple[int, str, str]]


@dataclass
class Loop:
    """One command that kept failing in one session, with no success of it in between."""

    command: str
    session_id: str
    failures: int
    error: str


@dataclass
class Retries:
    loops: list[Loop] = field(default_factory=list)
    # By session and checksum: the failures since that command last worked.
    _failures: dict[str, Counter[int]] = field(default_factory=dict)
    _open_loops: dict[tuple[str, int], Loop] = field(default_factory=dict)

    def follow(self, session: str, attempts: Attempts, shown: Callable[[str], str]) -> None:
        """Go on with a session. `shown` makes a command or an error fit for the report."""
        failures = self._failures.pop(session, None) or Counter()
        for attempt in attempts:
            if isinstance(attempt, int):
                if failures.pop(attempt, 0):
                    self._open_loops.pop((session, attempt), None)
                continue
            checksum, command, error = attempt
            failures[checksum] += 1
            if failures[checksum] == FAILURES_OF_A_LOOP:
                self.loops.append(Loop(shown(command), session, 0, shown(error)))
                self._open_loops[session, checksum] = self.loops[-1]
            if failures[checksum] >= FAILURES_OF_A_LOOP:
                self._open_loops[session, checksum].failures = failures[checksum]
        if failures:
            self._failures[session] = failures
