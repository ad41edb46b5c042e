"""Reading the log back, and rewriting one of its files."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal

import orjson

from agentlogd.core.errors import NewerFormatError
from agentlogd.core.storage import replacing
from agentlogd.log.record import RECORD_VERSION, RawRecord
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.files import BLANK

FileKind = Literal["session", "usage"]

# The older scripts did not always put a date in the name.
DAY_FILE = re.compile(r"((session|usage)_[^./]+)\.jsonl(?:\.gz)?")


class DamagedGzipError(OSError):
    pass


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


def read_lines(path: Path, offset: int = 0, *, strict: bool = False) -> Iterator[bytes]:
    """Lines with their newline, which the last lacks while it is being written.

    A file that has just been removed is empty, and a `.gz` ends where it stops making sense;
    with `strict`, either raises OSError.
    """
    try:
        with (
            nullcontext() if strict else suppress(FileNotFoundError),
            gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
        ):
            file.seek(offset)
            yield from file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        if strict:
            raise DamagedGzipError(0, "the compressed data is damaged", str(path)) from error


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
    with replacing(path) as raw, gzip.open(raw, "wb") if compressed else nullcontext(raw) as new:
        # This must fail on a damaged file, or it would drop the rest.
        for line in read_lines(path, strict=True):
            new.write(revise(line))
