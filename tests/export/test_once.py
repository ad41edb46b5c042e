"""`agentlogd --once`, as a user runs it."""

import json
import os
import re
import stat
import subprocess

import pytest

from agentlogd.log.folder import LogFolder
from agentlogd.log.record import make_id
from agentlogd_exporters import PROVIDERS
from tests.home import PROGRAM, snapshot


@pytest.fixture
def codex(home):
    return home.agent("codex")


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, "-C", folder, *words], check=True, capture_output=True)


def test_with_no_agent_it_says_where_it_looked(home):
    summary = home.run("--once").stdout
    assert "~/.codex" in summary and "~/.hermes" in summary and "No agent was found" in summary


def test_the_agents_that_are_absent_share_one_line(home):
    agent = home.agent("opencode")
    agent.run(agent.start(), "ls")
    assert home.run("--once").stdout.splitlines()[:-1] == [
        "opencode  1 new call in 1 file",
        f"Not found: {', '.join(name for name in PROVIDERS if name != 'opencode')}",
    ]


def test_they_share_one_line_also_when_all_are_absent(home):
    assert home.run("--once").stdout.splitlines()[0] == f"Not found: {', '.join(PROVIDERS)}"


def test_a_record_has_the_documented_keys_and_its_files_are_private(home, codex):
    home.configure("host = 'laptop'")
    session = codex.start("/work/demo")
    call = codex.run(session, "make test", exit_code=2, output="boom " * 500)

    summary = home.json("--once")["providers"]["codex"]

    [record] = home.records()
    expected = {
        "v": 1,
        "hook": "post",
        "provider": "codex",
        "host": "laptop",
        "tool": "Bash",
        "codex_tool": "exec_command",
        "native_tool": "exec_command",
        "project": "demo",
        "repo": "demo",
        "cwd": "/work/demo",
        "session_id": session.id,
        "tool_call_id": call.id,
        "tool_status": "error",
        "exit_code": 2,
        "cmd": "make test",
        "native_session_file": str(session.path),
    }
    assert {key: record.get(key) for key in expected} == expected
    assert len(record["error"]) == 500 and None not in record.values()
    assert re.fullmatch(r"2025-03-0\dT\d\d:\d\d:\d\d\.\d{3}Z", record["ts"])
    assert (home.output / f"codex/session_{record['ts'][:10].replace('-', '')}.jsonl").exists()
    assert (summary["calls"], summary["usage_records"]) == (1, len(home.records("usage")))
    for path in (home.path / ".local").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_ids_never_change():
    """A different id for the same call would repeat it in every existing log."""
    assert make_id("codex", "call", "call_1").hex() == "19c8904ac7c4559154b6ce338dad1ad8"


def test_a_huge_command_is_cut_after_redaction(home, codex):
    codex.run(codex.start(), "é" * 32_760 + " A_TOKEN=" + "s3cret" * 100)
    home.run("--once")
    [record] = home.records()
    assert record["cmd_truncated"] and len(record["cmd"].encode()) == 64 * 1024
    assert "s3cret" not in record["cmd"]


def test_a_worktree_counts_as_its_main_checkout(home, codex):
    git(home.path, "init", "app")
    git(home.path / "app", "commit", "--allow-empty", "-m", "start")
    git(home.path / "app", "worktree", "add", "../feature")
    codex.run(codex.start(str(home.path / "feature/src")), "ls")
    home.run("--once")
    assert [(record["project"], record["repo"]) for record in home.records()] == [("src", "app")]


def test_a_dry_run_counts_what_is_new_and_creates_nothing(home, codex):
    session = codex.start()
    codex.run(session, "one")
    assert "Would write 1 call" in home.run("--once", "--dry-run").stdout
    assert not (home.path / ".local").exists()

    home.run("--once")
    codex.run(session, "two")
    codex.run(session, "three")
    before = snapshot(home.path)
    assert home.json("--once", "--dry-run")["providers"]["codex"]["calls"] == 2
    assert home.json("--once", "--dry-run", "--all")["providers"]["codex"]["calls"] == 2
    assert snapshot(home.path) == before


def test_provider_and_enabled_choose_the_agents(home, codex):
    codex.run(codex.start(), "by codex")
    for name in ("gemini", "hermes"):
        agent = home.agent(name)
        agent.run(agent.start(), f"by {name}")
    home.run("--once", "--provider", "gemini")
    assert home.commands() == ["by gemini"]
    home.configure("providers.hermes.enabled = false")
    home.run("--once")
    assert home.commands() == ["by codex", "by gemini"]


def test_only_a_run_into_the_configured_output_renews_the_heartbeat(home, codex):
    home.configure("host = 'laptop'")
    codex.run(codex.start(), "ls")
    home.run("--once", "--output", "elsewhere")
    assert not (home.data / "health").exists() and not home.state.exists()

    home.run("--once")

    heartbeat = json.loads((home.data / "health/laptop.json").read_bytes())
    assert heartbeat["host"] == "laptop" and heartbeat["providers"]["codex"]["calls"] == 1
    assert home.tasks()["export"]["exit_code"] == 0


