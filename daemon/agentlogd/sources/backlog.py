"""Reading many sources in order: in this process, or ahead of time in the pool if there is much."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentlogd.sources.process_pool import ProcessDiedError, ProcessPool
from agentlogd.sources.slices import Consumer, Failure, Slice, read_slice
from agentlogd_exporters.discovery import Source

T = TypeVar("T")

# Starting the pool costs about as much as reading this.
HELPER_THRESHOLD_BYTES = 24 << 20
BATCH_BYTES = 8 << 20
# Opening a source costs about as much as reading this.
COST_OF_A_SOURCE_BYTES = 64 << 10
BATCHES_AHEAD_PER_PROCESS = 12
MAX_ATTEMPTS = 3
MAX_WARM_UP_BYTES = 4 << 20


@dataclass
class _Batch(Generic[T]):
    starts: list[tuple[Source, bytes]]
    unread_bytes: int
    future: Future[list[Slice[T] | Failure]] | None = None
    attempts: int = 0


class Backlog(Generic[T]):
    """Sources that wait to be read, each with its unread size."""

    def __init__(self, consumer: Consumer[T], pool: ProcessPool) -> None:
        self.paths: set[str] = set()
        self.bytes = 0
        self.consumer = consumer
        self._pool = pool
        self._uses_pool = False
        self._waiting: deque[tuple[Source, int]] = deque()
        self._batches: deque[_Batch[T]] = deque()
        self._sorting: Future[list[tuple[Source, int]]] | None = None

    def add(self, source: Source, unread_bytes: int) -> None:
        if source.path in self.paths:
            return
        self._waiting.append((source, unread_bytes))
        self.paths.add(source.path)
        self.bytes += unread_bytes
        cost = self.bytes + len(self.paths) * COST_OF_A_SOURCE_BYTES
        self._uses_pool = self._uses_pool or cost > HELPER_THRESHOLD_BYTES

    def sort_aside(self, order: Callable[[list[Source]], list[Source]]) -> None:
        """Sort what waits in a thread, since that may take opening every file. Call it once."""
        unread_bytes, self._waiting = dict(self._waiting), deque()
        thread = ThreadPoolExecutor(1, "sort")
        self._sorting = thread.submit(
            lambda: [(source, unread_bytes[source]) for source in order([*unread_bytes])]
        )
        thread.shutdown(wait=False)

    def read(
        self, load_checkpoint: Callable[[Source], bytes], deadline: float | None = None
    ) -> Iterator[Slice[T] | Failure]:
        """Slices in order, until none is left or `time.monotonic()` passes the deadline."""
        while self.paths:
            self.read_ahead(load_checkpoint)
            timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
            if self._sorting:
                if wait([self._sorting], timeout).done:
                    continue
                return
            if (future := self._batches[0].future) and not wait([future], timeout).done:
                return
            yield from self._finish(self._batches.popleft())
            if deadline is not None and time.monotonic() >= deadline:
                return
        self._uses_pool = False

    def read_ahead(self, load_checkpoint: Callable[[Source], bytes]) -> None:
        if self._sorting:
            if not self._sorting.done():
                return
            self._waiting.extendleft(reversed(self._sorting.result()))
            self._sorting = None
        if self._uses_pool and self._waiting and self._pool.will_fork:
            self._warm_up(load_checkpoint)
        ahead = self._pool.count * BATCHES_AHEAD_PER_PROCESS if self._uses_pool else 1
        while self._waiting and len(self._batches) < ahead:
            batch: _Batch[T] = _Batch([], 0)
            while self._waiting and (
                batch.unread_bytes + len(batch.starts) * COST_OF_A_SOURCE_BYTES < BATCH_BYTES
            ):
                source, unread_bytes = self._waiting.popleft()
                batch.starts.append((source, load_checkpoint(source)))
                batch.unread_bytes += unread_bytes
            self._batches.append(self._start(batch))

    def _warm_up(self, load_checkpoint: Callable[[Source], bytes]) -> None:
        """Read the first source here, so that the forks find its reader and patterns ready."""
        if self._waiting[0][1] <= MAX_WARM_UP_BYTES:
            source, unread_bytes = self._waiting.popleft()
            starts = [(source, load_checkpoint(source))]
            done: Future[list[Slice[T] | Failure]] = Future()
            done.set_result(_read_batch(self.consumer, starts))
            self._batches.append(_Batch(starts, unread_bytes, done))

    def _start(self, batch: _Batch[T]) -> _Batch[T]:
        batch.attempts += 1
        if self._uses_pool:
            batch.future = self._pool.submit(_read_batch, self.consumer, batch.starts)
        return batch

    def _finish(self, batch: _Batch[T]) -> list[Slice[T] | Failure]:
        try:
            if batch.future:
                results = batch.future.result()
            else:
                results = _read_batch(self.consumer, batch.starts)
        except ProcessDiedError:
            if batch.attempts < MAX_ATTEMPTS:
                self._batches.appendleft(self._start(batch))
                return []
            reason = "the process that read it was killed, perhaps for lack of memory"
            results = [Failure(source, reason, passing=True) for source, _ in batch.starts]
        self.bytes -= batch.unread_bytes
        for result in reversed(results):
            if isinstance(result, Slice) and result.remaining_bytes:
                self.bytes += result.remaining_bytes
                rest: _Batch[T] = _Batch(
                    [(result.source, result.checkpoint)], result.remaining_bytes
                )
                self._batches.appendleft(self._start(rest))
            else:
                self.paths.discard(result.source.path)
        return results


def _read_batch(
    consumer: Consumer[T], starts: list[tuple[Source, bytes]]
) -> list[Slice[T] | Failure]:
    return [read_slice(consumer, source, checkpoint) for source, checkpoint in starts]
