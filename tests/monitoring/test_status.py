import os
import signal
import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from agentlogd.core.config import HOUR, MINUTE, load_config
from agentlogd.core.storage import write_json
from agentlogd.core.tasks import TaskResult, record_task
from agentlogd.core.units import format_time
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once
from agentlogd.health.heartbeat import Heartbeat
from agentlogd.health.hosts import EXPECTED_HOSTS
from agentlogd.health.status import all_clear, find_concerns, read_status
from agentlogd.log import running_daemon as probe
from agentlogd.log.folder import LogFolder
from agentlogd.log.running_daemon import RunningDaemon
from agentlogd_exporters import PROVIDERS
from tests.daemon import running
from tests.doctor.staging import Gormes
from tests.home import snapshot, wait_for

QUIET = "host = 'laptop'\nindex.enabled = false\ndoctor.enabled = false\n"


def problems(**changes):
    """What would need attention if a daemon had been running for a day."""
    daemon = RunningDaemon(1, "1.0", format_time(time.time() - 24 * HOUR), None)
    changes = {"state": "running", "daemon": daemon} | changes
    status = msgspec.structs.replace(read_status(load_config()), **changes)
    return [concern.problem for concern in find_concerns(status)]


def test_a_new_home_is_told_to_install_and_nothing_is_created(home):
    (home.path / ".codex").mkdir()
    screen = home.run("status", code=1).stdout
    assert "not running" in screen and "agentlogd service install" in screen
    assert "~/.codex" in screen and "never" in screen
    assert f"\nNot found: {', '.join(name for name in PROVIDERS if name != 'codex')}\n" in screen
    assert [*home.path.iterdir()] == [home.path / ".codex"]


def test_a_daemon_that_could_leave_no_note_is_not_taken_for_stopped(home):
    with LogFolder(home.output).daemon_lock():
        screen = home.run("status", code=1).stdout
    assert "not answering" in screen and "disk space" in screen


def test_a_healthy_daemon_needs_nothing_and_its_figures_outlast_it(home, monkeypatch):
    home.configure(QUIET + "providers.pi.enabled = false")
    codex = home.agent("codex")
    codex.now = datetime.now(UTC)
    codex.run(session := codex.start(), "ls")
    with session.path.open("a") as file:
        file.write("{damaged\n")
    codex.begin(session, "sleep 9")
    with running(home) as daemon:
        wait_for(lambda: daemon.metric("last_success_timestamp_seconds", provider="codex"))
        with LogFolder(home.output).pass_lock():
            screen = home.run("status").stdout
        assert f"pid {daemon.process.pid}" in screen and "Nothing needs attention" in screen
        assert len(screen.splitlines()) <= 24

        daemon.process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(probe, "TIMEOUT_SECONDS", 0.2)
        assert read_status(load_config()).state == "silent"
        assert problems(state="silent") == ["The daemon does not answer"]

    before = snapshot(home.path)
    status = home.json("status", code=1)
    agent = status["providers"]["codex"]
    assert (status["ok"], status["state"], status["daemon"]) == (False, "stopped", None)
    assert (agent["calls"], agent["held_calls"]) == (1, 1)
    assert agent["skipped_records"] == {"malformed": 1}
    assert status["providers"]["pi"]["state"] == "off"
    assert snapshot(home.path) == before


def test_a_stuck_export_shows_on_the_screen_and_the_page(home):
    home.configure(QUIET + "stuck_after = '1s'\nsweep_interval = '200ms'")
    home.agent("codex").start()
    with running(home) as daemon:
        os.mkfifo(home.output / ".agentlogd-kept/held-codex.json")  # Reading it blocks for ever.
        wait_for(lambda: "makes no progress" in daemon.get("/")[1])
        assert "makes no progress" in home.run("status", code=1).stdout


def test_an_unreadable_source_is_a_problem_until_a_new_run_has_read_it(home):
    codex = home.agent("codex")
    (database := home.path / ".hermes/state.db").parent.mkdir()
    database.write_bytes(b"not a database" * 1000)
    home.run("--once", code=1)
    codex.run(codex.start(), "read before the database")
    seen = []

    def look(*_):
        seen.append(list(read_status(load_config()).providers["hermes"].unreadable_sources))

    export_once(load_config(), ExportOptions(progress=look))
    assert seen and all(paths == [str(database)] for paths in seen)
    database.unlink()
    home.agent("hermes").start()
    home.run("--once")
    look()
    assert seen[-1] == []


