"""What was forgotten does not reach the remote through the wiki."""

import pytest

from agentlogd.archive import exchange
from agentlogd.privacy.forgotten import unfinished_marker
from agentlogd.wiki import ingestion
from tests.archive.fleet import every_object, git, write


def pages_in_history(remote):
    return git(remote, "log", "--patch", "--", "wiki")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["archive", "sync"], ["wiki", "ingest"]], ids=" ".join)
def test_pages_that_wait_are_withdrawn_and_a_persons_note_is_not(
    server, remote, monkeypatch, command
):
    gone, kept = server.chat("The quokka plan"), server.chat("Walrus")
    server.sync()
    monkeypatch.setattr(exchange, "MAX_PAUSE_SECONDS", 0)
    (refusal := write(remote / "hooks/pre-receive", "#!/bin/sh\nexit 1\n")).chmod(0o755)
    server.run("wiki", "ingest", code=5)
    refusal.unlink()
    assert "quokka" in server.page_of(gone)
    write(server.wiki / "notes.md", "Mine.\n")
    git(server.clone, "add", "wiki")
    git(server.clone, "commit", "-qm", "By hand")

    server.run("forget", "--session", gone.id, "--yes")
    server.run(*command)
    assert git(remote, "show", "HEAD:wiki/notes.md") == "Mine.\n"
    server.ingest()
    assert "Walrus" in server.page_of(kept)
    assert "Walrus" in pages_in_history(remote) and "quokka" not in pages_in_history(remote)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["--session", "--host"])
def test_the_next_ingest_removes_a_forgotten_page_of_another_host(server, join, remote, by):
    laptop = join("laptop")
    gone = laptop.chat("The quokka plan")
    laptop.sync()
    server.ingest()
    server.run("forget", by, gone.id if by == "--session" else "laptop", "--yes")

    assert server.ingest()["removed"] == 1
    assert "quokka" not in git(remote, "archive", "HEAD", "wiki")


@pytest.mark.slow
def test_pages_stay_here_if_something_is_forgotten_while_they_are_written(
    server, remote, monkeypatch
):
    unwanted = [server.chat("The quokka plan")]
    server.sync()
    write_manifest = ingestion.write_manifest

    def write_and_forget(*arguments):
        write_manifest(*arguments)
        if unwanted:
            server.run("forget", "--session", unwanted.pop().id, "--yes")

    monkeypatch.setattr(ingestion, "write_manifest", write_and_forget)
    assert "again" in server.run("wiki", "ingest", code=1).stderr
    server.ingest()
    assert "quokka" not in pages_in_history(remote)


def test_no_page_is_written_until_an_interrupted_forget_is_finished(server, remote):
    server.chat("The quokka plan")
    server.sync()
    unfinished_marker().touch()

    assert "has not finished" in server.run("wiki", "ingest", code=1).stderr
    assert "index.md" not in every_object(remote)
