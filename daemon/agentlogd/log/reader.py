"""Reading the log from a cursor, with no lock and no help from the daemon.

A day may be gzipped, unpacked, rewritten or deleted at any time, and an old one may get a late
record. So the cursor has a place in each day: how much of its text was read, and a checksum of
that. While the text still begins so, in whichever files, reading goes on after it. Otherwise the
day is given again from its start.

A rewrite by agentlogd, gzip and a deletion all change the day's folder, and appending does not. So
of a long day that has grown in an unchanged folder, only the last of what was read is compared.
"""

import io
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd.log.files import (
    DamagedGzipError,
    FileKind,
    day_file_names,
    day_of,
    decode_records,
    read_blocks,
)
from agentlogd.log.record import CallRecord, Record, UsageRecord
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.decoding import load_object

CURSOR_VERSION = 1
# A file that changed this lately could change again and keep its size and its times.
CLOCK_TICK_SECONDS = 0.05
WHOLLY_COMPARED_BYTES = 1 << 20
END_BYTES = 4096


class DayPosition(Struct, frozen=True, array_like=True, gc=False):
    length: int = 0
    checksum: int = 0
    # Of the day's files when they were read to their end. While it holds, they are not opened.
    stamp: int | None = None
    # A count of the last bytes read, and a checksum of them and of the day's `_identity`.
    end: tuple[int, int] | None = None


class LogCursor(Struct, frozen=True):
    """How far a log has been read. `LogCursor()` is its start. It holds no text of the log."""

    days: dict[str, DayPosition] = {}  # By names such as `codex/session_20260301`.
    v: int = CURSOR_VERSION

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Raises AgentlogdError if it is damaged, or a newer agentlogd wrote it."""
        fields = load_object(text)
        if type(version := fields.get("v")) is int and version > CURSOR_VERSION:
            raise NewerFormatError("the log's cursor", version, CURSOR_VERSION)
        try:
            return msgspec.convert({"v": version, "days": fields.get("days")}, cls)
        except msgspec.ValidationError:
            next_step = "Read without it, which gives every record again."
            raise AgentlogdError("the log's cursor is damaged", next_step) from None


@dataclass(frozen=True)
class LogBatch:
    """About a megabyte of one day's lines at most. It has none if only the cursor has moved."""

    day: str  # Such as `codex/session_20260301`.
    path: Path
    text: bytes
    offset: int  # Of the text in its day.
    # The day was rewritten, and is given again: this batch and the next replace the earlier ones.
    starts_over: bool
    cursor: LogCursor  # Save it once the batch is dealt with.

    def records(self) -> list[Record]:
        """Calls or usage, without the lines that are damaged. Raises NewerFormatError."""
        kind: type[Record] = UsageRecord if self.path.name.startswith("usage") else CallRecord
        records, _ = decode_records(self.text, self.path, kind)
        for record in records:
            if not record.provider:  # The older scripts left it out.
                record.provider = self.path.parent.name
        return records


class LoggedDay(NamedTuple):
    path: str  # Of its plain file, which need not exist.
    size: int
    stamp: int | None


def logged_days(
    output: Path, providers: Iterable[str], kind: FileKind | None = None
) -> dict[str, LoggedDay]:
    """By the names that a cursor uses; each provider's oldest day first."""
    days: dict[str, LoggedDay] = {}
    now = time.time()
    for provider in providers:
        folder = output / provider
        for name in day_file_names(folder):
            if kind and not name.startswith(kind):
                continue
            try:
                info = os.stat(path := f"{folder}/{name}")
            except FileNotFoundError:  # It has just been gzipped, unpacked or deleted.
                size, facts = 0, None
            else:
                size = info.st_size
                facts = b"%d %d %d %d" % (info.st_ino, size, info.st_mtime_ns, info.st_ctime_ns)
                if abs(now - info.st_ctime) < CLOCK_TICK_SECONDS:
                    facts = None
            _, before, stamp = days.get(key := f"{provider}/{day_of(name)}", ("", 0, 0))
            stamp = None if facts is None or stamp is None else zlib.crc32(facts, stamp)
            days[key] = LoggedDay(path.removesuffix(".gz"), before + size, stamp)
    return days


