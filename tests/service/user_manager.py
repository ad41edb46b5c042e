"""A real systemd user manager, run as `nobody` in namespaces of its own. Making them takes root.

Its mounts, processes and loopback network are private, and nothing on the machine is changed but
for one cgroup, which is removed again.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.home import wait_for
from tests.service.installed import DEPENDENCIES

PROGRAMS = ("systemctl", "unshare", "nsenter", "setpriv", "mount")
SYSTEMD = "/lib/systemd/systemd"
NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
BIND = ("mount", "--bind", "-o", "X-mount.mkdir")
# Where the dependencies are, seen from inside.
PRIVATE_DEPENDENCIES = "/run/dependencies"


def cgroup_root():
    mounts = psutil.disk_partitions(all=True)
    roots = (mount.mountpoint for mount in mounts if mount.fstype == "cgroup2")
    return next((root for root in roots if os.access(root, os.W_OK)), None)


class UserManager:
    def __init__(self, process, environment):
        self._process = process
        self._environment = environment

    def run(self, *command, code=0, **variables):
        """Run a command as the manager's user."""
        (first,) = wait_for(psutil.Process(self._process.pid).children)
        enter = ("nsenter", f"--target={first.pid}", "--mount", "--pid", "--net")
        done = subprocess.run(
            [*enter, *AS_NOBODY, *map(str, command)],
            env=self._environment | variables,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def systemctl(self, *words, code=0):
        return self.run("systemctl", "--user", *words, code=code).stdout.strip()

    def show(self, name):
        return self.systemctl("show", "agentlogd", "--value", f"--property={name}")

    def is_up(self):
        assert self._process.poll() is None, "the private systemd has exited"
        return self.systemctl("is-system-running", code=None) in ("running", "degraded")


def _mounts(cgroup, folders):
    """Commands that let `nobody` reach `folders`, by covering each closed parent with a tmpfs."""
    yield "mount", "--bind", cgroup, "/sys/fs/cgroup"
    yield "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"
    yield "mkdir", "-p", "/run/systemd/system", "/run/systemd/unit-root"
    yield "install", "-d", "-m700", f"-o{NOBODY}", "/run/user"
    yield *BIND, DEPENDENCIES, PRIVATE_DEPENDENCIES
    for number, folder in enumerate(folders):
        yield *BIND, folder, f"/run/kept/{number}"
    closed = {
        next((parent for parent in folder.parents[::-1] if not parent.stat().st_mode & 1), None)
        for folder in folders
    }
    for parent in closed - {None}:
        yield "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", parent
    for number, folder in enumerate(folders):
        yield *BIND, f"/run/kept/{number}", folder


@contextmanager
def user_manager(home):
    environment = {
        "HOME": str(home),
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "XDG_RUNTIME_DIR": "/run/user",
    }
    cgroup = Path(tempfile.mkdtemp(prefix="agentlogd-test-", dir=cgroup_root()))
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", cgroup, home], check=True)
    steps = [
        ("umask", "022"),
        *_mounts(cgroup, [Path(sys.base_prefix).resolve(), home.resolve()]),
        ("ip", "link", "set", "lo", "up"),
        # Not as the namespace's first process, where systemd would take itself for init.
        (*AS_NOBODY, SYSTEMD, "--user"),
        ("exit",),
    ]
    script = "\n".join(shlex.join(map(str, step)) for step in steps)
    join = ("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup)
    unshare = ("unshare", "--cgroup", "--mount", "--pid", "--net", "--kill-child", "--mount-proc")
    process = subprocess.Popen([*join, *unshare, "sh", "-ec", script], env=environment, cwd="/")
    try:
        manager = UserManager(process, environment)
        wait_for(manager.is_up)
        yield manager
    finally:
        process.kill()
        process.wait()
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
