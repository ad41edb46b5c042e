import subprocess

import pytest

from tests.home import PROGRAM
from tests.marks import slow_but_first


@pytest.mark.parametrize(
    ("staging", "words"),
    [
        ("import sys; sys.modules['fcntl'] = None", "WSL"),
        (
            "import os, pwd; del os.environ['HOME']; pwd.getpwuid = {}.__getitem__",
            "HOME is not set",
        ),
        ("import os; os.environ['HOME'] = '/dev/null'", "no home folder at /dev/null"),
    ],
    ids=["windows", "no home", "a home that is no folder"],
)
def test_a_system_that_cannot_work_gets_one_line(home, tmp_path, staging, words):
    (tmp_path / "sitecustomize.py").write_text(staging)
    home.env["PYTHONPATH"] = str(tmp_path)
    (line,) = home.real.run("--once", code=1).stderr.splitlines()
    assert words in line


@pytest.mark.parametrize(
    "words", slow_but_first([["--once"], ["--listen", "off"], ["index"]]), ids=" ".join
)
@pytest.mark.parametrize("was_used", [False, True], ids=["new", "used"])
def test_a_read_only_home_is_named_as_the_cause(home, require, words, was_used):
    script = 'mount --bind "$HOME" "$HOME" && mount -o remount,bind,ro "$HOME" && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    require("unshare")
    require(met=subprocess.run([*prefix, "true"]).returncode == 0, reason="needs user namespaces")
    codex = home.agent("codex")
    codex.run(codex.start(), "ls")
    if was_used:
        home.run("--once")
    home.command = (*prefix, PROGRAM)
    said = home.run(*words, code=1).stderr
    assert f"agentlogd: the home folder {home.path} is read-only" in said
