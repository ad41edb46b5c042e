"""The period that an audit covers, and the one before it."""

import math
import time
from dataclasses import dataclass

from agentlogd.core.config import DAY, HOUR, MINUTE
from agentlogd.core.units import format_time, parse_time


@dataclass(frozen=True)
class Period:
    """From `since` up to, but not including, `until`. Each is a `ts`, or None for no limit."""

    since: str | None = None
    until: str | None = None
    previous_since: str | None = None

    @classmethod
    def between(cls, since: str | None, until: str | None) -> "Period":
        if since is None:
            return cls(None, until)
        start = parse_time(since)
        length = parse_time(until) - start if until else _length_so_far(start)
        return cls(since, until, format_time(max(start - length, 0)))

    def limits(self) -> tuple[float, float, float]:
        """When the period before starts, when this one starts, and when it ends."""
        return (
            parse_time(self.previous_since) if self.previous_since else -math.inf,
            parse_time(self.since) if self.since else -math.inf,
            parse_time(self.until) if self.until else math.inf,
        )


def _length_so_far(start: float) -> float:
    """In whole days or hours, so that a second run makes the same comparison."""
    length = time.time() - start - MINUTE  # `7d` was worked out a moment ago.
    unit = DAY if length > DAY else HOUR
    return max(math.ceil(length / unit), 1) * unit
