"""The ways in which a ledger or a repair goes wrong, each with a name and a next step.

The gravest breaks the cache-only invariant: in the ledger, a transcript is a pointer and never its
content. Otherwise the next commit stores it as a blob, and the team's pushes can be refused.
"""

from enum import StrEnum
from pathlib import Path, PurePosixPath

from msgspec import Struct

from agentlogd.core.git import uncommitted_files
from agentlogd.review.ledger import TRANSCRIPT, Raw, read_raw, session_folders

MAY_CHANGE = ("summary.json", "summary.md", "meta.json")


class FailureMode(StrEnum):
    INVARIANT_BROKEN = "invariant_broken"
    PHANTOM_OID = "phantom_oid"
    EMPTY_STUB = "empty_stub"
    DAEMON_OVERWRITE = "daemon_overwrite"
    STALE_WEBSITE = "stale_website"
    SUMMARIZER_HANGS = "summarizer_hangs"
    SUMMARIZER_FAILED = "summarizer_failed"
    NETWORK_ERROR = "network_error"
    LEDGER_MISSING = "ledger_missing"
    NO_TRANSCRIPT = "no_transcript"
    CACHE_MISMATCH = "cache_mismatch"
    MANIFEST_EMPTY = "manifest_empty"
    NOT_PUSHED = "not_pushed"
    NOT_REMOVED = "not_removed"
    REFUSED = "refused"


NEXT_STEPS = {
    FailureMode.INVARIANT_BROKEN: "Run nothing that commits in the ledger. "
    "`agentlogd doctor --store ox` shows how to put the pointer back.",
    FailureMode.PHANTOM_OID: "The server has lost the transcript for good. "
    "`agentlogd review apply --bucket removal NAME` offers to remove the session.",
    FailureMode.EMPTY_STUB: "It needs a download; an older ox takes it for an empty transcript. "
    "`agentlogd doctor --store ox` shows how to put the pointer back.",
    FailureMode.DAEMON_OVERWRITE: "Regenerate it again while ox's daemon is quiet.",
    FailureMode.STALE_WEBSITE: "Reload the page and look at origin/main; do not push again.",
    FailureMode.NETWORK_ERROR: "Check the connection and your ox login, then pick it again.",
    FailureMode.LEDGER_MISSING: "Run `ox sync` in the project, then pick it again.",
    FailureMode.NO_TRANSCRIPT: "Ask whoever recorded it to upload it again.",
    FailureMode.CACHE_MISMATCH: "Delete that copy, so that ox downloads it again.",
    FailureMode.MANIFEST_EMPTY: "ox has no command that fills it; edit `files` in its meta.json.",
    FailureMode.NOT_PUSHED: "Run `ox doctor` in the project, then pick it again.",
    FailureMode.NOT_REMOVED: "Run `ox doctor` in the project, then pick it again.",
    FailureMode.REFUSED: "It was left as it is.",
}


class Problem(Struct):
    mode: FailureMode
    session: str | None
    detail: str
    next_step: str = ""

    def __post_init__(self) -> None:
        self.next_step = self.next_step or NEXT_STEPS[self.mode]


class StepFailedError(Exception):
    """The work on one session ends here."""

    def __init__(self, mode: FailureMode, detail: str, next_step: str = "") -> None:
        super().__init__(detail)
        self.mode = mode
        self.detail = detail
        self.next_step = next_step


def breach_by(name: str, raw: Raw) -> Problem | None:
    if raw in (Raw.CONTENT, Raw.UNREADABLE):
        return Problem(FailureMode.INVARIANT_BROKEN, name, "its raw.jsonl is not a pointer")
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
                    FailureMode.INVARIANT_BROKEN,
                    name,
                    f"git shows an uncommitted change to its {path.name}",
                    f"Look at `git status` in {self._ledger}, and undo that change.",
                )
        return [*filter(None, breaches.values())]


def _uncommitted(ledger: Path) -> set[PurePosixPath]:
    """The changed paths below `sessions/`. Raises GitError."""
    if not (ledger / ".git").exists():
        return set()
    return set(map(PurePosixPath, uncommitted_files(ledger, "sessions/")))
