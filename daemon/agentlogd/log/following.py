"""Following the log's day files, with no help from the daemon.

A file may be swapped for a corrected one, gzipped or unpacked at any time. So a position is an
offset together with the line that ends there, and is trusted only while that line is in place.
"""

import heapq
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from agentlogd.core.config import DAY
from agentlogd.log.files import day_files, day_of, parse_line, read_lines
from agentlogd.log.record import RawRecord, record_id

# Folders, and files that changed within a day, are looked at in each poll; the rest this often.
THOROUGH_SECONDS = 3.0
# A folder is listed again for this long after a change, since two changes can share a time.
RELIST_SECONDS = 10.0
BLOCK_BYTES = 4096

Stamp = tuple[int, int, int]  # Inode, size, and the time of the last change.


@dataclass
class _Position:
    stamp: Stamp | None = None
    offset: int = 0
    # Of the line that ends at the offset.
    length: int = 0
    digest: int = hash(b"")
    record_id: bytes | None = None

    def pass_line(self, line: bytes, record: RawRecord | None) -> None:
        self.offset += len(line)
        self.length, self.digest = len(line), hash(line)
        self.record_id = (record and record_id(record)) or self.record_id


class Follower:
    """Gives the calls that were in the log when it was made, and then those that are added."""

    def __init__(self, output: Path, providers: Sequence[str]) -> None:
        self._folders = [output / provider for provider in providers]
        self._folder_stamps: dict[Path, Stamp | None] = {}
        files = self._list()
        self._packed = {path for path in files if path.suffix == ".gz"}
        self._positions = {path: _end_of(path) for path in files if path not in self._packed}
        self._active: list[Path] = []
        self._thorough_at = float("-inf")

    def last(self, number: int, wanted: Callable[[RawRecord], bool]) -> list[RawRecord]:
        """The latest calls so far, in the order of their times. Call it before `poll`."""
        found: list[RawRecord] = []
        for _, files in groupby(sorted({*self._packed, *self._positions}, key=_date)[::-1], _date):
            if len(found) >= number:
                break
            calls = (call for path in files for call in self._before_position(path) if wanted(call))
            # Calls that share a time stay in the order in which they were written.
            latest = heapq.nlargest(
                number - len(found),
                enumerate(calls),
                key=lambda pair: (str(pair[1].get("ts", "")), pair[0]),
            )
            found += [call for _, call in latest]
        return found[::-1]

    def poll(self) -> Iterator[RawRecord]:
        stamps = {folder: _stamp(folder) for folder in self._folders}
        has_changed = stamps != self._folder_stamps
        if has_changed or time.monotonic() > self._thorough_at + THOROUGH_SECONDS:
            if has_changed or any(_is_younger(stamp, RELIST_SECONDS) for stamp in stamps.values()):
                self._find_files()
            self._folder_stamps, self._thorough_at = stamps, time.monotonic()
            self._active = [*self._positions]
        files, self._active = self._active, []
        for path in files:
            if (stamp := _stamp(path)) is None:
                continue
            if _is_younger(stamp, DAY):
                self._active.append(path)
            if stamp != self._positions[path].stamp:
                yield from self._read_on(path, stamp)

    def _list(self) -> list[Path]:
        return [
            path
            for folder in self._folders
            for path in day_files(folder.parent, folder.name, "session")
        ]

    def _before_position(self, path: Path) -> Iterator[RawRecord]:
        left = self._positions[path].offset if path in self._positions else float("inf")
        for line in read_lines(path):
            if (left := left - len(line)) < 0:
                return
            if call := _call_on(line, path):
                yield call

    def _find_files(self) -> None:
        files = self._list()
        packed = {path for path in files if path.suffix == ".gz"}
        known, self._positions = self._positions, {}
        for path in files:
            if path in known:
                self._positions[path] = known[path]
            elif path not in packed:
                twin = path.with_name(f"{path.name}.gz")
                if twin in self._packed and twin not in packed:
                    self._positions[path] = _end_of(path)  # It has been unpacked.
                elif twin not in packed or not _starts_like(path, twin):
                    self._positions[path] = _Position()
        self._packed = packed

    def _read_on(self, path: Path, stamp: Stamp) -> Iterator[RawRecord]:
        with suppress(FileNotFoundError), path.open("rb") as file:
            position = self._positions[path]
            if not _holds(file, position):
                position = self._positions[path] = _find_again(file, path, position)
            position.stamp = stamp
            file.seek(position.offset)
            for line in _whole_lines(file):
                position.pass_line(line, call := _call_on(line, path))
                if call:
                    yield call


def _date(path: Path) -> str:
    """The older scripts' files that have none count as the oldest."""
    date = day_of(path.name).partition("_")[2]
    return date if date.isdecimal() else ""


def _stamp(path: Path) -> Stamp | None:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns


def _is_younger(stamp: Stamp | None, seconds: float) -> bool:
    return stamp is not None and stamp[2] / 1e9 > time.time() - seconds


def _call_on(line: bytes, path: Path) -> RawRecord | None:
    record = parse_line(line, path)
    if record is not None:
        record.setdefault("provider", path.parent.name)  # The older scripts left it out.
    return record


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    for line in file:
        if not line.endswith(b"\n"):
            return
        yield line


def _starts_like(path: Path, packed: Path) -> bool:
    """Whether `path` is being unpacked, and is not a new file for that day's late records."""
    return next(read_lines(packed), b"").startswith(next(read_lines(path), b""))


def _end_of(path: Path) -> _Position:
    """The position after the last whole line."""
    position = _Position()
    with suppress(FileNotFoundError), path.open("rb") as file:
        start, data = file.seek(0, os.SEEK_END), b""
        while start and data.count(b"\n") < 2:
            size = min(max(BLOCK_BYTES, len(data)), start)
            start = file.seek(start - size)
            data = file.read(size) + data
        end = data.rfind(b"\n") + 1
        line = data[data.rfind(b"\n", 0, max(end - 1, 0)) + 1 : end]
        position.offset = start + end - len(line)
        position.pass_line(line, parse_line(line, path))
    return position


def _holds(file: BinaryIO, position: _Position) -> bool:
    file.seek(position.offset - position.length)
    return hash(file.read(position.length)) == position.digest


def _find_again(file: BinaryIO, path: Path, old: _Position) -> _Position:
    """Rewriting keeps the order of records. If the last one seen is gone, go on from the end."""
    position = _Position()
    file.seek(0)
    for line in _whole_lines(file):
        position.pass_line(line, parse_line(line, path))
        if old.record_id and position.record_id == old.record_id:
            break
    return position
