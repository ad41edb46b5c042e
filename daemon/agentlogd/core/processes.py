"""Running another program within a time limit, and telling one process from a later one."""

import os
import select
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 2.0
READ_BYTES = 64 << 10
START_TIME_FIELD = 22  # Of /proc/PID/stat, in which the program's name is the second.


class TooMuchOutputError(subprocess.SubprocessError):
    pass


def run_process(
    command: Sequence[str],
    stdin: bytes,
    timeout: float,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
    max_output: int | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run a command and capture its output. Raises OSError or subprocess.TimeoutExpired.

    It gets a session of its own: so it has no terminal to prompt on, and whatever it starts is
    ended with it. Past `max_output` bytes on stdout, it is ended with TooMuchOutputError.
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
            if max_output is None:
                stdout, stderr = process.communicate(stdin, timeout)
            else:
                stdout, stderr = _communicate_within(process, stdin, timeout, max_output)
        except BaseException:
            end_process_group(process)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _communicate_within(
    process: subprocess.Popen[bytes], stdin: bytes, timeout: float, max_output: int
) -> tuple[bytes, bytes]:
    """As `Popen.communicate`, which has no bound on memory. Of stderr, the end is kept."""
    assert process.stdin and process.stdout and process.stderr
    deadline = time.monotonic() + timeout
    unsent, stdout, stderr = memoryview(stdin), bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(process.args, timeout)
            for key, _ in selector.select(left):
                if key.fileobj is process.stdin:
                    if not (unsent := _send_some(key.fd, unsent)):
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif data := os.read(key.fd, READ_BYTES):
                    key.data.extend(data)
                else:
                    selector.unregister(key.fileobj)
            if len(stdout) > max_output:
                raise TooMuchOutputError
            del stderr[:-max_output]
    process.wait(max(deadline - time.monotonic(), 0))
    return bytes(stdout), bytes(stderr)


def _send_some(descriptor: int, unsent: memoryview) -> memoryview:
    """Write as much as cannot block, and return the rest."""
    try:
        return unsent[os.write(descriptor, unsent[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return unsent[:0]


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


def start_ticks(pid: int) -> int | None:
    """When the process started, in Linux's clock ticks since boot. Setting the clock keeps it."""
    try:
        after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return None
    return int(after_name.split()[START_TIME_FIELD - 3])
