"""All of a Gormes profile's sessions share its files, which lie beside its credentials."""

import pytest

from agentlogd_exporters.gormes import SECRETS
from tests.archive.fleet import every_object, write
from tests.readers.reading import read_root

TOKEN = "ghp_" + "a1B2" * 9


def test_only_rows_are_taken_and_no_token_of_its_files_is_in_any_object(fleet, laptop):
    for style in ("base", "profile"):
        agent = laptop.simulator("gormes", style)
        session = laptop.work(f"echo public {style} {TOKEN}", "gormes", style)
        agent.note(session, chat_id="planted", user_id="planted")
        with agent.database() as database:
            database.execute("CREATE TABLE entities AS SELECT 'planted' AS name")
            database.execute("UPDATE turns SET chat_id = 'planted'")
        for name in (*SECRETS, "memory/USER.md", "gormes.log", "tools/auth.json"):
            write(agent.root / name, '{"x": "planted"}')
    write(laptop.path / ".config/gormes/.env", "KEY=planted")
    laptop.sync()

    history = every_object(fleet.remote)
    assert "please run echo public base" in history and "echo public profile" in history
    for unwanted in ("planted", TOKEN, "SQLite format"):
        assert unwanted not in history
    restored = laptop.restored("laptop")
    restored.run("--once")
    assert {r["id"] for r in restored.records()} == {r["id"] for r in laptop.records()}


@pytest.mark.slow
def test_a_restored_home_gives_the_same_events(laptop):
    agent = laptop.simulator("gormes")
    session = laptop.work("echo one", "gormes")
    agent.note(session, title="Tidy up")
    agent.run(agent.fork(session), "echo two")
    agent.log("", "echo", agent_id="sa_ONE")
    with agent.database() as database:
        database.execute("INSERT INTO turns VALUES (99, '', 'user', 'early', 1, NULL, 0, '', NULL)")
    laptop.sync()

    restored = laptop.restored("laptop").path / ".gormes"
    assert read_root("gormes", restored).events == read_root("gormes", agent.root).events


@pytest.mark.slow
def test_forgetting_a_session_leaves_the_others_in_the_same_files(fleet, laptop):
    laptop.work("echo public", "gormes")
    unwanted = laptop.work("echo hush", "gormes")
    laptop.simulator("gormes").note(unwanted, title="hush")
    laptop.sync()
    laptop.run("forget", "--session", unwanted.id, "--yes")
    laptop.work("echo later", "gormes")
    laptop.sync()

    assert "hush" not in fleet.tip_text()
    restored = laptop.restored("laptop")
    restored.run("--once")
    assert restored.commands() == ["echo later", "echo public"]
