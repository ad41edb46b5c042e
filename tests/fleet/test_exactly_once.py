"""However often and in whatever order something is sent, the views equal the logs."""

import json
import re
import shutil

import pytest

from tests.fleet.warehouse import lose_cursor
from tests.home import Home, wait_for

pytestmark = pytest.mark.slow

SECRET = "hunter2-swordfish"


def work(home, provider, *commands, cwd="/work/demo"):
    agent = home.agent(provider, seed=commands[0])
    session = agent.start(cwd)
    for command in commands:
        agent.run(session, command)
    return agent, session


def twin_of(home, warehouse):
    """A second host with the same sessions, and the same log if there is one yet."""
    shutil.copytree(home.path, path := home.path.with_name("twin"))
    lose_cursor(twin := Home(path))
    return warehouse.join(twin, "two")


def edit_log(home, old, new):
    for path in home.output.glob("*/session_*.jsonl"):
        path.write_text(path.read_text().replace(old, new))


def set_total(agent, session, tokens):
    with agent.database() as database:
        statement = "UPDATE sessions SET input_tokens = ?, output_tokens = ? WHERE id = ?"
        database.execute(statement, (tokens, tokens // 10, session.id))
    agent.say(session, "more", "done")


def spent(warehouse):
    return sum(count for (_, kind), count in warehouse.tokens().items() if kind == "input")


def test_a_lost_acknowledgement_a_lost_cursor_and_a_second_host_repeat_nothing(home, warehouse):
    for provider in ("codex", "claude"):
        work(home, provider, f"echo {provider}", "make")
    twin = twin_of(home, warehouse)
    warehouse.relay.faults += ["drop", None, "drop"]
    home.run("ship")
    assert home.json("ship")["destinations"]["warehouse"]["calls"] == 0
    lose_cursor(home)
    assert home.json("ship")["destinations"]["warehouse"]["calls"] == 4
    twin.run("--once")
    edit_log(twin, '"ts":"2025-03-0', '"ts":"2025-04-0')  # As a fork's copy may have it.
    twin.run("ship", "--no-sync")

    assert warehouse.tokens() and warehouse.differences(home) == []


def test_a_correction_wins_over_older_forms_that_come_later(home, warehouse):
    work(home, "codex", "echo right")
    home.run("--once")
    edit_log(home, "echo right", "echo wrong")
    twin = twin_of(home, warehouse)
    home.run("ship")
    assert warehouse.commands() == ["echo wrong"]
    earlier = [*warehouse.relay.requests]

    home.run("--once", "--all")
    home.run("ship")
    for request in earlier:
        warehouse.relay.pass_on(request)
    twin.run("ship")
    twin.run("ship", "--again")

    assert warehouse.commands() == ["echo right"]


def test_a_result_wins_over_another_hosts_pending_call(home, warehouse):
    agent, session = work(home, "codex", "ls")
    call = agent.begin(session, "sleep 9")
    twin = twin_of(home, warehouse)
    agent.finish(call, exit_code=2)
    home.run("ship")
    twin.run("--once", "--all", "--ship")

    assert "pending" in {record["tool_status"] for record in twin.records()}
    assert warehouse.differences(home) == []


def test_running_totals_give_the_same_sums_however_they_are_split(home, warehouse):
    agent, session = work(home, "hermes", "ls")
    for total in (100, 250):
        set_total(agent, session, total)
        home.run("ship")
    twin = twin_of(home, warehouse)
    shutil.rmtree(twin.output)
    set_total(agent, session, 400)
    home.run("ship")
    twin.run("ship")  # It has seen less, in one record.
    assert (spent(warehouse), len(warehouse.rows("usage"))) == (400, 3)

    set_total(agent, session, 500)
    for name in ("hermes", ".agentlogd"):  # A rebuild, which the cursor survives.
        shutil.rmtree(home.output / name)
    home.run("ship")
    assert (spent(warehouse), len(warehouse.rows("usage"))) == (500, 1)

    set_total(agent, session, 700)
    home.run("--once")
    lose_cursor(home)
    home.run("ship")
    assert spent(warehouse) == 700


def test_a_running_total_goes_on_after_its_first_day_is_deleted(home, warehouse):
    agent, session = work(home, "hermes", "ls")
    set_total(agent, session, 100)
    home.run("ship")
    for path in home.output.glob("hermes/usage_*"):
        path.unlink()
    set_total(agent, session, 130)
    home.run("ship")
    assert [record["input"] for record in home.records("usage")] == [30]
    assert spent(warehouse) == 130

    shutil.rmtree(home.output / ".agentlogd")  # The next record now covers the deleted one too.
    set_total(agent, session, 150)
    home.run("ship")
    assert spent(warehouse) == 150


def test_what_is_forgotten_stays_blank_when_it_is_sent_again(home, warehouse):
    agent, session = work(home, "hermes", "echo private")
    work(home, "codex", "echo public", f"login {SECRET}")
    set_total(agent, session, 100)
    home.run("ship")
    earlier = [*warehouse.relay.requests]
    set_total(agent, session, 300)
    twin = twin_of(home, warehouse)

    assert "Done." in home.run("forget", "--session", session.id, "--yes").stdout
    home.run("forget", "--secret", "--yes", stdin=SECRET)
    expected = ["echo public", "login [REDACTED:forgotten]"]
    assert warehouse.commands() == expected
    for request in earlier:
        warehouse.relay.pass_on(request)
    twin.run("--once", "--all", "--ship")

    assert warehouse.commands() == expected and warehouse.differences(home) == []
    for table in ("calls_v1", "usage_v1"):
        warehouse.server.sql(f"OPTIMIZE TABLE {warehouse.database}.{table} FINAL")
        stored = json.dumps(warehouse.rows(table))
        assert SECRET not in stored and session.id not in stored


def test_the_tables_become_one_part_by_themselves_and_lose_what_was_forgotten(home, warehouse):
    _, session = work(home, "codex", "echo private")
    work(home, "codex", "echo public")
    home.run("ship")
    home.run("forget", "--session", session.id, "--yes")

    for table in ("calls_v1", "usage_v1"):
        name = f"{warehouse.database}.{table}"
        assert session.id in json.dumps(warehouse.rows(table))
        (shown,) = warehouse.server.sql(f"SHOW CREATE TABLE {name}")
        setting = re.search(r"(min_age_to_force_merge_seconds) = 3600", shown["statement"])[1]
        warehouse.server.sql(f"ALTER TABLE {name} MODIFY SETTING {setting} = 1")
    for table in ("calls_v1", "usage_v1"):
        wait_for(lambda table=table: len(warehouse.rows(table, "DISTINCT _part")) == 1, 90)
        assert session.id not in json.dumps(warehouse.rows(table))


def test_a_secret_goes_even_from_a_session_that_was_excluded_after_it_left(home, warehouse):
    work(home, "codex", f"login {SECRET}", cwd="/work/private")
    home.run("ship")
    warehouse.join(home, "one", "exclude_projects = ['/work/private']")
    home.run("forget", "--secret", "--yes", stdin=SECRET)
    assert warehouse.commands() == []


def test_forget_is_unfinished_until_the_destination_is_clean(home, warehouse):
    work(home, "codex", "echo private")
    home.run("ship")
    warehouse.relay.judge = lambda request: (401, {}, b"")
    assert "warehouse is not clean yet" in home.run("forget", "--host", "one", "-y", code=1).stdout
    assert warehouse.commands() == ["echo private"]

    warehouse.relay.judge = lambda request: None
    lose_cursor(home)
    home.run("ship")
    assert warehouse.commands() == [] and not warehouse.tokens()


def test_a_row_that_the_engine_refuses_is_counted_and_the_rest_arrive(home, warehouse):
    work(home, "codex", "a", "b", "poison", "c", "d")
    table = f"{warehouse.database}.calls_v1"
    warehouse.server.sql(f"ALTER TABLE {table} ADD CONSTRAINT clean CHECK cmd != 'poison'")

    assert "1 record refused" in home.run("ship").stderr
    assert warehouse.commands() == ["a", "b", "c", "d"]
    assert home.json("status", code=1)["destinations"]["warehouse"]["refused_records"] == 1
    assert home.json("fleet", "hosts")[0]["problems"]["refused_records"] == 1


def test_nothing_is_given_up_while_the_tables_are_missing(home, warehouse):
    work(home, "codex", "ls")
    warehouse.server.sql(f"DROP DATABASE {warehouse.database}")
    assert "fleet init" in home.run("ship", code=1).stderr
    home.run("fleet", "init")
    home.run("ship")
    assert warehouse.commands() == ["ls"]
