"""Reading a source in slices, whatever goes wrong, and when a failed read is tried again."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from agentlogd.core.errors import Notice, explain
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import BusyError, Request, SkipReason, UnreadableError
from agentlogd_exporters.discovery import Listing, Source
from agentlogd_exporters.events import Event

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# File times move in ticks. A second write within the tick may leave the stamp as it was.
TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2.0
FIRST_RETRY_SECONDS = 30.0
LONGEST_RETRY_SECONDS = 3600.0
PASSING_RETRY_SECONDS = 0.1
# A database that is busy this many times in a row is not just in the middle of a write.
PATIENCE = 5


class Consumer(Protocol[T_co]):
    """What to ask of a reader, and what to make of its events. It must survive pickling."""

    @property
    def provider(self) -> str: ...

    def request(self) -> Request: ...

    def digest(self, source: Source, events: list[Event]) -> T_co: ...


@dataclass
class Slice(Generic[T]):
    source: Source
    found: T
    checkpoint: bytes
    remaining_bytes: int
    # Whether the source needs no further reading for as long as its stamp stays the same.
    final: bool
    skipped: Counter[tuple[SkipReason, str]] = field(default_factory=Counter)
    retracted_messages: list[str] = field(default_factory=list)
    in_turn: bool | None = None


@dataclass
class Failure:
    source: Source
    reason: str
    passing: bool = False  # The same read is likely to work in a moment.


def read_slice(consumer: Consumer[T], source: Source, checkpoint: bytes) -> Slice[T] | Failure:
    tick = COARSE_TICK_SECONDS if source.modified_at.is_integer() else TICK_SECONDS
    just_written = abs(time.time() - source.modified_at) < tick
    try:
        reading = load_agent(consumer.provider).read(source, checkpoint, consumer.request())
        found = consumer.digest(source, reading.events)
    except (FileNotFoundError, BusyError) as error:
        return Failure(source, getattr(error, "strerror", str(error)), passing=True)
    except (OSError, UnreadableError) as error:
        return Failure(source, getattr(error, "strerror", None) or str(error))
    except Exception as error:
        return Failure(source, explain(error).problem)  # One source must not stop the others.
    final = not (reading.remaining_bytes or just_written)
    return Slice(
        *(source, found, reading.checkpoint, reading.remaining_bytes, final),
        *(reading.skipped, reading.retracted_messages, reading.in_turn),
    )


def read_source(
    consumer: Consumer[T], source: Source, checkpoint: bytes = b""
) -> Iterator[Slice[T] | Failure]:
    """Each slice up to the end, or up to a failure that has outlasted our patience."""
    attempts = 0
    while True:
        result = read_slice(consumer, source, checkpoint)
        is_busy = isinstance(result, Failure) and result.passing and os.path.lexists(source.path)
        attempts = attempts + 1 if is_busy else 0
        if 0 < attempts <= PATIENCE:
            time.sleep(_pause(attempts, passing=True))
            continue
        yield result
        if isinstance(result, Failure) or not result.remaining_bytes:
            return
        checkpoint = result.checkpoint


def patiently(read: Callable[[], T]) -> T:
    """For a read that is not of a slice. Raises BusyError if the agent stays busy."""
    for attempts in range(1, PATIENCE + 1):
        with suppress(BusyError):
            return read()
        time.sleep(_pause(attempts, passing=True))
    return read()


def _pause(attempts: int, passing: bool) -> float:
    doubled = float(1 << min(attempts - 1, 16))
    if passing:
        return min(PASSING_RETRY_SECONDS * doubled, FIRST_RETRY_SECONDS)
    return min(FIRST_RETRY_SECONDS * doubled, LONGEST_RETRY_SECONDS)


@dataclass
class _Fault:
    failure: Failure
    attempts: int
    retry_at: float

    @property
    def is_passing(self) -> bool:
        return self.failure.passing and self.attempts <= PATIENCE


class Retries:
    """For the export, which must not wait: it goes on, and comes back when a try is due."""

    def __init__(self) -> None:
        self._of_sources: dict[str, _Fault] = {}
        self._of_listing: dict[str, str] = {}

    def add(self, failure: Failure) -> list[Notice]:
        path = failure.source.path
        earlier = self._of_sources.pop(path, None)
        if not os.path.lexists(path):
            return []
        attempts = earlier.attempts + 1 if earlier else 1
        retry_at = time.monotonic() + _pause(attempts, failure.passing)
        self._of_sources[path] = fault = _Fault(failure, attempts, retry_at)
        return [] if fault.is_passing else [_notice(path, failure.reason)]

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

    def due_times(self) -> dict[str, float]:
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
