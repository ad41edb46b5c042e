"""Records on their way into a day file, as finished lines."""

from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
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
# The tokens of each kind, then `cache_write_1h` and `reported_cost_usd`.
Total = tuple[int | float, ...]

tokens_of = attrgetter(*TOKEN_KINDS)
_encode_lines = msgspec.json.Encoder().encode_lines


class Block(Struct, gc=False):
    """A batch of records of one day, with all that the writer needs so as not to parse them."""

    day: str  # The name of their file, without the extension.
    ids: list[bytes]  # All different.
    text: bytes  # A line for each id.
    tallies: list[Tally]
    # By series, if the records are running totals. They stand only if the log has none of these.
    totals: dict[bytes, Total] = {}

    def lines(self) -> Iterable[tuple[bytes, bytes]]:
        """Each after its id."""
        return zip(self.ids, self.text.splitlines(keepends=True), strict=True)

    def entries(self, without: Set[bytes] = frozenset()) -> list[Record]:
        """For the rare block in which some records are held or logged already."""
        return [from_raw(orjson.loads(line)) for key, line in self.lines() if key not in without]

    def without(self, ids: Set[bytes]) -> list["Block"]:
        return [self] if ids.isdisjoint(self.ids) else [*map(block_of, self.entries(without=ids))]


def block_of(record: Record) -> Block:
    if isinstance(record, UsageRecord):
        day, line = day_name("usage", record.ts[:10]), _encode_lines((record,))
    else:
        day, line = day_name("session", record.ts[:10]), to_line(to_raw(record))
    return Block(day, [bytes.fromhex(record.id)], line, [tally_of(record)])


def total_of(record: UsageRecord) -> Total:
    return *tokens_of(record), record.cache_write_1h, record.reported_cost_usd or 0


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
