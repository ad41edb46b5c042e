import fcntl
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from agentlogd.core.config import Config
from agentlogd.core.processes import start_ticks
from agentlogd.doctor import extractor_backlogs, processes
from tests.audit.project import Project
from tests.doctor.staging import (
    DEAD_PID,
    PRIVATE,
    WRITE_TO_WAL,
    Gormes,
    append_lines,
    examine,
    finding,
    insert,
    problems,
    write,
)
from tests.home import PROGRAM, snapshot, wait_for

ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_a_home_that_stopped_cleanly_is_healthy(home, gormes):
    assert problems(home) == {}
    text = home.run("doctor", "--store", "gormes").stdout
    for heading in ("binary", "live owner", "sessions", "memory", "privacy", "Read-only checks"):
        assert heading in text


def test_homes_are_found_by_variable_by_path_and_in_profiles(home, tmp_path):
    places = [home.path / ".local/share/gormes", tmp_path / "set", tmp_path / "set/profiles/work"]
    places += [tmp_path / "given/deep/copy"]
    for place in places:
        Gormes(place)
    write(tmp_path / "given/other-program/memory.db", "")
    home.env["GORMES_HOME"] = str(tmp_path / "set")
    stores = examine(home, "--store", "gormes", tmp_path / "given", tmp_path / "set")["stores"]
    assert sorted(store["home"] for store in stores) == sorted(map(str, places))


def test_a_gateway_that_died_is_stale_and_its_failures_are_classified(home, gormes):
    platforms = {"discord": {"state": "failed", "error_message": f"401 for {PRIVATE}"}}
    reload = {"status": "failed", "error": f"toml: {PRIVATE}"}
    gormes.gateway("running", DEAD_PID, platforms=platforms, config_reload=reload)
    assert problems(home) == {"gateway_stale": 1, "platform_failed": 1, "reload_failed": 1}
    assert "discord (credentials)" in finding(examine(home), "platform_failed")["message"]


def test_gateway_files_that_disagree_and_a_failed_start_are_reported(home, gormes):
    gormes.gateway("startup_failed", DEAD_PID, generation=4, exit_reason=PRIVATE)
    assert problems(home) == {"gateway_startup_failed": 1, "pid_record_mismatch": 1}


def test_a_live_gateway_that_holds_its_lock_is_healthy_until_suspended(home, gormes, hold_lock):
    gateway = hold_lock(gormes.sessions)
    gormes.gateway("running", gateway.pid, start_ticks(gateway.pid))
    assert problems(home) == {}
    gateway.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(gateway.pid).status() == psutil.STATUS_STOPPED)
    assert "stopped_process" in finding(examine(home), "gateway_stale")["message"]


@pytest.mark.parametrize("start_time", [pytest.param(1, marks=ON_LINUX), None])
def test_a_reused_pid_is_not_taken_for_the_gateway(home, gormes, spawn, start_time):
    gormes.gateway("running", spawn().pid, start_time, updated_at="2020-01-01T00:00:00Z")
    assert "pid_reused" in finding(examine(home), "gateway_stale")["message"]


@pytest.mark.parametrize("state", ["stopped", "running"])
def test_a_lock_holder_is_named_beside_the_dead_gateway(home, gormes, hold_lock, state):
    holder = hold_lock(gormes.sessions)
    gormes.gateway(state, DEAD_PID)
    message = finding(examine(home), "lock_holder_mismatch")["message"]
    assert f"pid {holder.pid}" in message
    assert f"pid {DEAD_PID}" in message


@ON_LINUX
def test_the_holder_of_an_inherited_lock_is_found(gormes):
    with gormes.sessions.open() as file:
        take = "import fcntl; fcntl.flock(0, fcntl.LOCK_EX)"
        subprocess.run([sys.executable, "-c", take], stdin=file, check=True)
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()]) as heir:
            assert processes.lock_holders(gormes.sessions, "FLOCK") == [heir.pid]
        fcntl.flock(file, fcntl.LOCK_UN)


def test_without_proc_locks_whoever_has_the_file_open_is_the_holder(gormes, hold_lock, monkeypatch):
    monkeypatch.setattr(processes, "PROC_LOCKS", gormes.path / "absent")
    holder = hold_lock(gormes.sessions)
    assert processes.lock_holders(gormes.sessions, "FLOCK") == [holder.pid]


