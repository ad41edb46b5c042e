"""What the daemon may take of the machine, counted and never timed."""

import os
import shutil
import socket
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
import watchdog.observers  # noqa: F401  It picks its backend when first imported.

from agentlogd.core.config import Config
from agentlogd.export.exporter import Exporter, ExportOptions
from agentlogd.runtime.metrics import Collector
from agentlogd.runtime.watcher import SWEEPS_PER_THOROUGH_SWEEP, ChangedPaths
from tests.daemon import running
from tests.home import wait_for
from tests.runtime.test_daemon import EVENTS_ONLY, QUIET, sees, wait_for_sweeps

MAX_THREADS = 20
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


def sessions_in_folders(home, number):
    claude = home.agent("claude")
    sessions = [claude.start(f"/work/project-{each}") for each in range(number)]
    for session in sessions:
        claude.run(session, "ls")
    return claude, sessions


def test_many_watched_folders_take_few_threads(home):
    home.configure(EVENTS_ONLY)
    claude, sessions = sessions_in_folders(home, 100)
    with running(home) as daemon:
        wait_for_sweeps(home, 0)
        claude.run(sessions[0], "in the oldest folder")
        sees(home, "in the oldest folder")
        assert psutil.Process(daemon.process.pid).num_threads() <= MAX_THREADS


def test_the_daemon_loads_nothing_that_only_its_tasks_and_its_page_need(home):
    home.configure(EVENTS_ONLY)
    sessions_in_folders(home, 1)
    imports = home.path / "imports"
    home.env["PYTHONPROFILEIMPORTTIME"] = "1"
    with running(home, prefix=["sh", "-c", f'exec "$@" 2>"{imports}"', "sh"]) as daemon:
        wait_for_sweeps(home, 0)
        assert daemon.metric("tool_calls_total") == 1
    loaded = {line.split("|")[-1].strip() for line in imports.read_text().splitlines()}
    features = {f"agentlogd.{name}" for name in ("archive", "audit", "fleet", "history", "wiki")}
    heavy = {"jinja2", "pydantic", "rich", "tomlkit", "tree_sitter", *features}
    assert "apscheduler" in loaded and not loaded & heavy


def test_stalled_clients_stop_neither_the_export_nor_a_scrape(home):
    home.configure(QUIET)
    codex = home.agent("codex")
    few_files = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    with running(home, prefix=few_files) as daemon, ExitStack() as clients:
        host, port = daemon.address.split(":")
        for _ in range(100):
            clients.enter_context(socket.create_connection((host, port))).sendall(b"GET / HT")
        assert psutil.Process(daemon.process.pid).num_threads() <= MAX_THREADS
        codex.run(codex.start(), "meanwhile")
        sees(home, "meanwhile")
        assert daemon.get("/healthz")[0] == 200 and "level=error" not in daemon.log()


def test_a_label_holds_no_control_character(home):
    codex = home.agent("codex")
    codex.run(session := codex.start(), "ls")
    text = session.path.read_text()
    assert '"gpt' in text
    session.path.write_text(text.replace('"gpt', r'"\u001b[2J\r\u0000\u202egpt'))
    home.run("--once")
    exposition = Collector(Config()).exposition().decode()
    assert "[2J" in exposition and exposition.replace("\n", "").isprintable()


@pytest.fixture
def watched(home):
    """An exporter that has caught up, and its watches."""
    made = []

    def watch():
        exporter = Exporter(Config(), ExportOptions())
        exporter.run_to_end()
        changed = ChangedPaths(exporter.recent_files, Config(), lambda: None, lambda: None)
        changed.renew_watches()
        changed.take()
        made.extend([changed, exporter])
        return exporter, changed

    yield watch
    for each in made:
        each.close()


@ON_LINUX
@pytest.mark.parametrize(("folder", "files"), [("/.claude/", 10), ("/logs/claude/", 4)])
def test_most_idle_sweeps_look_at_no_watched_file_and_no_day(
    home, watched, monkeypatch, folder, files
):
    sessions_in_folders(home, 10)
    exporter, changed = watched()
    real_stat, looks = os.stat, []

    def stat(path, **options):
        looks[-1] += f"{path}".endswith(".jsonl") and folder in f"{path}"
        return real_stat(path, **options)

    exporter.request_sweep(changed.quiet_folders())
    exporter.run_pass(1)
    monkeypatch.setattr(os, "stat", stat)
    for _ in range(SWEEPS_PER_THOROUGH_SWEEP):
        looks.append(0)
        exporter.request_sweep(changed.quiet_folders())
        exporter.run_pass(1)
    assert sorted(looks) == [0] * (SWEEPS_PER_THOROUGH_SWEEP - 1) + [files]


@ON_LINUX
@pytest.mark.parametrize("lost", ["logs", "logs/.agentlogd"])
def test_the_next_idle_sweep_rebuilds_what_was_deleted(home, watched, lost):
    sessions_in_folders(home, 2)
    exporter, changed = watched()
    commands = home.commands()
    changed.quiet_folders()
    exporter.request_sweep(changed.quiet_folders())
    exporter.run_pass(1)
    exporter.take_reports()
    shutil.rmtree(home.data / lost)
    exporter.request_sweep(quiet := changed.quiet_folders())
    exporter.run_pass(1)
    assert quiet and exporter.take_reports()["claude"].slices_read == 2
    assert home.commands() == commands


@ON_LINUX
def test_with_watches_a_poll_is_rare_though_most_roots_are_missing(home, watched):
    sessions_in_folders(home, 1)
    _, changed = watched()
    assert changed.poll_at - time.monotonic() > 5 * Config().poll_interval


@ON_LINUX
def test_a_write_that_raises_no_event_is_still_found_by_a_sweep(home, watched):
    claude, (session,) = sessions_in_folders(home, 1)
    (link := session.path).rename(target := home.path / "elsewhere.jsonl")
    link.symlink_to(target)
    exporter, changed = watched()
    changed.quiet_folders()
    claude.run(session, "through a link")
    for _ in range(SWEEPS_PER_THOROUGH_SWEEP):
        exporter.request_sweep(changed.quiet_folders())
        exporter.run_pass(1)
    assert "through a link" in home.commands()


def test_without_inotify_one_watch_serves_a_whole_root(home, watched, monkeypatch):
    claude, sessions = sessions_in_folders(home, 30)
    threads = psutil.Process().num_threads()
    monkeypatch.setattr(sys, "platform", "darwin")
    _, changed = watched()
    changed.poll_at = float("inf")
    assert psutil.Process().num_threads() - threads <= 4
    claude.run(sessions[0], "more")
    wait_for(lambda: str(sessions[0].path) in changed.take())
