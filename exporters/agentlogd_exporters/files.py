"""Reading agents' files: line by line from a saved position, or whole."""

import io
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, BinaryIO, Protocol, TypeVar, cast

import msgspec
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading, UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, load_object, salvage
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.values import restore, save

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

T = TypeVar("T")

MAX_LINE_BYTES = 128 << 20
MAX_DOCUMENT_BYTES = 1 << 30
MAX_SMALL_FILE_BYTES = 4 << 20
# What a `.zst` may expand to: so many times its size, but always the least and never over the most.
MAX_EXPANSION = 200
LEAST_EXPANDED_BYTES, MOST_EXPANDED_BYTES = 64 << 20, 4 << 30
LEAST_EXPANDED_LINES = 100_000  # Or one for each of its bytes: no real record takes less.
MAX_COMPRESSED_SLICE_BYTES = 256 << 20
CHUNK_BYTES = 1 << 20
BUFFER_BYTES = 64 << 10
FINGERPRINT_BYTES = 512
BLANK = b" \t\r\n\xef\xbb\xbf"

_WELL_FORMED = Decoder(msgspec.Raw)


class Position(msgspec.Struct, array_like=True):
    """How far a file was read, and enough about it to notice that it is no longer that file."""

    offset: int = 0
    inode: int = 0
    fingerprint: int = 0


class _HasPosition(Protocol):
    position: Position


State = TypeVar("State", bound=_HasPosition)


@contextmanager
def open_file(path: str) -> Iterator[BinaryIO]:
    """Open a regular file for reading. A FIFO in its place is refused and does not block."""

    def without_blocking(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NONBLOCK)

    with open(path, "rb", buffering=BUFFER_BYTES, opener=without_blocking) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise UnreadableError("not a regular file")
        yield file


def read_small_file(path: str) -> bytes:
    """A file of settings or metadata. Empty if it is missing or cannot be read."""
    try:
        with open_file(path) as file:
            return file.read(MAX_SMALL_FILE_BYTES)
    except (OSError, UnreadableError):
        return b""


def read_object(path: str) -> dict[str, Any]:
    """The object in a small JSON file, or an empty one if there is none to be had."""
    return load_object(read_small_file(path))


def refuse_expansion(file: BinaryIO) -> None:
    """Raises UnreadableError if a `.zst` holds more than a session could. It keeps nothing."""
    size = os.fstat(file.fileno()).st_size
    bytes_left = min(max(MAX_EXPANSION * size, LEAST_EXPANDED_BYTES), MOST_EXPANDED_BYTES)
    lines_left = max(size, LEAST_EXPANDED_LINES)
    # Damage is for the reader to find, after the records before it.
    with suppress(EOFError, zstd.ZstdError), zstd.open(file) as plain:
        while chunk := plain.read1(CHUNK_BYTES):
            bytes_left -= len(chunk)
            lines_left -= chunk.count(b"\n")
            if bytes_left < 0 or lines_left < 0:
                raise UnreadableError("it expands too far; if it is a real session, decompress it")
    file.seek(0)


def first_records(path: str, decoder: Decoder[T]) -> Iterator[T]:
    """A look ahead, or into a related file, for as long as the caller goes on.

    Damage is passed over in silence, and a file that cannot be read is empty.
    """
    with suppress(OSError, UnreadableError), open_file(path) as file:
        for line in Tail(file, False, Position(), Reading()).lines(sys.maxsize):
            with suppress(*SHAPE_ERRORS):
                yield decode(decoder, line)


