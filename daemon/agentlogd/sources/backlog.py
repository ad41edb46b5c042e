"""Reading many sources in order: in this process, or ahead of time in helpers if there is much."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentlogd.sources.process_pool import ProcessDiedError, ProcessPool
from agentlogd.sources.slices import Consumer, Failure, Slice, read_slices
from agentlogd_exporters.discovery import Source

T = TypeVar("T")

# Starting helpers costs about as much as reading this.
HELPER_THRESHOLD_BYTES = 24 << 20
BATCH_BYTES = 8 << 20
# Opening a source costs about as much as reading this.
COST_OF_A_SOURCE_BYTES = 64 << 10
BATCHES_AHEAD_PER_HELPER = 12
MAX_ATTEMPTS = 3


@dataclass
class _Batch(Generic[T]):
    starts: list[tuple[Source, bytes]]
    unread_bytes: int
    future: Future[list[Slice[T] | Failure]] | None = None
    attempts: int = 0


class Backlog(Generic[T]):
    """Sources that wait to be read, each with its unread size. `helpers` is called if needed."""

    def __init__(self, consumer: Consumer[T], helpers: Callable[[], ProcessPool]) -> None:
        self.files = 0
        self.bytes = 0
        self._consumer = consumer
        self._helpers = helpers
        self._use_helpers = False
        self._waiting: deque[tuple[Source, int]] = deque()
        self._batches: deque[_Batch[T]] = deque()

    def add(self, source: Source, unread_bytes: int) -> None:
        self._waiting.append((source, unread_bytes))
        self.files += 1
        self.bytes += unread_bytes
        cost = self.bytes + self.files * COST_OF_A_SOURCE_BYTES
        self._use_helpers = self._use_helpers or cost > HELPER_THRESHOLD_BYTES

    def read(
        self, load_checkpoint: Callable[[Source], bytes], deadline: float | None = None
    ) -> Iterator[Slice[T] | Failure]:
        """Slices in order, until none is left or `time.monotonic()` passes the deadline."""
        while self.files:
            self.read_ahead(load_checkpoint)
            timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
            if (future := self._batches[0].future) and not wait([future], timeout).done:
                return
            yield from self._finish(self._batches.popleft())
            if deadline is not None and time.monotonic() >= deadline:
                return
        self._use_helpers = False

    def read_ahead(self, load_checkpoint: Callable[[Source], bytes]) -> None:
        ahead = self._helpers().count * BATCHES_AHEAD_PER_HELPER if self._use_helpers else 1
        while self._waiting and len(self._batches) < ahead:
            batch: _Batch[T] = _Batch([], 0)
            while self._waiting and (
                batch.unread_bytes + len(batch.starts) * COST_OF_A_SOURCE_BYTES < BATCH_BYTES
            ):
                source, unread_bytes = self._waiting.popleft()
                batch.starts.append((source, load_checkpoint(source)))
                batch.unread_bytes += unread_bytes
            self._batches.append(self._start(batch))

    def _start(self, batch: _Batch[T]) -> _Batch[T]:
        batch.attempts += 1
        if self._use_helpers:
            batch.future = self._helpers().submit(read_slices, self._consumer, batch.starts)
        return batch

    def _finish(self, batch: _Batch[T]) -> list[Slice[T] | Failure]:
        try:
            if batch.future:
                results = batch.future.result()
            else:
                results = read_slices(self._consumer, batch.starts)
        except ProcessDiedError:
            if batch.attempts < MAX_ATTEMPTS:
                self._batches.appendleft(self._start(batch))
                return []
            reason = "the process that read it was killed, perhaps for lack of memory"
            results = [Failure(source, reason, passing=True) for source, _ in batch.starts]
        self.files -= len(results)
        self.bytes -= batch.unread_bytes
        for result in reversed(results):
            if isinstance(result, Slice) and result.remaining_bytes:
                self.files += 1
                self.bytes += result.remaining_bytes
                rest: _Batch[T] = _Batch(
                    [(result.source, result.checkpoint)], result.remaining_bytes
                )
                self._batches.appendleft(self._start(rest))
        return results


class PoolOnDemand:
    """Starts helpers at the first call, and ends them at `close`. It can be used again after."""

    def __init__(self) -> None:
        self._helpers: ProcessPool | None = None

    def __call__(self) -> ProcessPool:
        self._helpers = self._helpers or ProcessPool()
        return self._helpers

    def close(self) -> None:
        if self._helpers:
            self._helpers.close()
        self._helpers = None
