"""Talking to the service manager, when there is one."""

import os
import socket
from contextlib import suppress

import agentlogd

# The unit and the plist set it, to `systemd` and `launchd`.
MANAGER_VARIABLE = "AGENTLOGD_SERVICE"


def service_manager() -> str | None:
    return os.environ.get(MANAGER_VARIABLE)


class Notifier:
    """systemd's notification protocol. Without systemd, it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)


class Installation:
    """Notices that the package has been replaced under the running daemon."""

    def __init__(self) -> None:
        self._at_start = self._last_seen = self._stamp()

    def was_upgraded(self) -> bool:
        """True once the new files have stood for two looks in a row, so the installer is done."""
        before, self._last_seen = self._last_seen, self._stamp()
        return self._last_seen == before and before not in (None, self._at_start)

    @staticmethod
    def _stamp() -> tuple[int, int] | None:
        try:
            info = os.stat(agentlogd.__file__)
        except OSError:
            return None
        return info.st_ino, info.st_mtime_ns
