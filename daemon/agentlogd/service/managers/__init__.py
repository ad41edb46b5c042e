"""The service managers: one module each, behind one interface."""

import sys
from pathlib import Path

from msgspec import Struct

from agentlogd.service.managers.base import Manager
from agentlogd.service.managers.launchd import Launchd
from agentlogd.service.managers.systemd import Systemd
from agentlogd.service.overrides import Overrides

MANAGERS: dict[str, Manager] = {manager.kind: manager for manager in (Systemd(), Launchd())}
NATIVE_KIND = "launchd" if sys.platform == "darwin" else "systemd"


class ServiceState(Struct):
    kind: str
    path: Path  # The unit or the plist.
    overrides: Overrides


def service_state() -> ServiceState | None:
    """How the service is installed, if it is. This only reads its file."""
    for kind, manager in MANAGERS.items():
        if (path := manager.file()).is_file():
            try:
                command = manager.parse_command(path.read_bytes())
            except (OSError, ValueError):  # Installing again mends the file.
                command = []
            return ServiceState(kind, path, Overrides.in_command(command))
    return None
