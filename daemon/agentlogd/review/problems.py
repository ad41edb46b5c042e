"""The ways in which a ledger or a repair goes wrong, each with a name and a next step."""

from enum import StrEnum

from msgspec import Struct


class Mode(StrEnum):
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
    Mode.INVARIANT_BROKEN: "Run nothing that commits in the ledger. "
    "`agentlogd doctor --store ox` shows how to put the pointer back.",
    Mode.PHANTOM_OID: "The server has lost the transcript for good. "
    "`agentlogd review apply --bucket removal NAME` offers to remove the session.",
    Mode.EMPTY_STUB: "It needs a download; an older ox takes it for an empty transcript. "
    "`agentlogd doctor --store ox` shows how to put the pointer back.",
    Mode.DAEMON_OVERWRITE: "Regenerate it again while ox's daemon is quiet.",
    Mode.STALE_WEBSITE: "Reload the page and look at origin/main; do not push again.",
    Mode.NETWORK_ERROR: "Check the connection and your ox login, then pick it again.",
    Mode.LEDGER_MISSING: "Run `ox sync` in the project, then pick it again.",
    Mode.NO_TRANSCRIPT: "Ask whoever recorded it to upload it again.",
    Mode.CACHE_MISMATCH: "Delete that copy, so that ox downloads it again.",
    Mode.MANIFEST_EMPTY: "ox has no command that fills it; edit `files` in its meta.json.",
    Mode.NOT_PUSHED: "Run `ox doctor` in the project, then pick it again.",
    Mode.NOT_REMOVED: "Run `ox doctor` in the project, then pick it again.",
    Mode.REFUSED: "It was left as it is.",
}


class Problem(Struct):
    mode: Mode
    session: str | None
    detail: str
    next_step: str = ""

    def __post_init__(self) -> None:
        self.next_step = self.next_step or NEXT_STEPS[self.mode]


class StepFailedError(Exception):
    """The work on one session ends here."""

    def __init__(self, mode: Mode, detail: str, next_step: str = "") -> None:
        super().__init__(detail)
        self.mode = mode
        self.detail = detail
        self.next_step = next_step
