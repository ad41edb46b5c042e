"""Several scratch homes around one bare repository."""

import os
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

from agentlogd.archive.joining import Membership, join
from agentlogd.core.config import load_config
from tests.home import Home
from tests.in_process import InProcessHome

IDENTITY = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
TOKEN = "ghp_" + "Zq7Lm2Xv9Rt4" * 3


def git(folder, *words):
    done = subprocess.run(["git", *IDENTITY, "-C", str(folder), *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace")


def every_object(repository):
    """All that a repository holds, reachable or not, file names included."""
    return git(repository, "cat-file", "--batch-all-objects", "--batch")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Host(InProcessHome):
    def __init__(self, path, alias, url):
        super().__init__(Home(path))
        self.alias, self.url = alias, url
        self.clone = self.data / "archive"
        self.own = self.clone / "sessions" / alias
        self._agents = {}

    def init(self, *flags, code=0):
        return self.run("archive", "init", self.url, "--host", self.alias, *flags, code=code)

    def sync(self, code=0):
        return self.run("archive", "sync", code=code)

    @contextmanager
    def in_process(self):
        """Be this host, and give its config."""
        with patch.dict(os.environ, self.env):
            yield load_config()

    def simulator(self, provider="codex", style=None):
        agent = self.agent(provider, style, seed=self.path.name)
        return self._agents.setdefault((provider, agent.style), agent)

    def work(self, command, provider="codex", style=None, cwd="/work/demo"):
        """A new session that speaks of one command, and runs it."""
        agent = self.simulator(provider, style)
        session = agent.start(cwd)
        agent.say(session, f"please run {command}", "Running it.")
        agent.run(session, command)
        return session

    def set(self, line, in_archive=False):
        text = self.config_file.read_text() if self.config_file.exists() else ""
        self.configure(f"{text}\n{line}\n" if in_archive else f"{line}\n{text}")

    def restored(self, alias, name="restored", *flags):
        home = InProcessHome(Home(self.path.parent / name))
        self.run("archive", "restore", "--host", alias, "--to", home.path, *flags)
        return home


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.remote = folder / "remote.git"
        self.url = self.remote.as_uri()
        git(folder, "init", "-q", "--bare", "--initial-branch=trunk", self.remote.name)
        with (self.remote / "config").open("a") as config:
            config.write("[uploadpack]\nallowFilter = true\n[receive]\nautogc = false\n")

    def host(self, alias, name=None):
        return Host(self.folder / (name or alias), alias, self.url)

    def join(self, alias, **roles):
        """As `init` does, without its preview."""
        host = self.host(alias)
        with host.in_process() as config:
            join(config, host.config_file, Membership(self.url, alias, **roles))
        return host

    def head(self):
        return git(self.remote, "rev-parse", "HEAD")

    def files(self):
        return git(self.remote, "ls-tree", "-r", "--name-only", "HEAD").splitlines()

    def show(self, path):
        return git(self.remote, "show", f"HEAD:{path}")

    def tip_text(self):
        return git(self.remote, "archive", "HEAD")

    @contextmanager
    def away(self):
        """The remote cannot be reached for this long."""
        elsewhere = self.remote.rename(self.folder / "away")
        yield
        elsewhere.rename(self.remote)

    def push_by_hand(self, change):
        """Let `change` edit a person's clone, and push the result."""
        desk = self.folder / "desk"
        if not desk.exists():
            git(self.folder, "clone", "-q", self.url, desk.name)
        git(desk, "pull", "-q")
        change(desk)
        git(desk, "add", "-A", "-f")
        git(desk, "commit", "-q", "-m", "By hand")
        git(desk, "push", "-q")
