"""A file of any size in the clone: whole, or in parts that a git host accepts."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, count, takewhile
from pathlib import Path
from typing import IO

from agentlogd.core.storage import make_folder

MAX_BLOB_BYTES = 90 * 10**6
# Well under the limit, since git stores the last part again whenever the file grows.
PART_BYTES = 30 * 10**6
CHUNK_BYTES = 1 << 20
PART_SUFFIX = re.compile(r"\.agentlogd-part-[0-9]{4,}\Z")


def pieces_of(path: Path) -> list[Path]:
    """The files that hold `path`: itself, its parts in order, or none."""
    if _is_regular(path):
        return [path]
    return list(map(Path, takewhile(_is_regular, (_part(path, index) for index in count()))))


def stored_files(folder: Path) -> list[str]:
    """The relative path of each file under `folder`, as if none were in parts."""
    return list(dict.fromkeys(PART_SUFFIX.sub("", path) for path in files_under(folder)))


def stored_size(path: Path) -> int:
    return sum(piece.stat().st_size for piece in pieces_of(path))


def read_joined(path: Path) -> Iterator[bytes]:
    return chain.from_iterable(map(_read_range, pieces_of(path)))


def store(path: Path, chunks: Iterable[bytes], scratch: Path, keep: int = 0) -> list[Path]:
    """Put `chunks` after the first `keep` bytes of `path`. Returns each file written or removed.

    Nothing changes until the last chunk has come. What is kept is not read, unless it must move.
    """
    old = pieces_of(path)
    first = 0 if old == [path] else min(keep // PART_BYTES, max(len(old) - 1, 0))
    size = write_chunks(scratch, chunks)
    if keep:
        kept, added = keep - first * PART_BYTES, scratch.replace(scratch.with_suffix(".added"))
        if old[first:] == [old[-1]] and kept + size <= (PART_BYTES if first else MAX_BLOB_BYTES):
            with old[-1].open("ab") as file:
                file.truncate(kept)
                file.writelines(_read_range(added))
            added.unlink()
            return [old[-1]]
        size = write_chunks(scratch, chain(_read_range(old[first], 0, kept), _read_range(added)))
        added.unlink()
    make_folder(path.parent)
    if not first and size <= MAX_BLOB_BYTES:
        os.replace(scratch, path)
        new = [path]
    else:
        new = []
        for index, start in enumerate(range(0, size, PART_BYTES), first):
            new.append(Path(_part(path, index)))
            write_chunks(new[-1], _read_range(scratch, start, PART_BYTES))
        scratch.unlink()
    surplus = [piece for piece in old[first:] if piece not in new]
    for piece in surplus:
        piece.unlink()
    return [*new, *surplus]


def chunks_of(file: IO[bytes], length: int = sys.maxsize) -> Iterator[bytes]:
    while length > 0 and (chunk := file.read(min(length, CHUNK_BYTES))):
        length -= len(chunk)
        yield chunk


def write_chunks(path: Path, chunks: Iterable[bytes]) -> int:
    with path.open("wb") as file:
        file.writelines(chunks)
        return file.tell()


def _part(path: Path, index: int) -> str:
    return f"{path}.agentlogd-part-{index + 1:04}"


def _is_regular(path: Path | str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _read_range(path: Path, start: int = 0, length: int = sys.maxsize) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        yield from chunks_of(file, length)


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def files_under(folder: Path, prefix: str = "") -> Iterator[str]:
    """The relative paths of the regular files. No link is followed."""
    if is_real_folder(folder):
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name
                else:
                    yield from files_under(Path(entry.path), f"{prefix}{entry.name}/")
