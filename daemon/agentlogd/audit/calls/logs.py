"""Choosing the logs to audit, and streaming their calls."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import msgspec

from agentlogd.audit.repository.paths import Repository, WorkingFolder
from agentlogd.core import projects
from agentlogd.log.files import day_files, is_blank, parse_line, read_lines
from agentlogd.log.record import RECORD_VERSION
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.events import Origin

PART_BYTES = 16 << 20


class AuditedCall(msgspec.Struct, gc=False):
    """The keys of a record that the audit looks at. Decoding no others makes it twice as fast."""

    hook: str
    v: int = RECORD_VERSION
    id: str = ""  # Old lines have none.
    ts: str = ""
    tool: str = ""
    tool_status: str = ""
    tool_call_id: str = ""
    session_id: str = ""
    parent_session_id: str = ""
    host: str = ""
    repo: str = ""
    project: str = ""
    project_hash: str = ""
    cwd: str = ""
    workdir: str = ""
    cmd: str = ""
    cmd_truncated: bool = False
    file: str = ""
    error: str = ""
    codex_tool: str = ""
    hermes_tool: str = ""
    memory_action: str = ""
    skill_action: str = ""


_DECODER = msgspec.json.Decoder(AuditedCall)
_FIELD_TYPES = {spec.name: spec.type for spec in msgspec.structs.fields(AuditedCall)}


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
                        parts += _parts_of(log, path)
        return parts

    def calls(
        self, part: Part, seen: set[int] | None, damage: Damage
    ) -> Iterator[tuple[AuditedCall, WorkingFolder]]:
        """The finished calls of one part. With `seen`, each record id counts once."""
        places: dict[tuple[str, ...], WorkingFolder | None] = {}
        decode = _DECODER.decode
        with _noting(damage, part.path):
            for line in _lines_of(part):
                try:
                    call: AuditedCall | None = decode(line)
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    call = None
                if call is None or call.v > RECORD_VERSION:
                    call = _decode_leniently(line, part.path, damage)
                if call is None or call.hook != "post":
                    continue
                key = call.session_id, call.cwd, call.host, call.repo, call.workdir
                if (place := places.get(key)) is None and key not in places:
                    place = places[key] = self._place(call, part.log)
                if place and (seen is None or not call.id or _is_new(call.id, seen)):
                    yield call, place

    def _place(self, call: AuditedCall, log: Log) -> WorkingFolder | None:
        """None for a call that is not to be counted."""
        parent, folder_hash = call.parent_session_id or None, call.project_hash or None
        origin = Origin(call.session_id, call.cwd or None, None, parent, False, folder_hash)
        if self.privacy.excludes(origin):
            return None
        repository = self.repository
        folder = call.cwd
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


def _in_lost_worktree(call: AuditedCall) -> bool:
    """Once git has pruned a worktree, only the record still knows whose it was."""
    return bool(call.cwd) and call.repo not in call.cwd.split("/") and not os.path.exists(call.cwd)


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


def _parts_of(log: Log, path: Path) -> list[Part]:
    size = path.stat().st_size
    if not path.is_file():
        raise OSError(0, "not a regular file")
    starts = [0] if path.suffix == ".gz" or not size else range(0, size, PART_BYTES)
    return [Part(log, path, start, end) for start, end in pairwise([*starts, size])]


def _lines_of(part: Part) -> Iterator[bytes]:
    position = max(part.start - 1, 0)
    lines = read_lines(part.path, position, strict=True)
    if part.start:
        position += len(next(lines, b""))  # That line began in the part before.
    end = math.inf if part.path.suffix == ".gz" else part.end
    for line in lines:
        if position >= end:
            return
        position += len(line)
        yield line


def _decode_leniently(line: bytes, path: Path, damage: Damage) -> AuditedCall | None:
    """A value of the wrong type counts as absent. Raises NewerFormatError."""
    record = parse_line(line, path) or {}
    values = {key: value for key, value in record.items() if type(value) is _FIELD_TYPES.get(key)}
    if "hook" in values:
        return AuditedCall(**values)
    if not is_blank(line):
        damage.bad_lines[path] += 1
    return None