class Tail:
    """A JSONL file, open at the place where the last read stopped.

    `from_start` is true on a first read, and when the file was replaced, cut or rewritten.
    """

    def __init__(self, file: BinaryIO, compressed: bool, last: Position, reading: Reading) -> None:
        self._descriptor = file.fileno()
        self._compressed = compressed
        self._reading = reading
        self.offset = last.offset
        if last.offset and self.position() != last:
            self.offset = 0
        self.from_start = self.offset == 0
        if compressed and self.from_start:
            refuse_expansion(file)
        self._file = cast(io.BufferedReader, zstd.open(file) if compressed else file)
        self._file.seek(self.offset)

    def position(self) -> Position:
        info = os.fstat(self._descriptor)
        # A compressed file is never appended to, so its own end stands for all of it.
        end = info.st_size if self._compressed else self.offset
        length = min(end, FINGERPRINT_BYTES)
        head = os.pread(self._descriptor, length, 0)
        tail = os.pread(self._descriptor, length, end - length)
        return Position(self.offset, info.st_ino, zlib.crc32(head + tail))

    def feed(self, decoder: Decoder[T], handle: Callable[[T], object], budget_bytes: int) -> None:
        """Give each record to `handle`. One that it or the decoder trips over is counted."""
        fast_decode = decoder.decode
        for line in self.lines(budget_bytes):
            try:
                record = fast_decode(line)
            except SHAPE_ERRORS:
                self._feed_damaged(line, decoder, handle)
                continue
            try:
                handle(record)
            except SHAPE_ERRORS:
                self._reading.skip("malformed")

    def lines(self, budget_bytes: int) -> Iterator[bytes]:
        """Lines up to the budget. An unfinished last line waits, unless it is a whole record."""
        return chain.from_iterable(self._runs_of_lines(budget_bytes))

    def _runs_of_lines(self, budget_bytes: int) -> Iterator[Iterable[bytes]]:
        if self._compressed:
            # Getting back here means decompressing again; doubling keeps the total low.
            budget_bytes = max(budget_bytes, min(self.offset, MAX_COMPRESSED_SLICE_BYTES))
        stop = self.offset + budget_bytes
        while self.offset < stop:
            # Lines that lie whole in the buffer need no step in Python for each.
            if length := self._file.peek(1).rfind(b"\n", 0, stop - self.offset) + 1:
                self.offset += length
                yield io.BytesIO(self._file.read(length))
                continue
            line = self._file.readline(CHUNK_BYTES)
            if not line.endswith(b"\n"):
                if len(line) == CHUNK_BYTES:
                    line = self._long_line()
                if not line.endswith(b"\n") and not _is_whole_record(line):
                    return
            self.offset += len(line)
            yield (line,)
        size = os.fstat(self._descriptor).st_size
        self._reading.remaining_bytes = size if self._compressed else max(size - self.offset, 0)

    def _long_line(self) -> bytes:
        """Measure the line before holding it. Of one that is too long, only the newline is left."""
        length = CHUNK_BYTES
        while chunk := self._file.readline(CHUNK_BYTES):
            length += len(chunk)
            if chunk.endswith(b"\n"):
                break
        if length <= MAX_LINE_BYTES + len(b"\r\n"):
            self._file.seek(self.offset)
            return self._file.read(length)
        if not chunk:
            return b""
        self._reading.skip("oversize")
        self.offset += length - 1
        return b"\n"

    def _feed_damaged(
        self, line: bytes, decoder: Decoder[T], handle: Callable[[T], object]
    ) -> None:
        if not line.strip(BLANK):
            return
        try:
            handle(decode(decoder, line))
            return
        except SHAPE_ERRORS:
            self._reading.skip("malformed")
        if _is_whole_record(line) and b"\0" not in line:
            return  # Its shape was the trouble, and there is nothing else in the line.
        for record in salvage(line):
            try:
                handle(decoder.decode(record))
            except SHAPE_ERRORS:
                self._reading.skip("malformed")


def _is_whole_record(line: bytes) -> bool:
    line = line.strip(BLANK + b"\0")
    if not (line.startswith(b"{") and line.endswith(b"}")):
        return False
    try:
        decode(_WELL_FORMED, line)
    except SHAPE_ERRORS:
        return False
    return True


@contextmanager
def open_tail(source: Source, last: Position, reading: Reading) -> Iterator[Tail]:
    """Open a JSONL source, plain or `.zst`. Skips and what remains are noted in `reading`."""
    with open_file(source.path) as file:
        try:
            yield Tail(file, source.path.endswith(".zst"), last, reading)
        except (EOFError, zstd.ZstdError) as error:
            raise UnreadableError("the compressed data is cut off or damaged") from error


@contextmanager
def resume_tail(
    source: Source, checkpoint: bytes, fresh: State, reading: Reading
) -> Iterator[tuple[Tail, State]]:
    """Go on from a checkpoint, or with `fresh` from the start. Leaves the next one in `reading`."""
    state = restore(checkpoint, type(fresh))
    with open_tail(source, state.position, reading) as tail:
        if tail.from_start:
            state = fresh
        yield tail, state
        state.position = tail.position()
    reading.checkpoint = save(state)


def read_document(source: Source, decoder: Decoder[T], reading: Reading) -> T | None:
    """Decode a file that is one JSON value. None if it is half written, damaged or too large."""
    with open_file(source.path) as file:
        if os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES:
            reading.skip("oversize")
            return None
        data = file.read()
    try:
        return decode(decoder, data)
    except SHAPE_ERRORS:
        pass
    try:
        return decode(decoder, padded := data.strip(b"\0" + BLANK))
    except SHAPE_ERRORS:
        if not _is_cut_short(padded):
            reading.skip("malformed")
        return None


def _is_cut_short(data: bytes) -> bool:
    try:
        _WELL_FORMED.decode(data)
    except SHAPE_ERRORS as error:
        return "truncated" in str(error)
    return False
