"""The short cuts in deriving a session: they save work, and change no answer."""

import random
import sqlite3
from contextlib import closing

import pytest

from agentlogd import api
from agentlogd.history import derivation, derived, pages
from agentlogd.log.record import make_id
from agentlogd.sources import process_pool
from tests.history.asking import catch_up, chat, sessions
from tests.history.logged import call, edit, failed, index, spent


def stored(home, query):
    with closing(sqlite3.connect(home.data / "history.db")) as database, database:
        return database.execute(query).fetchall()


def answers(home):
    words = "SELECT subagent, title, said, done, steps FROM pages JOIN words ON words.rowid = id"
    return (
        sessions(),
        sorted(stored(home, words)),
        [api.count_calls(by) for by in ("tool", "command", "error", "file", "session", "repo")],
        [api.usage(by) for by in ("day", "branch", "project")],
        api.calls(limit=7),
        [api.report(since=at(minute), until=at(minute + 7)) for minute in (40, 70, 100)],
    )


def derive_anew(home):
    stored(home, "DELETE FROM bookmarks")
    stored(home, "INSERT OR IGNORE INTO stale SELECT id FROM sessions")
    index(home)


@pytest.fixture
def loaded(monkeypatch):
    """How many steps each query in this process has loaded. Every session counts as long."""
    counts, load = [], derivation.load_steps
    monkeypatch.setattr(derivation, "LONG_SESSION_STEPS", 0)
    monkeypatch.setattr(pages, "PAGE_CHARACTERS", 60)

    def counting(*arguments):
        counts.append(len(steps := load(*arguments)))
        return steps

    monkeypatch.setattr(derivation, "load_steps", counting)
    return counts


def at(minute):
    return f"2026-01-05T{minute // 60:02}:{minute % 60:02}:00.000Z"


def test_one_more_call_has_only_the_last_page_of_a_long_session_read(home, loaded):
    name = chat(home.agent("claude"), "mend the gutter", cwd="/work/shop").id
    catch_up()
    index(home, *(call(f"make part-{n}", ts=at(n), session_id=name) for n in range(300)))
    loaded.clear()
    index(home, call("make more", ts=at(300), session_id=name), spent(input=5, session_id=name))
    assert 0 < sum(loaded) < 10
    assert sessions()[0].calls == 301


@pytest.mark.parametrize("seed", range(4))
def test_a_session_that_grew_in_any_way_answers_as_one_derived_whole(home, loaded, seed):
    rng, agent = random.Random(seed), home.agent("claude")
    session = chat(agent, "mend the gutter", cwd="/work/shop")
    catch_up()
    logged, additions = [], 0

    def record(minute):
        ts = at(minute - rng.choice([0] * 12 + [3, 25]))
        common = {"ts": ts, "session_id": session.id, "branch": rng.choice(["main", "fix"])}
        of_call = common | {"subagent": rng.random() < 0.3}
        of_call["cwd"] = rng.choice(["/work/shop"] * 20 + ["/work/till"])
        series = make_id("", "series", str(rng.randrange(40))).hex()
        return rng.choice(
            [
                call(f"make part-{minute}", **of_call),
                failed("pytest -q", "ValueError: no", **of_call),
                edit(f"src/{minute % 3}.py", minute, **of_call),
                spent(input=150_000, series=series, project=rng.choice(["shop", "till"]), **common),
            ]
        )

    for turn in range(1, 25):
        new = [record(30 + 5 * turn + number) for number in range(rng.randint(1, 4))]
        if (dice := rng.random()) < 0.08:
            agent.say(session, f"a late word {turn}", "yes")
            catch_up()
        elif dice < 0.16 and logged:  # As `--all` corrects it.
            new.append(rng.choice(logged) | {"tool_status": "unknown", "output": 7})
        elif turn == 22:  # Another host has one of them in a fork.
            index(home, rng.choice(logged) | {"session_id": "fork", "host": "far"}, host="far")
        index(home, *new)
        logged += new
        [(parts,)] = stored(home, "SELECT count(*) FROM parts")
        if turn % 2 == 0:
            before = answers(home)
            derive_anew(home)
            assert answers(home) == before
            additions += [(parts,)] != stored(home, "SELECT count(*) FROM parts")
    assert additions >= 2


