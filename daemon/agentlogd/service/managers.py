"""The service managers, systemd and launchd, behind one interface."""

import os
import plistlib
import re
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess, TimeoutExpired
from typing import Protocol
from xml.parsers.expat import ExpatError

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.config import Overrides
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.git import complaint
from agentlogd.core.processes import run_process
from agentlogd.core.storage import write_file

__path__: list[str] = []  # It was a package, and `service.managers.base` can still be imported.

# Longer than systemd waits for a start.
TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class Definition:
    """What the service runs."""

    command: list[str]
    variables: dict[str, str]


class Manager(Protocol):
    kind: str
    # Commands for the user.
    restart_command: str
    log_command: str
    # What to do when the manager refuses or is not there.
    advice: str

    def file(self) -> Path:
        """Where the service is installed, or would be."""

    def render(self, definition: Definition) -> bytes:
        """The shipped template, filled in."""

    def parse_command(self, content: bytes) -> list[str]:
        """The command in a service's file. Raises ValueError."""

    def require_session(self) -> None:
        """Raises AgentlogdError unless the user's manager can be reached."""

    def start(self) -> None:
        """Load the file, to run at every login, and start the daemon in place of the last one."""

    def has_failed(self) -> bool:
        """Whether the daemon that `start` asked for has exited."""

    def last_output(self) -> str:
        """The end of what the daemon has printed since `start`, if that can be had."""

    def remove(self) -> None:
        """Stop the daemon, and delete the file."""

    def hints(self) -> list[str]:
        return []

    def _run(self, *command: str, check: bool = True) -> CompletedProcess[bytes]:
        """Without `check`, a program that is missing or hangs is one that failed."""
        try:
            done = run_process(command, b"", TIMEOUT_SECONDS)
        except FileNotFoundError:
            done = CompletedProcess(command, 127, b"", f"{command[0]} was not found".encode())
        except TimeoutExpired:
            done = CompletedProcess(command, 124, b"", b"it did not finish")
        if check and done.returncode:
            problem = f"`{shlex.join(command)}` failed: {complaint(done).rstrip('.')}"
            raise AgentlogdError(problem, self.advice)
        return done


SYSTEMD_UNIT = "agentlogd.service"
SYSTEMCTL = ("systemctl", "--user")

_BARE_WORD = re.compile(r"[\w%$+,./:=@~-]+", re.ASCII)