def test_the_screen_has_the_details_that_the_page_must_not(home):
    home.configure(QUIET + "[[repos]]\npath = '~/private-repo'\ninterval = '9d'")
    record_task("audit", TaskResult("audit", 1, True, "/private\x1b[2J", "Mend /private-step."))
    codex = home.agent("codex")
    codex.now = datetime.now(UTC) - timedelta(hours=3)
    session = codex.start("/work/private-project")
    codex.run(session, "private-command", exit_code=1, output="private-output")
    codex.run(session, "ls")
    with session.path.open("a") as file:
        file.write('{"timestamp":"2025-03-02T00:00:00Z","type":"private_type","payload":{}}\n')
    (database := home.path / ".hermes/state.db").parent.mkdir()
    database.write_bytes(b"not a database" * 1000)
    home.run("--once", code=1)

    screen = home.run("status", code=1).stdout
    assert "~/.hermes/state.db" in screen and "Mend /private-step." in screen
    assert "private_type" in screen and "\x1b" not in screen
    with running(home) as daemon:
        wait_for(lambda: daemon.metric("unreadable_sources", provider="hermes"))
        code, page = daemon.get("/")
    assert code == 200 and "2 in the last 48 hours" in page and "1 failed" in page
    for problem in ("hermes: 1 source cannot be read", "1 unknown record", "audit task failed"):
        assert problem in page and problem in screen
    for private in ("private", str(home.path), "~/", "state.db"):
        assert private not in page


@pytest.mark.parametrize(
    ("task", "result", "expected"),
    [
        ("doctor", TaskResult(exit_code=1, figures={"ox/warning": 2, "ox/error": 0}), []),
        (
            "doctor",
            TaskResult(exit_code=1, figures={"ox/error": 2}),
            ["Doctor found 2 errors in ox"],
        ),
        ("doctor", TaskResult(exit_code=1, failed=True), ["The doctor task failed"]),
        ("index", TaskResult(exit_code=1), ["The index task left work undone"]),
        ("archive", TaskResult(exit_code=5, failed=True), []),  # It is off.
    ],
)
def test_findings_and_tasks_that_are_off_need_no_attention(task, result, expected):
    record_task(task, result)
    assert problems() == expected


def test_findings_are_not_passed_over_in_silence():
    record_task("doctor", TaskResult(exit_code=1))
    assert "findings from doctor" in all_clear(read_status(load_config()))


def test_an_export_is_stale_unless_the_daemon_is_new_or_the_agent_is_absent(home):
    home.agent("codex").start()
    home.run("--once")
    assert problems() == []
    later = format_time(time.time() + 20 * MINUTE)
    assert problems(checked_at=later) == ["codex: no export has finished for 20m"]
    assert problems(checked_at=later, daemon=RunningDaemon(1, "1.0", later, None)) == []
    assert problems(checked_at=later, sweep_interval=HOUR) == []


def test_other_hosts_need_attention_when_silent_or_ailing_but_not_when_retired(home):
    home.configure(QUIET + "archive.remote = '/remote.git'")
    health = home.data / "archive/health"
    for host, hours in (("ailing", 1), ("retired", 99), ("silent", 99), ("laptop", 99)):
        moment = format_time(time.time() - hours * HOUR)
        beat = Heartbeat(host=host, updated_at=moment, version="1", problems={"unknown_types": 1})
        write_json(health / f"{host}.json", beat)
    (home.data / "archive" / EXPECTED_HOSTS).write_text("ailing\nsilent\nunseen\n")
    assert problems() == ["Host ailing reports unknown types"]
    assert "no news of silent, unseen" in all_clear(read_status(load_config()))
    assert problems(is_ingest_host=True) == [
        "Host ailing reports unknown types",
        "Host silent is silent (last heartbeat: 4d ago)",
        "Host unseen is silent (last heartbeat: never)",
    ]


@pytest.mark.slow
def test_a_corrupt_memory_of_gormes_needs_attention_and_has_a_series(home):
    Gormes(home.path / ".gormes").memory.write_bytes(b"not a database" * 1000)
    home.configure("index.enabled = false")
    with running(home) as daemon:
        wait_for(lambda: daemon.metric("doctor_findings", store="gormes", severity="error"), 60)
        assert "Doctor found 1 error in gormes" in home.run("status", code=1).stdout
        assert "Needs attention" in daemon.get("/")[1]
