"""Which version of each reader the whole log agrees with.

A newer reader adds the calls that an older one missed, but only `--all` corrects what is there.
"""

import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentlogd.core.storage import JsonFormat
from agentlogd.log.files import day_file_names
from agentlogd.log.folder import LogFolder
from agentlogd_exporters.agent import Agent

FIRST_READER = 1  # Which left no note.


class Revision(Struct, frozen=True):
    """Of two forms of one record, that from the log with the later revision is the better."""

    reader: int = FIRST_READER
    corrected_minute: int = 0  # When `--all` last began, in minutes since 1970.


class _Versions(Struct):
    readers: dict[str, int] = {}
    corrections: dict[str, Revision] = {}


_VERSIONS = JsonFormat(_Versions, version=1, durable=False)


def needs_correction(folder: LogFolder, agent: Agent) -> bool:
    is_older = _load(folder).readers.get(agent.name, FIRST_READER) < agent.version
    return is_older and bool(day_file_names(folder.path / agent.name))


def note_current(folder: LogFolder, agent: Agent, was_corrected: bool = False) -> None:
    """Call with the pass lock held."""
    versions = _load(folder)
    if was_corrected or versions.readers.get(agent.name, FIRST_READER) != agent.version:
        versions.readers[agent.name] = agent.version
        _VERSIONS.save(_file(folder), versions)


def note_correction(folder: LogFolder, agent: Agent) -> None:
    """Call with the pass lock held, before any record is corrected."""
    versions = _load(folder)
    before = versions.corrections.get(agent.name, Revision()).corrected_minute
    minute = max(int(time.time() // 60), before + 1)
    versions.corrections[agent.name] = Revision(agent.version, minute)
    _VERSIONS.save(_file(folder), versions)


def revision_of(folder: LogFolder, provider: str) -> Revision:
    versions = _load(folder)
    last = versions.corrections.get(provider, Revision())
    return Revision(max(last.reader, versions.readers.get(provider, 0)), last.corrected_minute)


def last_correction(folder: LogFolder) -> int:
    """Changes when `--all` begins, and when it has ended."""
    with suppress(OSError):
        return _file(folder).stat().st_mtime_ns
    return 0


def _file(folder: LogFolder) -> Path:
    return folder.kept / "readers.json"


def _load(folder: LogFolder) -> _Versions:
    return _VERSIONS.load_or_empty(_file(folder))
