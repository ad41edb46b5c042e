"""`forget` dies before each file that it swaps in and each commit, and is then run again."""

import itertools
import shutil
import sqlite3
from contextlib import closing

import pytest

from agentlogd import forget
from agentlogd.core.config import load_config
from agentlogd.fleet.log_facts import log_facts
from agentlogd.fleet.state import ShipFolder
from agentlogd.privacy.forgotten import unfinished_marker
from tests.exporting import run_and_die
from tests.history.asking import catch_up, chat, spend, traces

pytestmark = pytest.mark.slow
STEPS = {"replace", "commit"}


def each_death(home, target):
    """Pauses after each, with the second run done. The agents' files are not put back."""
    shutil.copytree(home.data, before := home.path / "before")
    for step in itertools.count():
        if not run_and_die(step, lambda: forget.carry_out(load_config(), target), STEPS):
            assert step > 5
            return
        forget.carry_out(load_config(), target)
        assert not unfinished_marker().exists(), step
        yield step
        shutil.rmtree(home.data)
        shutil.copytree(before, home.data)


def test_a_later_fork_does_not_bring_the_session_back(home):
    agent = home.agent("claude", "legacy")
    gone = chat(agent, "the quokka plan", commands=["feed numbat"])
    chat(agent, "walrus", commands=["ls"])
    catch_up()
    for step in each_death(home, forget.Target(session=gone.id)):
        fork = agent.fork(gone)
        catch_up()
        assert not traces(home.data, "quokka", "numbat", gone.id), step
        assert home.commands() == ["ls"], step
        agent.delete(fork)


def test_a_secret_goes_though_it_is_the_first_thing_to_be_forgotten(home):
    chat(home.agent("claude"), "my key is xq7zebra9fish", commands=["login xq7zebra9fish"])
    catch_up()
    for step in each_death(home, forget.Target(secret=forget.Secret("xq7zebra9fish"))):
        assert not traces(home.data, "xq7zebra9fish"), step
        assert home.commands() == ["login [REDACTED:forgotten]"], step


def test_the_running_totals_that_were_kept_for_shipping_go(home):
    def parts():
        with closing(sqlite3.connect(facts_file)) as database:
            return database.execute("SELECT count(*) FROM parts").fetchone()[0]

    agent = home.agent("hermes")
    spend(agent, gone := chat(agent, "the quokka plan"), 100)
    catch_up()
    facts_file = ShipFolder(home.output).facts_file
    facts_file.parent.mkdir()
    with log_facts(facts_file, home.output) as facts:
        facts.learn_totals()
    assert parts()
    for step in each_death(home, forget.Target(session=gone.id)):
        assert not parts(), step
