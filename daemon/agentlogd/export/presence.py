"""The note by which a daemon can be found. It counts only while that daemon holds its lock."""

from pathlib import Path

from msgspec import Struct

from agentlogd.core.storage import read_json, write_json
from agentlogd.export.folder import LogFolder

FORMAT_VERSION = 1


class Presence(Struct):
    pid: int
    version: str
    started_at: str
    address: str | None  # Where it serves HTTP.
    manager: str | None = None  # `systemd` or `launchd`, if it runs as the service.
    v: int = FORMAT_VERSION


def announce(output: Path, presence: Presence) -> None:
    write_json(LogFolder(output).presence, presence, durable=False)


def withdraw(output: Path) -> None:
    LogFolder(output).presence.unlink(missing_ok=True)


def running_daemon(output: Path) -> Presence | None:
    if not LogFolder(output).daemon_is_running():
        return None
    return read_json(LogFolder(output).presence, Presence, FORMAT_VERSION)
