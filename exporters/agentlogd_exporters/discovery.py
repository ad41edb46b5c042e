"""Finding an agent's sources under a root.

Paths are strings here: a sweep visits tens of thousands, and `pathlib` would triple its cost.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

NOTHING = r"(?!)"
DATABASE_SUFFIX = ".db"  # What marks a database where nothing is declared.
WAL_SUFFIX = "-wal"
DESKTOP_LITTER = frozenset({".DS_Store", "Thumbs.db", ".directory"})

# The device and inode of each folder on the way down.
Lineage = tuple[tuple[int, int], ...]

_stamped_numbers = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


@dataclass(frozen=True)
class Layout:
    """An agent's files, as regular expressions for whole paths relative to its root."""

    # Folders to enter. Each parent of a source must match too.
    folders: str
    # Files that the reader reads. They are archived.
    sources: str
    # Folders in which anything else, unless `ignored`, hints at a change of format.
    session_folders: str
    # Files that are archived because other tools need them beside the sources.
    sidecars: str = NOTHING
    # Folders that hold only sidecars, so that only the archive enters them.
    sidecar_folders: str = NOTHING
    # Files and folders that are known, and neither read nor archived.
    ignored: str = NOTHING
    # The sources that are SQLite databases. Their commits show in the WAL beside them, and the
    # archive takes them only through a capture.
    databases: str = rf".*+(?<={re.escape(DATABASE_SUFFIX)})"
    # The other sources that all sessions share. They too are archived through a capture, so that
    # one session can be left out.
    shared: str = NOTHING

    def is_captured(self, relative_path: str) -> bool:
        return _matcher(self.databases, self.shared).fullmatch(relative_path) is not None

    def is_database(self, relative_path: str) -> bool:
        """Of a source."""
        return _matcher(self.databases).fullmatch(relative_path) is not None


class Source(Struct, frozen=True, gc=False):
    root: str
    path: str
    size: int
    modified_at: float
    # Differs whenever the content may have changed.
    stamp: str
    is_database: bool = False

    @property
    def relative_path(self) -> str:
        return self.path[len(self.root) + 1 :]


class FolderStamp(NamedTuple):
    """Differs whenever a name in the folder may have come or gone."""

    inode: int
    modified_at: float


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    sidecars: list[Source] = field(default_factory=list)
    folders: dict[str, FolderStamp] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)  # By folder, a hash of those in it.
    missing: list[str] = field(default_factory=list)  # Such as a root, or the target of a link.
    unknown: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # Path to reason.

    @cached_property
    def sources_by_folder(self) -> dict[str, list[Source]]:
        """Of a finished listing. Databases are under "", so that no folder vouches for them."""
        groups = defaultdict(list)
        for source in self.sources:
            groups["" if source.is_database else source.path.rpartition("/")[0]].append(source)
        return groups


def stat_source(root: str, path: str, is_database: bool | None = None) -> Source:
    """Describe a file as it is now. Raises OSError."""
    if is_database is None:
        is_database = path.endswith(DATABASE_SUFFIX)
    return _source(root, path, os.stat(path), is_database)


def folder_stamp(path: str) -> FolderStamp | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return FolderStamp(info.st_ino, info.st_mtime) if stat.S_ISDIR(info.st_mode) else None


def _file_stamp(info: os.stat_result) -> str:
    # Quicker than spelling out four large numbers. The hash of numbers is the same in every run.
    return hex(hash(_stamped_numbers(info)))


def _source(root: str, path: str, info: os.stat_result, is_database: bool) -> Source:
    stamp, modified_at = _file_stamp(info), info.st_mtime
    if is_database:
        # A commit changes only the WAL. Its ctime is left out, since readers change that too.
        with suppress(OSError):
            wal = os.stat(path + WAL_SUFFIX)
            stamp += f":{wal.st_size}:{wal.st_mtime_ns}"
            modified_at = max(modified_at, wal.st_mtime)
    return Source(root, path, info.st_size, modified_at, stamp, is_database)


def discover(layout: Layout, root: str, *, sidecars: bool = False) -> Listing:
    """List everything of the agent's under `root`. A root that does not exist is empty."""
    try:
        os.stat(root)
    except FileNotFoundError:  # An agent that is not installed is spared compiling its layout.
        return Listing(missing=[root])
    except OSError:
        pass  # The walk reports it.
    walk = _Walk(layout, root, sidecars, {})
    walk.enter(root, ())
    return walk.listing


