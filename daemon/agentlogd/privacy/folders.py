"""Whether a folder is excluded, however its name is spelled."""

import enum
import glob
import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property

from agentlogd.core import projects
from agentlogd.privacy.forgotten import Forgotten

DENIED = "access to a session's folder is denied, and it may be part of an excluded project"


class Verdict(enum.Enum):
    ALLOWED = enum.auto()
    BARRED = enum.auto()  # Excluded or forgotten.
    UNKNOWN = enum.auto()  # It might be either, so it is not stored for now.


class ExcludedFolders:
    def __init__(self, entries: list[str], forgotten: Forgotten) -> None:
        self._entries = entries
        self._forgotten = forgotten
        self._verdicts: dict[str, Verdict] = {}

    def verdict(self, folder: str) -> Verdict:
        """Unknown if the folder may not be looked into: it could be a link, or a worktree."""
        if not (self._entries or self._forgotten.projects):
            return Verdict.ALLOWED
        if folder not in self._verdicts:
            if any(map(self._matches, _enclosing_folders(folder))):
                self._verdicts[folder] = Verdict.BARRED
            else:
                self._verdicts[folder] = Verdict.UNKNOWN if _is_denied(folder) else Verdict.ALLOWED
        return self._verdicts[folder]

    def has_hash(self, project_hash: str) -> bool:
        return self._forgotten.has_project(project_hash) or project_hash in self._hashes

    @cached_property
    def known(self) -> list[str]:
        """Excluded folders that can be named, for agents that store only a hash of theirs."""
        found = [*dict.fromkeys(name for names in self._folders.values() for name in names)]
        found += [entry for entry in self._entries if os.path.isabs(entry) and entry not in found]
        parents = filter(self._matches, dict.fromkeys(map(os.path.dirname, found)))
        return [*projects.with_subfolders(found), *parents]

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """What each entry matches on this disk. Agents store real paths, so links are followed."""
        found = {}
        for entry in filter(os.path.isabs, self._entries):
            names = _found(entry)
            found[entry] = [*dict.fromkeys([*names, *map(os.path.realpath, names)])]
        return found

    @cached_property
    def _hashes(self) -> set[str]:
        return set(map(projects.project_hash, self.known))

    @cached_property
    def _patterns(self) -> dict[str, str]:
        """Each with its folded form."""
        entries = [*self._entries, *map(os.path.realpath, self._folders)]
        patterns = [form for entry in entries for form in _forms(entry)]
        patterns += [glob.escape(name) for names in self._folders.values() for name in names]
        return {pattern: _folded(pattern) for pattern in patterns}

    def _matches(self, folder: str) -> bool:
        if self._forgotten.has_project(projects.project_hash(folder)):
            return True
        folded = _folded(folder)
        return any(
            _fits(folded, folded_pattern)
            and (_fits(folder, pattern) or not _are_told_apart(folder, pattern))
            for pattern, folded_pattern in self._patterns.items()
        )


def entries_without_folder(entries: list[str]) -> list[str]:
    """Such an entry may be misspelt. One that starts with `*` cannot be checked."""
    return [
        entry
        for entry in filter(os.path.isabs, entries)
        if not (_found(entry) or _is_denied(entry) or os.path.isdir(entry.removesuffix("/*")))
    ]


def _found(entry: str) -> list[str]:
    return [name for form in _forms(entry) for name in glob.glob(form, include_hidden=True)]


def _enclosing_folders(folder: str) -> Iterator[str]:
    """The folder and its parents under each name, and those of its main checkout."""
    names = [folder, projects.as_posix(folder)]
    if os.path.isabs(names[-1]) and "\0" not in folder:
        names.append(os.path.realpath(names[-1][: projects.MAX_FOLDER_LENGTH]))
    for main in filter(None, map(projects.repository_of, {*names})):
        names += [main, os.path.realpath(main)]
    for name in dict.fromkeys(names):
        yield from projects.lineage(name)


def _forms(entry: str) -> set[str]:
    """Brackets may be a pattern's, or part of a name."""
    return {entry, entry.replace("[", "[[]")}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def _fits(folder: str, pattern: str) -> bool:
    # With the slash, `~/private/*` and `*/private/` take in that folder itself.
    return fnmatchcase(folder, pattern) or fnmatchcase(f"{folder}/", pattern)


def _are_told_apart(folder: str, pattern: str) -> bool:
    """Whether the disk shows that two spellings are two folders. A Mac's never does."""
    with suppress(OSError, ValueError):
        return not os.path.samefile(folder, pattern.removesuffix("/*"))
    return False


def _is_denied(folder: str) -> bool:
    if not os.path.isabs(folder := projects.as_posix(folder)):
        return False
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.scandir(folder).close()
        for candidate in projects.lineage(folder):
            if os.path.isfile(link := f"{candidate}/.git"):
                open(link, "rb").close()
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return False
