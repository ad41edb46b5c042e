"""Choosing the logs to audit, and streaming their calls."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from agentlogd.audit.places import Place, Repository
from agentlogd.core import projects
from agentlogd.core.privacy import Privacy
from agentlogd.export.log import RECORD_VERSION, day_files, is_blank, parse_line, read_lines
from agentlogd_exporters.events import Origin

MAX_REMEMBERED_PLACES = 10_000


class Call(msgspec.Struct, gc=False):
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


_DECODER = msgspec.json.Decoder(Call)
_FIELD_TYPES = {spec.name: spec.type for spec in msgspec.structs.fields(Call)}


@dataclass(frozen=True)
class Log:
    """A folder with a subfolder for each provider."""

    folder: Path
    # Whether it holds the calls of other repositories too, which are then left out.
    is_shared: bool = False
    remote_host: str | None = None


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

    def files(self, provider: str, damage: Damage) -> list[tuple[Log, Path]]:
        found = []
        for log in self.logs:
            try:
                found += [(log, path) for path in day_files(log.folder, provider, "session")]
            except OSError as error:
                damage.unreadable[log.folder / provider] = error.strerror or str(error)
        return found

    def calls(
        self, log: Log, path: Path, seen: set[int], damage: Damage
    ) -> Iterator[tuple[Call, Place]]:
        """The finished calls of one file. Of several logs, each record id counts once."""
        places: dict[tuple[str, ...], Place | None] = {}
        has_copies = len(self.logs) > 1
        for call in _read_calls(path, damage):
            key = call.session_id, call.cwd, call.host, call.repo, call.workdir, call.project_hash
            if (place := places.get(key)) is None:
                if key in places:
                    continue
                if len(places) > MAX_REMEMBERED_PLACES:
                    places.clear()
                if (place := places.setdefault(key, self._place(call, log))) is None:
                    continue
            if has_copies and call.id:
                if (number := hash(call.id)) in seen:  # A third of the memory of the text.
                    continue
                seen.add(number)
            yield call, place

    def _place(self, call: Call, log: Log) -> Place | None:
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
        place = Place(repository, folder or str(repository.root), checkout, is_local)
        if call.workdir:
            place.folder = place.absolute(call.workdir)
        return place


def _checkout_in(folder: str, name: str) -> str | None:
    """The root of a checkout that is known only by its name. A worktree has another name."""
    named = (path for path in projects.lineage(folder) if projects.folder_name(path) == name)
    # A package is often named like its repository, so the outermost folder wins.
    return min(named, key=len, default=folder) if folder else None


def _in_lost_worktree(call: Call) -> bool:
    """Once git has pruned a worktree, only the record still knows whose it was."""
    return bool(call.cwd) and call.repo not in call.cwd.split("/") and not os.path.exists(call.cwd)


def _read_calls(path: Path, damage: Damage) -> Iterator[Call]:
    decode = _DECODER.decode
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "not a regular file")
        for line in read_lines(path, strict=True):
            try:
                call: Call | None = decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                call = None
            if call is None or call.v > RECORD_VERSION:
                call = _decode_leniently(line, path)
            if call is None:
                damage.bad_lines[path] += not is_blank(line)
            elif call.hook == "post":
                yield call
    except OSError as error:
        damage.unreadable[path] = error.strerror or str(error)


def _decode_leniently(line: bytes, path: Path) -> Call | None:
    """A value of the wrong type counts as absent. Raises NewerFormatError."""
    record = parse_line(line, path) or {}
    values = {key: value for key, value in record.items() if type(value) is _FIELD_TYPES.get(key)}
    return Call(**values) if "hook" in values else None
