"""Telling the rows that /branch and compaction copied from those that happened."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from agentlogd_exporters.hermes.rows import Row, calls_of, is_summary, mark_of, seconds

# Rows that Hermes inserts together are a microsecond apart.
BATCH_STEP_SECONDS = 5e-6
# A fork's copies are committed one by one, but faster than anyone types.
PAUSE_SECONDS = 1.0


def in_one_batch(first: float | None, second: float | None) -> bool:
    return first is not None and second is not None and abs(second - first) < BATCH_STEP_SECONDS


def is_fresh_prompt(row: Row, previous_time: float | None, started_at: float) -> bool:
    """Whether the user typed this after a pause. Copies may keep times from before the start."""
    time = seconds(row.timestamp)
    if row.role != "user" or time is None or previous_time is None:
        return False
    return time - max(previous_time, started_at) > PAUSE_SECONDS and not is_summary(row)


def marks(rows: Iterable[Row]) -> Iterator[int | None]:
    return (mark_of(row, calls_of(row)) for row in rows)


def opening_run(rows: Iterable[Row], started_at: float) -> Iterator[Row]:
    """The rows that a branch began with, going by their times alone."""
    previous_time = None
    for row in rows:
        if is_fresh_prompt(row, previous_time, started_at):
            return
        previous_time = seconds(row.timestamp)
        yield row


@dataclass
class Inheritance:
    """A child's opening rows are copies for as long as they follow the parent's, gaps allowed."""

    # The marks that are still ahead in each store of the parent that has matched so far.
    parents: list[Iterator[int | None]]

    def covers(self, mark: int) -> bool:
        self.parents = [ahead for ahead in self.parents if mark in ahead]
        return bool(self.parents)


@dataclass
class Compactions:
    """Within a session, a copy has its original's time, or lies in a later batch."""

    _times: set[tuple[int, float]] = field(default_factory=set)
    _first_batch: dict[int, int] = field(default_factory=dict)

    def covers(self, mark: int, time: float, batch: int, has_neighbour: bool) -> bool:
        """`batch` is a number that rises with each row that is not in one with the last."""
        same_time = (mark, time) in self._times
        self._times.add((mark, time))
        first_batch = self._first_batch.setdefault(mark, batch)
        return same_time or (has_neighbour and first_batch != batch)
