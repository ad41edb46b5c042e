"""The index after damage or loss, its backup, and queries where nothing can be written."""

import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.history.asking import catch_up, chat, conversation, found, sessions, traces
from tests.marks import slow_but_first

PAGE = 4096


@pytest.fixture
def index(home):
    """With the only copy of 30 sessions, some of whose messages fill several pages."""
    agent = home.agent("claude")
    made = [
        chat(
            agent, f"note{number} " + "word " * (2000 if number % 10 == 9 else 100), commands=["ls"]
        )
        for number in range(30)
    ]
    catch_up()
    for session in made:
        agent.delete(session)
    shutil.rmtree(home.output)
    return home.data / "history.db"


def everything():
    return {session.session_id: conversation(session.session_id) for session in sessions()}


def findings(home):
    return home.run("doctor", "--json", code=None).stdout


def concerns(home):
    return " ".join(concern["problem"] for concern in home.json("status", code=None)["concerns"])


def root_page(index, name):
    with closing(sqlite3.connect(index)) as database:
        query = "SELECT rootpage - 1 FROM sqlite_master WHERE name = ?"
        return database.execute(query, (name,)).fetchone()[0]


def zeroed(data, page):
    return data[: page * PAGE] + bytes(PAGE) + data[(page + 1) * PAGE :]


@pytest.mark.parametrize(
    "part",
    slow_but_first(
        ["header", "end", "steps", "sessions", "feeds", "places", "steps_of_session", "words_data"],
    ),
)
def test_repair_keeps_the_damaged_file_and_every_row_that_is_still_in_it(home, index, part):
    before, data = everything(), index.read_bytes()
    page = 0 if part in ("header", "end") else root_page(index, part)
    index.write_bytes(data[: -PAGE - 99] if part == "end" else zeroed(data, page))
    assert "index_damaged" in findings(home)
    assert "damaged" in home.run("index", "--backup", "copy.db", code=1).stderr
    damaged = index.read_bytes()
    kept = home.json("index", "--repair")["damaged_file"]
    assert home.path.joinpath(kept).read_bytes() == damaged
    assert everything() == before and len(found("note7")) == 1
    assert "history.db" not in findings(home)
    assert home.json("index", "--repair")["damaged_file"] is None


def test_repair_loses_only_the_messages_of_a_lost_page(home, index):
    before, data = everything(), index.read_bytes()
    page = data.index(b"usernote15 ") // PAGE
    on_it = data[page * PAGE : (page + 1) * PAGE].count(b"usernote")
    index.write_bytes(zeroed(data, page))
    home.run("index", "--repair")
    assert everything().keys() == before.keys()
    assert sum(len(found(f"note{number}")) for number in range(30)) == 30 - on_it > 20
    left = home.run("forget", "--secret", "--yes", stdin="note21 word", code=None).stdout
    assert "history.db.damaged-" in left


@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_lost_index_is_reported_until_it_is_repaired(home, index, lose):
    home.run("index", "--backup", "copy.db")
    lose(index)
    for words in ("sessions --no-sync", "sessions", "index", "index"):
        assert "index --repair" in home.run(*words.split()).stderr
        assert "index was lost" in concerns(home)
    assert "index_lost" in findings(home)
    shutil.copy(home.path / "copy.db", index)
    home.run("index", "--repair")
    assert len(sessions()) == 30 and not home.run("sessions").stderr
    assert "index" not in concerns(home)


def test_a_backup_is_private_has_what_is_only_in_the_wal_and_replaces_nothing(home, index):
    with closing(sqlite3.connect(index)) as other:
        other.execute("UPDATE sessions SET given_title = 'only in the WAL'")
        other.commit()
        home.run("index", "--backup", "copy.db")
    [copy] = home.path.glob("copy.db*")
    data = copy.read_bytes()
    assert b"only in the WAL" in data and copy.stat().st_mode & 0o777 == 0o600
    assert "Name a new file" in home.run("index", "--backup", copy, code=2).stderr
    assert copy.read_bytes() == data


def test_what_was_forgotten_does_not_come_back_with_a_backup(home, index):
    home.run("index", "--backup", "copy.db")
    home.run("forget", "--session", *found("note3"), "--yes")
    home.run("forget", "--secret", "--yes", stdin="note21")
    shutil.copy(home.path / "copy.db", index)
    home.run("index", "--repair")
    assert len(sessions()) == 29 and not traces(home.data, "note3 ", "note21")


def no_file_can_grow(home, words):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    return subprocess.run(words, env=home.env, capture_output=True, text=True, preexec_fn=limit)


def read_only_mount(home, words):
    mount = 'mount --bind "$HOME" "$HOME" && mount -o remount,ro,bind "$HOME" && exec "$@"'
    words = ["unshare", "-rm", "sh", "-c", mount, "sh", *words]
    return subprocess.run(words, env=home.env, capture_output=True, text=True)


@pytest.mark.parametrize("has_wal", [False, True])
@pytest.mark.parametrize("run", [no_file_can_grow, read_only_mount])
def test_a_query_answers_where_nothing_can_be_written(home, run, has_wal):
    if run is read_only_mount and (not shutil.which("unshare") or run(home, ["true"]).returncode):
        pytest.skip("needs a mount namespace")
    agent, index = home.agent("pi"), home.data / "history.db"
    chat(agent, "walrus one")
    catch_up()
    with closing(sqlite3.connect(index)) as bystander:
        bystander.execute("SELECT * FROM settings")
        chat(agent, "walrus two")
        catch_up()
        wal = index.with_name("history.db-wal")
        files = {path: path.read_bytes() for path in (index, wal)} if has_wal else {}
    for path, data in files.items():  # As a kill would leave them.
        path.write_bytes(data)
    done = run(home, [*home.command, "search", "walrus"])
    assert done.returncode == 0 and "walrus one" in done.stdout and "walrus two" in done.stdout


def test_too_old_a_sqlite_is_named_and_the_index_is_not_blamed(home, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    complaint = home.run("sessions", code=1).stderr
    assert complaint.count("needs SQLite 3.34") == 1 and "damaged" not in complaint


@pytest.mark.parametrize("content", [b"", b'{"held": {"x', None])
def test_held_calls_that_are_damaged_or_gone_are_reported_and_read_again(home, content):
    agent = home.agent("claude")
    call = agent.begin(agent.start(), "make")
    home.run("--once")
    path = home.output / ".agentlogd-kept/held-claude.json"
    path.unlink() if content is None else path.write_bytes(content)
    agent.finish(call)
    assert "held-claude.json" in home.run("--once").stderr
    assert home.commands() == ["make"] and not home.run("--once").stderr
    for kept in path.parent.glob("*.damaged-*"):
        assert kept.read_bytes() == content
        assert "damaged file" in concerns(home) and "damaged_file_kept" in findings(home)
        kept.unlink()
        content = None
    assert content is None and "damaged" not in concerns(home)


def test_other_files_that_cannot_be_rebuilt_are_not_replaced_in_silence(home):
    session = chat(home.agent("pi"), "walrus", commands=["ls"])
    home.run("forget", "--session", session.id, "--yes")
    (home.data / "host.json").write_text("{")
    home.run("--once")
    assert "damaged file" in concerns(home)
    os.truncate(home.data / "forgotten-ids-v1", 20)
    assert "forgotten-ids-v1 is damaged" in home.run("index", code=1).stderr
