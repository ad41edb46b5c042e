"""Running another program within a time limit."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 2.0


def run_process(
    command: Sequence[str],
    stdin: bytes,
    timeout: float,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run a command and capture its output. Raises OSError or subprocess.TimeoutExpired.

    It gets a session of its own: so it has no terminal to prompt on, and whatever it starts is
    ended with it.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        cwd=folder,
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException:
            end_process_group(process)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def end_process_group(process: subprocess.Popen[bytes]) -> None:
    """Ask first, so that git can remove its lock files."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)


def own_module_command(module: str) -> list[str]:
    """The command that runs one of agentlogd's modules, never one from the current folder."""
    return [sys.executable, "-P", "-m", module]
