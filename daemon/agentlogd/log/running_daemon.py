"""The note by which a daemon can be found. It counts only while that daemon holds its lock."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Literal

from msgspec import Struct

from agentlogd.core.storage import JsonFormat
from agentlogd.log.folder import LogFolder


class RunningDaemon(Struct):
    pid: int
    version: str
    started_at: str
    address: str | None  # Where it serves HTTP.
    manager: str | None = None  # `systemd` or `launchd`, if it runs as the service.
    v: int = 1


_NOTE = JsonFormat(RunningDaemon, version=1, durable=False)


def announce(output: Path, presence: RunningDaemon) -> None:
    _NOTE.save(LogFolder(output).presence, presence)


def withdraw(output: Path) -> None:
    LogFolder(output).presence.unlink(missing_ok=True)


def running_daemon(output: Path) -> RunningDaemon | None:
    if not LogFolder(output).daemon_is_running():
        return None
    return _NOTE.load(LogFolder(output).presence)


TIMEOUT_SECONDS = 3.0

Answer = Literal["running", "stuck", "silent"]


def ask_daemon(daemon: RunningDaemon) -> Answer:
    """One that serves nothing is known only by the lock that it holds."""
    if daemon.address is None:
        return "running"
    try:
        with closing(HTTPConnection(daemon.address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", "/healthz")
            return "running" if connection.getresponse().status == HTTPStatus.OK else "stuck"
    except (OSError, HTTPException):
        return "silent"
