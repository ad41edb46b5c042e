import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.daemon import running
from tests.home import wait_for

QUIET = "host = 'laptop'\nindex.enabled = false\ndoctor.enabled = false\n"
# With these, only a file event can explain a prompt record.
EVENTS_ONLY = QUIET + "poll_interval = '1h'\nsweep_interval = '1h'\n"
POLLS_ONLY = QUIET + "watch = false\npoll_interval = '50ms'\nsweep_interval = '1h'\n"
BUSY = QUIET + "poll_interval = '50ms'\nsweep_interval = '200ms'\n"


def sees(home, *commands):
    def logged():
        files = home.output.glob("*/session_*.jsonl")
        data = b"".join(path.read_bytes() for path in files)
        return all(f'"cmd":"{cmd}"'.encode() in data for cmd in commands)

    wait_for(logged)


def wait_for_sweeps(home, number):
    seen = set()
    wait_for(lambda: home.state.joinpath("latest.json").exists())
    wait_for(lambda: seen.add(home.tasks()["export"]["finished_at"]) or len(seen) > number)


def test_an_appended_call_reaches_the_log_the_heartbeat_and_the_scrape(home):
    home.configure(BUSY)
    codex = home.agent("codex")
    session = codex.start()
    heartbeat = home.data / "health/laptop.json"

    def calls_in_heartbeat():
        return (
            heartbeat.exists() and json.loads(heartbeat.read_bytes())["providers"]["codex"]["calls"]
        )

    with running(home) as daemon:
        wait_for_sweeps(home, 0)
        codex.run(session, "a private command", exit_code=1)
        codex.begin(session, "still running")

        sees(home, "a private command")
        assert wait_for(calls_in_heartbeat) == 1
        assert daemon.metric("tool_calls_total", provider="codex", tool="Bash", status="error") == 1
        assert daemon.metric("tokens_total", provider="codex", kind="output") > 0
        assert daemon.metric("last_success_timestamp_seconds", task="export") > time.time() - 60
        assert daemon.metric("host_heartbeat_timestamp_seconds", host="laptop") > 0
        assert daemon.metric("export_lag_seconds_count") >= 1
        assert daemon.metric("sync_staleness_seconds", provider="gemini") is None
        assert daemon.get("/healthz") == (200, "ok\n") and daemon.get("/other")[0] == 404
        assert daemon.stop() == 0
    events = [
        dict(pair.split("=", 1) for pair in shlex.split(line)) for line in daemon.log().splitlines()
    ]
    assert [events[0]["event"], events[-1]["event"]] == ["started", "stopped"]
    assert any(event.get("provider") == "codex" and event.get("calls") for event in events)
    assert "private" not in daemon.log()
    with running(home) as daemon:
        assert daemon.metric("tool_calls_total", status="error") == 1


@pytest.mark.slow
@pytest.mark.parametrize("config", [EVENTS_ONLY, POLLS_ONLY], ids=["events", "polls"])
def test_events_alone_and_polls_alone_each_find_what_is_new(home, config):
    home.configure(config)
    agents = [home.agent(name) for name in ("codex", "gemini", "hermes", "claude")]
    sessions = [agent.start() for agent in agents]
    with running(home):
        wait_for_sweeps(home, 0)
        for agent, session in zip(agents, sessions, strict=True):
            agent.run(session, f"appended by {agent.provider}")
            sees(home, f"appended by {agent.provider}")
            agent.run(agent.start("/work/new-project"), f"begun by {agent.provider}")
            sees(home, f"begun by {agent.provider}")
    assert len(home.commands()) == 8


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only inotify watches above a root")
def test_events_alone_find_a_root_whose_parents_are_made_one_by_one(home):
    home.configure(EVENTS_ONLY + "providers.codex.roots = ['~/a/b/.codex']")
    with running(home):
        wait_for_sweeps(home, 0)
        for folder in ("a", "a/b"):
            (home.path / folder).mkdir()
            time.sleep(0.3)
        codex = home.agent("codex")
        codex.run(codex.start(), "deep down")
        (home.path / ".codex").rename(home.path / "a/b/.codex")
        sees(home, "deep down")


@pytest.mark.slow
@pytest.mark.parametrize("config", [EVENTS_ONLY, POLLS_ONLY], ids=["events", "polls"])
def test_a_root_may_appear_late_and_be_made_again(home, config):
    if config == EVENTS_ONLY and sys.platform != "linux":
        pytest.skip("only inotify watches above a root")
    home.configure(config)
    codex = home.agent("codex")
    with running(home) as daemon:
        wait_for_sweeps(home, 0)
        codex.run(codex.start(), "first life")
        sees(home, "first life")
        wait_for(lambda: daemon.metric("tool_calls_total", provider="codex") == 1)
        shutil.rmtree(home.path / ".codex")
        codex.run(session := codex.start(), "second life")
        sees(home, "second life")
        codex.run(session, "goes on")
        sees(home, "goes on")


