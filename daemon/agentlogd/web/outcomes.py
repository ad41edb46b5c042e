"""How a call ended, in one word. Each tone has a sign, so that colour is never the only one."""

from functools import lru_cache
from typing import NamedTuple


class Outcome(NamedTuple):
    label: str
    tone: str  # The name of its sign, and its class in the style sheet.


SUCCEEDED = Outcome("Succeeded", "good")
STARTED = Outcome("Started", "started")
FAILED = Outcome("Failed", "failed")
BLOCKED = Outcome("Blocked", "blocked")
TIMED_OUT = Outcome("Timed out", "failed")
UNKNOWN = Outcome("Unknown", "unknown")
NO_RESULT = Outcome("No result", "unknown")
# The tones that someone looking for trouble wants to stop at, the worst first.
TROUBLE = ("failed", "blocked", "cancelled")


@lru_cache
def outcome_of(status: str, reason: str | None = None, background: bool = False) -> Outcome:
    match status:
        case "success":
            return STARTED if background else SUCCEEDED
        case "error":
            return {"blocked": BLOCKED, "timeout": TIMED_OUT}.get(reason or "", FAILED)
        case "cancelled":
            return Outcome((reason or status).capitalize(), "cancelled")
        case "pending":
            return NO_RESULT
    return UNKNOWN
