"""The heartbeat: proof that a host's export works. It holds counts, and no path or text."""

from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.storage import read_json, write_json

FORMAT_VERSION = 1
PROBLEM_KINDS = ("unreadable_sources", "unknown_types", "failing_tasks")


class ProviderHealth(Struct):
    last_success: str | None = None
    calls: int = 0
    held_calls: int = 0
    backlog_files: int = 0
    backlog_bytes: int = 0


class Heartbeat(Struct, kw_only=True):
    v: int = FORMAT_VERSION
    host: str
    updated_at: str
    version: str
    providers: dict[str, ProviderHealth] = {}
    problems: dict[str, int] = {}
    # Set in the archive's copy: the installation that owns the alias, and its role.
    installation: str | None = None
    ingest: bool = False


def heartbeat_file(host: str) -> Path:
    return paths.data_folder() / "health" / f"{host}.json"


def read_heartbeat(path: Path) -> Heartbeat | None:
    return read_json(path, Heartbeat, FORMAT_VERSION)


def write_heartbeat(heartbeat: Heartbeat) -> None:
    write_json(heartbeat_file(heartbeat.host), heartbeat, durable=False)
