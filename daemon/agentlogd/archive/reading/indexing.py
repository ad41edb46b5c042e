"""Indexing what only the archive has: the other hosts' sessions, and this host's own past."""

import os
import shutil
from collections.abc import Iterable, Iterator, Set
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
from agentlogd.log.files import day_file_names, day_of
from agentlogd.privacy.verdict import load_privacy
from agentlogd_exporters import PROVIDERS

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
    """This machine's own files must have been indexed first."""
    result = TaskResult()
    for host, folder in layout.other_hosts(config).items():
        result.warnings += _index_host(config, host, mirrored_roots(folder))
    if config.host and (folder := config.archive.path / layout.host_folder(config.host)).is_dir():
        result.warnings += _index_own_past(config, config.host, folder)
    return result


def _index_own_past(config: Config, host: str, folder: Path) -> list[str]:
    """What an earlier installation has archived. It is indexed as from elsewhere, which it is."""
    if not history.index_file().exists() or _may_hold_forgotten(config):
        return []
    known, wanted, sidecars = history.own_sessions(), set(), set()
    for entry in layout.read_catalog(folder):
        provider = layout.provider_of(entry.path)
        if entry.sidecar:
            sidecars.add(entry.path)
        elif any(o.session_id and (provider, o.session_id) not in known for o in entry.origins):
            wanted.add(entry.path)
    if not wanted and _days(folder / layout.LOG) <= _days(config.output):
        return []
    roots = mirrored_roots(folder, only=wanted | sidecars) if wanted else ()
    return _index_host(config, host, roots, known)


def _days(log: Path) -> set[tuple[str, str]]:
    return {(agent, day_of(name)) for agent in PROVIDERS for name in day_file_names(log / agent)}


def _may_hold_forgotten(config: Config) -> bool:
    """The index knows an archived host only by its alias, and this one may have other names."""
    privacy = load_privacy(config)
    return privacy.forgotten_until > privacy.forgotten.host_until(config.host or "")


def _index_host(
    config: Config,
    host: str,
    roots: Iterable[MirroredRoot],
    passed_over: Set[tuple[str, str]] = frozenset(),
) -> list[str]:
    log = config.archive.path / layout.host_folder(host) / layout.LOG
    transcripts = _transcripts(config, roots)
    return history.index_other_host(config, host, log, transcripts, passed_over).warnings


def index_own_host(config: Config) -> TaskResult:
    """Give the index what the archive has of this host, for sessions that it has lost."""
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
