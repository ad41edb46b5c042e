"""The export's speed, kept by counting its work and not its time."""

import dataclasses
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from agentlogd.core.config import load_config
from agentlogd.export import agent_queue as feed
from agentlogd.export import blocks as entries
from agentlogd.export.cache import Tables
from agentlogd.export.exporter import Exporter, ExportOptions
from agentlogd.export.once import export_once
from agentlogd.health.stats import read_stats
from agentlogd.privacy import redaction
from agentlogd.sources import backlog
from agentlogd.sources import listing as census
from agentlogd_exporters import PROVIDERS, files
from agentlogd_exporters.hermes import reader as hermes_reader
from benchmarks.history import make_history
from tests.daemon import running
from tests.exporting import export
from tests.home import Home, let_clock_tick, snapshot, wait_for

TESTS = Path(__file__).parent.parent
opened = []
sys.addaudithook(
    lambda event, args: event in ("open", "sqlite3.connect") and opened.append(args[0])
)


def agent_files_opened_by(action, home):
    opened.clear()
    action()
    roots = [str(home.path / name) for name in (".codex", ".gemini", ".hermes", ".claude")]
    paths = {str(path) for path in opened if any(root in str(path) for root in roots)}
    return {path for path in paths if not Path(path).is_dir()}


def test_a_run_with_nothing_new_opens_no_source(home):
    make_history(home.path, 12, calls=3)
    let_clock_tick()
    assert len(agent_files_opened_by(export, home)) >= 10
    assert agent_files_opened_by(export, home) == set()


@pytest.mark.parametrize("provider", ["codex", "gemini", "claude", "pi"])
def test_an_appended_call_costs_only_its_own_lines(home, provider, monkeypatch, require):
    require(met=sys.platform == "linux", reason="counts bytes through /proc")
    agent = home.agent(provider)
    session = agent.start()
    for number in range(50):
        agent.run(session, f"step {number}", output="x" * 100_000)
    export(provider)
    length = session.path.stat().st_size
    agent.run(session, "one more")
    parsed, lines = [], files.Tail.lines
    monkeypatch.setattr(
        files.Tail, "lines", lambda *args: (parsed.append(line) or line for line in lines(*args))
    )
    before = psutil.Process().io_counters().read_chars

    assert export(provider).reports[provider].calls == 1

    assert psutil.Process().io_counters().read_chars - before < 400_000
    assert b"".join(parsed) == session.path.read_bytes()[length:]