def test_a_call_that_another_host_repeats_while_its_session_grows_counts_once(home, loaded):
    index(home, call("ls", session_id="first", host="far"), host="far")  # Its copies now count.
    name = chat(home.agent("claude"), "mend the gutter", cwd="/work/shop").id
    catch_up()
    index(home, shared := call("make", ts=at(1), session_id=name))
    stored(home, "INSERT INTO stale SELECT session FROM bookmarks")  # As a killed update leaves it.
    index(home, shared | {"session_id": "fork", "host": "far"}, host="far")
    assert [group.calls for group in api.count_calls("tool")] == [2]


def test_the_first_call_of_a_session_whose_message_another_host_has_counts_once(home, loaded):
    name = chat(home.agent("claude"), "mend the gutter", cwd="/work/shop").id
    catch_up()
    index(home, call("ls", session_id="fork", host="far"), host="far")
    index(home, call("pwd", session_id=name))  # The log has now named its folder.
    stored(home, "DELETE FROM steps WHERE text = 'pwd'")
    stored(home, "DELETE FROM usage")  # It then has a bookmark, and no sums.
    derive_anew(home)
    stored(
        home,
        "INSERT INTO steps (session, feed, key, ts, subagent, role, text, copied)"
        " SELECT fork.id, fork.feed, key, ts, 0, role, text, 1 FROM steps, sessions AS fork"
        " WHERE fork.session_id = 'fork' AND role = 'user'",
    )
    stored(home, "INSERT INTO stale SELECT id FROM sessions WHERE session_id = 'fork'")
    index(home, call("make", session_id=name))
    assert {group.key: group.calls for group in api.count_calls("command")} == {"ls": 1, "make": 1}


def test_a_report_names_only_the_branches_that_were_worked_on_in_its_period(home):
    times = {"main": (0, 90), "fix": (0, 50), "docs": (52, 99)}
    index(home, *(call("make", ts=at(n), branch=name) for name in times for n in times[name]))
    index(home, *(spent(input=1, ts=at(n), branch="plan") for n in (44, 46, 58)))
    (repository,) = api.report(since=at(45), until=at(55)).repositories
    assert repository.branches == ["docs", "fix", "plan"]


def test_a_damaged_bookmark_is_not_believed(home, loaded):
    name = chat(home.agent("claude"), "mend the gutter", cwd="/work/shop").id
    catch_up()
    index(home, call("pwd", ts=at(1), session_id=name))  # The log has now named its folder.
    assert stored(home, "SELECT 1 FROM bookmarks")
    stored(home, "UPDATE bookmarks SET state = replace(state, 'gutter', 'butter')")
    index(home, call("make", session_id=name))
    assert sessions()[0].title == "mend the gutter"


@pytest.mark.slow
@pytest.mark.parametrize("helpers_die", [False, True])
def test_helpers_derive_a_backlog_as_this_process_would(home, monkeypatch, helpers_die):
    for number in range(6):
        chat(home.agent("claude", seed=number), f"task {number}", commands=["make", "ls src"])
    catch_up()
    expected = answers(home)
    monkeypatch.setattr(process_pool, "helper_count", lambda: 2)
    monkeypatch.setattr(derived, "HELPER_THRESHOLD_ROWS", 0)
    monkeypatch.setattr(derived, "JOB_ROWS", 60)
    if helpers_die:
        monkeypatch.setattr(process_pool, "own_module_command", lambda module: ["false"])
    here, derive = [], derivation.derive
    monkeypatch.setattr(derivation, "derive", lambda *given: here.append(1) or derive(*given))
    (home.data / "history.db").unlink()
    catch_up()
    assert answers(home) == expected
    assert len(here) == 6 * helpers_die
