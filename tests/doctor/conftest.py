import os
import subprocess
import sys

import pytest

from tests.doctor.staging import Gormes, Leashd


@pytest.fixture(autouse=True)
def private_files():
    """What a test stages has a loose mode only if the test gives it one."""
    before = os.umask(0o077)
    yield
    os.umask(before)


@pytest.fixture
def gormes(home):
    return Gormes(home.path / ".gormes")


@pytest.fixture
def leashd(home):
    return Leashd(home.path)


@pytest.fixture
def spawn():
    """Start a process that runs some Python, with `words` as its arguments, and then waits."""
    started = []

    def start(code="pass", *words):
        script = f"import fcntl, sqlite3, sys\n{code}\nprint(flush=True)\nsys.stdin.read()"
        command = [sys.executable, "-c", script, *map(str, words)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def hold_lock(spawn):
    return lambda path: spawn("f = open(sys.argv[1]); fcntl.flock(f, fcntl.LOCK_EX)", path)
