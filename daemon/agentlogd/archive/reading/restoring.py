"""`archive restore`: a host's files, or one session's, put back as under a home."""

import filecmp
import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from agentlogd.archive import layout
from agentlogd.archive.git.clone import LOCK_WAIT_SECONDS, archive_lock, existing_clone
from agentlogd.archive.layout import read_catalog, read_roots
from agentlogd.archive.reading.agent_files import MirroredRoot, mirrored_roots
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.progress import Progress
from agentlogd.core.storage import TEMPORARY_SUFFIX, make_folder
from agentlogd_exporters.discovery import WAL_SUFFIX


@dataclass
class Restoration:
    restored: list[Path] = field(default_factory=list)
    # Those that were there already, and were left alone.
    identical: list[Path] = field(default_factory=list)
    different: list[Path] = field(default_factory=list)


def restore(
    config: Config, host: str, home: Path, session: str | None, progress: Progress
) -> Restoration:
    clone = existing_clone(config)
    if home.resolve().is_relative_to(clone.path.resolve()):
        raise UsageError(f"{home} is inside the archive's clone", "Restore to another folder.")
    with archive_lock(LOCK_WAIT_SECONDS):
        layout.read_manifest(clone.path)
        folder = _folder_of(config, host)
        wanted = _files_of_session(folder, session) if session else None
        places = _places(roots := list(mirrored_roots(folder)), read_roots(folder))
        work = [
            (root, name, stored)
            for root in roots
            for name, files in root.files.items()
            if (stored := [f for f in files if wanted is None or f"{root.path.name}/{f}" in wanted])
        ]
        restoration = Restoration()
        for done, (root, name, stored) in enumerate(work):
            progress(done, len(work))
            _restore_file(root, name, stored, home / places[root.path.name] / name, restoration)
        return restoration


def _folder_of(config: Config, host: str) -> Path:
    folders = layout.host_folders(config)
    if host in folders:
        return folders[host]
    next_step = f"Run `agentlogd archive sync`, or name one of: {', '.join(folders) or 'none'}."
    if config.archive.sparse and host != config.host:
        next_step = "This clone is sparse: restore on a host that has a full one."
    raise AgentlogdError(f"the clone has no sessions of {host}", next_step)


def _files_of_session(folder: Path, prefix: str) -> set[str]:
    """Its own files, its sub-agents' and forks', and the sidecars of its project."""
    catalog = list(read_catalog(folder))
    known = {origin.session_id for entry in catalog for origin in entry.origins} - {""}
    found = {prefix} & known or {name for name in known if name.startswith(prefix)}
    if len(found) != 1:
        problem = f"{len(found) or 'no'} sessions of {folder.name} have an id that starts {prefix}"
        raise AgentlogdError(problem, f"See `agentlogd sessions --host {folder.name}`.")
    own = [
        entry
        for entry in catalog
        if any(found & {o.session_id, o.parent_session_id} for o in entry.origins)
    ]
    projects = {(entry.path.partition("/")[0], o.cwd) for entry in own for o in entry.origins}
    return {entry.path for entry in own} | {
        entry.path
        for entry in catalog
        for origin in entry.origins
        if not origin.session_id and (entry.path.partition("/")[0], origin.cwd) in projects
    }


def _places(roots: list[MirroredRoot], recorded: dict[str, str]) -> dict[str, str]:
    """Where each folder goes below the home. A root from outside it takes the agent's default."""
    places = {
        folder: root[2:]
        for folder, root in recorded.items()
        if root.startswith("~/") and _stays_below(root[2:])
    }
    for root in roots:
        if (folder := root.path.name) not in places:
            default = root.agent.default_roots[0]
            places[folder] = f"{default}-{folder}" if default in places.values() else default
    return places


def _stays_below(path: str) -> bool:
    steps = PurePosixPath(path).parts
    return bool(steps) and path.isprintable() and {"/", "//", "..", ".git"}.isdisjoint(steps)


def _restore_file(
    root: MirroredRoot, name: str, stored: list[str], target: Path, restoration: Restoration
) -> None:
    draft = make_folder(target.parent) / f".agentlogd-restoring{TEMPORARY_SUFFIX}"
    draft.unlink(missing_ok=True)
    try:
        root.write(name, draft, stored)
        # SQLite would apply another database's WAL to this one.
        if not os.path.lexists(target) and not os.path.lexists(f"{target}{WAL_SUFFIX}"):
            draft.rename(target)
            restoration.restored.append(target)
        elif _is_same(draft, target):
            restoration.identical.append(target)
        else:
            restoration.different.append(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_same(draft: Path, target: Path) -> bool:
    filecmp.clear_cache()
    return target.is_file() and filecmp.cmp(draft, target, shallow=False)
