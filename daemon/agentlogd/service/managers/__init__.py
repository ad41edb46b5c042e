"""The service managers: one module each, behind one interface."""

import sys
from pathlib import Path
from typing import NamedTuple

from agentlogd.service.managers.base import Manager
from agentlogd.service.managers.launchd import Launchd
from agentlogd.service.managers.systemd import Systemd

MANAGERS: dict[str, Manager] = {manager.kind: manager for manager in (Systemd(), Launchd())}
NATIVE_KIND = "launchd" if sys.platform == "darwin" else "systemd"


class ServiceState(NamedTuple):
    kind: str
    path: Path  # The unit or the plist.


def service_state() -> ServiceState | None:
    """Where the service is installed, if it is. This only looks for its file."""
    for kind, manager in MANAGERS.items():
        if (path := manager.file()).is_file():
            return ServiceState(kind, path)
    return None
