"""The day files: their names, reading one as lines or as records, and rewriting one."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import orjson
from msgspec.json import Decoder

from agentlogd.core.errors import NewerFormatError
from agentlogd.core.storage import replacing
from agentlogd.log.record import RECORD_VERSION, CallRecord, R, RawRecord, converted
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object
from agentlogd_exporters.files import BLANK

FileKind = Literal["session", "usage"]

BLOCK_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
# What a `.gz` may expand to. A real day shrinks 10 to 30 times, and the random id alone takes 16
# bytes of each line, so only a file that was made to exhaust its reader comes near these.
MAX_GZIP_LINE_BYTES = 8 << 20
MAX_GZIP_RATIO = 100
GZIP_BYTES_AT_ANY_RATIO = 32 << 20
GZIP_LINES_AT_ANY_RATIO = 250_000
# The older scripts did not always put a date in the name.
DAY_FILE = re.compile(r"((session|usage)_[^./]+)\.jsonl(?:\.gz)?")


class DamagedGzipError(OSError):
    next_step = "Append what `zcat` reads of it to the plain day file, then delete it."
    is_cut_short = False  # As a file is while gzip writes it.


class OversizedGzipError(DamagedGzipError):
    next_step = "Move it away or, if it is really yours, unpack it with `gunzip`."


def day_file_names(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_file()]  # A FIFO would block.
    except (FileNotFoundError, NotADirectoryError):
        return []
    # A gzipped file holds the earlier part of its day.
    return sorted(filter(DAY_FILE.fullmatch, names), key=lambda name: (day_of(name), -len(name)))


def day_of(name: str) -> str:
    """`session_20260301` for that day's file, gzipped or not."""
    return name.partition(".")[0]


def day_files(output: Path, provider: str, kind: FileKind | None = None) -> list[Path]:
    """A provider's files, the oldest day first."""
    names = day_file_names(output / provider)
    return [output / provider / name for name in names if name.startswith(kind or "")]


def read_blocks(file: io.BufferedReader) -> Iterator[bytes]:
    """The rest of an open day file, unpacked, in runs of whole lines. Raises DamagedGzipError.

    The very last line lacks its newline while it is being written.
    """
    pieces = (
        _unpacked(file) if file.name.endswith(".gz") else iter(partial(file.read, BLOCK_BYTES), b"")
    )
    waiting = bytearray()
    try:
        for data in pieces:
            waiting += data
            if len(waiting) >= BLOCK_BYTES and (end := waiting.rfind(b"\n", -len(data)) + 1):
                yield bytes(memoryview(waiting)[:end])
                del waiting[:end]
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        if waiting:
            yield bytes(waiting)
        damage = DamagedGzipError(0, "its compressed data is damaged", file.name)
        damage.is_cut_short = isinstance(error, EOFError) or file.tell() < len(GZIP_MAGIC)
        raise damage from error
    if waiting:
        yield bytes(waiting)


def _unpacked(file: io.BufferedReader) -> Iterator[bytes]:
    source = gzip.GzipFile(fileobj=file)
    size = lines = line_size = 0
    while data := source.read1(BLOCK_BYTES):
        size, lines = size + len(data), lines + data.count(b"\n")
        end = data.rfind(b"\n") + 1
        line_size = len(data) - end if end else line_size + len(data)
        if line_size > MAX_GZIP_LINE_BYTES:
            problem = f"it expands to a line of more than {MAX_GZIP_LINE_BYTES >> 20} MiB"
            raise OversizedGzipError(0, problem, file.name)
        too_long = size > max(GZIP_BYTES_AT_ANY_RATIO, MAX_GZIP_RATIO * file.tell())
        if too_long or lines > max(GZIP_LINES_AT_ANY_RATIO, file.tell()):
            raise OversizedGzipError(0, "it expands to far more than a day of its size", file.name)
        yield data


def read_part(path: Path, start: int, end: int) -> Iterator[bytes]:
    """Blocks of the lines that begin from `start` up to `end`. A `.gz` has only one part."""
    with path.open("rb") as file:
        if path.suffix == ".gz":
            yield from read_blocks(file)
            return
        if start:
            file.seek(start - 1)
            file.readline()  # That line began in the part before.
        while (left := end - file.tell()) > 0 and (block := file.read(min(left, BLOCK_BYTES))):
            yield block if block.endswith(b"\n") else block + file.readline()


def read_lines(path: Path, offset: int = 0, *, strict: bool = False) -> Iterator[bytes]:
    """Lines with their newline, which the last lacks while it is being written.

    A file that has just been removed is empty, and a `.gz` ends where it stops making sense;
    with `strict`, either raises OSError. Only a plain file takes an `offset`.
    """
    with (
        nullcontext() if strict else suppress(FileNotFoundError, DamagedGzipError),
        path.open("rb") as file,
    ):
        file.seek(offset)
        for block in read_blocks(file):
            yield from io.BytesIO(block)


def decode_records(block: bytes, path: Path, kind: type[R]) -> tuple[list[R], int]:
    """The records in a block, and how many lines held none. Raises NewerFormatError.

    `extra` is not filled: for a key that only some agents have, `kind` can be a subclass with it.
    """
    decode, is_call = _decoder(kind), issubclass(kind, CallRecord)
    records: list[R] = []
    damaged = 0
    for line in io.BytesIO(block):
        try:
            record = decode(line)
            if record.v <= RECORD_VERSION and (not is_call or record.hook):
                records.append(record)
                continue
        except SHAPE_ERRORS:
            pass
        if (raw := parse_line(line, path)) and ("hook" in raw) == is_call:
            records.append(converted(raw, kind))
        elif not is_blank(line):
            damaged += 1
    return records, damaged


_decoder: Callable[[type], Callable[[bytes], Any]] = cache(lambda kind: Decoder(kind).decode)


def parse_line(line: bytes, path: Path) -> RawRecord | None:
    """The record on a line, old or new; None if there is none. Raises NewerFormatError."""
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        record = load_object(line)
    if not record or not isinstance(record, dict):
        return None
    if type(version := record.get("v")) is int and version > RECORD_VERSION:
        raise NewerFormatError(path, version, RECORD_VERSION)
    return record


def is_blank(line: bytes) -> bool:
    return not line.strip(BLANK)


def read_records(paths: Iterable[Path]) -> Iterator[RawRecord]:
    for path in paths:
        for line in read_lines(path):
            if record := parse_line(line, path):
                yield record


def rewrite_file(path: Path, revise: Callable[[bytes], bytes]) -> None:
    """Swap in a file with every line passed through `revise`, which returns b"" to drop one."""
    compressed = path.suffix == ".gz"
    # Swapping out a link would leave the old lines where it led.
    with (
        replacing(path.resolve()) as raw,
        gzip.open(raw, "wb") if compressed else nullcontext(raw) as new,
    ):
        # This must fail on a damaged file, or it would drop the rest.
        for line in read_lines(path, strict=True):
            new.write(revise(line))
