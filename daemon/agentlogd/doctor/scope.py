"""Where an examination looks, besides each store's default places."""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError

MAX_DEPTH = 3
MAX_FOLDERS_PER_PATH = 20_000
# Large, and never a project. On macOS, entering Library would also raise a permission dialog.
SKIPPED_FOLDERS = frozenset({"node_modules", "Library"})
# Those that the repair plan makes. Each would look like a store.
BACKUP_FOLDERS = "backup-*.??????"


@dataclass(frozen=True)
class Scope:
    config: Config
    paths: tuple[Path, ...] = ()  # Absolute.
    # Why the config file could not be used. `config` then holds the defaults.
    config_error: AgentlogdError | None = None
    # What --config and --output named, for this run or else for the service.
    config_file: Path | None = None
    output: Path | None = None
    since: str | None = None  # A `ts`, before which events are no findings.

    @property
    def program(self) -> tuple[object, ...]:
        """How a proposed command starts, so that it goes by the config that was audited."""
        return ("agentlogd", "--config", self.config_file) if self.config_file else ("agentlogd",)

    @cached_property
    def folders(self) -> list[Path]:
        """Each path and the visible folders near its top: any of them may be or hold a store."""
        return [folder for path in self.paths for folder in folders_under(path)]


def folders_under(top: Path, max_depth: int = MAX_DEPTH) -> list[Path]:
    found: list[Path] = []
    waiting = deque([(top, 0)])
    while waiting and len(found) < MAX_FOLDERS_PER_PATH:
        folder, depth = waiting.popleft()
        found.append(folder)
        if depth < max_depth:
            with suppress(OSError), os.scandir(folder) as entries:
                names = sorted(entry.name for entry in entries if _is_worth_entering(entry))
                waiting += [(folder / name, depth + 1) for name in names]
    return found


def _is_worth_entering(entry: os.DirEntry[str]) -> bool:
    is_skipped = entry.name.startswith(".") or entry.name in SKIPPED_FOLDERS
    is_backup = fnmatchcase(entry.name, BACKUP_FOLDERS)
    return not (is_skipped or is_backup) and entry.is_dir(follow_symlinks=False)


def existing(candidates: Iterable[Path]) -> list[Path]:
    """Those that exist, each once however many links lead to it."""
    distinct: dict[str, Path] = {}
    for path in filter(os.path.exists, candidates):
        distinct.setdefault(os.path.realpath(path), path)
    return list(distinct.values())
