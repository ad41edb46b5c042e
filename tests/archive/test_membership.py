"""Joining an archive, the list of hosts, and the shape of a clone."""

import json
import os
import pty
import shutil
import sqlite3
import subprocess
import tomllib
from contextlib import closing

import pytest

from agentlogd.wiki import backlog, scheduled_ingest
from tests.agents import every_style
from tests.archive.fleet import every_object, git, write
from tests.home import PROGRAM, snapshot

CONFIG = """\
# My notes stay.
sweep_interval = "90s"  # and this one

[providers.pi]  # off for now
enabled = false
"""


def test_init_shows_what_will_go_and_keeps_the_configs_comments(fleet):
    host = fleet.host("laptop")
    host.configure("exclude_projects = ['/work/hush']\n" + CONFIG)
    host.work("ls", cwd="/work/shop")
    host.work("ls", cwd="/work/hush")
    shown = host.init().stdout

    assert fleet.url in shown and "/work/shop" in shown and "/work/hush" not in shown
    text = host.config_file.read_text()
    assert set(CONFIG.splitlines()) <= set(text.splitlines())
    settings = tomllib.loads(text)
    assert (settings["host"], settings["archive"]["remote"]) == ("laptop", fleet.url)
    assert fleet.files() == [
        "AGENTS.md",
        "archive.json",
        "health/expected-hosts",
        "health/laptop.json",
    ]


@pytest.mark.slow
def test_on_a_terminal_init_asks_first(fleet):
    host = fleet.host("laptop")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    command = [PROGRAM, "archive", "init", fleet.url, "--host", "laptop"]
    done = subprocess.run(command, env=host.env, stdin=terminal, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)

    assert done.returncode == 1 and b"[y/N]" in done.stderr
    assert not host.config_file.exists() and not git(fleet.remote, "for-each-ref")


@pytest.mark.slow
def test_an_alias_is_refused_until_it_is_taken_over(fleet, laptop):
    laptop.work("echo before the reinstall")
    laptop.sync()
    reinstalled = fleet.host("laptop", "reinstalled")
    assert "--take-over" in reinstalled.init(code=2).stderr
    assert not reinstalled.config_file.exists() and not reinstalled.clone.exists()

    reinstalled.init("--take-over")
    (hit,) = reinstalled.json("search", "reinstall", "--no-sync")
    assert hit["host"] == "laptop"
    reinstalled.work("echo after")
    reinstalled.sync()
    assert len(reinstalled.records(output=reinstalled.own / "orchestrator")) == 2
    assert "another installation" in laptop.sync(code=6).stderr
    listed = [(each["calls"], each["elsewhere"]) for each in reinstalled.json("sessions")]
    assert sorted(listed) == [(1, False), (1, False)]
    with closing(sqlite3.connect(reinstalled.data / "history.db")) as index:
        assert index.execute("SELECT count(*) FROM sessions").fetchone() == (2,)


@pytest.mark.slow
def test_a_sparse_replacement_finds_its_past_for_every_agent(fleet, laptop):
    sessions = {laptop.work("echo xylophone", *kind).id for kind in every_style()}
    laptop.sync()
    reinstalled = fleet.host("laptop", "reinstalled")
    reinstalled.init("--take-over", "--sparse")
    reinstalled.sync()

    hits = reinstalled.json("search", '"please run echo xylophone"', "-n", "99")
    assert {hit["session_id"] for hit in hits} == sessions
    assert reinstalled.json("usage")["totals"] == laptop.json("usage")["totals"]


