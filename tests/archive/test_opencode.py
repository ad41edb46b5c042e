"""OpenCode keeps its credentials in the database of its sessions."""

import sqlite3
from contextlib import closing

import pytest

from tests.archive.fleet import every_object, write
from tests.marks import slow_but_first

SECRET_TABLES = ("account", "control_account", "credential", "session_share", "event")
SECRET_FILES = ("auth.json", "mcp-auth.json", "storage/session_share/ses_1.json")


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


@pytest.mark.parametrize("provider", slow_but_first(["opencode", "kilo"]))
def test_no_token_of_its_tables_or_files_is_in_any_object(fleet, laptop, provider):
    session, agent = laptop.work("echo public", provider), laptop.simulator(provider)
    with agent.database() as database:
        for table in SECRET_TABLES:
            database.execute(f"CREATE TABLE {table} (session_id, value)")
            database.execute(f"INSERT INTO {table} VALUES (?, 'planted')", (session.id,))
    for name in (*SECRET_FILES, "project/demo/storage/session/share/ses_1.json"):
        write(agent.root / name, '{"x": "planted"}')
    write(laptop.path / f".config/{provider}/{provider}.json", '{"x": "planted"}')
    laptop.sync()

    history = every_object(fleet.remote)
    assert "echo public" in history and "planted" not in history


@pytest.mark.slow
def test_a_restored_database_has_the_newest_schema_even_if_a_session_is_older(laptop):
    agent = laptop.simulator("opencode")
    sessions = [laptop.work(f"echo {number}", "opencode") for number in range(3)]
    laptop.sync()
    with agent.database() as database:
        database.execute("CREATE TABLE account (token)")
        database.execute("ALTER TABLE part ADD COLUMN size INTEGER NOT NULL DEFAULT 7")
        database.execute("INSERT INTO migration VALUES ('second', 2)")
    agent.run(sessions[1], "echo after the upgrade")
    agent.delete(sessions[0])
    agent.delete(sessions[2])
    laptop.sync()

    restored = laptop.restored("laptop").path / agent.database_path.relative_to(laptop.path)
    for query in ("SELECT name, sql FROM sqlite_master", "SELECT * FROM migration"):
        assert rows(restored, query) == rows(agent.database_path, query)
    assert rows(restored, "SELECT count(DISTINCT session_id), min(size) FROM part") == [(3, 7)]


@pytest.mark.slow
def test_an_import_does_not_take_a_session_out_of_an_excluded_project(fleet, laptop):
    laptop.set('exclude_projects = ["/work/hush"]')
    session = laptop.work("echo hush", "opencode", cwd="/work/hush")
    session.cwd = "/work/demo"
    laptop.simulator("opencode").rewrite(session)
    laptop.work("echo public", "opencode")
    laptop.sync()

    history = every_object(fleet.remote)
    assert "echo public" in history and "hush" not in history