class Systemd(Manager):
    kind = "systemd"
    restart_command = "systemctl --user restart agentlogd"
    log_command = "journalctl --user -u agentlogd"
    advice = (
        "Run this in a login session of your own, not under su or sudo. Without a systemd user"
        " manager, run `agentlogd` under another supervisor, or `agentlogd --once` from cron."
    )
    _started_at = 0.0
    _start_failed = False

    def file(self) -> Path:
        usual = Path.home() / ".config/systemd/user" / SYSTEMD_UNIT
        preferred = paths.xdg_base("XDG_CONFIG_HOME", ".config") / "systemd/user" / SYSTEMD_UNIT
        return usual if usual.exists() and not preferred.exists() else preferred

    def render(self, definition: Definition) -> bytes:
        program, *arguments = definition.command
        if re.search(r"""["'\\]""", program):
            raise UsageError(
                f"systemd runs no program with a quote or a backslash in its path: {program}",
                "Install agentlogd in another folder.",
            )
        # Variables are expanded in the arguments alone.
        words = [program, *(argument.replace("$", "$$") for argument in arguments)]
        settings = [
            f"ExecStart={' '.join(map(_quoted, words))}",
            *(f"Environment={_quoted('='.join(pair))}" for pair in definition.variables.items()),
        ]
        template = paths.shipped_file(f"systemd/{SYSTEMD_UNIT}").read_text("utf-8")
        template = re.sub(r"(?m)^Environment=PATH=.*\n", "", template)
        return re.sub(r"(?m)^ExecStart=.*", lambda _: "\n".join(settings), template).encode()

    def parse_command(self, content: bytes) -> list[str]:
        lines = re.findall(r"(?m)^ExecStart=(.*)", os.fsdecode(content).replace("\\\n", " "))
        meanings = {"%%": "%", "$$": "$", "%h": str(Path.home())}
        return [
            re.sub(r"%%|\$\$|%h", lambda match: meanings[match[0]], word)
            for word in shlex.split(lines[-1] if lines else "")
        ]

    def require_session(self) -> None:
        self._run(*SYSTEMCTL, "show", "--property=Version")

    def start(self) -> None:
        # By its path, since the manager need not share this shell's XDG_CONFIG_HOME.
        self._run(*SYSTEMCTL, "enable", "--force", str(self.file()))
        self._run(*SYSTEMCTL, "daemon-reload")
        self._started_at = time.time()
        self._start_failed = (
            self._run(*SYSTEMCTL, "restart", SYSTEMD_UNIT, check=False).returncode != 0
        )

    def has_failed(self) -> bool:
        return self._start_failed  # With Type=notify, a restart waits for the daemon.

    def last_output(self) -> str:
        options = ("--lines=20", "--output=cat", f"--since=@{int(self._started_at)}")
        done = self._run("journalctl", "--user", f"--unit={SYSTEMD_UNIT}", *options, check=False)
        return done.stdout.decode(errors="replace")

    def remove(self) -> None:
        path = self.file()
        # Not `disable --now`, which drops a linked unit before it can be stopped. Both fail for a
        # unit that the manager has never loaded.
        self._run(*SYSTEMCTL, "stop", SYSTEMD_UNIT, check=False)
        self._run(*SYSTEMCTL, "disable", SYSTEMD_UNIT, check=False)
        path.unlink(missing_ok=True)
        self._run(*SYSTEMCTL, "daemon-reload")
        self._run(*SYSTEMCTL, "reset-failed", SYSTEMD_UNIT, check=False)

    def hints(self) -> list[str]:
        done = self._run("loginctl", "show-user", str(os.getuid()), "-p", "Linger", check=False)
        if done.stdout.strip() == b"Linger=yes":
            return []
        return ["It stops when you log out. To keep it running, run `loginctl enable-linger`."]


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word.replace("%", "%%"))
    return escaped if _BARE_WORD.fullmatch(word) else f'"{escaped}"'


LAUNCHD_LABEL = "local.agentlogd"
LAUNCHD_DOMAIN = f"gui/{os.getuid()}"
LAUNCHD_TARGET = f"{LAUNCHD_DOMAIN}/{LAUNCHD_LABEL}"
# A job cannot be loaded while the last one is still stopping, which ExitTimeOut bounds.
BOOTSTRAP_SECONDS = 20.0
BOOTSTRAP_PAUSE_SECONDS = 0.5


class Launchd(Manager):
    kind = "launchd"
    restart_command = f"launchctl kickstart -k {LAUNCHD_TARGET}"
    log_command = f"launchctl print {LAUNCHD_TARGET}"
    advice = (
        "Log in at the Mac's screen, and allow agentlogd under Login Items in System Settings;"
        " then try again, without sudo."
    )

    def file(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{LAUNCHD_LABEL}.plist"

    def render(self, definition: Definition) -> bytes:
        job = plistlib.loads(paths.shipped_file(f"launchd/{LAUNCHD_LABEL}.plist").read_bytes())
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
        self._run("launchctl", "print", LAUNCHD_DOMAIN)

    def start(self) -> None:
        self._run("launchctl", "bootout", LAUNCHD_TARGET, check=False)  # It need not be loaded.
        self._run("launchctl", "enable", LAUNCHD_TARGET)
        write_file(_error_log(), b"", durable=False)
        bootstrap = ("launchctl", "bootstrap", LAUNCHD_DOMAIN, str(self.file()))
        deadline = time.monotonic() + BOOTSTRAP_SECONDS
        while self._run(*bootstrap, check=time.monotonic() > deadline).returncode:
            time.sleep(BOOTSTRAP_PAUSE_SECONDS)

    def has_failed(self) -> bool:
        # What `launchctl print` says is declared unstable, so this goes by the daemon's words.
        return bool(re.search("(?m)^(agentlogd: |Traceback)", self.last_output()))

    def last_output(self) -> str:
        return _error_log().read_text("utf-8", "replace")

    def remove(self) -> None:
        self._run("launchctl", "bootout", LAUNCHD_TARGET, check=False)
        self.file().unlink(missing_ok=True)


def _error_log() -> Path:
    """For a failed start or a crash. launchd never rotates it, so nothing else is written there."""
    return paths.state_folder() / "launchd.log"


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
