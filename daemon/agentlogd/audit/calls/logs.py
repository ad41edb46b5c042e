"""Choosing the logs to audit, and streaming their calls."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import cast

from msgspec import defstruct

from agentlogd.audit.repository.paths import Repository, WorkingFolder
from agentlogd.core import projects
from agentlogd.log.files import day_files, decode_records, read_part
from agentlogd.log.record import CallRecord
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters import load_agent

PART_BYTES = 16 << 20


@cache
def _call_type(provider: str) -> type[CallRecord]:
    """With the keys of this agent alone that the audit counts."""
    keys = dict.fromkeys((f"{provider}_tool", *load_agent(provider).counted_keys))
    fields = [(key, str, "") for key in keys]
    return cast(type[CallRecord], defstruct(provider, fields, bases=(CallRecord,), gc=False))


@dataclass(frozen=True)
class Log:
    """A folder with a subfolder for each provider."""

    folder: Path
    # Whether it holds the calls of other repositories too, which are then left out.
    is_shared: bool = False
    remote_host: str | None = None


@dataclass(frozen=True)
class Part:
    """The lines of a day file that start from `start` up to `end`."""

    log: Log
    provider: str
    path: Path
    start: int
    end: int


@dataclass
class Damage:
    bad_lines: Counter[Path] = field(default_factory=Counter)
    unreadable: dict[Path, str] = field(default_factory=dict)


@dataclass
class Reader:
    repository: Repository
    logs: list[Log]
    privacy: Privacy
    host: str

    def parts(self, provider: str, damage: Damage) -> list[Part]:
        parts: list[Part] = []
        for log in self.logs:
            with _noting(damage, log.folder / provider):
                for path in day_files(log.folder, provider, "session"):
                    with _noting(damage, path):
                        parts += _parts_of(log, provider, path)
        return parts

    def calls(
        self, part: Part, seen: set[int] | None, damage: Damage
    ) -> Iterator[tuple[CallRecord, WorkingFolder]]:
        """The finished calls of one part. With `seen`, each record id counts once."""
        places: dict[tuple[str | None, ...], WorkingFolder | None] = {}
        call_type = _call_type(part.provider)
        with _noting(damage, part.path):
            for block in read_part(part.path, part.start, part.end):
                calls, bad_lines = decode_records(block, part.path, call_type)
                if bad_lines:
                    damage.bad_lines[part.path] += bad_lines
                for call in calls:
                    if call.hook != "post":
                        continue
                    key = call.session_id, call.cwd, call.host, call.repo, call.workdir
                    if (place := places.get(key)) is None and key not in places:
                        place = places[key] = self._place(call, part.log)
                    if place and (seen is None or not call.id or _is_new(call.id, seen)):
                        yield call, place

    def _place(self, call: CallRecord, log: Log) -> WorkingFolder | None:
        """None for a call that is not to be counted."""
        if self.privacy.excludes(call.origin):
            return None
        repository = self.repository
        folder = call.cwd or ""
        if call.id and call.project_hash and not folder:
            folder = repository.folders_by_hash.get(call.project_hash, "")
        is_known = bool(folder and repository.checkout_of(folder))
        is_local = not log.remote_host and (is_known or call.host in ("", self.host))
        checkout = None
        if not is_known and call.repo == repository.name:
            checkout = _checkout_in(folder, repository.name)
        if log.is_shared and not is_known:
            is_ours = call.repo == repository.name and (not is_local or _in_lost_worktree(call))
            if not is_ours:
                return None
        place = WorkingFolder(repository, folder or str(repository.root), checkout, is_local)
        if call.workdir:
            place.folder = place.absolute(call.workdir)
        return place


def _checkout_in(folder: str, name: str) -> str | None:
    """The root of a checkout that is known only by its name. A worktree has another name."""
    named = (path for path in projects.lineage(folder) if projects.folder_name(path) == name)
    # A package is often named like its repository, so the outermost folder wins.
    return min(named, key=len, default=folder) if folder else None


def _in_lost_worktree(call: CallRecord) -> bool:
    """Once git has pruned a worktree, only the record still knows whose it was."""
    return bool(call.cwd and call.repo not in call.cwd.split("/") and not os.path.exists(call.cwd))


def _is_new(record_id: str, seen: set[int]) -> bool:
    size = len(seen)
    seen.add(hash(record_id))  # Half the memory of the text.
    return len(seen) > size


@contextmanager
def _noting(damage: Damage, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        damage.unreadable[path] = error.strerror or str(error)


def _parts_of(log: Log, provider: str, path: Path) -> list[Part]:
    size = path.stat().st_size
    if not path.is_file():
        raise OSError(0, "not a regular file")
    starts = [0] if path.suffix == ".gz" or not size else range(0, size, PART_BYTES)
    return [Part(log, provider, path, start, end) for start, end in pairwise([*starts, size])]
