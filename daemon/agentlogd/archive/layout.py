"""What is where in the archive, and who may change it. A path in it is a relative string."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from agentlogd import keep_moved_names
from agentlogd.core.config import HOST_NAME, Config
from agentlogd.core.storage import JsonFormat
from agentlogd.health.hosts import heartbeat_path
from agentlogd_exporters import PROVIDERS

keep_moved_names(__name__)

MANIFEST = "archive.json"
GUIDE = "AGENTS.md"
SESSIONS = "sessions"
WIKI = "wiki"
# In a host's folder.
LOG = "orchestrator"
SKIPPED = "SKIPPED.md"
CATALOG = "catalog.jsonl"
ROOTS = "roots.json"
# The folder of a database's sessions is named after it.
CAPTURE_SUFFIX = ".capture"

_ROOT_FOLDER = re.compile(rf"({'|'.join(PROVIDERS)})(?:-[0-9]+)?")


class Manifest(Struct, omit_defaults=True):
    v: int
    # Two heartbeats claim the role while it moves. This settles which one has it.
    ingest_host: str | None = None


_MANIFEST = JsonFormat(Manifest, version=1)


def read_manifest(clone: Path) -> Manifest:
    """Raises NewerFormatError."""
    return _MANIFEST.load(clone / MANIFEST) or Manifest(_MANIFEST.version)


def encoded(value: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def host_folder(host: str) -> str:
    return f"{SESSIONS}/{host}"


def is_own(path: str, host: str) -> bool:
    return path == heartbeat_path(host) or path.startswith(f"{host_folder(host)}/")


def provider_of(path: str) -> str | None:
    """The agent of a path in a host's folder. Its first root is `codex`, its second `codex-2`."""
    match = _ROOT_FOLDER.fullmatch(path.partition("/")[0])
    return match[1] if match else None


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def host_folders(config: Config) -> dict[str, Path]:
    """The hosts whose sessions the clone holds."""
    sessions = config.archive.path / SESSIONS
    if not config.archive.remote or not is_real_folder(sessions):
        return {}
    return {
        folder.name: folder
        for folder in sorted(sessions.iterdir())
        if HOST_NAME.fullmatch(folder.name) and is_real_folder(folder)
    }


def other_hosts(config: Config) -> dict[str, Path]:
    folders = {} if config.archive.sparse else host_folders(config)
    return {host: folder for host, folder in folders.items() if host != config.host}


def archived_logs(config: Config) -> dict[str, Path]:
    """Each other host's exported log, laid out like an output folder. Empty if off or sparse."""
    logs = {host: folder / LOG for host, folder in other_hosts(config).items()}
    return {host: log for host, log in logs.items() if is_real_folder(log)}


def files_under(folder: Path, prefix: str = "") -> Iterator[str]:
    """The relative paths of the regular files. No link is followed."""
    if is_real_folder(folder):
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name
                else:
                    yield from files_under(Path(entry.path), f"{prefix}{entry.name}/")
