"""Where the files of one Cursor session are, and which folder it ran in."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import md5
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading, UnreadableError
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.files import read_document
from agentlogd_exporters.folders import shared_by_old_sources
from agentlogd_exporters.values import text

# The stores of a session, from the one that says the most.
SUFFIXES = (".db", ".jsonl", ".txt")
ACP_FOLDER = "acp-sessions"  # For sessions that another editor drove. It has no workspace folders.
MAX_FOLDERS_SEARCHED = 64

_OBJECT = Decoder(dict[str, Any])
_SEPARATORS = re.compile(r"[\W_]+")


class Place(Struct):
    root: str
    stem: str  # A sub-agent's own id, or else the session's.
    session_id: str
    slug: str | None
    chat_folder: str | None


def rank(path: str) -> int:
    return SUFFIXES.index(os.path.splitext(path)[1])


def best_first(sources: list[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: (rank(source.path), source.path))


def place_of(source: Source) -> Place:
    top, group, *rest = source.relative_path.split("/")
    if top != "projects":
        session_id = group if top == ACP_FOLDER else rest[0]
        return Place(source.root, session_id, session_id, None, os.path.dirname(source.path))
    stem = os.path.splitext(rest[-1])[0]
    session_id = rest[1] if rest[2:-1] == ["subagents"] else stem
    return Place(source.root, stem, session_id, group, _chat_folder(source.root, session_id))


def _chat_folder(root: str, session_id: str) -> str | None:
    groups = (*_children(f"{root}/chats"), f"{root}/{ACP_FOLDER}")
    return next(filter(os.path.isdir, (f"{group}/{session_id}" for group in groups)), None)


def better_sources(source: Source, place: Place) -> list[Source]:
    """The other stores of this conversation that say more than `source`."""
    paths = []
    if place.slug and place.stem == place.session_id:
        paths += [f"{place.chat_folder}/store.db"] if place.chat_folder else []
        paths += _transcript_paths(f"{place.root}/projects/{place.slug}", place.stem)
    elif place.slug:
        if place.chat_folder:  # A sub-agent's store lies beside its parent's.
            paths.append(f"{os.path.dirname(place.chat_folder)}/{place.stem}/store.db")
        paths.append(f"{os.path.splitext(source.path)[0]}.jsonl")
    found = []
    for path in paths:
        if rank(path) < rank(source.path):
            with suppress(OSError):
                found.append(stat_source(place.root, path))
    return found


def read_meta(root: str, chat_folder: str | None) -> dict[str, Any]:
    if chat_folder:
        with suppress(OSError, UnreadableError):
            source = stat_source(root, f"{chat_folder}/meta.json")
            return read_document(source, _OBJECT, Reading()) or {}
    return {}


def find_cwd(source: Source, place: Place, known_folders: tuple[str, ...]) -> str | None:
    """The folder whose MD5 or slug the session is filed under; neither can be decoded."""
    slug = _slug(place.slug or _slug_of_transcript(place) or "")
    workspace = os.path.dirname(place.chat_folder or "")
    if workspace and os.path.basename(workspace) != ACP_FOLDER:
        folder = _filed_under(workspace, chain(known_folders, _folders_with_slug(slug)))
        folder = folder or _cwd_of_any_chat(source, workspace)
        if folder or not place.slug:
            return folder
    known = (folder for folder in known_folders if slug and _slug(folder) == slug)
    return next(known, None) or next(_folders_with_slug(slug), None)


@shared_by_old_sources
def _cwd_of_any_chat(root: str, workspace: str) -> str | None:
    folders = (text(read_meta(root, chat).get("cwd")) for chat in _children(workspace))
    return _filed_under(workspace, filter(None, folders))


def _filed_under(workspace: str, folders: Iterable[str]) -> str | None:
    for folder in folders:
        digest = md5(os.fsencode(folder), usedforsecurity=False).hexdigest()
        if digest == os.path.basename(workspace):
            return folder
    return None


def _transcript_paths(project: str, stem: str) -> list[str]:
    folders = (f"{project}/agent-transcripts", f"{project}/agent-transcripts/{stem}")
    return [f"{folder}/{stem}{suffix}" for suffix in SUFFIXES[1:] for folder in folders]


def _slug_of_transcript(place: Place) -> str | None:
    for project in _children(f"{place.root}/projects"):
        if any(map(os.path.exists, _transcript_paths(project, place.stem))):
            return os.path.basename(project)
    return None


def _folders_with_slug(slug: str) -> Iterator[str]:
    """Walk down from `/`, entering only the folders whose names continue the slug."""
    waiting = ["/"] if slug else []
    for _ in range(MAX_FOLDERS_SEARCHED):
        if not waiting:
            return
        parent = waiting.pop()
        for path in _children(parent):
            own = _slug(path)
            if own != _slug(parent) and f"{slug}-".startswith(f"{own}-") and os.path.isdir(path):
                if own == slug:
                    yield path
                else:
                    waiting.append(path)


def _slug(path: str) -> str:
    """Looser than Cursor's own rule, of which reports differ; both sides go through it."""
    return _SEPARATORS.sub("-", path).strip("-")


def _children(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
    except OSError:
        return []
