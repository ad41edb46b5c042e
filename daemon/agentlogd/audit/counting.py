"""Streaming the logs into tallies, on several processors if they are large."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

from agentlogd.audit.logs import PART_BYTES, Damage, Part, Reader
from agentlogd.audit.period import Period
from agentlogd.audit.tally import Tally
from agentlogd.core.config import DAY
from agentlogd.core.progress import Progress
from agentlogd.log.files import day_of
from agentlogd.sources.process_pool import ProcessDiedError, ProcessPool

LATEST_TIME = 253_402_000_000  # The end of the year 9999.


@dataclass
class Count:
    """All that was found for one provider, or in one batch of its files."""

    current: Tally
    previous: Tally
    damage: Damage = field(default_factory=Damage)
    has_files: bool = False
    last_time: float = 0  # Of any call, in the period or not.

    def extend(self, later: "Count") -> None:
        self.current.extend(later.current)
        self.previous.extend(later.previous)
        self.damage.bad_lines += later.damage.bad_lines
        self.damage.unreadable |= later.damage.unreadable
        self.has_files = True
        self.last_time = max(self.last_time, later.last_time)


@dataclass
class Batch:
    """Consecutive parts of one provider's log."""

    provider: str
    parts: list[Part] = field(default_factory=list)
    size: int = 0


def count_providers(
    reader: Reader, providers: list[str], period: Period, progress: Progress
) -> dict[str, Count]:
    counts = {name: _no_count(reader, name) for name in providers}
    batches = [
        batch
        for name in providers
        for batch in _batches(name, reader.parts(name, counts[name].damage))
    ]
    done, total = 0, sum(batch.size for batch in batches)
    if len(reader.logs) > 1:  # Only one process can know which ids it has seen.
        seen: set[int] = set()
        results: Iterator[Count] = (_count(reader, batch, period, seen) for batch in batches)
    elif total > PART_BYTES:
        results = _count_in_helpers(reader, batches, period)
    else:
        results = (_count(reader, batch, period) for batch in batches)
    for batch, result in zip(batches, results, strict=True):
        counts[batch.provider].extend(result)
        progress(done := done + batch.size, total)
    return counts


def _no_count(reader: Reader, provider: str) -> Count:
    return Count(Tally(provider, reader.privacy.redact), Tally(provider, reader.privacy.redact))


def _batches(provider: str, parts: list[Part]) -> list[Batch]:
    batches: list[Batch] = []
    for part in parts:
        if not batches or batches[-1].size >= PART_BYTES / 2:
            batches.append(Batch(provider))
        batches[-1].parts.append(part)
        batches[-1].size += part.end - part.start
    return batches


def _count_in_helpers(reader: Reader, batches: list[Batch], period: Period) -> Iterator[Count]:
    """The results in order. Only a few wait at a time, which bounds the memory."""
    waiting: deque[tuple[Batch, Future[Count]]] = deque()

    def take_first() -> Count:
        batch, future = waiting.popleft()
        try:
            return future.result()
        except ProcessDiedError:  # Doing it here either works, or raises the real error.
            return _count(reader, batch, period)

    with closing(ProcessPool()) as helpers:
        for batch in batches:
            waiting.append((batch, helpers.submit(_count, reader, batch, period)))
            if len(waiting) > helpers.count + 1:
                yield take_first()
        while waiting:
            yield take_first()


def _count(reader: Reader, batch: Batch, period: Period, seen: set[int] | None = None) -> Count:
    count = _no_count(reader, batch.provider)
    earliest, start, end = period.limits()
    is_unlimited = period == Period()
    for part in batch.parts:
        day_file = day_of(part.path.name)
        if is_unlimited and not part.log.is_shared:
            count.current.day_files.add(day_file)  # Even one with no calls, as it always was.
        for call, place in reader.calls(part, seen, count.damage):
            if (moment := _moment(call.ts)) is None:
                if is_unlimited:
                    count.current.add(call, place, None)
                continue
            if moment > count.last_time:
                count.last_time = moment
            if earliest <= moment < end:
                tally = count.current if moment >= start else count.previous
                tally.day_files.add(day_file)
                tally.add(call, place, moment // DAY)
    return count


def _moment(ts: str) -> float | None:
    try:
        moment = datetime.fromisoformat(ts).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    return moment if 0 <= moment < LATEST_TIME else None
