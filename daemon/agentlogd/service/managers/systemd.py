"""The service as a systemd user unit."""

import os
import re
import shlex
import time
from pathlib import Path

from agentlogd.core import paths
from agentlogd.core.errors import UsageError
from agentlogd.service.managers.base import Definition, Manager

UNIT = "agentlogd.service"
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
        usual = Path.home() / ".config/systemd/user" / UNIT
        preferred = paths.xdg_base("XDG_CONFIG_HOME", ".config") / "systemd/user" / UNIT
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
        template = paths.shipped_file(f"systemd/{UNIT}").read_text("utf-8")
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
        self._start_failed = self._run(*SYSTEMCTL, "restart", UNIT, check=False).returncode != 0

    def has_failed(self) -> bool:
        return self._start_failed  # With Type=notify, a restart waits for the daemon.

    def last_output(self) -> str:
        options = ("--lines=20", "--output=cat", f"--since=@{int(self._started_at)}")
        done = self._run("journalctl", "--user", f"--unit={UNIT}", *options, check=False)
        return done.stdout.decode(errors="replace")

    def remove(self) -> None:
        path = self.file()
        # Not `disable --now`, which drops a linked unit before it can be stopped. Both fail for a
        # unit that the manager has never loaded.
        self._run(*SYSTEMCTL, "stop", UNIT, check=False)
        self._run(*SYSTEMCTL, "disable", UNIT, check=False)
        path.unlink(missing_ok=True)
        self._run(*SYSTEMCTL, "daemon-reload")
        self._run(*SYSTEMCTL, "reset-failed", UNIT, check=False)

    def hints(self) -> list[str]:
        done = self._run("loginctl", "show-user", str(os.getuid()), "-p", "Linger", check=False)
        if done.stdout.strip() == b"Linger=yes":
            return []
        return ["It stops when you log out. To keep it running, run `loginctl enable-linger`."]


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word.replace("%", "%%"))
    return escaped if _BARE_WORD.fullmatch(word) else f'"{escaped}"'
