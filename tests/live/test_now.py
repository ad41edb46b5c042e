"""`now`, with real processes that stand in for the agents."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import psutil
import pytest

from agentlogd import api
from agentlogd.core.config import load_config
from agentlogd.core.processes import start_ticks
from agentlogd.runtime.metrics import Collector
from agentlogd_exporters import PROVIDERS, load_agent
from tests.agents.base import append
from tests.history.terminal import on_terminal
from tests.home import snapshot, wait_for

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def shop(home):
    (home.path / "shop").mkdir()
    return str(home.path / "shop")


@pytest.fixture
def launch(home, shop):
    """Starts a process with an agent's name, which does nothing."""
    started = []

    def start(name, cwd=shop, holds=os.devnull, as_script=False):
        program = home.path / name
        if as_script:
            program.write_text("import time; time.sleep(600)")
        elif not program.exists():
            shutil.copy(shutil.which("sleep"), program)
        words = [sys.executable, "-S", program] if as_script else [program, "600"]
        with open(holds, "ab") as held:
            started.append(subprocess.Popen(words, cwd=cwd, stdout=held))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def present(home, provider):
    agent = home.agent(provider)
    agent.now = datetime.now(UTC)
    return agent


def state(home, process, session, status, **fields):
    path = home.path / f".claude/sessions/{process.pid}.json"
    path.parent.mkdir(exist_ok=True)
    stated = {"pid": process.pid, "procStart": str(start_ticks(process.pid)), "cwd": session.cwd}
    stated |= {"sessionId": session.id, "status": status}
    path.write_text(json.dumps(stated | {"statusUpdatedAt": time.time() * 1000 - 90_000} | fields))
    return path


def codex_line(codex, session, kind, **payload):
    line = {"timestamp": codex.tick().isoformat(), "type": kind, "payload": payload}
    append(session.path, json.dumps(line).encode() + b"\n")


def take_turn(agent, session):
    agent.say(session, "Are you there?", "Yes.")
    if agent.provider == "codex":
        codex_line(agent, session, "event_msg", type="task_complete")


def standing():
    return [(each.state, each.call and each.call["cmd"]) for each in api.now()]


@pytest.fixture
def prompted(home, shop, launch):
    """Claude Code at a permission prompt."""
    claude, process = present(home, "claude"), launch("claude")
    session = claude.start(shop)
    claude.say(session, "Clean up the build", "I will.")
    call = claude.begin(session, "rm -rf build")
    state(home, process, session, "waiting", waitingFor="permission prompt")
    return claude, process, session, call


def test_claude_is_what_it_says_that_it_is_and_nothing_is_written(home, prompted):
    claude, process, session, call = prompted
    before = snapshot(home.path)
    [found] = home.json("now")
    assert snapshot(home.path) == before
    assert (found["session_id"], found["repo"]) == (session.id, "shop")
    assert (found["title"], found["waiting_for"]) == ("Clean up the build", "permission prompt")
    assert (found["call"]["tool"], found["call"]["tool_status"]) == ("Bash", "pending")
    assert standing() == [("waiting", "rm -rf build")]
    state(home, process, session, "busy")
    assert standing() == [("working", "rm -rf build")]
    claude.finish(call)
    assert standing() == [("working", None)]
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: standing() == [("idle", None)])


def test_a_dead_process_is_not_waiting_even_before_it_is_reaped(prompted):
    process = prompted[1]
    process.kill()
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE)
    assert api.now() == []
    process.wait()
    assert api.now() == []


def test_a_reused_pid_is_not_waiting(home, prompted):
    _, process, session, _ = prompted
    state(home, process, session, "waiting", procStart="1")
    if start_ticks(process.pid):
        assert api.now() == []
    path = state(home, process, session, "waiting", procStart="Mon Mar  3 10:00:00 2025")
    assert len(api.now()) == 1
    os.utime(path, (time.time() - 60,) * 2)
    assert api.now() == []


@pytest.mark.parametrize(
    "fields", [{"pid": -1}, {"pid": 1 << 50}, {"pid": "1"}, {"sessionId": "../*"}, {"sessionId": 1}]
)
def test_a_garbled_statement_is_passed_over(home, prompted, fields):
    state(home, prompted[1], prompted[2], "waiting", **fields)
    (home.path / ".claude/sessions/2.json").write_text('{"pid": 2, "sess')
    assert api.now() == []


def test_a_call_that_an_earlier_process_left_is_not_open(home, shop, launch):
    claude = home.agent("claude")
    session = claude.start(shop)
    claude.begin(session, "killed")
    claude.now = datetime.now(UTC)
    claude.say(session, "Go on", "Yes.")
    state(home, launch("claude"), session, "busy")
    assert standing() == [("working", None)]


