"""Old lines and present calls, cut down to what is needed to compare them."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from sys import intern
from typing import NamedTuple, TypeVar

from agentlogd.core.units import parse_time
from agentlogd.log.files import day_files, parse_line, read_lines
from agentlogd.log.record import RawRecord, record_id
from agentlogd_exporters.values import text

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# The hook keeps 150 bytes of a command, less any broken character or white space at the cut.
SHORTEST_CUT_BYTES = 140
LONGEST_CUT_CHARACTERS = 1000
REDACTION_MARK = "[REDACTED:"
COMPACTION_MARK = "...[truncated]"


class OldLine(NamedTuple):
    file_name: str
    number: int  # From 0, counting every line of the file.


class Subject(NamedTuple):
    """A call's command or path without its white space, as far as it is known."""

    start: str
    is_whole: bool

    @classmethod
    def of(cls, value: str, may_be_cut: bool) -> "Subject":
        known = value.partition(REDACTION_MARK)[0].removesuffix(COMPACTION_MARK)
        known = known[:LONGEST_CUT_CHARACTERS]
        is_whole = bool(value) and known == value and not may_be_cut
        return cls("".join(known.split()).rstrip("\ufffd"), is_whole)

    def may_equal(self, other: "Subject") -> bool:
        return (
            self.start == other.start
            or (not self.is_whole and other.start.startswith(self.start))
            or (not other.is_whole and self.start.startswith(other.start))
        )


@dataclass(slots=True, eq=False)
class Sighting:
    """What an old line and a call both say. Text that is not given is empty."""

    session: str
    source_name: str
    call_id: str
    tool: str  # The agent's own name for it.
    time: float  # NaN if it is not given, which is neither before, at nor after any time.
    subject: Subject

    def resembles(self, other: "Sighting") -> bool:
        return self.tool == other.tool and self.subject.may_equal(other.subject)


@dataclass(slots=True, eq=False)
class Line(Sighting):
    place: OldLine
    is_pre: bool


@dataclass(slots=True, eq=False)
class KnownCall(Sighting):
    id: bytes
    parent_session: str
    by_subagent: bool

    @classmethod
    def of(cls, record: RawRecord) -> "KnownCall":
        return cls(
            # The scripts did not look behind a tool through which another was called.
            *_shared_fields(record, text(record.get("via")) or record["native_tool"]),
            Subject.of(_subject_text(record), may_be_cut=False),
            bytes.fromhex(record["id"]),
            _name(record, "parent_session_id"),
            "subagent" in record,
        )


Pairs = Iterator[tuple[Line, KnownCall]]


def is_old_line(record: RawRecord) -> bool:
    return "hook" in record and record_id(record) is None


def unspaced(command: str) -> str:
    """Undo the space that the first Codex script put before every character, if it did so here."""
    is_spaced = command.startswith(" ") and not command[::2].strip(" ")
    return command[1::2] if is_spaced else command


def read_old_lines(folder: Path) -> Iterator[Line]:
    for path in day_files(folder.parent, folder.name, "session"):
        name = path.name
        for number, data in enumerate(read_lines(path)):
            record = parse_line(data, path)
            if not record or not is_old_line(record) or record["hook"] not in ("pre", "post"):
                continue
            tool = _name(record, f"{folder.name}_tool") or _name(record, "tool")
            value = unspaced(_subject_text(record))
            yield Line(
                *_shared_fields(record, tool),
                Subject.of(value, may_be_cut=len(value.encode()) >= SHORTEST_CUT_BYTES),
                OldLine(name, number),
                record["hook"] == "pre",
            )


def time_of(record: RawRecord) -> float:
    try:
        return parse_time(record["ts"])
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return math.nan


def grouped(items: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _shared_fields(record: RawRecord, tool: str) -> tuple[str, str, str, str, float]:
    source_name = intern(os.path.basename(_name(record, "native_session_file")))
    call_id = text(record.get("tool_call_id")) or ""
    return _name(record, "session_id"), source_name, call_id, intern(tool), time_of(record)


def _name(record: RawRecord, key: str) -> str:
    return intern(text(record.get(key)) or "")


def _subject_text(record: RawRecord) -> str:
    # The hook and the Hermes script put the folder of a search in `file`.
    values = (text(record.get(key)) for key in ("cmd", "file", "search_root"))
    return next(filter(None, values), "")
