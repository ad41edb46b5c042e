"""The archived files of one session, as sources that its agent's reader can read."""

import os
from collections.abc import Iterator, Set
from pathlib import Path
from tempfile import TemporaryDirectory

from agentlogd.archive import layout
from agentlogd.archive.reading.agent_files import MirroredRoot, mirrored_roots
from agentlogd.core.config import Config
from agentlogd.core.storage import make_folder
from agentlogd_exporters.discovery import Source, discover_path


def archived_sources(config: Config, session: layout.ArchivedSession) -> Iterator[Source]:
    """Those of its own host come first. Raises AgentlogdError and OSError.

    What has to be joined or made into a database is in a temporary folder until the next is taken.
    """
    folders = layout.host_folders(config)
    for host in sorted(folders, key=lambda host: host != session.host):
        own, related = _catalogued(folders[host], session)
        for root in mirrored_roots(folders[host], only=own | related) if own else ():
            names = [
                name
                for name, stored in root.files.items()
                if any(f"{root.path.name}/{each}" in own for each in stored)
            ]
            if all(map(root.is_native, root.files)):
                yield from _sources(root, root.path, names)
                continue
            with TemporaryDirectory(prefix="agentlogd-") as stage:
                _make_native(root, Path(stage))
                yield from _sources(root, Path(stage), names)


def _catalogued(folder: Path, session: layout.ArchivedSession) -> tuple[Set[str], Set[str]]:
    """The paths of its own files, and of its parent's, by which a reader tells what was copied."""
    places = [
        (origin, entry.path)
        for entry in layout.read_catalog(folder)
        if not entry.sidecar and layout.provider_of(entry.path) == session.provider
        for origin in entry.origins
    ]
    own = {place for place in places if place[0].session_id == session.session_id}
    parents = {origin.parent_session_id for origin, _ in own}
    return {path for _, path in own}, {path for each, path in places if each.session_id in parents}


def _make_native(root: MirroredRoot, stage: Path) -> None:
    for name in root.files:
        target = make_folder((stage / name).parent) / os.path.basename(name)
        target.unlink(missing_ok=True)  # On a Mac, that of a name in another case.
        if root.is_native(name):
            target.symlink_to(root.path / name)
        else:
            root.write(name, target)


def _sources(root: MirroredRoot, top: Path, names: list[str]) -> Iterator[Source]:
    for name in names:
        yield from discover_path(root.agent.layout, str(top), f"{top}/{name}", {}).sources