@pytest.mark.parametrize("provider", sorted({*PROVIDERS} - {"cursor", "gormes"}))
def test_any_agent_is_followed_by_its_process_and_transcript(home, shop, launch, provider):
    agent = home.agent(provider)
    agent.begin(agent.start(shop), "killed long ago")
    agent.now = datetime.now(UTC)
    session = agent.start(shop)
    liveness = load_agent(provider).liveness
    holds = session.path if liveness.holds_open else os.devnull
    process = launch(liveness.programs[0], holds=holds, as_script=provider == "hermes")
    take_turn(agent, session)
    assert [(s.session_id, s.state, s.stated) for s in api.now()] == [(session.id, "idle", False)]
    if provider == "codex":
        codex_line(agent, session, "event_msg", type="task_started")
    call = agent.begin(session, "make test")
    assert standing() == [("working", "make test")]
    assert home.json("now")[0]["call"]["cmd"] == "make test"
    agent.finish(call)
    take_turn(agent, session)
    assert standing() == [("idle", None)]
    agent.begin(session, "make test")
    process.kill()
    process.wait()
    assert api.now() == []


def test_a_process_in_another_folder_keeps_no_session_alive(home, shop, launch):
    pi = present(home, "pi")
    launch("pi", cwd=home.path)
    pi.begin(pi.start(shop), "make test")
    assert api.now() == []


def test_codex_waits_on_a_question_and_is_idle_once_its_turn_is_aborted(home, shop, launch):
    codex = present(home, "codex")
    session = codex.start(shop)
    launch("codex", holds=session.path)
    write = partial(codex_line, codex, session)
    write("event_msg", type="task_started")
    arguments = json.dumps({"questions": [{"question": "Which port?"}]})
    question = {"name": "request_user_input", "arguments": arguments, "call_id": "call_1"}
    write("response_item", type="function_call", **question)
    assert [(s.state, s.call["subject"]) for s in api.now()] == [("waiting", "Which port?")]
    write("event_msg", type="turn_aborted")
    assert standing() == [("idle", None)]


def test_a_turn_that_has_long_been_silent_is_over(home, shop, launch, monkeypatch):
    claude = present(home, "claude")
    launch("claude")
    claude.run(claude.start(shop), "ls")
    assert standing() == [("working", None)]
    later = time.time() + timedelta(minutes=10).seconds
    monkeypatch.setattr(time, "time", lambda: later)
    assert standing() == [("idle", None)]


def test_a_session_that_has_been_in_an_excluded_folder_never_appears(home, prompted):
    claude, _, session, call = prompted
    claude.finish(call)
    shop, session.cwd = session.cwd, str(home.path / "client")
    claude.run(session, "ls")
    session.cwd = shop
    claude.begin(session, "pwd")
    assert standing() == [("waiting", "pwd")]
    home.configure(f'exclude_projects = ["{home.path}/client"]')
    assert api.now() == []


def test_a_forgotten_session_never_appears(home, prompted):
    home.run("index")
    home.run("forget", "--session", prompted[2].id, "--yes")
    assert api.now() == []


def test_secrets_are_redacted(home, shop, launch):
    claude = present(home, "claude")
    session = claude.start(shop)
    claude.say(session, f"Use {TOKEN}", "Yes.")
    claude.begin(session, f"curl -u me:{TOKEN} example.com")
    state(home, launch("claude"), session, "waiting")
    printed = home.run("now", "--json").stdout
    assert TOKEN not in printed and printed.count("[REDACTED") == 2


def test_filters(home, shop, prompted):
    for wanted in ({"project": "Shop"}, {"project": shop}, {"providers": ["claude"]}):
        assert len(api.now(**wanted)) == 1
    for wanted in ({"project": "blog"}, {"providers": ["pi"]}, {"host": "far"}, {"since": "1m"}):
        assert api.now(**wanted) == []


def test_the_table_fits_80_columns(home, prompted):
    claude, _, session, call = prompted
    claude.finish(call)
    claude.begin(session, "echo \x1b[2J" + "漢字" * 60)
    _, row, doing = on_terminal(home, "now", columns=80, plain=True).splitlines()
    assert row.split()[:1] + row.split()[2:5] == ["waiting", session.id[:8], "claude", "shop"]
    assert doing.strip().startswith(r"permission prompt: Bash echo \x1b[2J漢字")
    assert len(doing) + doing.count("漢") + doing.count("字") <= 80


def test_metrics_count_the_sessions_and_the_longest_wait(home, prompted):
    home.run("--once")
    collector = Collector(load_config())

    def samples():
        found = (sample for family in collector.collect() for sample in family.samples)
        return {(sample.name, *sample.labels.values()): sample.value for sample in found}

    assert samples()["agentlogd_sessions", "claude", "waiting"] == 1
    assert samples()["agentlogd_sessions", "claude", "idle"] == 0
    assert samples()["agentlogd_longest_wait_seconds",] >= 90
    prompted[1].kill()
    prompted[1].wait()
    assert samples()["agentlogd_longest_wait_seconds",] == 0
