"""An index of the first release: read as it is, and migrated whole or not at all."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agentlogd import api
from agentlogd.history import erasing, schema
from tests.history.asking import catch_up, chat, conversation, found, sessions, usage
from tests.home import snapshot

# Migrates, but meets a fault as the statement that begins like the argument is about to run.
MIGRATE = """
import os, resource, sqlite3, sys
from agentlogd.history import erasing

fault, statement = sys.argv[1:]
connect = sqlite3.connect

def strike(text):
    if text.strip().startswith(statement):
        if fault == "kill":
            os.kill(os.getpid(), 9)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

def watched(*arguments, **options):
    database = connect(*arguments, **options)
    database.set_trace_callback(strike)
    return database

sqlite3.connect = watched
with erasing():
    pass
"""


def layout(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        version = database.execute("PRAGMA user_version").fetchone()[0]
        return version, sorted(database.execute("SELECT name, sql FROM sqlite_master"))


def answers():
    [session] = sessions()
    texts = [getattr(step, "text", None) or step.cmd for step in conversation(session.session_id)]
    return session, texts, found("walrus"), usage(), api.count_calls("command")


@pytest.fixture
def index(home):
    """At version 1, with the only copy of a session."""
    agent = home.agent("claude")
    session = chat(agent, "the walrus question", commands=["make tusks"])
    catch_up()
    agent.delete(session)
    path = home.data / "history.db"
    path.rename(current := home.path / "current.db")
    with closing(sqlite3.connect(path)) as old:
        old.executescript(f"{schema.VERSION_1} PRAGMA user_version = 1; PRAGMA journal_mode = WAL")
        old.execute("ATTACH ? AS new", (str(current),))
        for table in ("feeds", "sessions", "places", "steps", "usage", "pages", "words"):
            names = old.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))
            columns = ", ".join(name for (name,) in names)
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        old.commit()
    return path


def test_it_is_read_without_being_written_and_answers_the_same_once_migrated(home, index):
    files = snapshot(home.data)
    before = answers()
    assert before[1] == ["the walrus question", "Done.", "make tusks"] and all(before)
    assert snapshot(home.data) == files
    with erasing():  # Which migrates it, and derives nothing.
        pass
    assert answers() == before
    assert api.calls()[0].tool_call_id is None
    catch_up()
    assert answers() == before
    assert api.calls()[0].tool_call_id == home.records()[0]["tool_call_id"]
    assert layout(index) == layout(home.path / "current.db")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "statement"),
    [("kill", "ALTER TABLE usage"), ("kill", "COMMIT"), ("full disk", "COMMIT")],
)
def test_a_migration_that_is_cut_short_changes_nothing(home, index, fault, statement):
    before = layout(index), answers()
    words = [sys.executable, "-c", MIGRATE, fault, statement]
    done = subprocess.run(words, env=home.env, capture_output=True, text=True)
    assert done.returncode == -9 if fault == "kill" else "free disk space" in done.stderr
    assert (layout(index), answers()) == before
    catch_up()
    assert (layout(index)[0], answers()) == (schema.FORMAT_VERSION, before[1])