def test_memory_depends_on_neither_the_file_nor_a_line_that_is_too_long(home, monkeypatch):
    monkeypatch.setattr(backlog, "HELPER_THRESHOLD_BYTES", float("inf"))
    codex = home.agent("codex")
    session = codex.start()
    for number in range(40):
        codex.run(session, f"step {number}", output="x" * 500_000)
    with session.path.open("r+b") as file:
        file.seek(files.MAX_LINE_BYTES + 10, 2)
        file.write(b"\n")
    codex.run(session, "after the long line")
    tracemalloc.start()
    try:
        report = export("codex").reports["codex"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (report.calls, report.skipped) == (41, {"oversize": 1})
    assert peak < 10_000_000


@pytest.mark.slow
def test_helpers_start_only_for_a_large_backlog_and_end_with_it(home):
    me, started = psutil.Process(), set()
    others = set(me.children())

    def calls_exported():
        options = ExportOptions(["codex"], progress=lambda *_: started.update(me.children()))
        return export_once(load_config(), options).reports["codex"].calls

    make_history(home.path, 5, ["codex"], calls=3)
    assert calls_exported() == 15 and started <= others
    make_history(home.path, 500, ["codex"], calls=1, seed=2)
    assert calls_exported() == 500
    assert started - others and set(me.children()) <= others


ASK_A_HELPER = """
import os, sys, threading, psutil, this
from agentlogd.sources.process_pool import ProcessPool
if sys.argv[1] == "threaded":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
with open(sys.executable) as held:
    os.set_inheritable(held.fileno(), True)
    pool = ProcessPool()
    has_imports = pool.submit(eval, "'this' in __import__('sys').modules").result()
    helpers = psutil.Process().children()
    assert len({pool.submit(os.getpid).result() for _ in range(4)}) == 1
    print(has_imports, psutil.Process(pool.submit(os.getpid).result()).num_fds(), file=sys.stderr)
    pool.close()
    assert not any(helper.is_running() for helper in helpers)
"""


@pytest.mark.parametrize(("parent", "has_imports"), [("alone", True), ("threaded", False)])
def test_a_helper_takes_over_the_imports_of_a_lone_thread_and_no_file(parent, has_imports, require):
    require(met=sys.platform == "linux", reason="forks only there")
    asked = subprocess.run([sys.executable, "-c", ASK_A_HELPER, parent], capture_output=True)
    assert (asked.returncode, asked.stderr.decode()) == (0, f"{has_imports} 3\n")


@pytest.mark.slow
def test_a_reader_is_imported_once_for_all_forks(home, require):
    require(met=sys.platform == "linux", reason="forks only there")
    make_history(home.path, 500, ["codex"], calls=1)
    command = [sys.executable, "-X", "importtime", "-m", "agentlogd", "--once"]
    imports = subprocess.run(command, env=home.env, capture_output=True, check=True).stderr
    assert imports.count(b" agentlogd_exporters.codex.calls\n") == 1


def test_finished_records_are_not_parsed_again_or_looked_up_one_by_one(home, monkeypatch):
    calls = make_history(home.path, 6, ["codex", "gemini"], calls=20)
    monkeypatch.setattr(entries.Block, "entries", None)
    monkeypatch.setattr(Tables, "known", None)
    reports = export(*calls).reports
    assert {name: report.calls for name, report in reports.items()} == calls


def test_a_sweep_asks_the_cache_about_all_its_sources_at_once(home, monkeypatch):
    make_history(home.path, 40, ["claude"], calls=1)
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (database := connect(*arguments, **options)).set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    let_clock_tick()
    assert export("claude").reports["claude"].calls == 40
    # Each source's checkpoint is loaded once, when it is read.
    assert 40 <= sum("FROM checkpoints" in statement for statement in statements) < 50


def test_no_rule_is_tried_on_text_without_a_hint(monkeypatch):
    monkeypatch.setattr(redaction.Rule, "apply", None)
    text = "git status && rg 'token stream' src/keys | head -20"
    assert redaction.Redactor().redact(text) == text


def test_only_the_folders_in_use_are_watched(home, require):
    require(met=sys.platform == "linux", reason="counts inotify watches")
    home.configure("index.enabled = false\ndoctor.enabled = false")
    for number in range(1000):
        (home.path / f".claude/projects/-work-{number}").mkdir(parents=True)
    with running(home) as daemon:

        def watches():
            with suppress(FileNotFoundError):  # A pass opens and closes files meanwhile.
                notes = Path(f"/proc/{daemon.process.pid}/fdinfo").iterdir()
                return sum(note.read_text().count("inotify wd:") for note in notes)
            return 0

        wait_for(lambda: watches() >= 400)
        time.sleep(0.3)
        assert wait_for(watches) == 402  # Two are above the roots.


def test_a_sweep_makes_a_new_listing_only_if_something_has_changed(home, monkeypatch):
    codex, hermes = home.agent("codex"), home.agent("hermes")
    rollout, chat = codex.start(), hermes.start()
    (home.path / ".codex/archived_sessions").symlink_to(home.path / "drive")
    listed, discover = [], census.discover
    monkeypatch.setattr(census, "discover", lambda *a: listed.append(a[1]) or discover(*a))
    exporter = Exporter(load_config(), ExportOptions(["codex", "hermes"]))

    def sweep():
        listed.clear()
        let_clock_tick()
        for each in exporter.feeds:
            each.wants_sweep = True
        exporter.run_to_end()
        return [Path(root).name for root in listed]

    sweep()
    sweep()  # Reading a database may have made its WAL.
    assert sweep() == []
    codex.run(rollout, "appended")
    assert sweep() == [".codex"]
    hermes.run(chat, "committed")
    assert sweep() == [".hermes"]
    codex.run(codex.start(), "begun")
    assert ".codex" in sweep()
    other = Home(home.path / "other").agent("codex", seed=1)
    other.run(other.start(), "mounted")
    (home.path / "other/.codex/sessions").rename(home.path / "drive")
    assert ".codex" in sweep()
    assert home.commands() == ["appended", "begun", "committed", "mounted"]


def test_a_session_that_goes_on_at_the_start_does_not_wait_for_a_backlog(home):
    make_history(home.path, 500, ["codex"], calls=1)
    codex = home.agent("codex")
    session = codex.start()
    session.path = session.path.rename(session.path.with_name("rollout-9999-last.jsonl"))
    with closing(Exporter(load_config(), ExportOptions(["codex"]))) as exporter:
        let_clock_tick()
        codex.run(session, "live")
        exporter.run_pass(0)
        exporter.run_pass(0)
        assert "live" in home.commands() and exporter.has_work


def test_a_live_call_does_not_wait_while_a_first_sweep_opens_every_file(home, monkeypatch):
    monkeypatch.setattr(feed, "MAX_SORTED_IN_A_PASS", 5)
    make_history(home.path, 9, ["claude"], calls=1)
    claude, may_sort = home.agent("claude"), threading.Event()
    with closing(Exporter(load_config(), ExportOptions(["claude"]))) as exporter:
        agent = exporter.queues[0].agent

        def slow_order(sources):
            assert may_sort.wait(10)
            return agent.order(sources)

        exporter.queues[0].agent = dataclasses.replace(agent, order=slow_order)
        exporter.run_pass(0)
        claude.run(session := claude.start(), "live")
        exporter.notice(str(session.path))
        exporter.run_pass(0)
        assert home.commands() == ["live"]
        may_sort.set()
        exporter.run_to_end()
    assert len(home.records()) == 10


def test_no_import_holds_up_a_live_database_or_another_import(home, monkeypatch):
    monkeypatch.setattr(backlog, "HELPER_THRESHOLD_BYTES", float("inf"))
    monkeypatch.setattr(backlog, "BATCH_BYTES", 1)
    monkeypatch.setattr(feed, "MAX_LIVE_BYTES", 10_000)
    monkeypatch.setattr(hermes_reader, "MAX_SLICE_ROWS", 5)
    hermes = home.agent("hermes")
    chat = hermes.start()
    for number in range(60):
        hermes.run(chat, f"old {number}")
    make_history(home.path, 30, ["codex"], calls=1)
    make_history(home.path, 3, ["claude"], calls=1)
    exporter = Exporter(load_config(), ExportOptions(["codex", "hermes", "claude"]))
    for _ in range(12):
        exporter.run_pass(0)
    assert [each.has_backlog for each in exporter.feeds] == [True, True, False]

    for command in ("live 1", "live 2"):  # One of the two passes is not Hermes's turn.
        hermes.run(chat, command)
        exporter.feeds[1].notice(str(home.path / ".hermes/state.db"))
        exporter.run_pass(0)
        assert command in home.commands() and "old 59" not in home.commands()
    exporter.run_to_end()
    assert len(home.records()) == 60 + 30 + 3 + 2


@pytest.mark.slow
def test_the_short_cuts_change_no_record(home):
    make_history(home.path, 6, ["hermes", "claude"])
    make_history(home.path, 110, ["codex", "gemini"], calls=60, seed=2)
    for provider in PROVIDERS:
        shutil.copytree(TESTS / "fixtures" / provider, home.path, dirs_exist_ok=True)
    home.run("--once", "--settle-after", "0", "--output", "fast")
    plain = [sys.executable, "-P", TESTS / "plain_path.py", "--once", "--settle-after", "0"]
    subprocess.run([*plain, "--output", "plain"], env=home.env, cwd=home.path, check=True)

    def log(name):
        stored = snapshot(home.path / name)
        return {path.parts[-2:]: data for path, data in stored.items() if path.suffix == ".jsonl"}

    def counters(name):
        return [(facts.calls, facts.tokens) for facts in read_stats(home.path / name).values()]

    assert len(home.records(output=home.path / "fast")) > 6600
    assert log("fast") == log("plain")
    assert counters("fast") == counters("plain")
