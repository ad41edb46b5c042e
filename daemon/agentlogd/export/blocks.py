"""Records on their way into a day file, as finished lines."""

from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import orjson
from msgspec import Struct

from agentlogd.log.files import FileKind
from agentlogd.log.record import (
    STATUSES,
    TOKEN_KINDS,
    Record,
    UsageRecord,
    from_raw,
    to_line,
    to_raw,
)
from agentlogd_exporters.events import COMMON_TOOLS

# What records add to the counters. Usage: model and tokens.
# Calls: tool, status, `reason` or `unclear`, hour and how many.
Tally = tuple[Any, ...]

tokens_of = attrgetter(*TOKEN_KINDS)


class Block(Struct, gc=False):
    """A batch of records of one day, with all that the writer needs so as not to parse them."""

    day: str  # The name of their file, without the extension.
    ids: list[bytes]  # All different.
    text: bytes  # A line for each id.
    tallies: list[Tally]

    def lines(self) -> Iterable[tuple[bytes, bytes]]:
        """Each after its id."""
        return zip(self.ids, self.text.splitlines(keepends=True), strict=True)

    def entries(self, without: Set[bytes] = frozenset()) -> list[Record]:
        """For the rare block in which some records are held or logged already."""
        return [from_raw(orjson.loads(line)) for key, line in self.lines() if key not in without]

    def without(self, ids: Set[bytes]) -> list["Block"]:
        return [self] if ids.isdisjoint(self.ids) else [*map(block_of, self.entries(without=ids))]


def block_of(record: Record) -> Block:
    day = day_name("usage" if isinstance(record, UsageRecord) else "session", record.ts[:10])
    return Block(day, [bytes.fromhex(record.id)], to_line(to_raw(record)), [tally_of(record)])


def joined_by_day(blocks: Iterable[Block]) -> list[Block]:
    days: dict[str, list[Block]] = {}
    for block in blocks:
        days.setdefault(block.day, []).append(block)
    return [
        Block(
            day,
            [*chain.from_iterable(block.ids for block in some)],
            b"".join(block.text for block in some),
            [*chain.from_iterable(block.tallies for block in some)],
        )
        for day, some in days.items()
    ]


def tally_of(record: Record) -> Tally:
    if isinstance(record, UsageRecord):
        return record.model or "", *tokens_of(record)
    status = record.tool_status if record.tool_status in STATUSES else "unknown"
    return tool_label(record.tool), status, record.reason or record.unclear, record.ts[:13], 1


def tool_label(tool: str) -> str:
    return tool if tool in COMMON_TOOLS else "other"


@lru_cache(maxsize=64)
def day_name(kind: FileKind, date: str) -> str:
    return f"{kind}_{date.replace('-', '')}"
