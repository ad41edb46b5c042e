"""What the everyday commands give a person at 80 columns."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from agentlogd_exporters.session_ids import short_id
from tests.agents.base import append
from tests.history.terminal import on_terminal
from tests.home import PROGRAM
from tests.in_process import InProcessHome
from tests.marks import slow_but_first


def screen(home, *words):
    lines = on_terminal(home, *words, columns=80, plain=True).splitlines()
    return [line for line in lines if not line.startswith("Resume")]


def log_calls(home, *calls):
    shared = {"v": 1, "hook": "post", "ts": "2025-03-01T12:00:00.000Z", "provider": "codex"}
    shared |= {"session_id": "s1", "cwd": "/work/shop", "tool_status": "success"}
    lines = (shared | {"id": f"{n:x}" * 32} | call for n, call in enumerate(calls, 1))
    text = "".join(json.dumps(line) + "\n" for line in lines)
    append(home.output / "codex/session_20250301.jsonl", text.encode())


def test_todays_session_has_its_time_its_repository_and_room_for_its_title(home):
    claude = home.agent("claude")
    claude.now = datetime.now(UTC).replace(hour=0, minute=1, second=0)
    title = "Find out why the nightly import skips the last page of every large report"
    claude.say(claude.start("/work/shop/.claude/worktrees/fix"), title, "Yes.")
    _, row = screen(home, "sessions")
    assert re.match(rf"\w{{8}} +00:01 +claude +shop .*{title[:32]}", row) and len(row) <= 80


@pytest.mark.parametrize(
    ("session_id", "others", "short"),
    [
        ("4c06532f-1b7e-4a52-9d1c-0e5f6a7b8c9d", [], "4c06532f"),
        ("4c06532f-1b7e-4a52-9d1c-0e5f6a7b8c9d", ["4c06532f-1c"], "4c06532f-1b"),
        ("019a2b3c-4d5e-7f60-8a1b-2c3d4e5f6a7b", [], "019a2b3c-4d5e"),
        ("20260301_143000_ab12cd", [], "20260301_143000"),
        ("20260301_143000_ab12cd", ["20260301_143000_ff0011"], "20260301_143000_a"),
        ("ses_4f3a9c1d2ffeXk29aLq0pZ", [], "ses_4f3a9c1d2"),
        ("s1", ["s1", "s12"], "s1"),
    ],
)
def test_a_short_id_has_all_of_a_leading_time(session_id, others, short):
    assert short_id(session_id, others) == short


def test_show_takes_the_id_that_tail_shows(home):
    hermes = home.agent("hermes")
    sessions = [hermes.start(), hermes.start()]
    for session in sessions:
        hermes.run(session, "ls")
    home.run("--once")
    ids = [line.split()[2] for line in home.run("tail", "--no-follow").stdout.splitlines()]
    assert [home.json("show", name)["session_id"] for name in ids] == [s.id for s in sessions]


def test_the_columns_of_tail_stay_in_step_whatever_the_outcome_agent_or_day(home):
    log_calls(
        home,
        {"tool": "Bash", "cmd": "ls"},
        {"tool": "Bash", "cmd": "ls", "tool_status": "cancelled", "reason": "interrupted"},
        {"tool": "Bash", "cmd": "ls", "provider": "opencode", "repo": "shop"},
        {"tool": "Bash", "cmd": "ls", "ts": datetime.now(UTC).isoformat()},
    )
    piped = home.run("tail", "--no-follow").stdout.splitlines()
    for lines in (piped, screen(home, "tail", "--no-follow")):
        assert len(lines) == 4 and len({line.index("Bash") for line in lines}) == 1


@pytest.mark.parametrize("words", [["tail", "--no-follow"], ["show", "s1"]])
def test_a_cell_is_folded_into_its_calls_and_a_path_is_cut_at_its_start(home, words):
    path = "/work/shop/" + "deeply/nested/" * 9 + "cart.py"
    log_calls(
        home,
        {"tool": "folded", "tool_call_id": "c1"},
        {"tool": "Edit", "file": path, "parent_call_id": "c1"},
        {"tool": "failed", "tool_call_id": "c2", "tool_status": "error"},
        {"tool": "Bash", "cmd": "ls", "parent_call_id": "c2"},
        {"tool": "alone", "tool_call_id": "c3"},
    )
    lines = screen(home, *words)
    text = "\n".join(lines)
    assert "folded" not in text and " alone" in text and text.count("failed") > (words[0] == "show")
    assert re.search(r"Edit +….*nested/cart\.py$", text, re.M) and max(map(len, lines)) <= 80
    assert "folded" in home.run(*words, "--json").stdout


@pytest.mark.parametrize(
    "words",
    slow_but_first(["--once", "status", "doctor", "--help", "calls -h", "usage -h", "doctor -h"]),
)
def test_no_line_is_broken_by_the_terminal(home, words):
    pi = home.agent("pi")
    pi.run(pi.start(), "ls")
    assert max(map(len, screen(home, *words.split()))) <= 80


def test_with_nothing_to_show_each_command_says_why(home):
    home = InProcessHome(home)
    assert re.search(r"^hermes +~/.hermes$", home.run("--once").stdout, re.M)
    assert "Last success" not in home.run("status", code=1).stdout
    assert "No calls found" in home.run("tail", "--no-follow").stderr
    assert "these filters" in home.run("sessions", "--project", "shop").stderr
    assert "Try --since week" not in home.run("report", "--since", "week").stderr
    assert "'search'" in home.run("serach", code=2).stderr


@pytest.mark.parametrize("words", [["tail", "--no-follow"], ["calls"]])
def test_a_command_in_the_background_has_only_started(home, words):
    log_calls(home, {"tool": "Bash", "cmd": "serve", "background": True})
    assert " started " in home.run(*words).stdout


def test_in_one_stream_a_remark_follows_its_answer(home):
    log_calls(home, {"tool": "Bash", "cmd": "make deploy"})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([PROGRAM, "search", "deploy"], env=home.env, text=True, **streams)
    assert done.stdout.index("make deploy") < done.stdout.index("Open the first")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "code", "said"),
    [("", 0, ""), (">&-", 0, ""), (">/dev/full", 1, "agentlogd: cannot use stdout")],
    ids=["reader gone", "closed", "full"],
)
def test_output_that_cannot_be_written_gives_no_traceback(home, redirection, code, said):
    log_calls(home, {"tool": "Bash", "cmd": "make"})
    reading, writing = os.pipe()
    os.close(reading)
    command = ["sh", "-c", f'"$0" calls {redirection}', PROGRAM]
    done = subprocess.run(command, env=home.env, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, done.stderr.partition(": No space")[0]) == (code, said)


def test_show_has_the_open_call_until_its_result_takes_its_place(home):
    home, claude = InProcessHome(home), home.agent("claude")
    claude.now = datetime.now(UTC)
    claude.say(session := claude.start(), "Clean up", "Yes.")
    call = claude.begin(session, "rm -rf build-ACME7")

    def calls():
        steps = home.json("show", "last")["steps"]
        return [(step["cmd"], step["tool_status"]) for step in steps if step["kind"] == "call"]

    assert calls() == [("rm -rf build-ACME7", "pending")]
    claude.finish(call)
    assert calls() == [("rm -rf build-ACME7", "success")]
    claude.begin(session, "cat ACME7")
    calls()
    home.configure("redact_patterns = ['ACME\\d']")
    assert "ACME7" not in home.run("show", "last", "--no-sync").stdout
