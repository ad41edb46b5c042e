"""Records that are ready to append, with all that the ledger needs without parsing them."""

from collections.abc import Set
from functools import lru_cache
from itertools import chain
from typing import Any

import orjson
from msgspec import Struct

from agentlogd.export.totals import TOKEN_KINDS as TOKEN_KINDS
from agentlogd.export.totals import Total
from agentlogd.log.files import FileKind
from agentlogd.log.record import RawRecord, to_line
from agentlogd_exporters.events import COMMON_TOOLS
from agentlogd_exporters.values import count, text

STATUSES = ("success", "error", "cancelled", "pending", "unknown")

# What records add to the counters. Usage: model and tokens.
# Calls: tool, status, `reason` or `unclear`, hour and how many.
Tally = tuple[Any, ...]


class Entry(Struct, array_like=True, gc=False):
    """One record. A pending call, a copy or a running total cannot simply be appended."""

    id: bytes
    day: str  # The name of its file, without the extension.
    line: bytes
    tally: Tally
    pending: bool = False
    copied: bool = False
    series: bytes | None = None
    total: Total = ()
    former_series: bytes | None = None  # See `Usage.former_key`.


class Block(Struct, array_like=True, gc=False):
    """Records of one day that need only be new. Nearly all are such, and are handled in bulk."""

    day: str
    ids: list[bytes]  # All different.
    text: bytes  # A line for each id.
    tallies: list[Tally]

    def entries(self, without: Set[bytes] = frozenset()) -> list[Entry]:
        lines = zip(self.ids, self.text.splitlines(keepends=True), strict=True)
        return [
            Entry(identity, self.day, line, tally_of(orjson.loads(line)))
            for identity, line in lines
            if identity not in without
        ]

    def without(self, ids: Set[bytes]) -> list["Block"]:
        if ids.isdisjoint(self.ids):
            return [self]
        return [*map(block_of, self.entries(without=ids))]


class Batch:
    """The records that wait to be appended together. None is in it twice."""

    def __init__(self) -> None:
        self.ids: set[bytes] = set()
        self.bytes = 0
        self._blocks: list[Block] = []

    def add(self, block: Block) -> None:
        for new in block.without(self.ids):
            self._blocks.append(new)
            self.ids.update(new.ids)
            self.bytes += len(new.text)

    def by_day(self, logged: Set[bytes]) -> list[Block]:
        """One block for each day, of the records that are not `logged`."""
        days: dict[str, list[Block]] = {}
        for block in self._blocks:
            for new in block.without(logged):
                days.setdefault(new.day, []).append(new)
        return [
            Block(
                day,
                [*chain.from_iterable(block.ids for block in blocks)],
                b"".join(block.text for block in blocks),
                [*chain.from_iterable(block.tallies for block in blocks)],
            )
            for day, blocks in days.items()
        ]


def block_of(entry: Entry) -> Block:
    return Block(entry.day, [entry.id], entry.line, [entry.tally])


def tool_label(tool: object) -> object:
    return tool if tool in COMMON_TOOLS else "other"


def tally_of(record: RawRecord) -> Tally:
    """The record may come from a file that someone has edited."""
    if "hook" not in record:
        return (str(record.get("model", "")), *(count(record.get(kind)) for kind in TOKEN_KINDS))
    status = record["tool_status"] if record.get("tool_status") in STATUSES else "unknown"
    remark = text(record.get("reason") or record.get("unclear"))
    return tool_label(record.get("tool")), status, remark, str(record.get("ts"))[:13], 1


@lru_cache(maxsize=64)
def day_name(kind: FileKind, date: str) -> str:
    return f"{kind}_{date.replace('-', '')}"


def entry_of(record: RawRecord) -> Entry:
    day = day_name("session" if "hook" in record else "usage", record["ts"][:10])
    return Entry(bytes.fromhex(record["id"]), day, to_line(record), tally_of(record))
