"""Writing agentlogd's own files: private, atomic, and versioned."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import shake_128
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec

from agentlogd.core.errors import AgentlogdError, NewerFormatError

T = TypeVar("T", bound=msgspec.Struct)

FOLDER_MODE = 0o700
FILE_MODE = 0o600
TEMPORARY_SUFFIX = ".tmp"


def make_folder(path: Path) -> Path:
    """Create a folder and its missing parents, all private."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(FOLDER_MODE, exist_ok=True)
    return path


def refuse_link_out(repository: Path, path: Path) -> None:
    """A clone may hold any symbolic link, and writing through one could harm a file elsewhere."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(repository)):
        raise AgentlogdError(
            f"{path} leads out of the repository, to {real}, so nothing was written there",
            "Replace the symbolic link by a plain folder or file.",
        )


def mask(data: bytes, path: str) -> bytes:
    """Make `data` unreadable without `path`, or readable again."""
    if not data:
        return b""
    pad = shake_128(os.fsencode(path)).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(pad)).to_bytes(len(data))


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, FILE_MODE)


def sync(path: Path | str) -> None:
    """Make a file, or the names in a folder, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, *, durable: bool = True, mode: int = FILE_MODE) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` whole, or not at all.

    With `durable`, it also survives a power cut once this returns.
    """
    descriptor, temporary = tempfile.mkstemp(
        TEMPORARY_SUFFIX, f".{path.name}.", make_folder(path.parent)
    )
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            yield file
            file.flush()
            if durable:
                os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename is None:
            error.filename = str(path)
        raise
    if durable:
        sync(path.parent)


def write_file(path: Path, data: bytes, *, durable: bool = True, mode: int = FILE_MODE) -> None:
    with replacing(path, durable=durable, mode=mode) as file:
        file.write(data)


def write_json(path: Path, value: object, *, durable: bool = True) -> None:
    write_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", durable=durable)


class _Version(msgspec.Struct):
    v: int = 1


@dataclass(frozen=True)
class JsonFormat(Generic[T]):
    """One kind of stored JSON file. Its key `v` holds the version, and a newer one is refused."""

    content: type[T]
    version: int
    durable: bool = True  # Whether a save survives a power cut.
    indented: bool = True
    # A damaged file counts as missing, unless nothing could rebuild it. Then this says what to do,
    if_damaged: str = ""
    # and this what is at stake, if that is not plain.
    without_it: str = ""

    def load(self, path: Path) -> T | None:
        try:
            data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            if (found := msgspec.json.decode(data, type=_Version).v) > self.version:
                raise NewerFormatError(path, found, self.version)
            return msgspec.json.decode(data, type=self.content)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            if not self.if_damaged:
                return None
            at_stake = f", and without it {self.without_it}" if self.without_it else ""
            raise AgentlogdError(f"{path} is damaged{at_stake}", self.if_damaged) from None

    def load_or_empty(self, path: Path) -> T:
        return self.load(path) or self.content()

    def save(self, path: Path, value: T) -> None:
        stamped = {"v": None} | msgspec.structs.asdict(value) | {"v": self.version}  # `v` first.
        if self.indented:
            write_json(path, stamped, durable=self.durable)
        else:
            write_file(path, msgspec.json.encode(stamped), durable=self.durable)
