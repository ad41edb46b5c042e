"""A scratch home in which the real program runs, with a cleared environment."""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from agentlogd.sources.slices import TICK_SECONDS
from tests import forking
from tests.agents import simulator

PROGRAM = str(Path(sys.executable).with_name("agentlogd"))
TIMEOUT_SECONDS = 120


class Home:
    command = (PROGRAM,)
    forks = True

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.env = {"HOME": str(path), "PATH": os.environ["PATH"], "TZ": "UTC"}
        self.env["GIT_TEST_FSYNC"] = "0"  # git's own switch for tests: never wait for the disk.
        self.system_config_file = self.path / "etc/config.toml"
        self.env["AGENTLOGD_SYSTEM_CONFIG"] = str(self.system_config_file)
        self.data = self.path / ".local/share/agentlogd"
        self.state = self.path / ".local/state/agentlogd"
        self.output = self.data / "logs"
        self.config_file = self.path / ".config/agentlogd/config.toml"

    def agent(self, provider, style=None, seed=0):
        return simulator(provider)(self.path, style, seed)

    def configure(self, text):
        self.config_file.parent.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text(text)

    @property
    def real(self):
        """This home, with each command started from nothing, as a shell would start it."""
        real = Home(self.path)
        vars(real).update(vars(self), forks=False)
        return real

    def run(self, *words, code=0, stdin="", cwd=None):
        """Run agentlogd and check its exit code, unless `code` is None."""
        command = [*self.command, *map(str, words)]
        given = {"env": self.env, "cwd": cwd or self.path, "timeout": TIMEOUT_SECONDS}
        if self.forks and self.command == Home.command and forking.can_fork(self.env):
            done = forking.run(command, stdin=stdin, **given)
        else:
            done = subprocess.run(command, input=stdin, capture_output=True, text=True, **given)
        assert "Traceback" not in done.stderr, done.stderr
        assert code in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "--json", code=code).stdout)

    def records(self, kind="session", output=None):
        """Every record of the log. Fails if a line is torn."""
        found = []
        for path in sorted((output or self.output).glob(f"*/{kind}_*.jsonl*")):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            assert data.endswith(b"\n") or not data, f"{path} ends in a torn line"
            found += [json.loads(line) for line in data.split(b"\n")[:-1]]
        return found

    def commands(self):
        return sorted(record["cmd"] for record in self.records() if "cmd" in record)

    def tasks(self):
        return json.loads((self.state / "latest.json").read_bytes())["tasks"]


def snapshot(folder):
    """The bytes of every file under `folder`, by path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def let_clock_tick():
    """A file written within the last tick of the clock is read once more."""
    time.sleep(2 * TICK_SECONDS)


def wait_for(condition, seconds=30):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
