"""Writing the files of this host's folder, redacted: transcripts, and the days of the log."""

import os
import re
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, BinaryIO, cast

from agentlogd.archive import layout, parts
from agentlogd.archive.git.clone import Clone
from agentlogd.archive.mirroring.candidates import Candidate
from agentlogd.archive.mirroring.redaction import StreamRedactor
from agentlogd.archive.mirroring.state import CopiedPrefix, DayState
from agentlogd.archive.parts import chunks_of
from agentlogd.core.units import format_size
from agentlogd.log.files import (
    DamagedGzipError,
    day_files,
    day_of,
    parse_line,
    read_lines,
    read_records,
)
from agentlogd.log.record import RawRecord, origin_of, record_id
from agentlogd.privacy.verdict import SessionVerdicts, Verdict
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import open_file, refuse_expansion, zstd

# A very large day goes on in `session_20260301~2.jsonl`, which reads like any other day file.
_CONTINUATION = re.compile(r"~[0-9]+\Z")
# Of a longer file that has grown, only the ends are compared with what was copied.
WHOLLY_COMPARED_BYTES = 1 << 20
END_BYTES = 64 << 10


class LeftOutError(Exception):
    """Its message is the reason, for SKIPPED.md."""


def require_storable(candidate: Candidate) -> None:
    source = candidate.source
    if not layout.is_storable(source.relative_path):
        raise LeftOutError("its name cannot be stored in the archive")
    # A sidecar may have any name, so its folder must be what it seems too.
    is_sidecar = candidate.role == "sidecar"
    if is_sidecar or os.path.islink(source.path):
        last = -2 if is_sidecar else -1
        if os.path.realpath(source.path).split("/")[last:] != source.path.split("/")[last:]:
            raise LeftOutError("a link to a file of another name, which could be anything")


