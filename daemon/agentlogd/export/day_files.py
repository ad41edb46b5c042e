"""Appending to a provider's day files, and remembering the days that the user deletes.

Beside each day, a list of its ids is kept apart from the cache. When the day's file is deleted,
the list is all that keeps those calls from being exported again after a rebuild.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from agentlogd.core.storage import make_folder, private_opener, sync
from agentlogd.export.blocks import Block
from agentlogd.log.files import day_file_names, day_of
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import split_ids

# Syncs that wait at the same time share one trip to the disk.
PARALLEL_SYNCS = 8


class FileState(NamedTuple):
    inode: str  # As text, since an inode number need not fit SQLite's integers.
    length: int


class DayFiles:
    """With `read_only`, every change is left undone."""

    def __init__(self, folder: LogFolder, provider: str, read_only: bool = False) -> None:
        self.path = folder.path / provider
        self.read_only = read_only
        self._lists = folder.kept / "ids-v1" / provider
        self._deleted = folder.kept / "deleted-v1" / provider

    def on_disk(self) -> dict[str, FileState]:
        found, folder = {}, str(self.path)
        for name in day_file_names(self.path):
            try:
                info = os.stat(f"{folder}/{name}")
            except FileNotFoundError:
                continue
            found[name] = FileState(str(info.st_ino), info.st_size)
        return found

    def append(self, blocks: list[Block]) -> dict[str, FileState]:
        """Add lines, sync them and list their ids. Returns the state of each file written to."""
        if self.read_only or not blocks:
            return {}
        is_new = not self.path.exists()
        make_folder(self.path)
        states = {}
        for block in blocks:
            name = f"{block.day}.jsonl"
            states[name] = _append(f"{self.path}/{name}", block.text)
        written: list[Path | str] = [self.path, *(f"{self.path}/{name}" for name in states)]
        if is_new:
            written.append(self.path.parent)
        with ThreadPoolExecutor(PARALLEL_SYNCS) as threads:
            shares = (written[start::PARALLEL_SYNCS] for start in range(PARALLEL_SYNCS))
            list(threads.map(_sync_each, filter(None, shares)))
        for block in blocks:
            self.list_ids(block.day, block.ids)
        return states

    def end_last_line(self, name: str, length: int, keep: bool) -> None:
        """Deal with a last line that starts at `length` and has no newline: finish or cut it."""
        if self.read_only:
            return
        if keep:
            _append(f"{self.path}/{name}", b"\n")
        else:
            os.truncate(self.path / name, length)

    def listed_days(self) -> set[str]:
        return set(os.listdir(self._lists)) if self._lists.is_dir() else set()

    def listed_ids(self, day: str) -> set[bytes]:
        return set(_read_ids(self._lists / day))

    def list_ids(self, day: str, ids: Iterable[bytes]) -> None:
        """The lists are not synced: at worst, a call of a deleted day is exported once more."""
        if not self.read_only:
            _append(f"{make_folder(self._lists)}/{day}", b"".join(ids))

    def drop_lists(self) -> None:
        if not self.read_only:
            shutil.rmtree(self._lists, ignore_errors=True)

    def deleted_days(self) -> set[str]:
        """The days that were written, are gone, and have not been marked as deleted yet."""
        return self.listed_days() - set(map(day_of, day_file_names(self.path)))

    def mark_deleted(self, day: str) -> None:
        if not self.read_only:
            # A day can be deleted, get new calls, and be deleted again.
            os.rename(
                self._lists / day, make_folder(self._deleted) / f"{day}.{os.urandom(4).hex()}"
            )

    def deleted_ids(self) -> Iterator[list[bytes]]:
        for path in self._deleted.glob("*"):
            yield _read_ids(path)

    def undelete(self) -> None:
        """Let the calls of deleted days be exported again."""
        self.drop_lists()
        if not self.read_only:
            shutil.rmtree(self._deleted, ignore_errors=True)


def _sync_each(paths: list[Path | str]) -> None:
    for path in paths:
        sync(path)


def _append(path: str, data: bytes) -> FileState:
    """All of `data` is added, or none: a full disk leaves no torn line for a reader to meet."""
    descriptor = private_opener(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK)
    try:
        before = os.fstat(descriptor)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError as error:
            os.ftruncate(descriptor, before.st_size)
            error.filename = path
            raise
    finally:
        os.close(descriptor)
    return FileState(str(before.st_ino), before.st_size + len(data))


def _read_ids(path: Path) -> list[bytes]:
    try:
        return split_ids(path.read_bytes())
    except FileNotFoundError:
        return []
