"""Folders and their git repositories, found by reading `.git` and never by running git."""

import hashlib
import os
import posixpath
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

MAX_LINK_BYTES = 4096
MAX_FOLDER_LENGTH = 4096
MAX_SUBFOLDERS = 2000
GENERATED_FOLDERS = frozenset({"node_modules", "__pycache__", "target", "vendor"})


def project_hash(folder: str) -> str:
    return hashlib.sha256(folder.encode(errors="replace")).hexdigest()


def folder_name(folder: str) -> str:
    return posixpath.basename(folder.rstrip("/")) or folder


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
    """The checkout that holds `folder`; for a linked worktree, the main checkout."""
    if not os.path.isabs(folder):
        return None
    for candidate in lineage(folder):
        marker = os.path.join(candidate, ".git")
        if os.path.isdir(marker):
            return candidate
        if link := _read_link(marker):
            git_folder = os.path.normpath(os.path.join(candidate, link.removeprefix("gitdir: ")))
            common, separator, _ = git_folder.rpartition("/worktrees/")
            if not separator or "/modules/" in common:
                return candidate
            return common.removesuffix("/.git").removesuffix("/.bare").removesuffix(".git")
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
