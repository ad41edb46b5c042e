"""The shapes of session ids."""

import re
from collections.abc import Iterable

# A date and time (Hermes), or the milliseconds of a version 7 UUID (Codex, pi) or of OpenCode's id.
_LEADING_TIME = re.compile(r"\w{0,40}?\d{8}_\d{6}|[0-9a-f]{8}-[0-9a-f]{4}(?=-7)|ses_[0-9a-f]{9}")


def short_id(session_id: str, others: Iterable[str] = (), shortest: int = 8) -> str:
    """A prefix that none of the others begins with.

    It has all of the time with which an id begins, or the next session would share it.
    """
    time = _LEADING_TIME.match(session_id)
    length = max(shortest, time.end() if time else 0)
    for other in others:
        while (
            other != session_id
            and length < len(session_id)
            and other.startswith(session_id[:length])
        ):
            length += 1
    return session_id[:length]


def is_plain(session_id: str) -> bool:
    """Whether a command would take it for an id, and not for an option or a path."""
    return re.fullmatch(r"\w[\w.:-]*", session_id) is not None
