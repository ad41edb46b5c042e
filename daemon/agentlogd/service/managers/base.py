"""What installing needs from a service manager."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess, TimeoutExpired

from agentlogd.core.errors import AgentlogdError
from agentlogd.core.git import complaint
from agentlogd.core.processes import run_process

# Longer than systemd waits for a start.
TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class Definition:
    """What the service runs."""

    command: list[str]
    variables: dict[str, str]


class Manager(ABC):
    kind: str
    # Commands for the user.
    restart_command: str
    log_command: str
    # What to do when the manager refuses or is not there.
    advice: str

    @abstractmethod
    def file(self) -> Path:
        """Where the service is installed, or would be."""

    @abstractmethod
    def render(self, definition: Definition) -> bytes:
        """The shipped template, filled in."""

    @abstractmethod
    def parse_command(self, content: bytes) -> list[str]:
        """The command in a service's file. Raises ValueError."""

    @abstractmethod
    def require_session(self) -> None:
        """Raises AgentlogdError unless the user's manager can be reached."""

    @abstractmethod
    def start(self) -> None:
        """Load the file, to run at every login, and start the daemon in place of the last one."""

    @abstractmethod
    def has_failed(self) -> bool:
        """Whether the daemon that `start` asked for has exited."""

    @abstractmethod
    def last_output(self) -> str:
        """The end of what the daemon has printed since `start`, if that can be had."""

    @abstractmethod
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