def discover_path(
    layout: Layout, root: str, path: str, known_folders: Mapping[str, FolderStamp]
) -> Listing:
    """List what one path under `root` is or holds, leaving out folders that have not changed."""
    walk = _Walk(layout, root, False, known_folders)
    if path.endswith(WAL_SUFFIX) and layout.is_database(path[len(root) + 1 : -len(WAL_SUFFIX)]):
        path = path.removesuffix(WAL_SUFFIX)
    if path == root:
        walk.enter(root, ())
    else:
        walk.visit(path, path, None, in_session_folder=False, above=())
    return walk.listing


def still_holds(listing: Listing, quiet_folders: Container[str] = ()) -> bool:
    """Whether a new listing would be the same, in two thirds of the time that making one takes.

    The caller vouches that no file in `quiet_folders` was made or written to.
    """
    if listing.unreadable or any(map(os.path.exists, listing.missing)):
        return False
    try:
        for folder, stamp in listing.folders.items():
            if folder_stamp(folder) != stamp:
                return False
            if (
                folder not in quiet_folders
                and hash((*os.listdir(folder),)) != listing.names[folder]
            ):
                return False
        return all(
            source.stamp == _file_stamp(os.stat(source.path))
            or (source.is_database and source == stat_source(source.root, source.path, True))
            for folder, sources in listing.sources_by_folder.items()
            if folder not in quiet_folders
            for source in sources
        )
    except OSError:
        return False


@cache
def _matcher(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.DOTALL)


class _Walk:
    def __init__(
        self, layout: Layout, root: str, sidecars: bool, known_folders: Mapping[str, FolderStamp]
    ) -> None:
        self.known_folders = known_folders
        self.root = root
        self.prefix_length = len(root) + 1
        self.listing = Listing()
        self.sources = _matcher(layout.sources)
        self.databases = _matcher(layout.databases)
        self.sidecars = _matcher(layout.sidecars if sidecars else NOTHING)
        self.folders = _matcher(layout.folders, layout.sidecar_folders if sidecars else NOTHING)
        self.session_folders = _matcher(layout.session_folders)
        self.known = _matcher(layout.ignored, layout.sidecars, layout.sidecar_folders)

    def enter(self, folder: str, above: Lineage) -> None:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            self.failed(folder, error)
            return
        try:
            self.list_folder(folder, descriptor, above)
        except OSError as error:
            self.failed(folder, error)
        finally:
            os.close(descriptor)

    def list_folder(self, folder: str, descriptor: int, above: Lineage) -> None:
        info = os.fstat(descriptor)
        if (identity := (info.st_dev, info.st_ino)) in above:
            self.listing.unreadable[folder] = "a symbolic link leads back to a parent folder"
            return
        stamp = FolderStamp(info.st_ino, info.st_mtime)
        if above and self.known_folders.get(folder) == stamp:
            return
        self.listing.folders[folder] = stamp
        in_session_folder = bool(self.session_folders.fullmatch(folder[self.prefix_length :]))
        above = (*above, identity)
        names = os.listdir(descriptor)
        self.listing.names[folder] = hash((*names,))
        for name in names:
            self.visit(f"{folder}/{name}", name, descriptor, in_session_folder, above)

    def visit(
        self, path: str, name: str, parent: int | None, in_session_folder: bool, above: Lineage
    ) -> None:
        """`name` is relative to the open folder `parent`, which is quicker than a whole path."""
        relative = path[self.prefix_length :]
        found, is_database = None, False
        if self.sources.fullmatch(relative):
            found = self.listing.sources
            is_database = self.databases.fullmatch(relative) is not None
        elif self.sidecars.fullmatch(relative):
            found = self.listing.sidecars
        elif not self.folders.fullmatch(relative) and (
            not in_session_folder or self.known.fullmatch(relative)
        ):
            return
        try:
            info = os.stat(name, dir_fd=parent)
        except OSError as error:
            self.failed(path, error)
            return
        if stat.S_ISREG(info.st_mode):
            if found is not None:
                found.append(_source(self.root, path, info, is_database))
            elif in_session_folder and not self.is_known(relative):
                self.listing.unknown.append(path)
        elif not stat.S_ISDIR(info.st_mode):
            self.listing.unreadable[path] = "not a regular file"
        elif self.folders.fullmatch(relative) or (info.st_dev, info.st_ino) in above:
            self.enter(path, above)
        elif in_session_folder:
            self.listing.unknown.append(path)

    def is_known(self, relative: str) -> bool:
        return os.path.basename(relative) in DESKTOP_LITTER or bool(self.known.fullmatch(relative))

    def failed(self, path: str, error: OSError) -> None:
        if isinstance(error, FileNotFoundError):  # Agents delete files all the time.
            self.listing.missing.append(path)
        else:
            self.listing.unreadable[path] = error.strerror or type(error).__name__