@ON_LINUX
def test_a_binary_that_was_replaced_under_the_gateway_is_outdated(home, gormes):
    binary = write(home.path / ".local/bin/gormes", "")
    shutil.copy(shutil.which("cat"), binary)
    with subprocess.Popen(["cat"], executable=binary, stdin=subprocess.PIPE) as gateway:
        gormes.gateway("running", gateway.pid, start_ticks(gateway.pid))
        assert problems(home) == {}
        write(home.path / "new", "a newer release").replace(binary)
        assert problems(home) == {"binary_outdated": 1}


def test_the_index_is_compared_by_content_and_may_lag_behind_its_owner(home, gormes, hold_lock):
    gormes.store_sessions({"telegram:1": "s2", "slack:a:b": "s3"}, {})
    gormes.index({"telegram:1": "s1", "tui:default": "s3"})
    assert problems(home) == {"index_stale": 3}
    gateway = hold_lock(gormes.sessions)
    gormes.gateway("running", gateway.pid, start_ticks(gateway.pid))
    os.utime(gormes.sessions)
    assert problems(home) == {}
    os.utime(gormes.sessions, (1, 1))
    assert problems(home) == {"index_stale": 3}


def test_the_base_home_speaks_for_the_main_profile(home, gormes, hold_lock):
    main = Gormes(gormes.path / "profiles/main")
    for name in ("gateway_state.json", "gateway.pid", "sessions/index.yaml"):
        (main.path / name).unlink()
    main.store_sessions({"tui:default": "s9"}, {})
    os.utime(main.sessions, (1, 1))
    gormes.index({"tui:default": "s9"})
    gateway = hold_lock(main.sessions)
    gormes.gateway("running", gateway.pid, start_ticks(gateway.pid))
    assert problems(home) == {}


def test_lineage_sources_and_titles_are_checked(home, gormes):
    parents = {"a": "b", "b": "a", "c": "a", "d": "gone", "e": "d", "f": "s1"}
    metadata = {child: {"parent_session_id": parent} for child, parent in parents.items()}
    metadata |= {"s1": {"source": "slack", "title": PRIVATE}, "junk": 5}
    gormes.store_sessions({"telegram:1": "s1"}, metadata)
    gormes.index({"telegram:1": "s1"}, "lineage:\n  s1:\n    source: telegram\n")
    assert problems(home) == {
        "lineage_loop": 3,
        "lineage_orphan": 2,
        "source_mismatch": 1,
        "bad_metadata": 1,
        "index_lineage_stale": 7,
    }
    assert finding(examine(home), "titles_missing")["count"] == 7


def test_turns_are_counted_by_the_extractors_own_rules(home, gormes):
    gormes.add_turns(
        {"chat_id": "mirror"},
        {"session_id": "fork"},
        {"ts_unix": 2, "extracted": 0},
        {"ts_unix": 3, "extracted": 0, "cron": 1},
        {"ts_unix": 4, "extracted": 0, "memory_sync_status": "skipped"},
        {"ts_unix": 5, "extracted": 0, "memory_sync_status": "pending"},
        {"ts_unix": 6, "extracted": 2, "extraction_error": PRIVATE},
    )
    codes = ("duplicate_turns", "extractor_backlog", "pending_turns", "dead_letters")
    assert problems(home) == dict.fromkeys(codes, 1)


def test_an_early_schema_is_read_without_the_later_columns(home, gormes):
    gormes.memory.unlink()
    schema = "CREATE TABLE turns (id, session_id, role, content, ts_unix, extracted)"
    insert(gormes.memory, schema, "turns", {"extracted": 0})
    assert problems(home) == {"extractor_backlog": 1}


def test_the_proposed_commands_back_up_first_and_repair(home, tmp_path, require):
    require("sqlite3")
    gormes = Gormes(tmp_path / "it's $(odd)")
    gormes.add_turns({}, {"ts_unix": 6, "extracted": 2})
    before = gormes.memory.read_bytes()
    for step in examine(home, gormes.path)["repair_plan"]["approval"]:
        subprocess.run("\n".join(step["commands"]), shell=True, check=True)
    assert problems(home, gormes.path) == {"extractor_backlog": 1}
    assert before in [path.read_bytes() for path in gormes.path.glob("backup-*/memory.db")]


def test_a_wal_is_read_and_is_left_behind_only_when_its_writer_is_gone(home, gormes, spawn):
    writer = spawn(WRITE_TO_WAL, gormes.memory)
    assert problems(home) == {"extractor_backlog": 1}
    writer.kill()
    writer.wait()
    assert problems(home) == {"extractor_backlog": 1, "wal_left_behind": 1}


