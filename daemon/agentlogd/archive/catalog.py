"""A host's own account of its folder: which sessions each file holds, and where each root was."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from agentlogd.archive import layout
from agentlogd.archive.parts import pieces_of, read_joined
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.storage import JsonFormat
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin

# File times are coarser than the clock that a copy is stamped by.
CLOCK_SLACK_SECONDS = 0.02


class ArchivedSession(NamedTuple):
    host: str
    provider: str
    session_id: str


class Listed(Struct, omit_defaults=True, gc=False):
    """A line of `catalog.jsonl`."""

    path: str
    origins: list[Origin] = []
    sidecar: bool = False


class Roots(Struct):
    """`roots.json`: the root that each folder mirrors, with `~` for the home."""

    v: int = 1
    folders: dict[str, str] = {}


_ROOTS = JsonFormat(Roots, version=1)


def read_catalog(host_folder: Path) -> Iterator[Listed]:
    decode = msgspec.json.Decoder(Listed).decode
    for line in BytesIO(b"".join(read_joined(host_folder / layout.CATALOG))):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            yield decode(line)


def read_roots(host_folder: Path) -> dict[str, str]:
    roots = _ROOTS.load_or_empty(host_folder / layout.ROOTS)
    return {
        folder: root
        for folder, root in roots.folders.items()
        if layout.provider_of(folder) and "/" not in folder
    }


def folder_of_root(roots: Mapping[str, str], provider: str, root: str | Path) -> str | None:
    name = paths.abbreviated(root)
    mine = (folder for folder in roots if layout.provider_of(folder) == provider)
    return next((folder for folder in mine if roots[folder] == name), None)


def archived_sessions(config: Config) -> set[ArchivedSession]:
    """The sessions whose transcripts the clone holds, this host's too. It reads only files."""
    return {
        ArchivedSession(host, provider, origin.session_id)
        for host, folder in layout.host_folders(config).items()
        for listed in read_catalog(folder)
        if not listed.sidecar and (provider := layout.provider_of(listed.path))
        for origin in listed.origins
    }


def is_archived(config: Config, provider: str, source: Source) -> bool:
    """Whether the clone has a copy of this host's source that is no older than the source."""
    if not (config.archive.remote and config.host):
        return False
    own = config.archive.path / layout.host_folder(config.host)
    if not (folder := folder_of_root(read_roots(own), provider, source.root)):
        return False
    copy = own / folder / source.relative_path
    if layout.is_real_folder(Path(f"{copy}{layout.CAPTURE_SUFFIX}")):
        return True  # A database is written to without any of its sessions changing.
    pieces = pieces_of(copy)
    return bool(pieces) and pieces[-1].stat().st_mtime + CLOCK_SLACK_SECONDS >= source.modified_at
