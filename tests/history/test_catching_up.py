"""How much a question does before it answers."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agentlogd.history.indexer import LONG_IMPORT_BYTES
from tests.history.asking import catch_up, chat, found, sessions
from tests.history.logged import call, index, spent
from tests.in_process import InProcessHome

WATCHED_CATCHING_UP = """
import json, sys
from agentlogd import api
opened = []
sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
assert not api.catch_up()
print(json.dumps([opened, [*sys.modules]]))
"""


def test_with_nothing_new_the_sources_are_listed_once_and_nothing_is_summed(home):
    chat(home.agent("claude"), "one", commands=["ls"])
    catch_up()
    command = [sys.executable, "-c", WATCHED_CATCHING_UP]
    opened, modules = json.loads(subprocess.check_output(command, env=home.env))
    assert opened.count(str(home.path / ".claude/projects")) == 1
    assert not {"agentlogd.history.sums", "importlib.metadata"} & {*modules}
    assert "agentlogd_exporters.gemini.session" not in modules


@pytest.fixture
def large(home):
    """A new install with enough to read for its text to wait."""
    chat(home.agent("claude"), "mend the gutter", commands=["make ladder"])
    with next(home.path.glob(".claude/projects/*/*.jsonl")).open("ab") as file:
        file.write((b" " * (1 << 20) + b"\n") * (LONG_IMPORT_BYTES >> 20))
    return InProcessHome(home)


def stored(home, query):
    with closing(sqlite3.connect(home.data / "history.db")) as database, database:
        return database.execute(query).fetchall()


def has_text(home):
    query = "SELECT 1 FROM pages UNION SELECT 1 FROM steps WHERE role != 'call'"
    return bool(stored(home, query))


def test_the_first_answers_about_tokens_and_calls_do_not_wait_for_the_text(large):
    questions = [("usage", "--json"), ("calls",), ("calls", "--by", "command", "--json")]
    early = [large.run(*question).stdout for question in questions]
    assert "make ladder" in early[1]
    assert not has_text(large)
    assert "still to be indexed" in large.run("search", "gutter", "--no-sync", code=None).stderr
    done = large.run("search", "gutter")
    assert "mend the gutter" in done.stdout
    assert "still to be indexed" not in done.stderr
    assert [large.run(*question).stdout for question in questions] == early


def test_the_first_answer_about_tokens_does_not_wait_for_the_calls(large):
    assert large.json("usage")["totals"]["output"]
    assert not stored(large, "SELECT 1 FROM steps")
    assert "still to be indexed" in large.run("calls", "--no-sync").stderr


def test_the_first_answer_about_calls_does_not_wait_for_the_tokens(large):
    assert "make ladder" in large.run("calls").stdout
    assert not stored(large, "SELECT 1 FROM usage")
    assert large.json("usage")["totals"]["output"]


def test_a_first_folder_brings_its_repository_though_tokens_came_before(home):
    index(home, spent(input=1, repo="before"))
    index(home, call(cwd="/work/demo", repo="demo"))
    assert [(each.cwd, each.repo) for each in sessions()] == [("/work/demo", "demo")]


def test_the_calls_of_a_session_whose_transcript_went_meanwhile_can_be_searched(large):
    large.run("usage")
    next(large.path.glob(".claude/projects/*/*.jsonl")).unlink()
    catch_up()
    assert found("ladder") == [sessions()[0].session_id]


def test_the_text_does_not_wait_for_ever(large):
    large.run("usage")
    stored(large, "UPDATE settings SET value = value - 3601 WHERE name = 'lacks_text'")
    large.run("usage")
    assert has_text(large)


@pytest.mark.parametrize("question", ["usage --by session", "usage --project demo", "calls --json"])
def test_an_answer_that_may_rest_on_a_transcript_waits_for_it(large, question):
    large.run(*question.split())
    assert has_text(large)


def test_the_text_does_not_wait_while_a_project_is_excluded(large):
    large.configure('exclude_projects = ["/work/private"]')
    large.run("usage")
    assert has_text(large)