@pytest.mark.slow
def test_a_new_alias_takes_the_place_and_the_role_of_the_old_one(fleet):
    host = fleet.join("old", ingest=True)
    host.run("archive", "hosts", "--expect", "old", "--silence", "7d")
    host.alias = "new"

    assert "old is retired" in host.init("--ingest").stderr
    assert fleet.show("health/expected-hosts").splitlines()[2:] == ["new 7d"]
    assert "health/old.json" not in fleet.files()
    with host.in_process() as config:
        assert "pushed the wiki" in scheduled_ingest(config).changes
        assert scheduled_ingest(config).changes == ""


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--sparse"]])
def test_what_was_archived_under_an_earlier_alias_can_be_forgotten(fleet, flags):
    host = fleet.join("old", sparse=bool(flags))
    kept, unwanted = host.work("echo xylophone"), host.work("echo zebra")
    host.sync()
    for session in (kept, unwanted):
        host.simulator().delete(session)
    host.alias = "new"
    host.init(*flags)
    host.run("forget", "--session", unwanted.id, "--yes")
    host.sync()

    assert "zebra" not in fleet.tip_text() and "please run echo xylophone" in fleet.tip_text()
    assert [path for path in fleet.files() if "/old" in path] == []
    assert os.listdir(host.data / "health") == ["new.json"]
    assert len(host.json("sessions")) == 1


@pytest.mark.slow
def test_a_copied_config_does_not_retire_the_host_that_it_came_from(fleet, laptop):
    desk = fleet.host("desktop")
    desk.configure(laptop.config_file.read_text())
    desk.init()

    assert fleet.show("health/expected-hosts").splitlines()[2:] == ["laptop", "desktop"]


@pytest.mark.slow
def test_only_the_ingest_hosts_status_fails_for_a_silent_host(fleet, laptop):
    server = fleet.join("server", ingest=True)
    server.run("archive", "hosts", "--expect", "ghost")
    laptop.sync()

    for host, where, elsewhere in ((server, "concerns", "notes"), (laptop, "notes", "concerns")):
        status = host.json("status", code=1)  # No daemon is running.
        assert "ghost is silent" in str(status[where]) and "ghost" not in str(status[elsewhere])


@pytest.mark.parametrize(
    ("version", "flags", "needed"), [("2.34.1", ["--sparse"], "2.35"), ("2.30.2", [], "2.31")]
)
def test_too_old_a_git_is_named(fleet, version, flags, needed):
    host = fleet.host("laptop")
    write(host.path / "bin/git", f"#!/bin/sh\necho git version {version}\n").chmod(0o755)
    host.env["PATH"] = f"{host.path / 'bin'}:{host.env['PATH']}"

    assert f"needs git {needed} or later, and this is {version}" in host.init(*flags, code=1).stderr


@pytest.mark.slow
def test_there_is_one_ingest_host_and_it_is_not_sparse(fleet):
    server, laptop = fleet.join("server", ingest=True), fleet.host("laptop")
    laptop.init("--ingest", "--sparse", code=2)
    assert "--move-ingest" in laptop.init("--ingest", code=2).stderr
    server.run("archive", "check", "--sparse", code=5)

    laptop.init("--ingest", "--move-ingest")
    assert "moved to laptop" in server.sync().stderr
    roles = {h: json.loads(fleet.show(f"health/{h}.json"))["ingest"] for h in ("server", "laptop")}
    assert roles == {"server": False, "laptop": True}
    with server.in_process() as config:
        assert not scheduled_ingest(config).failed
    assert server.json("status", code=1)["tasks"]["wiki"]["state"] == "off"
    assert server.sync().stderr == ""
    server.run("archive", "check", "--sparse")


def test_hosts_exits_1_while_an_expected_host_is_missing_or_silent(fleet, laptop):
    old = {"host": "attic", "updated_at": "2020-01-01T00:00:00.000Z", "version": "0.0.1"}
    fleet.push_by_hand(lambda desk: write(desk / "health/attic.json", json.dumps(old)))
    laptop.run("archive", "hosts", "--expect", "attic", "--expect", "ghost")
    states = {row["host"]: row["state"] for row in laptop.json("archive", "hosts", code=1)}
    assert states == {"attic": "silent", "ghost": "missing", "laptop": "ok"}

    laptop.run("archive", "hosts", "--retire", "ghost", "--expect", "attic", "--silence", "99999d")
    assert fleet.show("health/expected-hosts").splitlines()[-2:] == ["laptop", "attic 99999d"]
    laptop.run("archive", "hosts")


