"""The cache-only invariant: in the ledger, a transcript is a pointer and never its content.

Otherwise the next commit stores it as an ordinary blob, and the team's pushes can be refused.
"""

import os
from pathlib import Path, PurePosixPath

from agentlogd.core.git import run_git
from agentlogd.review.ledger import TRANSCRIPT, Raw, read_raw, session_folders
from agentlogd.review.problems import Mode, Problem

MAY_CHANGE = ("summary.json", "summary.md", "meta.json")
# An LFS filter would make content look like its pointer, and write objects while it does.
NO_HELPERS = {
    "filter.lfs.clean": "",
    "filter.lfs.process": "",
    "filter.lfs.required": "false",
    "core.fsmonitor": "false",
}
NO_FETCHES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


def breach_by(name: str, raw: Raw) -> Problem | None:
    if raw in (Raw.CONTENT, Raw.UNREADABLE):
        return Problem(Mode.INVARIANT_BROKEN, name, "its raw.jsonl is not a pointer")
    return None


class Invariant:
    """Watches one ledger through a batch."""

    def __init__(self, ledger: Path) -> None:
        self._ledger = ledger
        self._changed_before = _uncommitted(ledger)
        self.raw_not_pointer = 0  # As of the last check.

    def check(self) -> list[Problem]:
        """Every reason to stop."""
        states = {folder.name: read_raw(folder)[0] for folder in session_folders(self._ledger)}
        self.raw_not_pointer = sum(raw.displaces_pointer for raw in states.values())
        breaches = {name: breach_by(name, raw) for name, raw in states.items()}
        for path in sorted(_uncommitted(self._ledger)):
            name = path.parts[1]
            is_stray = path.name not in MAY_CHANGE and path not in self._changed_before
            if name in states and not breaches[name] and (path.name == TRANSCRIPT or is_stray):
                breaches[name] = Problem(
                    Mode.INVARIANT_BROKEN,
                    name,
                    f"git shows an uncommitted change to its {path.name}",
                    f"Look at `git status` in {self._ledger}, and undo that change.",
                )
        return [*filter(None, breaches.values())]


def _uncommitted(ledger: Path) -> set[PurePosixPath]:
    """The changed paths below `sessions/`. Raises GitError."""
    if not (ledger / ".git").exists():
        return set()
    variables = NO_FETCHES | {"GIT_CONFIG_COUNT": str(len(NO_HELPERS))}
    for number, (key, value) in enumerate(NO_HELPERS.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    words = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "sessions/")
    lines = os.fsdecode(run_git(ledger, *words, variables=variables).stdout).split("\0")
    return {PurePosixPath(line[3:]) for line in lines if "/" in line}
