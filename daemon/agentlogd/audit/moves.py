"""What git's history says became of a missing path."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from agentlogd.audit.places import is_missing
from agentlogd.core.git import run_git
from agentlogd.core.projects import is_within

MAX_RENAMES = 10
MAX_PATH_CHARACTERS = 1024
# Paths from a log are never patterns, and a partial clone must not go online for its history.
GIT_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1"}
LIST_CHANGES = ("-z", "--relative", "--name-status")


@dataclass(frozen=True)
class Move:
    commit: str
    date: str
    renamed_to: str | None  # None if it was deleted.
    is_folder: bool


def trace_moves(repository: Path, paths: Iterable[str]) -> dict[str, Move]:
    """The last that happened to each path, through any renames. Raises GitError."""
    moves: dict[str, Move] = {}
    names = {path: path for path in paths if path.isprintable() and len(path) < MAX_PATH_CHARACTERS}
    for _ in range(MAX_RENAMES):
        found = _last_moves(repository, set(names.values())) if names else {}
        latest = {path: found[name] for path, name in names.items() if name in found}
        moves |= latest
        names = {
            path: move.renamed_to
            for path, move in latest.items()
            if move.renamed_to and is_missing(str(repository / move.renamed_to))
        }
    return moves


def _last_moves(repository: Path, paths: set[str]) -> dict[str, Move]:
    # Looking for renames in all of history is slow. So find the commits that removed these paths,
    # and look for renames only in those.
    @cache
    def renames_in(commit: str) -> dict[str, str]:
        words = _git(repository, "diff-tree", "-r", "-M", "--diff-filter=R", *LIST_CHANGES, commit)
        return dict(zip(words[2::3], words[3::3], strict=False))

    only_removals = ("--no-renames", "--no-follow", "--no-show-signature", "--diff-filter=D")
    log = ("log", *only_removals, *LIST_CHANGES, "--format=%H %cs", "--", *sorted(paths))
    words = iter(_git(repository, *log))
    moves: dict[str, Move] = {}
    commit = date = ""
    for word in words:
        if word.strip() != "D":
            commit, _, date = word.strip().partition(" ")
            continue
        removed = next(words, "")
        for path in [path for path in paths - moves.keys() if is_within(removed, path)]:
            new_name = _new_name(path, renames_in(commit))
            moves[path] = Move(commit[:12], date, new_name, is_folder=removed != path)
    return moves


def _new_name(path: str, renames: dict[str, str]) -> str | None:
    """A folder went where its files went."""
    for old, new in renames.items():
        if is_within(old, path) and new.endswith(rest := old[len(path) :]):
            return new.removesuffix(rest)
    return None


def _git(repository: Path, *words: str) -> list[str]:
    """No output for a folder without a history."""
    done = run_git(repository, *words, check=False, variables=GIT_VARIABLES)
    return os.fsdecode(done.stdout).split("\0")
