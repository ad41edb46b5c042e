"""A copy of agentlogd in a scratch home, as pipx would leave it, which a test may upgrade."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import msgspec

import agentlogd
import agentlogd_exporters
from agentlogd.core.paths import shipped_file

INTERPRETER = Path(os.path.realpath(sys._base_executable))  # noqa: SLF001
DEPENDENCIES = str(Path(msgspec.__file__).parent.parent)
QUIET = "listen = '127.0.0.1:0'\nindex.enabled = false\ndoctor.enabled = false\n"


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class Installed:
    def __init__(self, folder, dependencies=DEPENDENCIES):
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        for package in (agentlogd, agentlogd_exporters):
            shutil.copytree(package.__path__[0], self.packages / package.__name__)
        for name in ("systemd", "launchd"):
            shipped = self.packages / "agentlogd/shipped" / name
            shutil.copytree(shipped_file(name), shipped, dirs_exist_ok=True)
        (self.packages / "dependencies.pth").write_text(f"{dependencies}\n")
        (folder / "pyvenv.cfg").write_text(f"home = {INTERPRETER.parent}\n")
        python = folder / "bin/python"
        self.program = write_script(
            folder / "bin/agentlogd",
            # pip's way to name an interpreter whose path has a space.
            f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
            "from agentlogd.cli.main import main\nmain()\n",
        )
        python.symlink_to(INTERPRETER)

    def upgrade(self, version):
        path = self.packages / "agentlogd/__init__.py"
        text = path.read_text().replace(agentlogd.__version__, version)
        path.unlink()
        path.write_text(text)
