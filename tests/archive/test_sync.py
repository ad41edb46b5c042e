"""Hosts that share one remote, and each way in which a sync can end."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest

from agentlogd import archive
from agentlogd.archive import exchange, parts
from agentlogd.archive.git import clone, remote
from agentlogd.archive.mirroring import mirror
from agentlogd.archive.reading.agent_files import MirroredRoot
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.locks import locked
from agentlogd.core.units import format_time
from agentlogd.sources import slices
from agentlogd_exporters.discovery import stat_source
from tests.archive.fleet import every_object, git, write
from tests.daemon import running
from tests.home import PROGRAM, wait_for

# Runs a sync that is killed at the first audit event whose description holds all the given words.
KILLED_SYNC = """
import os, signal, sys
from agentlogd.cli.main import main

def kill_at(event, arguments, words=sys.argv[1:]):
    if event == words[0] and all(word in str(arguments[:2]) for word in words[1:]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.argv[1:] = ["archive", "sync"]
sys.addaudithook(kill_at)
main()
"""
KILL_POINTS = {
    "export": ("open", "logs/codex/session_"),
    "mirror": ("os.rename", "orchestrator"),
    "heartbeat": ("os.rename", "health/laptop.json", "scratch"),
    "commit": ("subprocess.Popen", "commit-tree"),
    "ledger": ("os.rename", "ledger"),
    "fetch": ("subprocess.Popen", "'fetch'"),
    "checkout": ("os.remove", "moving-to"),
    "push": ("subprocess.Popen", "'push'"),
    "index": ("sqlite3.connect", "history.db"),
    "after_sync": ("subprocess.Popen", "/bin/sh"),
}


def kill_sync(host, *point):
    done = subprocess.run([sys.executable, "-c", KILLED_SYNC, *point], env=host.env, timeout=60)
    assert done.returncode == -9, f"the sync never came to {point}"


def push_a_note(fleet, text):
    fleet.push_by_hand(lambda desk: write(desk / "NOTES.md", text))


@pytest.mark.slow
def test_three_hosts_push_at_once_and_the_sparse_one_learns_nothing_of_the_others(
    fleet, as_host, monkeypatch
):
    hosts = [
        fleet.join("server", ingest=True),
        fleet.join("laptop"),
        fleet.join("work", sparse=True),
    ]
    server, _, work = hosts
    fleet.push_by_hand(lambda desk: write(desk / "wiki/index.md", "a page of the wiki"))
    for host, provider in zip(hosts, ("hermes", "cursor", "claude"), strict=True):
        host.work(f"echo only-on-{host.alias}", provider, "store" if provider == "cursor" else None)
    racing = [subprocess.Popen([PROGRAM, "archive", "sync"], env=host.env) for host in hosts]
    assert [process.wait() for process in racing] == [0, 0, 0]
    head = fleet.head()
    # Or a file that is indexed in the very moment of its pull would be read once more.
    monkeypatch.setattr(slices, "TICK_SECONDS", 0)
    server.sync()
    work.sync()
    monkeypatch.setattr(clone, "MIN_LOOSE_OBJECTS", 0)
    clone.Clone(work.clone, "work", sparse=True).pack_when_worthwhile()

    assert fleet.head() == head
    assert not git(fleet.remote, "rev-list", "--merges", "HEAD")
    seen_at_work = every_object(work.clone)
    assert "only-on-work" in seen_at_work
    for private in ("only-on-server", "only-on-laptop", "a page of the wiki"):
        assert private in every_object(fleet.remote)
        assert private not in seen_at_work
    assert [row["state"] for row in work.json("archive", "hosts")] == ["ok"] * 3

    config = as_host(server)
    assert set(archive.archived_logs(config)) == {"laptop", "work"}
    assert {session[:2] for session in archive.archived_sessions(config)} == {
        ("server", "hermes"),
        ("laptop", "cursor"),
        ("work", "claude"),
    }
    monkeypatch.setattr(MirroredRoot, "write", lambda *given: pytest.fail("rebuilt again"))
    assert archive.index_other_hosts(config).warnings == []
    for alias in ("server", "laptop", "work"):
        hits = server.json("search", f'"please run echo only-on-{alias}"', "--no-sync")
        assert {hit["host"] for hit in hits} == {alias}


@pytest.mark.slow
def test_a_session_that_is_on_two_hosts_counts_once(fleet, laptop):
    server = fleet.join("server")
    laptop.work("echo on both", "claude")
    shutil.copytree(laptop.path / ".claude", server.path / ".claude")
    alone = server.json("usage")["totals"]
    laptop.sync()
    server.sync()

    assert server.json("usage")["totals"] == alone and alone["output"]
    assert sum(session["calls"] for session in server.json("sessions")) == 1


@pytest.mark.slow
def test_a_backlog_is_pushed_in_batches_and_a_long_day_in_several_files(
    fleet, laptop, as_host, monkeypatch
):
    monkeypatch.setattr(mirror, "BATCH_BYTES", 1)
    monkeypatch.setattr(parts, "PART_BYTES", 1)
    monkeypatch.setattr(parts, "CHUNK_BYTES", 100)
    pushes = fleet.folder / "pushes"
    write(fleet.remote / "hooks/pre-receive", f"#!/bin/sh\necho >> {pushes}\n").chmod(0o755)
    for number in range(3):
        laptop.work(f"echo {number}")
    assert archive.sync(as_host(laptop)).exit_code == 0

    assert pushes.read_text().count("\n") == 4
    assert any("~2.jsonl" in path for path in fleet.files())
    server = fleet.join("server")
    server.sync()
    assert sum(session["calls"] for session in server.json("sessions")) == 3


def test_many_files_go_straight_into_one_pack(fleet, laptop, monkeypatch, require):
    own = clone.Clone(laptop.clone, "laptop")
    require(met=clone.git_version() >= clone.PACKS_IN_BULK_SINCE, reason="needs a newer git")
    monkeypatch.setattr(clone, "MIN_LOOSE_OBJECTS", 2)
    paths = [f"sessions/laptop/{number}" for number in range(3)]
    for path in paths:
        write(laptop.clone / path, path)
    own.commit(paths, "Many")

    assert "in-pack: 3\npacks: 1\n" in git(laptop.clone, "count-objects", "-v")
    assert git(laptop.clone, "show", f"HEAD:{paths[0]}") == paths[0]


@pytest.mark.slow
def test_a_remote_that_never_answers_is_given_up_on(fleet, laptop, as_host, monkeypatch):
    url = "ssh://git.example.invalid/archive.git"
    laptop.configure(laptop.config_file.read_text().replace(fleet.url, url))
    git(laptop.clone, "remote", "set-url", "origin", url)
    laptop.env["GIT_SSH_COMMAND"] = "sh -c 'sleep 60'"
    monkeypatch.setattr(remote, "ANSWER_TIMEOUT_SECONDS", 0.2)

    result = archive.sync(as_host(laptop))
    assert (result.exit_code, result.phase) == (5, "rebase")


@pytest.mark.slow
def test_damage_under_the_hosts_own_paths_is_mended(fleet, laptop, as_host):
    session = laptop.work("make")
    config = as_host(laptop)
    source = partial(stat_source, str(laptop.path / ".codex"), str(session.path))
    assert not archive.is_archived(config, "codex", source())
    archive.sync(config)
    (copy,) = laptop.own.rglob("rollout-*")
    copy.write_text("half")
    (laptop.own / "SKIPPED.md").unlink()
    laptop.simulator().run(session, "make test")

    assert archive.sync(config).exit_code == 0
    assert fleet.show(copy.relative_to(laptop.clone)) == session.path.read_text()
    assert git(laptop.clone, "status", "--porcelain") == ""
    assert archive.is_archived(config, "codex", source())


@pytest.mark.slow
def test_a_refused_push_is_tried_three_times(fleet, laptop):
    tries = fleet.folder / "tries"
    hook = write(
        fleet.remote / "hooks/pre-receive",
        f"#!/bin/sh\necho >> {tries}\necho not now >&2\ntest $(wc -l < {tries}) -gt 4\n",
    )
    hook.chmod(0o755)
    laptop.work("make")

    assert "not now" in laptop.sync(code=5).stderr
    assert (tries.read_text().count("\n"), laptop.tasks()["archive"]["phase"]) == (3, "push")
    laptop.sync()
    assert "make" in fleet.tip_text()


@pytest.mark.slow
@pytest.mark.parametrize(("races", "code"), [(5, 0), (6, 5)])
def test_a_lost_race_is_tried_again_and_called_a_race(
    fleet, laptop, as_host, monkeypatch, races, code
):
    monkeypatch.setattr(exchange, "MAX_LOST_RACES", 6)
    write(
        fleet.remote / "hooks/update",
        f"#!/bin/sh\necho >> races\ntest $(wc -l < races) -gt {races} && exit\n"
        "git update-ref $1 $(git -c user.name=A -c user.email=a commit-tree -p $2 -mM $2:)\n",
    ).chmod(0o755)
    laptop.work("make")
    result = archive.sync(as_host(laptop))

    assert result.exit_code == code
    assert ("other hosts pushed" in result.problem) == bool(code)
    assert result.changes == ("" if code else "mirrored 1 file, fetched, pushed")


@pytest.mark.slow
def test_twelve_hosts_that_sync_at_once_all_get_through(fleet):
    hosts = [fleet.join(f"host{number}") for number in range(12)]
    for host in hosts:
        host.work("make")
    racing = [subprocess.Popen([PROGRAM, "archive", "sync"], env=host.env) for host in hosts]

    assert [process.wait() for process in racing] == [0] * 12
    assert sum("rollout" in path for path in fleet.files()) == 12


def test_another_hosts_session_is_shown_with_its_host_and_a_way_to_resume_it(fleet, laptop):
    session = laptop.work("echo xylophone", "claude")
    laptop.sync()
    server = fleet.join("server")
    server.sync()
    for words in (["sessions"], ["search", "xylophone"]):
        assert "laptop" in server.run(*words).stdout
        assert "laptop" not in laptop.run(*words).stdout

    restore, _, resume = server.json("show", session.id)["resume"].partition(" && ")
    assert resume == laptop.json("show", session.id)["resume"]
    server.run(*restore.replace("~", str(server.path)).split()[1:])
    assert server.json("show", session.id)["resume"] == resume


@pytest.mark.slow
def test_a_mac_is_not_wedged_by_names_that_differ_only_in_case(fleet, laptop):
    """Here each name has a file of its own, so the test gives both the same content."""
    git(laptop.clone, "config", "core.ignoreCase", "true")
    upper, lower = "sessions/old/claude/Shop/MEMORY.md", "sessions/old/claude/shop/MEMORY.md"
    for version in "12":
        fleet.push_by_hand(lambda desk, v=version: [write(desk / p, p + v) for p in (upper, lower)])
        laptop.sync()
        assert (laptop.clone / lower).read_text() == lower + version
        write(laptop.clone / upper, lower + version)
        laptop.run("archive", "check")
    fleet.push_by_hand(lambda desk: (desk / lower).unlink())
    laptop.sync()

    assert (laptop.clone / upper).read_text() == upper + "2"
    assert git(laptop.clone, "status", "--porcelain") == ""


@pytest.mark.slow
def test_the_daemon_logs_a_sync_that_did_something(laptop):
    laptop.work("make")
    log = laptop.state / "agentlogd.log"
    with running(laptop):
        wait_for(lambda: 'task=archive changes="mirrored 1 file, pushed"' in log.read_text())


@pytest.mark.slow
def test_work_done_while_the_remote_is_away_arrives_with_every_version(fleet, laptop, as_host):
    session = laptop.work("echo dropped-by-a-rewrite")
    with fleet.away():
        laptop.sync(code=5)
        with pytest.raises(AgentlogdError, match="cannot reach"):
            archive.check_remote(as_host(laptop))
    assert laptop.tasks()["archive"]["exit_code"] == 5
    assert laptop.tasks()["archive"]["next_step"]

    session.path.write_bytes(session.path.read_bytes().split(b"\n")[0] + b"\n")
    push_a_note(fleet, "meanwhile")
    laptop.sync()

    (copy,) = (path for path in fleet.files() if "rollout" in path)
    assert "dropped-by-a-rewrite" not in fleet.show(copy)
    assert "dropped-by-a-rewrite" in git(fleet.remote, "log", "-p", "--", copy)
    assert json.loads(fleet.show("health/laptop.json"))["problems"]["failing_tasks"] == 0


def test_a_password_in_the_remote_is_never_shown(fleet, laptop):
    url = "ssh://me:hunter2secret@git.example.invalid/archive.git"
    laptop.env["GIT_SSH_COMMAND"] = f"sh -c 'echo ssh: no route to {url} >&2; exit 255'"
    laptop.configure(laptop.config_file.read_text().replace(fleet.url, url))
    said = laptop.run("archive", "check", code=1).stdout
    git(laptop.clone, "remote", "set-url", "origin", url)
    said += laptop.sync(code=5).stderr + (laptop.state / "latest.json").read_text()

    assert "no route" in said
    assert "hunter2secret" not in said


@pytest.mark.slow
def test_a_sync_killed_in_any_phase_is_followed_by_a_clean_one(fleet, laptop):
    laptop.set('after_sync = "true"', in_archive=True)
    for phase, point in KILL_POINTS.items():
        laptop.work(f"echo killed-in-{phase}")
        if phase in ("fetch", "checkout"):
            push_a_note(fleet, phase)
        kill_sync(laptop, *point)
        assert laptop.sync().stderr == ""
        assert git(laptop.clone, "status", "--porcelain") == ""
        assert git(laptop.clone, "rev-parse", "HEAD") == fleet.head()

    restored = laptop.restored("laptop")
    restored.run("--once")
    assert restored.commands() == sorted(f"echo killed-in-{phase}" for phase in KILL_POINTS)
    assert len(laptop.records(output=laptop.own / "orchestrator")) == len(KILL_POINTS)
    git(fleet.remote, "fsck", "--strict")


@pytest.mark.slow
def test_a_checkout_that_died_half_way_is_finished_unless_someone_has_edited_it(fleet, laptop):
    push_a_note(fleet, "a long note")
    kill_sync(laptop, "subprocess.Popen", "read-tree", "'-u'")
    (laptop.clone / ".git/index.lock").touch()
    note = write(laptop.clone / "NOTES.md", "my own note")
    laptop.sync(code=4)

    note.write_text("a lo")
    laptop.sync()
    assert note.read_text() == "a long note"


@pytest.mark.slow
def test_the_heartbeat_alone_is_committed_only_when_it_is_getting_old(fleet, laptop):
    session = laptop.work("make")
    laptop.sync()
    for hours, is_renewed in ((10, False), (20, True)):
        heartbeat = json.loads(fleet.show("health/laptop.json"))
        heartbeat["updated_at"] = format_time(time.time() - hours * 3600)
        write(laptop.clone / "health/laptop.json", json.dumps(heartbeat))
        git(laptop.clone, "commit", "-qam", "Time passes")
        git(laptop.clone, "push", "-q")
        head = fleet.head()
        session.path.touch()
        laptop.sync()
        assert (fleet.head() != head) == is_renewed


def test_without_an_alias_sync_exits_3(home):
    assert "archive init" in home.run("archive", "sync", code=3).stderr
    assert home.tasks()["archive"]["exit_code"] == 3


@pytest.mark.slow
def test_someone_elses_changes_exit_4_and_a_conflict_exits_6_and_both_are_kept(fleet, laptop):
    guide = write(laptop.clone / "AGENTS.md", "my words\n")
    assert "AGENTS.md" in laptop.sync(code=4).stderr
    git(laptop.clone, "commit", "-qam", "Reword")
    fleet.push_by_hand(lambda desk: write(desk / "AGENTS.md", "their words\n"))
    laptop.work("make")

    assert "AGENTS.md" in laptop.sync(code=6).stderr
    assert guide.read_text() == "my words\n"
    assert git(laptop.clone, "status", "--porcelain") == ""
    git(laptop.clone, "pull", "-q", "--rebase", "-X", "theirs")
    laptop.sync()
    assert fleet.show("AGENTS.md") == "my words\n"


def test_a_history_that_was_rewritten_is_not_pushed_back(fleet, laptop):
    laptop.work("echo regretted")
    laptop.sync()
    git(fleet.remote, "update-ref", "HEAD", "HEAD~")

    assert "rewritten" in laptop.sync(code=6).stderr
    assert "regretted" not in fleet.tip_text()


@pytest.mark.slow
def test_a_failing_after_sync_or_index_exits_7_after_the_push(fleet, laptop):
    laptop.set('after_sync = "test -f AGENTS.md && echo no luck >&2; exit 9"', in_archive=True)
    laptop.work("make")
    assert "no luck" in laptop.sync(code=7).stderr
    assert "make" in fleet.tip_text()
    assert laptop.tasks()["archive"]["phase"] == "after_sync"

    laptop.configure(laptop.config_file.read_text().replace("exit 9", "true"))
    (laptop.data / "history.db").write_bytes(b"not a database" * 100)
    laptop.sync(code=7)
    assert laptop.tasks()["archive"]["phase"] == "index"


def test_a_second_run_exits_75(laptop):
    with locked(laptop.data / "archive.lock", "the test"):
        laptop.sync(code=75)


@pytest.mark.slow
def test_a_newer_archive_is_refused_before_anything_is_pushed(fleet, laptop):
    fleet.push_by_hand(lambda desk: write(desk / "archive.json", '{"v": 2}'))
    head = fleet.head()
    laptop.work("make")

    assert "Upgrade" in laptop.sync(code=1).stderr
    assert fleet.head() == head


@pytest.mark.slow
def test_the_users_git_config_and_the_remotes_rules_change_nothing(fleet):
    host = fleet.host("laptop")
    hooks = host.path / "hooks"
    for name in ("pre-commit", "pre-push", "post-checkout"):
        write(hooks / name, "#!/bin/sh\nexit 1\n").chmod(0o755)
    write(
        host.path / ".gitconfig",
        f"[core]\nhooksPath={hooks}\nautocrlf=true\nexcludesFile={write(hooks / 'ignore', '*')}\n"
        "[commit]\ngpgSign=true\n[push]\ngpgSign=true\n[user]\nuseConfigOnly=true\n"
        "[init]\ndefaultBranch=mine\n[clone]\ndefaultRemoteName=elsewhere\n"
        '[status]\nshowUntrackedFiles=no\n[filter "eat"]\nclean=true\nsmudge=true\n',
    )
    host.init()
    outside = write(fleet.folder / "outside/kept", "untouched")

    def meddle(desk):
        write(desk / ".gitignore", "*.jsonl\n")
        write(desk / ".gitattributes", "*.jsonl text filter=eat ident\n")
        (desk / "sessions").mkdir()
        (desk / "sessions/linked").symlink_to(outside.parent)
        (desk / "health/linked.json").symlink_to(outside)

    fleet.push_by_hand(meddle)
    host.sync()
    session = host.work("echo $Id: kept $")
    session.path.write_bytes(session.path.read_bytes().replace(b"\n", b"\r\n"))
    host.sync()

    (copy,) = (path for path in fleet.files() if "rollout" in path)
    assert fleet.show(copy).encode() == session.path.read_bytes()
    assert not any(path.is_symlink() for path in host.clone.rglob("*"))


@pytest.mark.slow
def test_a_killed_ingest_does_not_block_sync_and_only_the_wiki_is_committed(fleet, as_host):
    server = fleet.join("server", ingest=True)
    config = as_host(server)
    with pytest.raises(KeyboardInterrupt), archive.editing_wiki(config) as wiki:
        write(wiki.path / "first.md", "written before the kill")
        write(wiki.path / ".second.md.x.tmp", "half")
        raise KeyboardInterrupt
    server.sync()
    with archive.editing_wiki(config) as wiki:
        assert wiki.head == fleet.head().strip()
        write(wiki.path / "second.md", "whole")
        write(server.clone / "draft.md", "someone's")
        assert wiki.publish("Ingest")

    assert [path for path in fleet.files() if path.endswith((".md", ".tmp"))] == [
        "AGENTS.md",
        "sessions/server/SKIPPED.md",
        "wiki/first.md",
        "wiki/second.md",
    ]
