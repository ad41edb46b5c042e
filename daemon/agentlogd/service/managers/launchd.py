"""The service as a LaunchAgent."""

import os
import plistlib
import re
import time
from pathlib import Path
from xml.parsers.expat import ExpatError

from agentlogd.core import paths
from agentlogd.core.storage import write_file
from agentlogd.service.managers.base import Definition, Manager

LABEL = "local.agentlogd"
DOMAIN = f"gui/{os.getuid()}"
TARGET = f"{DOMAIN}/{LABEL}"
# A job cannot be loaded while the last one is still stopping, which ExitTimeOut bounds.
BOOTSTRAP_SECONDS = 20.0
BOOTSTRAP_PAUSE_SECONDS = 0.5


class Launchd(Manager):
    kind = "launchd"
    restart_command = f"launchctl kickstart -k {TARGET}"
    log_command = f"launchctl print {TARGET}"
    advice = (
        "Log in at the Mac's screen, and allow agentlogd under Login Items in System Settings;"
        " then try again, without sudo."
    )

    def file(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{LABEL}.plist"

    def render(self, definition: Definition) -> bytes:
        job = plistlib.loads(paths.shipped_file(f"launchd/{LABEL}.plist").read_bytes())
        job["ProgramArguments"] = definition.command
        job["EnvironmentVariables"] |= definition.variables
        job["StandardErrorPath"] = str(_error_log())
        return plistlib.dumps(job)

    def parse_command(self, content: bytes) -> list[str]:
        try:
            return [*map(str, plistlib.loads(content)["ProgramArguments"])]
        except (ExpatError, LookupError, TypeError) as error:
            raise ValueError("it is not a LaunchAgent") from error

    def require_session(self) -> None:
        self._run("launchctl", "print", DOMAIN)

    def start(self) -> None:
        self._run("launchctl", "bootout", TARGET, check=False)  # It need not be loaded.
        self._run("launchctl", "enable", TARGET)
        write_file(_error_log(), b"", durable=False)
        bootstrap = ("launchctl", "bootstrap", DOMAIN, str(self.file()))
        deadline = time.monotonic() + BOOTSTRAP_SECONDS
        while self._run(*bootstrap, check=time.monotonic() > deadline).returncode:
            time.sleep(BOOTSTRAP_PAUSE_SECONDS)

    def has_failed(self) -> bool:
        # What `launchctl print` says is declared unstable, so this goes by the daemon's words.
        return bool(re.search("(?m)^(agentlogd: |Traceback)", self.last_output()))

    def last_output(self) -> str:
        return _error_log().read_text("utf-8", "replace")

    def remove(self) -> None:
        self._run("launchctl", "bootout", TARGET, check=False)
        self.file().unlink(missing_ok=True)


def _error_log() -> Path:
    """For a failed start or a crash. launchd never rotates it, so nothing else is written there."""
    return paths.state_folder() / "launchd.log"