class LogReader:
    """The batches that follow a cursor, up to the present end of the log. Iterate over it once.

    No record is ever skipped. One is given twice only if its day was rewritten, or if the cursor
    after it was not saved. A day that cannot be read raises OSError, unless `on_error` takes it;
    either way the cursor waits at that place.
    """

    def __init__(
        self,
        output: Path,
        cursor: LogCursor | None = None,
        providers: Iterable[str] = PROVIDERS,
        kind: FileKind | None = None,
        on_error: Callable[[OSError], object] | None = None,
    ) -> None:
        self._output = output
        self._on_error = on_error
        self._positions = dict(cursor.days if cursor else {})
        days = logged_days(output, providers := [*providers], kind)
        wanted = tuple(f"{provider}/{kind or ''}" for provider in providers)
        self._deleted = [key for key in self._positions.keys() - days if key.startswith(wanted)]
        self._changed = {
            key: day
            for key, day in days.items()
            if day.stamp is None or day.stamp != self._position(key).stamp
        }
        # For a progress bar. A gzipped day counts as large as its file.
        self.unread_bytes = sum(map(self._unread_bytes, self._changed))

    def __iter__(self) -> Iterator[LogBatch]:
        for key in self._deleted:
            del self._positions[key]
            yield LogBatch(key, self._output / f"{key}.jsonl", b"", 0, False, self._cursor())
        for key, day in self._changed.items():
            left_after = self.unread_bytes - self._unread_bytes(key)
            try:
                for batch in self._read_day(key, day):
                    self.unread_bytes = max(self.unread_bytes - len(batch.text), left_after)
                    yield batch
            except FileNotFoundError:
                pass  # The next reading finds it under its new name, or deleted.
            except OSError as error:
                error.filename = error.filename or day.path
                if not self._on_error:
                    raise
                self._on_error(error)
            self.unread_bytes = left_after

    def _read_day(self, key: str, day: LoggedDay) -> Iterator[LogBatch]:
        before = self._position(key)
        identity = _identity(path := Path(day.path))  # Before any of it is read.
        blocks = _appended_blocks(path, before) or _blocks_after(path, before)
        if starts_over := blocks is None:
            before = DayPosition()
        length, checksum, end = before.length, before.checksum, before.end
        for source, text in blocks or _blocks_of_day(path):
            offset, length, checksum = length, length + len(text), zlib.crc32(text, checksum)
            last, is_long = text[-END_BYTES:], length > WHOLLY_COMPARED_BYTES
            end = (len(last), zlib.crc32(last, identity)) if is_long and identity else None
            self._positions[key] = DayPosition(length, checksum, None, end)
            yield LogBatch(key, source, text, offset, starts_over, self._cursor())
            starts_over = False
        if self._position(key) != (whole := DayPosition(length, checksum, day.stamp, end)):
            self._positions[key] = whole
            yield LogBatch(key, path, b"", length, starts_over, self._cursor())

    def _position(self, key: str) -> DayPosition:
        return self._positions.get(key) or DayPosition()

    def _unread_bytes(self, key: str) -> int:
        return max(self._changed[key].size - self._position(key).length, 0)

    def _cursor(self) -> LogCursor:
        return LogCursor(dict(self._positions))


def _identity(path: Path) -> int | None:
    """Of a day that is one plain file. It differs once that, or any beside it, is replaced."""
    with suppress(OSError):
        folder = path.parent.stat()
        is_settled = abs(time.time() - folder.st_ctime) >= CLOCK_TICK_SECONDS
        if is_settled and not os.path.exists(f"{path}.gz"):
            return zlib.crc32(b"%d %d %d" % (folder.st_ino, folder.st_ctime_ns, path.stat().st_ino))
    return None


def _appended_blocks(path: Path, position: DayPosition) -> Iterator[tuple[Path, bytes]] | None:
    """None unless the day has only been appended to."""
    if not (position.end and 0 < position.end[0] <= position.length):
        return None
    count, checksum = position.end

    def blocks() -> Iterator[tuple[Path, bytes]]:
        with _open(path) as file:
            # The folder is looked at once the file is open, so that no swap can come between.
            identity = _identity(path)
            file.seek(position.length - count)
            has_grown = os.fstat(file.fileno()).st_size > position.length
            if identity and has_grown and zlib.crc32(file.read(count), identity) == checksum:
                yield from ((path, text) for text in _whole_lines(file))

    with suppress(StopIteration, FileNotFoundError):
        return chain([next(found := blocks())], found)
    return None


def _blocks_after(path: Path, position: DayPosition) -> Iterator[tuple[Path, bytes]] | None:
    """None if the day no longer begins with what was read."""
    blocks, left, checksum = _blocks_of_day(path), position.length, 0
    rest = []
    with suppress(StopIteration, DamagedGzipError):
        while left > 0:
            source, text = next(blocks)
            checksum = zlib.crc32(memoryview(text)[:left], checksum)
            rest = [(source, text[left:])] if len(text) > left else []
            left -= len(text)
    return chain(rest, blocks) if left <= 0 and checksum == position.checksum else None


def _blocks_of_day(path: Path) -> Iterator[tuple[Path, bytes]]:
    """The whole lines of the gzipped file, then of the plain one past what both begin with.

    That is the same text before, during and after a run of gzip or gunzip.
    """
    packed_path = path.with_name(f"{path.name}.gz")
    with ExitStack() as stack:
        packed = plain = damage = None
        with suppress(FileNotFoundError):
            packed = stack.enter_context(_open(packed_path))
        with suppress(FileNotFoundError) if packed else nullcontext():
            plain = stack.enter_context(_open(path))
        is_twin = bool(plain)
        try:
            for text in _whole_lines(packed) if packed else ():
                is_twin = bool(plain and is_twin and _skip_same_lines(plain, text))
                yield packed_path, text
        except DamagedGzipError as error:
            # gzip may be at work, and then has written only what the plain file begins with.
            is_copy = plain and is_twin and error.is_cut_short
            damage = None if is_copy else error
        for text in _whole_lines(plain) if plain else ():
            yield path, text
        if damage:
            raise damage


def _open(path: Path) -> io.BufferedReader:
    if not path.is_file():  # A FIFO would block.
        raise FileNotFoundError(path)
    return path.open("rb")


def _whole_lines(file: io.BufferedReader) -> Iterator[bytes]:
    rest = b""
    for block in read_blocks(file):
        end = block.rfind(b"\n") + 1
        rest = block[end:]
        if end:
            yield block[:end]
    if rest and file.name.endswith(".gz"):
        yield rest + b"\n"  # Nothing will finish it.


def _skip_same_lines(file: io.BufferedReader, text: bytes) -> bool:
    """Move past the lines that `file` goes on with, and say whether that is all of `text`."""
    start = file.tell()
    if (found := file.read(len(text))) == text:
        return True
    pairs = zip(io.BytesIO(found), io.BytesIO(text), strict=False)
    file.seek(start + sum(len(line) for line, _ in takewhile(lambda two: eq(*two), pairs)))
    return False
