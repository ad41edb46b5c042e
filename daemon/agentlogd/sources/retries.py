"""Sources that could not be read, and when each is worth another try."""

import os
import time
from dataclasses import dataclass

from agentlogd.core.errors import Notice
from agentlogd.sources.slices import Failure
from agentlogd_exporters.discovery import Listing, Source

FIRST_RETRY_SECONDS = 30.0
LONGEST_RETRY_SECONDS = 3600.0
PASSING_RETRY_SECONDS = 0.1
# A database that is busy this many times in a row is not just in the middle of a write.
PATIENCE = 5


@dataclass
class _Fault:
    failure: Failure
    attempts: int
    retry_at: float

    @property
    def is_passing(self) -> bool:
        return self.failure.passing and self.attempts <= PATIENCE


class Retries:
    def __init__(self) -> None:
        self._of_sources: dict[str, _Fault] = {}
        self._of_listing: dict[str, str] = {}

    def add(self, failure: Failure) -> Notice | None:
        path = failure.source.path
        earlier = self._of_sources.pop(path, None)
        if not os.path.lexists(path):
            return None
        fault = _Fault(failure, earlier.attempts + 1 if earlier else 1, time.monotonic())
        self._of_sources[path] = fault
        doublings = min(fault.attempts - 1, 16)
        if failure.passing:
            fault.retry_at += min(PASSING_RETRY_SECONDS * 2**doublings, FIRST_RETRY_SECONDS)
        else:
            fault.retry_at += min(FIRST_RETRY_SECONDS * 2**doublings, LONGEST_RETRY_SECONDS)
        return None if fault.is_passing else _notice(path, failure.reason)

    def clear(self, path: str) -> None:
        self._of_sources.pop(path, None)

    def update(self, listing: Listing) -> list[Notice]:
        """Take over what a sweep could not list, and drop the faults of sources that are gone."""
        self._of_listing = listing.unreadable
        if self._of_sources:
            for path in self._of_sources.keys() - {source.path for source in listing.sources}:
                self.clear(path)
        return [_notice(path, reason) for path, reason in listing.unreadable.items()]

    def is_worth_trying(self, source: Source) -> bool:
        fault = self._of_sources.get(source.path)
        if fault is None or fault.failure.source.stamp != source.stamp:
            return True
        return time.monotonic() >= fault.retry_at

    def retries(self) -> dict[str, float]:
        """When to try each source that was only busy, by `time.monotonic()`."""
        return {
            path: fault.retry_at for path, fault in self._of_sources.items() if fault.is_passing
        }

    def unreadable(self) -> dict[str, str]:
        lasting = (fault for fault in self._of_sources.values() if not fault.is_passing)
        reasons = self._of_listing | {f.failure.source.path: f.failure.reason for f in lasting}
        return {path.encode(errors="replace").decode(): reasons[path] for path in sorted(reasons)}


def _notice(path: str, reason: str) -> Notice:
    next_step = "Repair it, fix its permissions or move it away; it is tried again when it changes."
    return Notice("unreadable", path, f"cannot be read: {reason}", next_step)