def test_the_xdg_variables_are_honoured(home, codex):
    home.env |= {f"XDG_{kind}_HOME": str(home.path / kind) for kind in ("CONFIG", "DATA", "STATE")}
    home.config_file = home.path / "CONFIG/agentlogd/config.toml"
    home.configure("host = 'laptop'")
    codex.run(codex.start(), "ls")
    home.run("--once")
    assert home.records(output=home.path / "DATA/agentlogd/logs")[0]["host"] == "laptop"
    assert (home.path / "STATE/agentlogd/latest.json").exists()


def test_an_excluded_project_leaves_no_trace_until_it_is_let_in(home, codex):
    home.configure("exclude_projects = ['~/private/*']")
    hidden = codex.start(str(home.path / "private/acme-client/src"))
    codex.run(hidden, "classified")
    codex.begin(hidden, "classified too")
    codex.run(codex.start(), "public")

    home.run("--once")

    assert home.commands() == ["public"]
    stored = b"".join(snapshot(home.path / ".local").values())
    assert not any(word.encode() in stored for word in ("classified", "acme-client", hidden.id))
    home.configure("")
    home.run("--once")
    assert home.commands() == ["classified", "classified too", "public"]


def test_what_cannot_be_read_is_named_and_the_rest_is_exported(home, codex):
    session = codex.start()
    codex.run(session, "ls")
    os.mkfifo(fifo := session.path.with_name("rollout-2025-03-01T00-00-00-fifo.jsonl"))
    (to_itself := session.path.with_name("loop")).symlink_to("loop")
    (to_parent := session.path.with_name("up")).symlink_to("..")
    (database := home.path / ".hermes/state.db").parent.mkdir()
    database.write_bytes(b"not a database" * 1000)

    done = home.run("--once", "--json", code=1)

    providers = json.loads(done.stdout)["providers"]
    named = [*providers["codex"]["unreadable_sources"], *providers["hermes"]["unreadable_sources"]]
    assert sorted(named) == sorted(map(str, (fifo, to_itself, to_parent, database)))
    assert all(path in done.stderr for path in named)
    assert home.commands() == ["ls"]


def test_an_agent_whose_log_cannot_be_written_holds_back_no_other(home, codex):
    for agent in (codex, home.agent("pi")):
        agent.run(agent.start(), f"by {agent.provider}")
    home.output.mkdir(parents=True)
    (home.output / "codex").touch()
    assert str(home.output / "codex") in home.run("--once", code=1).stderr
    assert home.commands() == ["by pi"]


def test_a_file_without_permission_is_read_once_it_has_it(home, codex, require):
    session = codex.start()
    codex.run(session, "ls")
    session.path.chmod(0)
    command = [PROGRAM, "--once"]
    if os.geteuid() == 0:
        require("setpriv")
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]

    done = subprocess.run(command, env=home.env, capture_output=True, text=True)

    assert done.returncode == 1 and f"{session.path}: cannot be read" in done.stderr
    session.path.chmod(0o600)
    home.run("--once")
    assert home.commands() == ["ls"]


def test_unknown_files_and_types_are_counted_once_unless_ignored(home, codex):
    home.configure("providers.codex.ignore_types = ['harmless']")
    session = codex.start()
    session.path.with_name("notes.bin").write_bytes(b"?")
    with session.path.open("a") as file:
        file.write('{"type":"harmless","payload":{}}\n{"type":"novel","payload":{}}\n')

    first, second = (home.json("--once")["providers"]["codex"] for _ in range(2))

    assert first["skipped_records"] == {"unknown_file": 1, "unknown_type": 1}
    assert any("'novel'" in warning for warning in first["warnings"])
    assert second["skipped_records"] == {}


def test_a_half_written_document_waits(home):
    gemini = home.agent("gemini", "json")
    session = gemini.start()
    gemini.run(session, "ls")
    whole = session.path.read_bytes()
    for length in (0, len(whole) // 2):
        session.path.write_bytes(whole[:length])
        assert home.run("--once").stderr == "" and home.commands() == []
    session.path.write_bytes(whole)
    home.run("--once")
    assert home.commands() == ["ls"]


def test_runs_at_the_same_time_take_turns(home, codex):
    session = codex.start()
    for number in range(50):
        codex.run(session, f"step {number:02}")
    with LogFolder(home.output).pass_lock():
        runs = [subprocess.Popen([PROGRAM, "--once"], env=home.env) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert home.commands() == [f"step {number:02}" for number in range(50)]


@pytest.mark.parametrize(
    "words", [["--dry-run"], ["--once", "--settle-after", "soon"], ["--once", "doctor"]]
)
def test_wrong_usage_exits_2(home, words):
    assert "Error:" in home.run(*words, code=2).stderr
