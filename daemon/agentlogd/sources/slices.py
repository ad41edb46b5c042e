"""Reading one slice of a source, whatever goes wrong."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from agentlogd.core.errors import explain
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import BusyError, Request, SkipReason, UnreadableError
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# File times move in ticks. A second write within the tick may leave the stamp as it was.
TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2.0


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
        *(reading.skipped, reading.retracted_messages),
    )


def read_slices(
    consumer: Consumer[T], starts: list[tuple[Source, bytes]]
) -> list[Slice[T] | Failure]:
    return [read_slice(consumer, source, checkpoint) for source, checkpoint in starts]
