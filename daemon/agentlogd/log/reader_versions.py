"""Which version of each reader the whole log agrees with.

A newer reader adds the calls that an older one missed, but only `--all` corrects what is there.
"""

from pathlib import Path

from msgspec import Struct

from agentlogd.core.storage import read_json, write_json
from agentlogd.log.files import day_file_names
from agentlogd.log.folder import LogFolder
from agentlogd_exporters.agent import Agent

FORMAT_VERSION = 1
FIRST_READER = 1  # Which left no note.


class _Versions(Struct):
    v: int = FORMAT_VERSION
    readers: dict[str, int] = {}


def needs_correction(folder: LogFolder, agent: Agent) -> bool:
    is_older = _load(folder).readers.get(agent.name, FIRST_READER) < agent.version
    return is_older and bool(day_file_names(folder.path / agent.name))


def note_current(folder: LogFolder, agent: Agent) -> None:
    """Call with the pass lock held."""
    versions = _load(folder)
    if versions.readers.get(agent.name, FIRST_READER) != agent.version:
        versions.readers[agent.name] = agent.version
        write_json(_file(folder), versions, durable=False)


def _file(folder: LogFolder) -> Path:
    return folder.kept / "readers.json"


def _load(folder: LogFolder) -> _Versions:
    return read_json(_file(folder), _Versions, FORMAT_VERSION) or _Versions()
