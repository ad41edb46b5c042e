"""What Hermes writes while its database is still being imported."""

import random
from contextlib import closing
from operator import itemgetter

import pytest

from agentlogd.core.config import load_config
from agentlogd.export.exporter import Exporter, ExportOptions
from agentlogd_exporters.hermes import reader as hermes_reader
from tests.agents.hermes import Counting, Simulator, request, response, result
from tests.exporting import export

SLICE_ROWS = 4


class Import:
    """The daemon's export, one small slice at a time."""

    def __init__(self, home, exporter):
        self.home, self.exporter = home, exporter

    def step(self):
        """The commands in the log after one more slice, which must not be the last."""
        self.exporter.run_pass(0)
        assert self.exporter.has_work
        return self.home.commands()

    def ends_as_a_plain_export(self):
        self.exporter.run_to_end()
        self.exporter.feeds[0].wants_sweep = True
        self.exporter.run_to_end()
        export("hermes", settle_after=0)
        plain = self.home.path / "plain"
        self.home.run("--once", "--settle-after", "0", "--output", plain)
        return self._log(None) == self._log(plain)

    def _log(self, output):
        calls = sorted(self.home.records(output=output), key=itemgetter("id"))
        return calls, sum(record["input"] for record in self.home.records("usage", output))


@pytest.fixture
def importing(home, monkeypatch):
    monkeypatch.setattr(hermes_reader, "MAX_SLICE_ROWS", SLICE_ROWS)
    home.configure('settle_after = "3650d"')
    with closing(Exporter(load_config(), ExportOptions(["hermes"]))) as exporter:
        yield Import(home, exporter)


def add_backlog(hermes, slices):
    talk = [{"role": "user", "content": "Hello"}] * SLICE_ROWS * slices
    hermes.add(hermes.start(), *talk)


def test_a_new_call_is_logged_with_the_next_slice(home, importing):
    hermes = Counting(home.path)
    add_backlog(hermes, 5)
    session = hermes.start()
    hermes.run(session, "make", exit_code=1)
    straddling = hermes.begin(session, "sleep")
    assert importing.step() == []
    hermes.finish(straddling, exit_code=2)
    repeated = hermes.begin(session, "make")
    assert importing.step() == []
    hermes.finish(repeated)
    assert importing.step() == ["make"]
    assert importing.ends_as_a_plain_export()
    assert home.commands() == ["make", "make", "sleep"]


def test_a_copy_that_nothing_marks_does_not_overtake_its_original(home, importing):
    hermes = Simulator(home.path)
    add_backlog(hermes, 5)
    grandparent = hermes.start()
    hermes.run(grandparent, "old")
    parent = hermes.start(parent_session_id=grandparent.id)
    importing.step()
    child = hermes.start(parent_session_id=parent.id)
    hermes.add(child, *grandparent.private["messages"], step=0.0005)
    hermes.run(child, "new")
    assert importing.step() == ["new"]
    assert importing.ends_as_a_plain_export()


def test_a_random_id_that_comes_again_does_not_take_the_place_of_its_first_use(home, importing):
    hermes = Simulator(home.path)
    add_backlog(hermes, 2)
    session = hermes.start()
    call = hermes.run(session, "make", exit_code=1)
    hermes.add(session, *[{"role": "user", "content": "Wait"}] * 60)
    importing.step()
    hermes.add(session, response(request(call.id, "terminal", command="make")), result(call.id, {}))
    assert importing.step() == ["make"]
    assert importing.ends_as_a_plain_export()


def test_a_bad_row_is_counted_once(home, importing):
    hermes = Simulator(home.path)
    add_backlog(hermes, 3)
    importing.step()
    hermes.add(hermes.start(), {"role": "oracle", "content": "?"})
    importing.step()
    importing.exporter.run_to_end()
    assert importing.exporter.take_reports()["hermes"].skipped == {"unknown_type": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "seed"), [(Simulator, 2), (Counting, 1)])
def test_forks_and_compactions_on_both_sides_give_the_plain_log(home, importing, model, seed):
    hermes, dice = model(home.path, seed=seed), random.Random(seed)
    add_backlog(hermes, 40)
    sessions, open_calls = [hermes.start()], {}
    hermes.say(sessions[0], "Go on", "Done.")

    def act():
        session, action = dice.choice(sessions), dice.random()
        if call := open_calls.pop(session, None):
            hermes.finish(call, dice.randrange(2), "y" * 300)
            with hermes.database() as database:
                spend = "UPDATE sessions SET input_tokens = input_tokens + 7 WHERE id = ?"
                database.execute(spend, (session.id,))
        elif action < 0.12:
            sessions.append(hermes.fork(session))
            hermes.say(sessions[-1], "Go on", "Done.")
        elif action < 0.24:
            hermes.rewrite(session)
        else:
            open_calls[session] = hermes.begin(session, dice.choice(["ls", "make", "x" * 600]))

    for _ in range(25):
        act()
    for _ in range(40):
        logged_early = importing.step()
        act()
    assert logged_early
    assert importing.ends_as_a_plain_export()
