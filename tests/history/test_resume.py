"""`resume`, and `last` in the place of a session."""

import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.events import Origin
from tests.home import Home

STAND_IN = f"""#!{sys.executable} -S
import json, os, sys
print(json.dumps([sys.argv[1:], os.getcwd(), os.umask(0)]))
sys.exit(7)
"""


@pytest.fixture
def shell(home):
    """The home as a shell has it, with a `claude` that says how it was started."""
    real = Home(home.path).real
    (program := home.path / "bin/claude").parent.mkdir()
    program.write_text(STAND_IN)
    program.chmod(0o755)
    real.env["PATH"] = f"{program.parent}:{real.env['PATH']}"
    return real


def talk(home, cwd, provider="claude"):
    agent = home.agent(provider)
    agent.say(session := agent.start(str(cwd)), "Fix the checkout", "Done.")
    return agent, session


def test_the_agent_takes_over_with_its_words_folder_and_the_users_umask(home, shell):
    (folder := home.path / "a $(touch pwned); b").mkdir()
    _, session = talk(home, folder)
    before = os.umask(0o027)
    try:
        started = json.loads(shell.run("resume", "last", code=7).stdout)
    finally:
        os.umask(before)
    assert started == [["--resume", session.id], str(folder), 0o027]
    assert not (home.path / "pwned").exists()


def test_a_session_whose_worktree_is_gone_starts_in_the_repository(home, shell):
    main, tree = home.path / "shop", home.path / "elsewhere"
    git = ["git", "-C", main, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    main.mkdir()
    for words in (["init"], ["commit", "--allow-empty", "-m", "a"], ["worktree", "add", tree]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    claude, session = talk(home, tree)
    claude.run(session, "ls")
    home.run("index")
    subprocess.run([*git, "worktree", "remove", tree], check=True)
    done = shell.run("resume", session.id[:8], code=7)
    assert json.loads(done.stdout)[1] == str(main) and "is gone" in done.stderr
    assert home.json("show", "last")["resume"] == f"cd {main} && claude --resume {session.id}"


def test_what_cannot_be_resumed_says_why(home, monkeypatch):
    assert "no last session" in home.run("resume", "last", code=None).stderr
    talk(home, "/work/gone", "gemini")
    home.env["PATH"] = str(home.path)
    assert "gemini is not on the PATH" in home.run("resume", "last", code=None).stderr
    assert home.json("resume", "last")["cwd"] is None


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_id_never_becomes_an_option_or_a_path(provider):
    for name in ("--yolo", "-x", "../x", "a b", "a\0", ""):
        assert load_agent(provider).resume_command(Origin(name)) is None
        words = load_agent(provider).resume_command(Origin("a", parent_session_id=name))
        assert not name or name not in (words or ())


@pytest.mark.parametrize(
    ("root", "words"),
    [
        (".pi/agent", ["pi", "--session"]),
        (".omp/agent", ["omp", "--resume"]),
        (".omp/profiles/work/agent", ["omp", "--profile", "work", "--resume"]),
    ],
)
def test_oh_my_pi_has_its_own_command(home, root, words):
    _, session = talk(home, "/work/demo", "pi")
    (home.path / root).parent.mkdir(parents=True, exist_ok=True)
    (home.path / ".pi/agent").rename(home.path / root)
    assert home.json("resume", "last")["command"] == [*words, session.id]


def test_last_is_the_newest_session_that_the_filters_leave(home):
    _, older = talk(home, "/work/shop")
    codex = home.agent("codex")
    codex.now += timedelta(days=1)
    codex.run(newer := codex.start("/work/blog"), "ls")
    assert home.json("show", "last")["session_id"] == newer.id
    assert home.json("show", "last", "--project", "shop")["session_id"] == older.id
    home.run("forget", "--session", "last", "--yes")
    assert [session["session_id"] for session in home.json("sessions")] == [older.id]
