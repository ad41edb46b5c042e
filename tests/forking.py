"""agentlogd in a process of its own, forked from one that has it imported, which spares start-up.

Run as a program, this module is that parent. Each child has its own environment, folder, streams
and exit code, and none of a test's patches. The children share one hash seed, find every module
imported, and skip the interpreter's shutdown: a test of such things uses `home.real`.
"""

import atexit
import gc
import os
import pickle
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib import import_module
from pathlib import Path

from click.testing import CliRunner

ENTRY = "agentlogd.cli.main"
FIXTURES = Path(__file__).with_name("fixtures")
# These act as an interpreter starts, which is too early for a fork.
START_UP_VARIABLES = ("PYTHON", "LD_", "LANG", "LC_")


def can_fork(env):
    return not any(name.startswith(START_UP_VARIABLES) for name in env)


def run(command, env, cwd, stdin, timeout):
    """As `subprocess.run` with captured text. SIGALRM ends a command that takes too long."""
    parent = forking_parent()
    try:
        pickle.dump((command, env, cwd, stdin.encode(), timeout), parent.stdin)
        parent.stdin.flush()
        code, stdout, stderr = pickle.load(parent.stdout)
    except BaseException:
        forking_parent.cache_clear()  # Its next answer would be to this request.
        raise
    if code == -signal.SIGALRM:
        raise subprocess.TimeoutExpired(command, timeout, stdout, stderr)
    return subprocess.CompletedProcess(command, code, stdout.decode(), stderr.decode())


@cache
def forking_parent():
    env = {"LC_ALL": "C.UTF-8"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    parent = subprocess.Popen([sys.executable, "-P", __file__], env=env, cwd="/", **pipes)
    atexit.register(parent.communicate)
    return parent


def warm_up():
    """Import every module, and run two commands for the patterns that they compile."""
    for package in map(import_module, ("agentlogd", "agentlogd_exporters")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name not in ("agentlogd.__main__", "agentlogd.moved"):
                import_module(module.name)
    with tempfile.TemporaryDirectory() as home:
        shutil.copytree(FIXTURES / "codex", home, dirs_exist_ok=True)
        for word in ("--once", "sessions"):
            CliRunner(env={"HOME": home}).invoke(import_module(ENTRY).agentlogd, [word])


def serve():
    """Answer requests until there are no more. Returns only in a child, made ready to run."""
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as answers:
        while requests.peek():
            command, env, cwd, stdin, timeout = pickle.load(requests)
            with (
                tempfile.TemporaryFile() as given,
                tempfile.TemporaryFile() as stdout,
                tempfile.TemporaryFile() as stderr,
            ):
                os.pwrite(given.fileno(), stdin, 0)
                if not (child := os.fork()):
                    return become(command, env, cwd, (given, stdout, stderr), timeout)
                code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                stdout.seek(0)
                stderr.seek(0)
                pickle.dump((code, stdout.read(), stderr.read()), answers)
                answers.flush()
    sys.exit()


def become(command, env, cwd, streams, timeout):
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    sys.argv = command
    signal.alarm(timeout)


def run_and_exit():
    try:
        import_module(ENTRY).main()
    except SystemExit as ending:
        sys.stdout.flush()
        os._exit(ending.code or 0)  # Tearing every module down would cost more than the command.


if __name__ == "__main__":
    warm_up()
    gc.freeze()  # Or a child's collector would touch, and so copy, every page of the parent.
    serve()
    run_and_exit()
