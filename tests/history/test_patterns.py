"""Redaction of text that is stored already, and may be the only copy."""

import sqlite3
from contextlib import closing

import pytest

from tests.history.asking import catch_up, chat, conversation, found, search, sessions, traces

PATTERN = "redact_patterns = ['acme\\d{8}']"
SECRET = "acme12345678"


@pytest.fixture
def deleted(home):
    """Its title is cut in the middle of the secret."""
    agent = home.agent("claude")
    prompt = f"ticket {'x' * 103} {SECRET} walrus"
    session = chat(agent, prompt, commands=[f"open {SECRET}"], cwd=f"/work/{SECRET}")
    agent.run(session, "fail", exit_code=1, output=f"no {SECRET}")
    catch_up()
    agent.delete(session)
    return session


@pytest.mark.parametrize("options", [[], ["--no-sync"], ["--json"]])
def test_a_new_pattern_hides_its_matches_and_can_be_taken_back(home, deleted, options):
    before = sessions(), conversation(deleted.id)
    home.configure(PATTERN)
    for words in (
        "sessions",
        f"show {deleted.id}",
        "search walrus",
        "search open",
        "usage --by project",
    ):
        shown = home.run(*words.split(), *options).stdout
        assert "REDACTED" in shown and "acme" not in shown
    assert found(SECRET) == found("acme*") == []
    assert search("open")[0].snippet == "open [REDACTED:custom]"
    assert "--once --all" in home.run("index").stderr
    assert "pattern_not_applied" in home.run("doctor", "--json", code=None).stdout
    home.configure("")
    catch_up()
    assert (sessions(), conversation(deleted.id)) == before and found(SECRET) == [deleted.id]


def test_only_a_run_over_everything_applies_it_for_good(home, deleted):
    home.configure(PATTERN)
    for narrower in (["--dry-run"], ["--provider", "pi"], ["--output", "other"]):
        home.run("--once", "--all", *narrower)
        assert ("history.db", SECRET) in traces(home.data, SECRET)
        assert found(SECRET) == []
    home.run("--once", "--all")
    assert not [name for name, _ in traces(home.data, "acme1") if name.startswith("history")]
    assert found("walrus") == [deleted.id] and not home.run("index").stderr


def test_a_pattern_that_returns_hides_what_was_stored_without_it(home):
    home.configure(PATTERN)
    assert not home.run("index").stderr
    home.configure("")
    chat(home.agent("pi"), f"ticket {SECRET}")
    catch_up()
    home.configure(PATTERN)
    assert sessions()[0].title == "ticket [REDACTED:custom]"


def test_what_a_mistaken_pattern_took_from_a_new_session_comes_back_when_asked(home):
    home.configure("redact_patterns = ['[a-z]+']")
    session = chat(home.agent("pi"), "walrus", commands=["make tusks"])
    catch_up()
    home.configure('exclude_projects = ["/elsewhere"]')  # This has every source read again.
    catch_up()
    assert not found("walrus")
    home.run("--once", "--all")
    assert found("walrus tusks") == [session.id]


def test_what_older_rules_let_through_is_redacted_though_its_source_is_gone(home, deleted):
    token = "ghp_" + "a1B2" * 9
    with closing(sqlite3.connect(home.data / "history.db")) as database, database:
        database.execute("UPDATE steps SET text = ? WHERE role = 'user'", (f"use {token}",))
    home.run("--once", "--all")
    assert sessions()[0].title == "use [REDACTED:github_token]"
    assert not traces(home.data, token)
