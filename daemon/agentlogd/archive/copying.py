"""Writing one file of this host's folder, redacted."""

import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, cast

from agentlogd.archive import layout, parts
from agentlogd.archive.clone import Clone
from agentlogd.archive.ledger import Prefix
from agentlogd.archive.parts import chunks_of
from agentlogd.archive.scrub import Scrubber
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import open_file

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class OwnFolder:
    """Paths are relative to the host's folder. With no scrubber, bytes are kept as they are."""

    def __init__(self, clone: Clone, scrubber: Scrubber | None) -> None:
        self.path = clone.path / layout.host_folder(clone.host)
        # For the next commit: relative to the clone, whether written or removed.
        self.touched: set[str] = set()
        self._clone = clone
        self._scrubber = scrubber
        self._scratch = clone.private / "scratch"

    def spool(self) -> IO[bytes]:
        """A file with no name, so that not even a kill leaves unredacted text behind."""
        return tempfile.TemporaryFile(dir=self._scratch.parent)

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

    def redacted(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return (clean for _, clean in self._blocks(path, chunks))

    def copy(self, path: str, source: Source, known: Prefix | None) -> Prefix | None:
        """Raises OSError or UnreadableError for the source, and then the old copy stands."""
        with open_file(source.path) as file:
            if ".jsonl" in Path(path).suffixes and not path.endswith(".zst"):
                return self._copy_lines(path, file, source.size, known)
            self.copy_from(path, file)
        return None

    def copy_from(self, path: str, file: IO[bytes]) -> None:
        file.seek(0)
        if not path.endswith(".zst") or not self._scrubber:
            self.write(path, self.redacted(path, chunks_of(file)))
            return
        try:
            with cast(IO[bytes], zstd.open(file)) as plain:
                holds_secret = any(old != new for old, new in self._blocks(path, chunks_of(plain)))
                plain.seek(0)
                if holds_secret:
                    self.write(path, _compressed(self.redacted(path, chunks_of(plain))))
                    return
        except (EOFError, zstd.ZstdError):
            raise UnreadableError("the compressed data is cut off or damaged") from None
        file.seek(0)
        self.write(path, chunks_of(file))

    def copy_spooled(self, path: str, chunks: Iterable[bytes]) -> None:
        with self.spool() as spool:
            spool.writelines(chunks)
            self.copy_from(path, spool)

    def _copy_lines(self, path: str, file: IO[bytes], size: int, known: Prefix | None) -> Prefix:
        """Nothing past `size` is taken, since nobody has yet looked at whose it is."""
        if not known or _checksum(file, min(known.source_bytes, size)) != known.checksum:
            known = Prefix()
        file.seek(known.source_bytes)
        reached = known

        def new_bytes(read: int, checksum: int, stored: int) -> Iterator[bytes]:
            nonlocal reached
            for block, clean in self._blocks(path, chunks_of(file, size - read)):
                read, stored = read + len(block), stored + len(clean)
                checksum = zlib.crc32(block, checksum)
                if block.endswith(b"\n"):
                    reached = Prefix(read, checksum, stored)
                yield clean

        rest = new_bytes(known.source_bytes, known.checksum, known.stored_bytes)
        self.write(path, rest, keep=known.stored_bytes)
        return reached

    def _blocks(self, path: str, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        if not self._scrubber:
            return ((chunk, chunk) for chunk in chunks)
        return self._scrubber.blocks(
            chunks, not {".json", ".jsonl"}.isdisjoint(Path(path).suffixes)
        )

    def _touch(self, files: list[Path]) -> None:
        self.touched.update(str(file.relative_to(self._clone.path)) for file in files)


def _checksum(file: IO[bytes], length: int) -> int:
    checksum = 0
    for chunk in chunks_of(file, length):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _compressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zstd.ZstdCompressor()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
