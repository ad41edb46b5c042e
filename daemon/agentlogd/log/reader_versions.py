"""Which version of each reader the whole log agrees with.

A newer reader adds the calls that an older one missed, but only `--all` corrects what is there.
"""

from pathlib import Path

from msgspec import Struct

from agentlogd.core.storage import JsonFormat
from agentlogd.log.files import day_file_names
from agentlogd.log.folder import LogFolder
from agentlogd_exporters.agent import Agent

FIRST_READER = 1  # Which left no note.


class _Versions(Struct):
    readers: dict[str, int] = {}


_VERSIONS = JsonFormat(_Versions, version=1, durable=False)


def needs_correction(folder: LogFolder, agent: Agent) -> bool:
    is_older = _load(folder).readers.get(agent.name, FIRST_READER) < agent.version
    return is_older and bool(day_file_names(folder.path / agent.name))


def note_current(folder: LogFolder, agent: Agent) -> None:
    """Call with the pass lock held."""
    versions = _load(folder)
    if versions.readers.get(agent.name, FIRST_READER) != agent.version:
        versions.readers[agent.name] = agent.version
        _VERSIONS.save(_file(folder), versions)


def _file(folder: LogFolder) -> Path:
    return folder.kept / "readers.json"


def _load(folder: LogFolder) -> _Versions:
    return _VERSIONS.load_or_empty(_file(folder))