def test_logs_are_checked_for_failures_and_bad_lines(home, gormes):
    failed = {"status": "failed", "error": PRIVATE, "args": PRIVATE}
    append_lines(gormes.path / "tools/audit.jsonl", "\ufeff{}\r", "", failed, "[1]", '{"torn')
    append_lines(gormes.path / "subagents/runs.jsonl", {"status": "error"}, {"status": [1]})
    append_lines(gormes.path / "gateway.log", f"config reload failed: {PRIVATE}")
    assert problems(home) == {"failed_records": 2, "bad_json_lines": 2}
    assert finding(examine(home), "reload_failures_logged")["count"] == 1


def test_the_backlog_metric_covers_each_profile_that_needs_no_copy(gormes, spawn):
    spawn(WRITE_TO_WAL, gormes.memory)
    Gormes(gormes.path / "profiles/idle")
    write(Gormes(gormes.path / "profiles/garbled").memory, "junk" * 999)
    crashed = Gormes(gormes.path / "profiles/crashed")
    shutil.copy(f"{gormes.memory}-wal", f"{crashed.memory}-wal")
    assert extractor_backlogs(Config()) == {("gormes", "default"): 1, ("gormes", "idle"): 0}


def test_a_backup_made_by_the_plan_is_not_taken_for_a_home(home, gormes):
    (step,) = examine(home, "--store", "gormes")["repair_plan"]["data"]
    subprocess.run(" && ".join(step["commands"]), shell=True, check=True)
    report = examine(home, "--store", "gormes", gormes.path)
    assert (len(report["stores"]), report["findings"]) == (1, [])


def test_since_leaves_out_old_failures_and_unfinished_turns(home, gormes):
    failed = {"status": "failed"}
    append_lines(gormes.path / "tools/audit.jsonl", failed | {"timestamp": "2025-03-01T10:00:00Z"})
    runs = gormes.path / "subagents/runs.jsonl"
    append_lines(runs, failed | {"finished_at": "2025-03-01T10:00:00.123456789Z"})
    gormes.add_turns({"memory_sync_status": "pending", "ts_unix": 1_740_000_000})
    assert problems(home) == {"failed_records": 2, "pending_turns": 1}
    assert problems(home, "--since", "2025-03-02") == {}


@pytest.mark.parametrize("is_live", [False, True])
def test_the_plan_changes_rows_only_while_the_gateway_is_down(home, gormes, spawn, is_live):
    pid = spawn("pass", "gormes").pid if is_live else DEAD_PID
    gormes.gateway("running", pid, start_ticks(pid))
    gormes.add_turns({}, {"extracted": 2, "ts_unix": 2})
    steps = examine(home, "--store", "gormes")["repair_plan"]["approval"]
    repairs = ["duplicate_turns", "dead_letters"]
    expected = (
        ["stop_gateway", *repairs, "start_gateway"] if is_live else [*repairs, "gateway_stale"]
    )
    assert [step["finding"] for step in steps] == expected
    assert steps[-1]["commands"] == [f"env GORMES_HOME={gormes.path} gormes gateway"]


def test_the_binary_and_a_checkout_of_gormes_are_described(home, gormes):
    checkout = Project(home, "src/agent")
    checkout.git("switch", "-c", "fix-memory")
    checkout.write({"src/app.py": "changed", "bin/gormes": ""})
    (home.path / ".local/bin").mkdir(parents=True)
    (home.path / ".local/bin/gormes").symlink_to(checkout.root / "bin/gormes")

    def summary():
        return examine(home, "--store", "gormes", checkout.root / "src")["stores"][0]["summary"]

    assert summary()["binary"] == "~/.local/bin/gormes (a link to ~/src/agent/bin/gormes)"
    assert "checkout" not in summary()
    checkout.commit({"go.mod": "module example.invalid/gormes-agent\n"})
    before = snapshot(checkout.root)
    assert summary()["checkout"] == "~/src/agent, on branch fix-memory; has built bin/gormes"
    assert summary()["changed"] == "2 files: src/app.py, bin/gormes"
    assert snapshot(checkout.root) == before
    inside = subprocess.run(
        [PROGRAM, "doctor"], cwd=checkout.root, env=home.env, capture_output=True
    )
    assert b"fix-memory" in inside.stdout