class Copier(ABC):
    """Makes the text of a copy. With no redactor, bytes are kept as they are."""

    def __init__(self, redactor: StreamRedactor | None, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._redactor = redactor

    @abstractmethod
    def write(self, path: str, chunks: Iterable[bytes], keep: int = 0) -> None: ...

    def redacted(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return (clean for _, clean in self._blocks(path, chunks))

    def copy(self, path: str, source: Source, known: CopiedPrefix | None) -> CopiedPrefix | None:
        """Raises OSError or UnreadableError for the source, and then the old copy stands."""
        with open_file(source.path) as file:
            if ".jsonl" in Path(path).suffixes and not path.endswith(".zst"):
                return self._copy_lines(path, file, source.size, known)
            self.copy_from(path, file)
        return None

    def copy_from(self, path: str, file: IO[bytes]) -> None:
        file.seek(0)
        if not path.endswith(".zst") or not self._redactor:
            self.write(path, self.redacted(path, chunks_of(file)))
            return
        refuse_expansion(cast(BinaryIO, file))
        try:
            with cast(IO[bytes], zstd.open(file)) as plain:
                if sum(map(len, chunks_of(plain, self._max_bytes + 1))) > self._max_bytes:
                    limit = format_size(self._max_bytes)
                    raise LeftOutError(f"it expands to more than max_source_size, {limit}")
                plain.seek(0)
                holds_secret = any(old != new for old, new in self._blocks(path, chunks_of(plain)))
                plain.seek(0)
                if holds_secret:
                    self.write(path, _compressed(self.redacted(path, chunks_of(plain))))
                    return
        except (EOFError, zstd.ZstdError):
            raise UnreadableError("the compressed data is cut off or damaged") from None
        file.seek(0)
        self.write(path, chunks_of(file))

    def _copy_lines(
        self, path: str, file: IO[bytes], size: int, known: CopiedPrefix | None
    ) -> CopiedPrefix:
        """Nothing past `size` is taken, since nobody has yet looked at whose it is."""
        if not known or not _begins_with(file, size, known):
            known = CopiedPrefix()
        file.seek(known.source_bytes)
        reached = known

        def new_bytes(read: int, checksum: int, stored: int) -> Iterator[bytes]:
            nonlocal reached
            for block, clean in self._blocks(path, chunks_of(file, size - read)):
                read, stored = read + len(block), stored + len(clean)
                checksum = zlib.crc32(block, checksum)
                if block.endswith(b"\n"):
                    reached = CopiedPrefix(read, checksum, stored)
                yield clean

        rest = new_bytes(known.source_bytes, known.checksum, known.stored_bytes)
        self.write(path, rest, keep=known.stored_bytes)
        reached.ends = _checksum_of_ends(file, reached.source_bytes)
        return reached

    def _blocks(self, path: str, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        if not self._redactor:
            return ((chunk, chunk) for chunk in chunks)
        return self._redactor.blocks(
            chunks, not {".json", ".jsonl"}.isdisjoint(Path(path).suffixes)
        )


class OwnFolder(Copier):
    """Paths are relative to the host's folder."""

    def __init__(self, clone: Clone, redactor: StreamRedactor | None, max_bytes: int) -> None:
        super().__init__(redactor, max_bytes)
        self.path = clone.path / layout.host_folder(clone.host)
        # For the next commit: relative to the clone, whether written or removed.
        self.touched: set[str] = set()
        self._clone = clone
        self._private = str(clone.private)
        self._scratch = clone.private / "scratch"

    @contextmanager
    def spool(self, chunks: Iterable[bytes] = ()) -> Iterator[IO[bytes]]:
        """Memory, then a file with no name, so that not even a kill leaves unredacted text."""
        with tempfile.SpooledTemporaryFile(parts.CHUNK_BYTES, dir=self._private) as spool:
            for chunk in chunks:  # `writelines` would hold them all in memory.
                spool.write(chunk)
            yield spool

    def copy_spooled(self, path: str, chunks: Iterable[bytes]) -> None:
        with self.spool(chunks) as spool:
            self.copy_from(path, spool)

    def write(self, path: str, chunks: Iterable[bytes], keep: int = 0) -> None:
        self._touch(parts.store(self.path / path, chunks, self._scratch, keep))

    def update(self, path: str, data: bytes) -> None:
        if not parts.pieces_of(self.path / path) or self.read(path) != data:
            self.write(path, [data])

    def read(self, path: str) -> bytes:
        return b"".join(parts.read_joined(self.path / path))

    def remove(self, path: str) -> None:
        pieces = parts.pieces_of(self.path / path)
        for piece in pieces:
            piece.unlink()
        self._touch(pieces)
        for folder in Path(path).parents[:-1] if pieces else ():
            if not any((self.path / folder).iterdir()):
                (self.path / folder).rmdir()  # Its name may be that of an excluded project.

    def _touch(self, files: list[Path]) -> None:
        start = len(f"{self._clone.path}/")  # `relative_to` takes as long as writing a small file.
        self.touched.update(str(file)[start:] for file in files)


def _begins_with(file: IO[bytes], size: int, known: CopiedPrefix) -> bool:
    length = known.source_bytes
    if size > length > WHOLLY_COMPARED_BYTES and known.ends == _checksum_of_ends(file, length):
        return True
    return size >= length and _checksum(file, length) == known.checksum


def _checksum_of_ends(file: IO[bytes], length: int) -> int:
    count, descriptor = min(length, END_BYTES), file.fileno()
    ends = os.pread(descriptor, count, 0) + os.pread(descriptor, count, length - count)
    return zlib.crc32(b"%d %b" % (os.fstat(descriptor).st_ino, ends))


def _checksum(file: IO[bytes], length: int) -> int:
    file.seek(0)
    checksum = 0
    for chunk in chunks_of(file, length):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _compressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zstd.ZstdCompressor()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


class LogMirror:
    """Mirrors the exported log a day at a time, under the same privacy rules as transcripts."""

    def __init__(
        self,
        own: OwnFolder,
        verdicts: SessionVerdicts,
        redactor: StreamRedactor,
        forgotten_until: str,
    ) -> None:
        self._own = own
        self._verdicts = verdicts
        self._redactor = redactor  # The older scripts' lines were never redacted.
        self._forgotten_until = forgotten_until

    def mirror(self, provider: str, files: list[Path], days: dict[str, DayState]) -> None:
        local = _by_day(files)
        archived = _by_day(day_files(self._own.path / layout.LOG, provider))
        for day in sorted({*local, *archived}):
            path, stamp = f"{layout.LOG}/{provider}/{day}", _stamp(local[day])
            known = days.get(path)
            if known and self._verdicts.is_strict and self._holds_barred(provider, known):
                known = None
            if known and (known.stamp == stamp or self._append(provider, path, local[day], known)):
                known.stamp = stamp
                continue
            if self._verdicts.is_strict:
                # A usage record names no folder, but the calls of its session do.
                calls_day = day.replace("usage_", "session_")
                calls = read_records([*archived.get(calls_day, []), *local.get(calls_day, [])])
                self._verdicts.learn(provider, set(map(origin_of, calls)))
            days[path] = known = DayState(stamp, damage=_damage(local[day]))
            with self._own.spool() as spool:
                for line, record in _merged(archived[day], local[day]):
                    if self._allows(provider, record):
                        spool.write(line)
                        known.sessions.add(_session_of(record))
                size = spool.tell()
                spool.seek(0)
                self._write(path, spool, archived[day])
                known.prefix = self._as_prefix(path, spool, size, local[day])

    def _holds_barred(self, provider: str, day: DayState) -> bool:
        origins = [Origin(name, None, None, parent) for name, parent in day.sessions]
        return self._verdicts.verdict(provider, origins) is Verdict.BARRED

    def _as_prefix(
        self, path: str, lines: IO[bytes], size: int, local: list[Path]
    ) -> CopiedPrefix | None:
        """If these lines are just how the local file begins, more can be appended to their copy."""
        stored = parts.stored_size(self._own.path / f"{path}.jsonl")
        if len(local) == 1 and local[0].suffix == ".jsonl" and 0 < stored < parts.PART_BYTES:
            with suppress(FileNotFoundError), local[0].open("rb") as file:
                if (checksum := _checksum(lines, size)) == _checksum(file, size):
                    return CopiedPrefix(size, checksum, stored, _checksum_of_ends(file, size))
        return None

    def _append(self, provider: str, path: str, local: list[Path], day: DayState) -> bool:
        """False if that will not do, and the day must be merged again."""
        if not (known := day.prefix) or len(local) != 1 or local[0].suffix != ".jsonl":
            return False
        with suppress(FileNotFoundError), local[0].open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            fits = known.stored_bytes + size - known.source_bytes < parts.PART_BYTES
            if not (fits and _begins_with(file, size, known)):
                return False
            file.seek(known.source_bytes)
            lines = [line for line in file if line.endswith(b"\n")]
            for line in lines:
                if not (record := parse_line(line, local[0])) or not self._allows(provider, record):
                    return False
                day.sessions.add(_session_of(record))
            added = b"".join(lines)
            blocks = (clean for _, clean in self._redactor.blocks([added], True))
            self._own.write(f"{path}.jsonl", blocks, keep=known.stored_bytes)
            length = known.source_bytes + len(added)
            day.prefix = CopiedPrefix(
                length,
                zlib.crc32(added, known.checksum),
                parts.stored_size(self._own.path / f"{path}.jsonl"),
                _checksum_of_ends(file, length),
            )
            return True
        return False

    def _allows(self, provider: str, record: RawRecord) -> bool:
        if self._forgotten_until and str(record.get("ts", "")) <= self._forgotten_until:
            return False
        return not self._verdicts.is_strict or self._verdicts.allows(provider, origin_of(record))

    def _write(self, path: str, spool: IO[bytes], old: list[Path]) -> None:
        blocks = (clean for _, clean in self._redactor.blocks(parts.chunks_of(spool), True))
        stale = {str(file.relative_to(self._own.path)) for file in old}
        for number in count(1):
            if not (first := next(blocks, None)):
                break
            name = f"{path}~{number}.jsonl" if number > 1 else f"{path}.jsonl"
            self._own.write(name, _one_file(first, blocks))
            stale.discard(name)
        for name in stale:
            self._own.remove(name)


def _merged(archived: list[Path], local: list[Path]) -> Iterator[tuple[bytes, RawRecord]]:
    """The local lines, after the records that only the archive still has."""
    present = set(map(record_id, read_records(local))) if archived else set()
    if local:
        present.add(None)  # An old script's line has no id, and may have been replaced.
    for path in (*archived, *local):
        for line in read_lines(path):
            record = parse_line(line, path) if line.endswith(b"\n") else None
            if record and not (path in archived and record_id(record) in present):
                yield line, record


def _session_of(record: RawRecord) -> tuple[str, str | None]:
    session, parent = record.get("session_id"), record.get("parent_session_id")
    return session if isinstance(session, str) else "", parent if isinstance(parent, str) else None


def _damage(files: list[Path]) -> str:
    """Why a gzipped file of the day cannot be read to its end, if so."""
    try:
        for file in (file for file in files if file.suffix == ".gz"):
            deque(read_lines(file, strict=True), maxlen=0)
    except DamagedGzipError as error:
        return str(error.strerror)
    except FileNotFoundError:
        pass
    return ""


def _one_file(first: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield first
    size = len(first)
    for block in blocks:
        yield block
        size += len(block)
        if size >= parts.PART_BYTES and block.endswith(b"\n"):
            return


def _by_day(files: list[Path]) -> dict[str, list[Path]]:
    days = defaultdict(list)
    for file in sorted(files, key=lambda file: "~" in file.name):
        days[_CONTINUATION.sub("", day_of(file.name))].append(file)
    return days


def _stamp(files: list[Path]) -> str:
    stamps = []
    for file in files:
        with suppress(FileNotFoundError):
            stamps.append(stat_source("", str(file)).stamp)
    return " ".join(stamps)
