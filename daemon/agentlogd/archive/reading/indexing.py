"""Indexing what only the archive has: the other hosts' sessions, and this host's own past."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path

from agentlogd import history
from agentlogd.archive import layout
from agentlogd.archive.git.clone import archive_lock
from agentlogd.archive.reading.agent_files import MirroredRoot, mirrored_roots
from agentlogd.core.config import Config
from agentlogd.core.errors import LockedError
from agentlogd.core.storage import make_folder
from agentlogd.core.tasks import TaskResult

STAGE = ".git/agentlogd/native"


def index_other_hosts(config: Config) -> TaskResult:
    """Index what is new of the other hosts. Raises AgentlogdError if the index cannot be used.

    If a sync holds the archive, this does nothing: the sync ends by doing the same.
    """
    if not layout.host_folders(config):
        return TaskResult()
    try:
        with archive_lock():
            return index_under_lock(config)
    except LockedError:
        return TaskResult(warnings=["the archive is busy, so other hosts may be behind"])


def index_clone(config: Config) -> TaskResult:
    """Index this host and the others, unless the user has turned the index off."""
    if not config.index.enabled:
        return TaskResult()
    own = history.update_index(config)
    return TaskResult(warnings=own.warnings + index_under_lock(config).warnings)


def index_under_lock(config: Config) -> TaskResult:
    result = TaskResult()
    for host, folder in layout.other_hosts(config).items():
        transcripts = _transcripts(config, mirrored_roots(folder))
        indexed = history.index_other_host(config, host, folder / layout.LOG, transcripts)
        result.warnings += indexed.warnings
    return result


def index_own_host(config: Config) -> TaskResult:
    """Give the index what the archive has of this host, which it has lost or never had."""
    if not (folder := layout.host_folders(config).get(config.host or "")):
        return TaskResult()
    with archive_lock():
        transcripts = _transcripts(config, mirrored_roots(folder))
        return history.index_own_archive(config, folder / layout.LOG, transcripts)


def _transcripts(config: Config, roots: Iterable[MirroredRoot]) -> Iterator[history.Transcripts]:
    for root in roots:
        yield history.Transcripts(
            root.agent.name,
            [history.ArchivedFile(name, _stamp(root, name)) for name in root.files],
            partial(_materialised, root, config.archive.path / STAGE),
            root.path.name,
        )


def drop_other_hosts(own: str) -> None:
    for host in history.indexed_hosts() if history.index_file().exists() else ():
        if host != own:
            history.drop_host(host)


def _stamp(root: MirroredRoot, name: str) -> str:
    """Git writes a file only when its content changes."""
    states = [(info.st_size, info.st_mtime_ns) for info in root.stats(name)]
    return sha256(repr(states).encode()).hexdigest()[:32]


@contextmanager
def _materialised(root: MirroredRoot, stage: Path, changed: list[str]) -> Iterator[Path]:
    """A reader may consult the files beside the one that it reads, so those are linked in."""
    # A database speaks for the files below its folder, or for those named like that folder.
    steps = {"", *(step.partition(".")[0] for name in changed for step in name.split("/"))}
    databases = filter(root.agent.layout.is_captured, root.files)
    consulted = (name for name in databases if os.path.basename(os.path.dirname(name)) in steps)
    made = {name for name in (*changed, *consulted) if not root.is_native(name)}
    if not made:
        yield root.path
        return
    shutil.rmtree(stage, ignore_errors=True)
    try:
        for name in root.files:
            if name in made or root.is_native(name):
                target = make_folder((stage / name).parent) / os.path.basename(name)
                target.unlink(missing_ok=True)  # On a Mac, that of a name in another case.
                if name in made:
                    root.write(name, target)
                    # The index would not trust a file that was written this very moment.
                    changed_at = max((info.st_mtime for info in root.stats(name)), default=0)
                    os.utime(target, (changed_at, changed_at))
                else:
                    target.symlink_to(root.path / name)
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)