@pytest.mark.slow
def test_narrowing_drops_the_other_hosts_and_widening_brings_them_back(fleet, laptop):
    laptop.work("echo xylophone")
    laptop.sync()
    work = fleet.join("work")
    work.sync()
    assert work.json("search", "xylophone", "--no-sync")
    draft = write(work.clone / "draft.md", "mine")
    assert "draft.md" in work.run("archive", "check", "--sparse", code=5).stderr
    draft.unlink()

    work.run("archive", "check", "--sparse")
    assert "xylophone" not in every_object(work.clone)
    assert not any(b"xylophone" in data for data in snapshot(work.path).values())
    work.run("archive", "check", "--full")
    assert work.json("search", "xylophone", "--no-sync")


def test_drift_is_reported_without_a_change_and_then_repaired(fleet, laptop):
    laptop.work("echo xylophone")
    laptop.sync()
    work = fleet.host("work")
    work.init("--sparse")
    git(work.clone, "sparse-checkout", "add", "sessions/laptop")
    before = snapshot(work.path)
    assert len(work.json("archive", "check", code=1)["drift"]) == 3
    assert snapshot(work.path) == before
    work.sync(code=5)

    (work.clone / ".git/MERGE_HEAD").write_text(fleet.head())
    assert "merge" in work.run("archive", "check", "--repair", code=5).stderr
    (work.clone / ".git/MERGE_HEAD").unlink()
    work.run("archive", "check", "--repair")
    assert "xylophone" not in every_object(work.clone)


@pytest.mark.slow
def test_the_remote_can_move_and_a_lost_clone_is_made_again(fleet, laptop):
    laptop.work("echo kept")
    moved = fleet.remote.rename(fleet.folder / "moved.git")
    laptop.sync(code=5)
    fleet.remote, laptop.url = moved, "../moved.git"
    laptop.init()
    laptop.sync()
    assert "echo kept" in fleet.tip_text()

    shutil.rmtree(laptop.clone)
    assert "--repair" in laptop.sync(code=1).stderr
    laptop.run("archive", "check", "--repair")
    head = fleet.head()
    laptop.sync()
    assert git(fleet.remote, "diff", "--name-only", head.strip(), "HEAD", "--", "sessions") == ""


@pytest.mark.slow
def test_a_remote_without_partial_clones_is_refused_for_a_sparse_host(fleet, laptop):
    git(fleet.remote, "config", "uploadpack.allowFilter", "false")
    work = fleet.host("work")

    assert "allowFilter" in work.init("--sparse", code=5).stderr
    assert not work.clone.exists()
    laptop.run("archive", "check", "--sparse", code=5)
    laptop.run("archive", "check")


@pytest.mark.slow
def test_a_sparse_host_warns_of_a_stale_wiki(fleet, monkeypatch):
    server, work = fleet.join("server", ingest=True), fleet.join("work", sparse=True)
    work.work("make")
    assert work.sync().stderr == ""
    monkeypatch.setattr(backlog, "PATIENCE_HOURS", -1)
    assert "wiki ingest` on server" in work.sync().stderr

    server.run("wiki", "ingest")
    assert work.sync().stderr == ""


@pytest.mark.slow
def test_a_sync_tried_before_init_is_no_problem_in_the_heartbeat(fleet):
    host = fleet.host("laptop")
    host.sync(code=3)
    host.init()
    host.sync()
    assert "failing" not in host.run("archive", "hosts").stdout


@pytest.mark.slow
def test_contradictory_or_empty_options_are_refused(laptop):
    laptop.run("archive", "hosts", "--expect", "laptop", "--retire", "laptop", code=2)
    laptop.run("archive", "restore", "--host", "laptop", "--to", "x", "--session", "", code=2)
