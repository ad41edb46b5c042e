"""`wiki ingest`, with real hosts and a bare remote."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agentlogd.core.locks import locked
from agentlogd_exporters import PROVIDERS
from tests.archive.fleet import git
from tests.daemon import running
from tests.home import wait_for
from tests.wiki.hosts import assert_linked, shown

FIXTURES = Path(__file__).parent.parent / "fixtures"

# Runs `wiki ingest`, and dies at once when it is about to put a file of that name in place.
KILLED_INGEST = """
import os, signal, sys
from agentlogd.cli.main import main
name = sys.argv.pop()
def watch(event, arguments):
    if event == "os.rename" and name in str(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
sys.argv[1:] = ["wiki", "ingest"]
main()
"""


@pytest.mark.slow
def test_every_hosts_sessions_get_linked_pages_in_one_commit(server, join, remote):
    work = join("work", "--sparse")
    session = work.chat("Fix the parser", "Looking.")
    work.claude.run(session, "pytest -q", 1, "E   KeyError: 'name'")
    work.claude.say(session, "Try again", "The parser is fixed.")
    work.sync()
    server.chat("Tidy the garden", cwd="/work/garden")
    server.sync()
    head = git(remote, "rev-parse", "HEAD")

    assert server.ingest()["added"] == 2

    assert_linked(server.pages())
    assert {"projects/demo.md", "projects/garden.md"} < set(server.pages())
    page = server.page_of(session)
    for text in ("Fix the parser", "pytest -q  # failed", "KeyError: 'name'", "parser is fixed."):
        assert text in page
    assert git(remote, "rev-parse", "HEAD^") == head
    assert head in git(remote, "log", "-1", "--format=%B")
    assert git(remote, "diff-tree", "--name-only", "HEAD^", "HEAD") == "wiki\n"


def test_only_what_changed_is_written_again(server, remote):
    growing, _ = server.chat("One"), server.chat("Two", cwd="/work/other")
    server.sync()
    server.ingest()
    head = git(remote, "rev-parse", "HEAD")
    assert not server.ingest()["committed"]
    assert git(remote, "rev-parse", "HEAD") == head

    untouched = {path: path.stat().st_mtime_ns for path in server.wiki.rglob("*other*.md")}
    server.claude.say(growing, "More", "Now it is done.")
    server.sync()
    done = server.ingest()
    assert (done["added"], done["updated"]) == (0, 1)
    assert "Now it is done." in server.page_of(growing)
    assert [path.stat().st_mtime_ns for path in untouched] == [*untouched.values()] != []


@pytest.mark.slow
def test_a_session_that_is_not_archived_stays_out(server):
    server.chat("Archived")
    server.sync()
    server.chat("Still local")
    server.ingest()
    assert "Still local" in server.run("sessions").stdout
    assert len(server.session_pages()) == 1
    assert "Still local" not in "".join(server.pages().values())


@pytest.mark.slow
def test_a_local_copy_adds_nothing_to_another_hosts_session(server, join):
    laptop = join("laptop")
    session = laptop.chat("Shared")
    laptop.sync()
    server.sync()
    laptop.claude.say(session, "Only on the server", "Yes.")
    shutil.copytree(laptop.path / ".claude", server.path / ".claude")
    server.ingest()
    assert "Only on the server" in server.run("show", session.id).stdout
    assert "Only on the server" not in "".join(server.pages().values())


def with_sessions_of(host, *providers):
    for provider in providers:
        shutil.copytree(FIXTURES / provider, host.path, dirs_exist_ok=True)
    host.sync()
    return host


@pytest.mark.slow
def test_moving_the_role_ingests_nothing_again(server, join):
    assert with_sessions_of(server, *PROVIDERS).ingest()["added"] > 20
    assert_linked(server.pages())
    assert not join("heir", "--move-ingest").ingest()["committed"]
    assert "ingest host is heir" in server.run("wiki", "ingest", code=2).stderr


@pytest.mark.slow
def test_another_host_writes_the_same_bytes(server, join):
    # Cursor's times and older Claude Code's titles depend on file times, which git does not keep.
    server.claude.run(server.chat("Hello"), "make", 2, "No rule")
    with_sessions_of(server, "codex", "gemini", "hermes", "pi").ingest()
    heir = join("heir", "--move-ingest")
    git(heir.clone, "rm", "-rq", "wiki")
    git(heir.clone, "commit", "-qm", "Start again")
    assert heir.ingest()["added"] > 15
    assert git(heir.clone, "ls-tree", "HEAD:wiki") == git(server.clone, "ls-tree", "HEAD:wiki")


@pytest.mark.slow
def test_a_subagent_moves_to_its_parents_page(server):
    shutil.copytree(FIXTURES / "gemini/.gemini", server.path / ".gemini")
    [parent] = server.path.glob(".gemini/tmp/demo/chats/*-cccccccc.jsonl")
    parent.rename(aside := server.path / "aside")
    server.sync()
    server.ingest()
    assert "dddddddd-dddd" in "".join(server.session_pages().values())

    aside.rename(parent)
    server.sync()
    assert server.ingest()["removed"] == 1
    assert "dddddddd-dddd" not in "".join(server.session_pages().values())
    [page] = [text for text in server.session_pages().values() if "cccccccc-cccc" in text]
    assert "## Sub-agents" in page
    assert_linked(server.pages())


@pytest.mark.slow
def test_a_new_title_reaches_the_page(server):
    session = server.chat("Hello")
    server.sync()
    server.ingest()
    server.rename(session, "A better name")
    assert server.ingest()["updated"] == 1
    assert "A better name" in server.page_of(session)


@pytest.mark.slow
def test_a_page_outlives_the_text_in_the_index(server):
    session = server.chat("Worth keeping")
    server.claude.run(session, "make")
    server.sync()
    server.ingest()
    server.claude.delete(session)
    for path in server.data.glob("history.db*"):
        path.unlink()
    assert not server.ingest()["committed"]
    assert "Worth keeping" in server.page_of(session)


@pytest.mark.slow
def test_a_lost_page_comes_back_and_someones_note_stays(server):
    session = server.chat("Hello")
    server.sync()
    server.ingest()
    (server.wiki / "projects/notes.md").write_text("Mine.\n")
    git(server.clone, "rm", "-rq", "wiki/sessions")
    git(server.clone, "add", "wiki")
    git(server.clone, "commit", "-qm", "By hand")
    server.ingest()
    assert "Hello" in server.page_of(session)
    assert server.pages()["projects/notes.md"] == "Mine.\n"


@pytest.mark.slow
def test_a_kill_is_mended_by_the_next_run(server, remote):
    for place in ("wiki/sessions/", "wiki/manifest/", "wiki/projects/", "wiki/index.md"):
        session = server.chat(f"Before {place}")
        server.sync()
        command = [sys.executable, "-c", KILLED_INGEST, place]
        assert subprocess.run(command, env=server.env).returncode == -signal.SIGKILL
        server.ingest()
        assert f"Before {place}" in server.page_of(session)
        assert f"Before {place}" in shown(server.pages()["index.md"])
        assert_linked(server.pages())
        assert not git(server.clone, "status", "--porcelain")
        assert git(server.clone, "rev-parse", "HEAD") == git(remote, "rev-parse", "HEAD")
        assert not [*server.wiki.rglob("*.tmp")]


@pytest.mark.slow
def test_one_host_can_be_chosen(server, join):
    laptop = join("laptop")
    session = laptop.chat("From the laptop")
    laptop.sync()
    server.chat("From the server")
    server.sync()
    done = server.ingest("--host", "laptop")
    assert (done["in_wiki"], done["wiki_backlog_sessions"]) == (1, 1)
    assert "From the laptop" in server.page_of(session)
    assert "laptop, server" in server.run("wiki", "ingest", "--host", "lapto", code=2).stderr


@pytest.mark.slow
def test_a_stale_host_is_loud_after_the_ingest(server, remote):
    server.chat("Hello")
    server.sync()
    server.run("archive", "hosts", "--expect", "attic")
    assert "attic has never reported" in server.run("wiki", "ingest", code=1).stderr
    assert git(remote, "ls-tree", "HEAD:wiki/sessions")
    task = server.tasks()["wiki"]
    assert (task["exit_code"], task["failed"]) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "complaint"), [(json.dumps({"v": 99}), "format version 99"), ("<<<<", "is damaged")]
)
def test_a_manifest_that_cannot_be_read_is_left_alone(server, text, complaint):
    server.wiki.mkdir()
    (server.wiki / "manifest.json").write_text(text)
    git(server.clone, "add", "wiki")
    git(server.clone, "commit", "-qm", "Elsewhere")
    assert complaint in server.run("wiki", "ingest", code=1).stderr
    assert (server.wiki / "manifest.json").read_text() == text
    assert any(complaint in warning for warning in server.sync()["warnings"])


@pytest.mark.slow
def test_the_daemons_first_ingest_follows_its_first_sync(server, remote):
    server.chat("Hello")
    with running(server):
        wait_for(lambda: "wiki/sessions/" in git(remote, "ls-tree", "-r", "HEAD"), 60)


def test_it_needs_an_archive(home):
    assert "archive init" in home.run("wiki", "ingest", code=3).stderr


@pytest.mark.slow
def test_it_has_the_archives_exit_codes(server, remote):
    with locked(server.data / "archive.lock", "the test"):
        server.run("wiki", "ingest", code=75)
    remote.rename(remote.with_name("gone"))
    server.run("wiki", "ingest", code=5)
    assert server.tasks()["wiki"]["failed"]