@pytest.mark.slow
def test_it_polls_when_watches_run_out(home, require):
    script = 'echo 1 >/proc/sys/user/max_inotify_watches && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]
    require("unshare")
    require(met=subprocess.run([*prefix, "true"]).returncode == 0, reason="needs user namespaces")
    home.configure(QUIET + "sweep_interval = '1h'")
    codex = home.agent("codex")
    session = codex.start()
    with running(home, prefix=prefix) as daemon:
        wait_for(lambda: "event=polling_only" in daemon.log())
        codex.run(session, "polled")
        sees(home, "polled")
        assert daemon.log().count("event=polling_only") == 1


@pytest.mark.slow
def test_a_lasting_fault_is_logged_once_and_idling_not_at_all(home):
    home.configure(BUSY)
    (database := home.path / ".hermes/state.db").parent.mkdir()
    database.write_bytes(b"not a database" * 1000)
    with running(home) as daemon:
        wait_for(lambda: daemon.metric("unreadable_sources", provider="hermes") == 1)
        wait_for_sweeps(home, 4)
        _, fault = daemon.log().splitlines()
        assert str(database) in fault and "next_step=" in fault
        assert daemon.metric("sync_staleness_seconds", provider="hermes") < 30
        assert daemon.metric("task_failures_total", task="export") == 0

        database.unlink()
        hermes = home.agent("hermes")
        hermes.run(hermes.start(), "repaired")
        sees(home, "repaired")
        wait_for(lambda: daemon.metric("unreadable_sources", provider="hermes") == 0)


def test_a_second_daemon_and_a_taken_port_are_refused_but_once_is_not(home):
    home.configure(QUIET)
    with running(home) as daemon:
        assert "agentlogd status" in home.run("--listen", "off", code=75).stderr
        assert (
            "--listen" in home.run("--output", "other", "--listen", daemon.address, code=1).stderr
        )
        home.run("--once")


@pytest.mark.slow
def test_a_stuck_worker_shows_and_does_not_delay_the_stop(home):
    home.configure(BUSY + "stuck_after = '1s'")
    home.agent("codex").start()
    with running(home) as daemon:
        wait_for_sweeps(home, 0)
        os.mkfifo(home.output / ".agentlogd-kept/held-codex.json")  # Reading it blocks for ever.
        wait_for(lambda: daemon.get("/healthz")[0] == 503)
        assert daemon.metric("sync_staleness_seconds", provider="codex") >= 1
        assert daemon.stop() == 0


@pytest.mark.slow
def test_a_failing_export_says_so_and_recovers(home):
    home.configure(BUSY)
    codex = home.agent("codex")
    codex.run(codex.start(), "waits")
    home.output.mkdir(parents=True)
    (obstacle := home.output / "codex").touch()
    with running(home) as daemon:
        wait_for(lambda: daemon.metric("task_failures_total", task="export") >= 2)
        assert home.tasks()["export"]["next_step"] and not (home.data / "health").exists()
        obstacle.unlink()
        sees(home, "waits")
        wait_for(lambda: daemon.metric("task_failing", task="export") == 0)
        assert daemon.log().count("event=export_failed") == 1


@pytest.mark.slow
def test_the_scheduled_tasks_run_and_report(home):
    (repository := home.path / "app").mkdir()
    home.configure(f"index.interval = '200ms'\n[[repos]]\npath = '{repository}'")
    codex = home.agent("codex")
    session = codex.start(str(repository))
    codex.run(session, "ls")
    with running(home) as daemon:
        for task in ("index", "audit", "doctor"):
            wait_for(lambda task=task: daemon.metric("last_success_timestamp_seconds", task=task))
        assert daemon.metric("doctor_findings") is not None
        codex.say(session, "the zeppelin bug", "on it")
        wait_for(
            lambda: "zeppelin" in home.run("search", "zeppelin", "--no-sync", code=None).stdout
        )
    assert (repository / "analysis/provider-session-ecosystem-audit.json").exists()


def test_it_reports_to_the_service_manager(home, tmp_path_factory):
    home.configure(QUIET)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := str(tmp_path_factory.mktemp("s") / "s"))
        manager.settimeout(30)
        home.env |= {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "300000"}
        with running(home):
            assert [manager.recv(99), manager.recv(99)] == [b"READY=1", b"WATCHDOG=1"]


@pytest.mark.slow
def test_it_takes_its_lock_again_when_the_output_is_deleted(home):
    home.configure(QUIET)
    with running(home) as daemon:
        wait_for_sweeps(home, 0)
        home.output.rename(home.path / "old")
        daemon.wait_until_up()
        home.run("--listen", "off", code=75)


@pytest.mark.slow
def test_an_endless_interval_and_a_garbled_time_do_not_keep_the_daemon_from_starting(home):
    home.configure("sweep_interval = '999999999999d'\nstuck_after = '999999999999d'")
    home.state.mkdir(parents=True)
    (home.state / "latest.json").write_text('{"tasks": {"index": {"finished_at": "soon"}}}')
    codex = home.agent("codex")
    codex.run(codex.start(), "one")
    with running(home) as daemon:
        sees(home, "one")
        assert daemon.stop() == 0 and "level=error" not in daemon.log()
