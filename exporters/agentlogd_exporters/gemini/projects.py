"""Finding the folder that a session ran in. Its file names only a SHA-256 of the path."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from itertools import islice

import msgspec

from agentlogd_exporters.archiving import IsAllowed
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import read_object, read_small_file
from agentlogd_exporters.gemini import REGISTRY
from agentlogd_exporters.gemini.records import plain_value

MARKER = ".project_root"
MARKED_FOLDERS = ("tmp", "history")
MAX_GUESSES = 200_000

# In JSON text: from a slash that can begin a path, to the end of its line or string.
_PATH_AND_MORE = re.compile(rb'/(?:(?<![\w/.~<*-]/)|(?<=\\[nt]/))(?=([^\s/"\\][^"\\]{0,400}))')
_PATH_END = re.compile(rb"[/ ,:;'`)\]>&|.]|\Z")


def project_folder(source: Source) -> str:
    """The name of the folder under `tmp`: a slug, or before 0.29 the hash."""
    return source.relative_path.partition("/")[2].partition("/")[0]


def look_up(source: Source, project_hash: str, known_folders: tuple[str, ...]) -> str | None:
    """The path according to Gemini's own notes, or else among the folders the caller knows."""
    folder = project_folder(source)
    if path := _read_marker(f"{source.root}/tmp/{folder}"):
        return path
    paths = _noted_paths(source.root, _stamps(source.root))
    return paths.get(folder) or paths.get(project_hash) or _by_hash(known_folders).get(project_hash)


def guess(data: bytes, project_hash: str) -> str | None:
    """The path among those that a record mentions, and their parents."""
    # Encoding it again leaves one spelling for each character.
    data = msgspec.json.encode(load_object(data) or plain_value(data))
    for path in islice(_mentioned_paths(data), min(len(data), MAX_GUESSES)):
        if sha256(path).hexdigest() == project_hash:
            return path.decode(errors="replace")
    return None


def marked_project(marker: Source) -> Origin | None:
    folder = _read_marker(os.path.dirname(marker.path))
    return Origin("", folder) if folder else None


def allowed_registry(registry: bytes, is_allowed: IsAllowed) -> bytes:
    slugs = load_object(load_object(registry).get("projects"))
    allowed = {folder: slug for folder, slug in slugs.items() if is_allowed(Origin("", folder))}
    return msgspec.json.format(msgspec.json.encode({"projects": allowed}))


def _mentioned_paths(data: bytes) -> Iterator[bytes]:
    """Paths may hold spaces and punctuation, so every place where one could end is tried."""
    for start in _PATH_AND_MORE.finditer(data):
        run = b"/" + start[1]
        for end in _PATH_END.finditer(run, 1):
            yield run[: end.start()]


def _read_marker(folder: str) -> str:
    return read_small_file(f"{folder}/{MARKER}").decode("utf-8-sig", "replace").strip()


def _stamps(root: str) -> tuple[str, ...]:
    stamps = []
    for name in (REGISTRY, *MARKED_FOLDERS):
        with suppress(OSError):
            stamps.append(stat_source(root, f"{root}/{name}").stamp)
    return tuple(stamps)


@lru_cache(maxsize=4)
def _noted_paths(root: str, stamps: tuple[str, ...]) -> dict[str, str]:
    """Every project path under a root, by hash and by slug. `stamps` only expires the cache."""
    registry = load_object(read_object(f"{root}/{REGISTRY}").get("projects"))
    paths = list(registry)
    for parent in MARKED_FOLDERS:
        with suppress(OSError):
            folders = os.listdir(f"{root}/{parent}")
            paths += filter(None, (_read_marker(f"{root}/{parent}/{name}") for name in folders))
    by_slug = {slug: path for path, slug in registry.items() if isinstance(slug, str)}
    return _by_hash(tuple(paths)) | by_slug


@lru_cache(maxsize=4)
def _by_hash(paths: tuple[str, ...]) -> dict[str, str]:
    return {sha256(os.fsencode(path)).hexdigest(): path for path in paths}
