"""The wiki with a stand-in for the summarizer."""

import json
import shlex
import time
from datetime import UTC, datetime

import pytest

from agentlogd import wiki
from agentlogd.core.config import DAY, load_config
from tests.home import PROGRAM

REPLY = {
    "title": "Repaired the parser",
    "request": "The parser crashed.",
    "actions": ["Found the cause.", "Added a test."],
    "outcome": "partial",
    "result": "One test still fails.",
}


class StandIn:
    """Keeps its prompts, and fails on any that has the word POISON."""

    def __init__(self, host):
        self.host = host
        self.prompts = host.path / "prompts"
        self.prompts.mkdir()
        self.config = host.config_file.read_text()
        self.configure()

    def configure(self, settings="", first="true", reply=REPLY):
        script = (
            f"{first}; prompt=$(mktemp {self.prompts}/XXXXXX); cat >$prompt;"
            f" ! grep -q POISON $prompt && echo {shlex.quote(json.dumps(reply))}"
        )
        self.host.configure(
            f"{self.config}\n[summarizer]\ncommand = {json.dumps(script)}\n{settings}"
        )

    @property
    def asked(self):
        return [path.read_text() for path in self.prompts.iterdir()]


@pytest.fixture
def stand_in(server):
    return StandIn(server)


@pytest.fixture
def on_day(monkeypatch):
    """Gives a scheduled run, so many days from now."""
    today = time.time()

    def run(day):
        monkeypatch.setattr(time, "time", lambda: today + day * DAY)
        return wiki.scheduled_ingest(load_config())

    return run


def summarised(host):
    return sum("summarised by a model" in text for text in host.session_pages().values())


def test_a_summary_is_paid_for_once_and_survives_a_move_of_the_role(server, stand_in, join):
    token = "ghp_" + "a1B2" * 9
    session = server.chat(f"Fix the parser with {token}")
    server.claude.run(session, "pytest -q", 1, "KeyError: 'name'")
    server.sync()
    assert server.ingest()["summarised"] == 1
    server.rename(session, "Only the title is new")
    assert not server.ingest()["committed"]

    [prompt] = stand_in.asked
    assert "Fix the parser" in prompt and "KeyError" in prompt and token not in prompt
    for text in ("Repaired the parser", "Added a test.", "Partial. One test still", "KeyError"):
        assert text in server.page_of(session)
    assert "Repaired the parser" in server.pages()["projects/demo.md"]
    assert "Repaired" not in (server.state / "wiki-summaries.json").read_text()
    assert not join("heir", "--move-ingest").ingest()["committed"]


def test_a_schedule_waits_until_a_session_is_quiet(server, stand_in, on_day):
    server.claude.now = datetime.now(UTC)
    session = server.chat("Still going")
    server.sync()
    on_day(0)
    assert "Still going" in server.page_of(session)
    assert not stand_in.asked
    on_day(0.3)
    assert "Repaired the parser" in server.page_of(session)


def test_the_daily_limit_counts_failures_and_holds_across_runs(server, stand_in, on_day):
    stand_in.configure("daily_limit = 2")
    for prompt in ("One", "Two", "Three", "POISON"):
        server.chat(prompt)
    server.sync()
    result = on_day(0)
    assert (result.exit_code, len(result.warnings)) == (0, 1)
    assert (len(server.session_pages()), summarised(server)) == (4, 1)
    on_day(0.9)
    assert len(stand_in.asked) == 2
    on_day(1.01)
    assert (len(stand_in.asked), summarised(server)) == (4, 3)


@pytest.mark.slow
def test_a_session_that_keeps_failing_is_given_up_until_asked_by_hand(server, stand_in, on_day):
    session = server.chat("POISON")
    server.sync()
    results = [on_day(day) for day in range(5)]
    assert len(stand_in.asked) == 3
    assert "given up" in results[-1].warnings[0]
    assert "POISON" in server.page_of(session)
    server.sync()  # Or it would have been silent for all those days.
    assert "exited with 1" in server.ingest()["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "warning", "requests"),
    [
        ({"first": "exit 127"}, "cannot be started", 0),
        ({"reply": REPLY | {"title": " "}}, "keeps failing", 6),
    ],
)
def test_a_broken_summarizer_is_not_tried_on_every_session(
    server, stand_in, change, warning, requests
):
    stand_in.configure(**change)
    for number in range(5):
        server.chat(f"Task {number}")
    server.sync()
    done = server.ingest()
    assert (done["added"], done["summarised"], len(stand_in.asked)) == (5, 0, requests)
    assert warning in done["warnings"][-1]


def test_a_run_by_hand_has_a_limit_too(server, stand_in):
    stand_in.configure("daily_limit = 1")
    for number in range(3):
        server.chat(f"Task {number}")
    server.sync()
    assert server.ingest("--summaries", 0)["without_summary"] == 3
    assert server.ingest()["without_summary"] == 2
    assert server.ingest("--summaries", 5)["without_summary"] == 0


@pytest.mark.slow
def test_a_sync_can_run_while_the_summarizer_works(server, stand_in):
    stand_in.configure(first=f"{PROGRAM} archive sync >&2 </dev/null || exit 1")
    server.chat("Hello")
    server.sync()
    assert server.ingest()["summarised"] == 1


def test_a_reply_is_kept_when_the_remote_goes_away(server, stand_in, remote):
    stand_in.configure(first=f"mv {remote} {remote}.away")
    server.chat("Hello")
    server.sync()
    server.run("wiki", "ingest", code=5)
    remote.with_suffix(".git.away").rename(remote)
    assert server.ingest()["summarised"] == 1
    assert len(stand_in.asked) == 1
