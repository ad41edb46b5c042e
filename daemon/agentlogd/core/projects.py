"""Folders and their git repositories, found by reading `.git` and never by running git."""

import hashlib
import os
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentlogd.core import paths
from agentlogd.core.storage import mask, write_file

MAX_LINK_BYTES = 4096
MAX_FOLDER_LENGTH = 4096
MAX_NAME_LENGTH = 255
MAX_SUBFOLDERS = 2000
GENERATED_FOLDERS = frozenset({"node_modules", "__pycache__", "target", "vendor"})

_WINDOWS_PATH = re.compile(
    r"(?:\\\\\?\\|/)?(?P<drive>[a-z]):(?=[\\/])|\\\\wsl(?:\$|\.localhost)\\[^\\]+|\\(?=\\)", re.I
)
# Where tools put a repository's worktrees. The home is no repository, though it has such folders.
_USUAL_WORKTREE = re.compile(r"(.*[^/])(?:/\.claude/worktrees|/?\.worktrees)/[^/]+", re.DOTALL)
_HOME = re.compile(r"/root|(?:/mnt/\w)?/(?:home|Users)/[^/]+")


def project_hash(folder: str) -> str:
    return hashlib.sha256(folder.encode(errors="replace")).hexdigest()


def as_posix(folder: str) -> str:
    """A Windows path as WSL sees it. Any other path stays as it is."""
    if (start := _WINDOWS_PATH.match(folder)) is None:
        return folder
    mount = f"/mnt/{start['drive'].lower()}" if start["drive"] else ""
    return mount + folder[start.end() :].replace("\\", "/")


def folder_name(folder: str) -> str:
    return posixpath.basename(as_posix(folder).rstrip("/")) or folder


def lineage(folder: str) -> Iterator[str]:
    """The folder, then each of its parents."""
    folder = posixpath.normpath(folder[:MAX_FOLDER_LENGTH])
    while True:
        yield folder
        if (parent := posixpath.dirname(folder)) in (folder, ""):
            return
        folder = parent


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def repository_of(folder: str) -> str | None:
    """The checkout that holds `folder`; for a worktree, even a removed one, the main checkout."""
    return _checkouts_of(folder)[1]


def in_main_checkout(path: str) -> str:
    """For a path in a worktree, even a removed one, the same path in the main checkout."""
    checkout, main = _checkouts_of(path)
    if not checkout or checkout == main:
        return path
    return f"{main}{posixpath.normpath(as_posix(path))[len(checkout) :]}"


def repository_path(path: str) -> str:
    """`shop/src/cart.py` wherever `shop` is checked out, so that hosts agree on it."""
    path = in_main_checkout(path)
    repository = repository_of(path)
    if not (repository and is_within(path, repository)):
        return path
    return folder_name(repository) + path.removeprefix(repository)


def remember_worktree(folder: str) -> None:
    """If `folder` is in a worktree, note whose that is: git forgets it when it is removed."""
    checkout, main = _checkouts_of(folder)
    if checkout and main and checkout != main and _remembered_repository(checkout) != main:
        with suppress(OSError):
            write_file(_note_on(checkout), mask(os.fsencode(main), checkout), durable=False)


def _checkouts_of(folder: str) -> tuple[str, str] | tuple[None, None]:
    """The checkout that holds `folder`, and its main checkout."""
    if os.path.isabs(folder := as_posix(folder)):
        for candidate in lineage(folder):
            if main := _main_checkout(candidate):
                return candidate, main
    return None, None


def _main_checkout(top: str) -> str | None:
    """None unless `top` is, or was, the top of a checkout."""
    if not os.path.exists(top):
        return _remembered_repository(top) or _by_usual_place(top) or _listing_neighbour(top)
    if os.path.exists(f"{top}/.git/HEAD"):
        return top
    if link := _read_link(f"{top}/.git"):
        git_folder = os.path.join(top, as_posix(link.removeprefix("gitdir: ")))
        common, separator, _ = os.path.normpath(git_folder).rpartition("/worktrees/")
        if not separator or "/modules/" in common:
            return top
        return common.removesuffix("/.git").removesuffix("/.bare").removesuffix(".git")
    return _by_usual_place(top)


def _by_usual_place(worktree: str) -> str | None:
    if match := "worktrees/" in worktree and _USUAL_WORKTREE.fullmatch(worktree):
        return None if _HOME.fullmatch(match[1]) or match[1] == str(Path.home()) else match[1]
    return None


def _listing_neighbour(worktree: str) -> str | None:
    """`shop` for `shop-fix`, if that was deleted behind git's back and is still listed there."""
    parent, name = posixpath.split(worktree)
    for sign in re.finditer(r"(?<=.)[-_.]", name[:MAX_NAME_LENGTH]):
        neighbour = posixpath.join(parent, name[: sign.start()])
        if os.path.isdir(neighbour) and worktree in worktrees_of(neighbour):
            return neighbour
    return None


def _note_on(worktree: str) -> Path:
    """Neither its name nor its content can be read without the worktree's path."""
    name = hashlib.blake2b(worktree.encode(errors="replace"), digest_size=12).hexdigest()
    return paths.data_folder() / "worktrees-v1" / name


def _remembered_repository(worktree: str) -> str | None:
    try:
        return os.fsdecode(mask(_note_on(worktree).read_bytes(), worktree)) or None
    except OSError:
        return None


def worktrees_of(repository: str) -> list[str]:
    """The linked worktrees that git remembers, whether or not they still exist."""
    notes = Path(repository, ".git/worktrees").glob("*/gitdir")
    return [
        os.path.dirname(os.path.normpath(note.parent / link))
        for note in notes
        if (link := _read_link(str(note)))
    ]


def with_subfolders(folders: Iterable[str]) -> list[str]:
    """The folders and the nearest of their subfolders: places where a session may have begun."""
    found = list(folders)
    waiting = deque(found)
    limit = len(found) + MAX_SUBFOLDERS
    while waiting and len(found) < limit:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            children = [
                entry.path
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                and not entry.name.startswith(".")
                and entry.name not in GENERATED_FOLDERS
            ]
            found += children
            waiting += children
    return found[:limit]


def _read_link(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(MAX_LINK_BYTES)).strip()
    except OSError:
        return None
