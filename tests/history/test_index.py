import gzip
import sqlite3
from contextlib import closing

import pytest

from agentlogd.cli import querying
from agentlogd.core.locks import locked
from agentlogd.history import CallStep, MessageStep, pages
from agentlogd_exporters import PROVIDERS
from tests.agents import every_style
from tests.history.asking import catch_up, chat, conversation, found, sessions, spend, traces, usage
from tests.marks import slow_but_first

TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize(("provider", "style"), slow_but_first(every_style(), 3))
def test_a_session_is_indexed_once_and_outlives_its_files(home, provider, style):
    agent = home.agent(provider, style)
    session = chat(agent, "the walrus question", "the narwhal answer", ["make tusks"])
    catch_up()
    # Without its database, Hermes does not tell a copy from an original.
    fork = agent.start() if (provider, style) == ("hermes", "json") else agent.fork(session)
    agent.say(fork, "a manatee instead", "very well")
    agent.rewrite(session)
    catch_up()
    agent.delete(session)
    catch_up(revise=True)
    assert found("walrus") == found("narwhal") == found("tusks") == [session.id]
    assert found("manatee") == [fork.id]
    steps = conversation(session.id)
    said = [step.text for step in steps if isinstance(step, MessageStep)]
    assert said.count("the walrus question") == 1
    assert [step.cmd for step in steps if isinstance(step, CallStep)] == ["make tusks"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_session_without_calls_is_listed_under_its_first_prompt(home, provider):
    chat(home.agent(provider), "Why is the\nsky blue?")
    catch_up()
    [session] = sessions()
    assert (session.title, session.messages, session.calls) == ("Why is the sky blue?", 2, 0)


def test_a_copy_counts_only_until_its_original_turns_up(home):
    agent = home.agent("claude")
    original = chat(agent, "the walrus question")
    agent.say(agent.fork(original), "more", "yes")
    content = original.path.read_bytes()
    agent.delete(original)
    catch_up()
    assert len(found("walrus")) == 1
    original.path.write_bytes(content)
    catch_up()
    assert found("walrus") == [original.id]
    assert sum(session.messages for session in sessions()) == 4


def test_the_index_follows_day_files_that_are_corrected_gzipped_and_deleted(home):
    home.configure('settle_after = "0"')
    agent = home.agent("claude")
    session = chat(agent, "build it")
    call = agent.begin(session, "make")
    catch_up()
    assert conversation(session.id)[-1].tool_status == "pending"
    agent.finish(call, exit_code=2)
    catch_up(revise=True)
    assert conversation(session.id)[-1].tool_status == "error"
    agent.run(session, "make again")
    home.run("--once")
    for path in list(home.output.glob("claude/*.jsonl")):
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    catch_up()
    before = sessions(), usage()
    for path in home.output.glob("claude/*.gz"):
        path.unlink()
    catch_up()
    assert (sessions(), usage()) == before
    assert (before[0][0].calls, before[0][0].failures) == (2, 1)


def test_a_running_total_is_not_counted_again_when_its_days_are_exported_anew(home):
    agent = home.agent("hermes")
    session = chat(agent, "one")
    for tokens in (10, 5):
        agent.run(session, "pwd")
        spend(agent, session, tokens)
        catch_up()
    for path in home.output.glob("hermes/usage_*"):
        path.unlink()
    catch_up(revise=True)
    assert usage("provider")["hermes"].input == 15


def test_damaged_lines_in_the_log_are_passed_over(home):
    chat(home.agent("claude"), "go", commands=["ls"])
    home.run("--once")
    [path] = home.output.glob("claude/session_*")
    junk = b'\n[1]\n{"id":"zz","ts":"x","session_id":"y","tool":"Bash"}\n\xff{\n'
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + junk)
    catch_up()
    assert [session.calls for session in sessions()] == [1]


def test_a_long_session_is_found_on_every_page_and_only_its_last_page_is_rewritten(
    home, monkeypatch
):
    monkeypatch.setattr(pages, "PAGE_CHARACTERS", 30)
    agent = home.agent("pi")
    session = chat(agent, "the walrus question " * 3, "the narwhal answer " * 3)

    def stored():
        catch_up()
        with closing(sqlite3.connect(home.data / "history.db")) as database:
            return database.execute("SELECT id, digest FROM pages").fetchall()

    before = stored()
    agent.say(session, "a manatee", "yes")
    assert len(before) == 2 and stored()[:2] == before
    assert found("walrus") == found("manatee") == [session.id]


def test_secrets_images_and_tool_output_are_not_stored(home):
    agent = home.agent("codex")
    session = chat(agent, f"use {TOKEN} on data:image/png;base64,QUJDREVGR0g=")
    agent.run(session, "cat notes", output="the porpoise output")
    catch_up()
    assert not traces(home.data, TOKEN, "QUJDREVGR0g", "porpoise")
    assert conversation(session.id)[0].text == "use [REDACTED:github_token] on [image]"


def test_a_project_is_hidden_once_excluded_and_indexed_once_no_longer_excluded(home):
    agent = home.agent("claude")
    first = chat(agent, "walrus", commands=["ls"], cwd="/work/client/app")
    catch_up()
    home.configure('exclude_projects = ["/work/client"]')
    assert (sessions(), found("walrus"), usage()) == ([], [], {})
    home.run("show", first.id, code=1)
    chat(agent, "narwhal", cwd="/work/client")
    catch_up()
    assert not traces(home.data, "narwhal")
    home.configure("")
    catch_up()
    assert len(sessions()) == 2


def test_a_memory_file_is_searched_as_it_is_now_and_is_no_session(home):
    session = chat(home.agent("claude"), "hello")
    memory = session.path.parent / "memory/notes.md"
    memory.parent.mkdir()
    memory.write_text("prefers walrus")
    catch_up()
    memory.write_text("prefers narwhal now")
    catch_up()
    assert (len(found("walrus")), len(found("narwhal")), len(sessions())) == (0, 1, 1)


def test_sessions_follow_the_name_that_the_user_gives_the_machine(home):
    chat(home.agent("pi"), "hello", commands=["ls"])
    catch_up()
    home.configure('host = "laptop"')
    catch_up()
    assert [session.host for session in sessions()] == ["laptop"]


def test_a_query_answers_while_another_run_writes(home, monkeypatch):
    monkeypatch.setattr(querying, "PATIENCE_SECONDS", 0.05)
    chat(home.agent("pi"), "walrus")
    catch_up()
    with (
        locked(home.data / "history.lock", "the test"),
        closing(sqlite3.connect(home.data / "history.db")) as writer,
    ):
        writer.execute("DELETE FROM sessions")
        done = home.run("search", "walrus")
    assert "walrus" in done.stdout and "being updated" in done.stderr


@pytest.mark.parametrize("words", [["index"], ["sessions"], ["search", "x", "--no-sync"]])
def test_a_newer_or_damaged_index_is_refused_and_left_alone(home, words):
    catch_up()
    path = home.data / "history.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    for content, advice in [(path.read_bytes(), "Upgrade"), (b"rubbish" * 999, "move it aside")]:
        path.write_bytes(content)
        assert advice in home.run(*words, code=1).stderr
        assert path.read_bytes() == content
