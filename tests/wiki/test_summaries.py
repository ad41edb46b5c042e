"""The wiki with a stand-in for the summarizer."""

import json
import shlex
import time
from datetime import UTC, datetime

import pytest

from agentlogd import wiki
from agentlogd.core.config import DAY, load_config
from agentlogd.wiki.manifest import PageSummary
from agentlogd.wiki.relevance import objection, telling_words
from tests.archive.fleet import git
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_schedule_waits_until_a_session_is_quiet(server, stand_in, on_day):
    server.claude.now = datetime.now(UTC)
    session = server.chat("Still going")
    server.sync()
    on_day(0)
    assert "Still going" in server.page_of(session)
    assert not stand_in.asked
    on_day(0.3)
    assert "Repaired the parser" in server.page_of(session)


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("session", "change", "is_accepted"),
    [
        ("The parsing of dates crashes", {}, True),
        ("Fix the pelican importer", {}, False),
        ("Do it again", {}, True),
        ("Do it again", {"title": "<NAME>"}, False),
        ("日付の解析を直して", {"title": "日付の解析を修正", "request": "解析が失敗した"}, True),
        ("日付の解析を直して", {}, False),
    ],
)
def test_a_summary_must_be_about_its_session(session, change, is_accepted):
    complaint = objection(telling_words([session]), PageSummary(**REPLY | change))
    assert (complaint is None) == is_accepted


@pytest.mark.slow
def test_the_task_fails_until_a_reply_is_accepted(server, stand_in, on_day):
    session = server.chat("Fix the pelican importer")
    server.sync()
    assert "not about this session" in on_day(0).problem
    assert on_day(0.01).failed and len(stand_in.asked) == 2  # The retry has asked nothing.
    assert server.ingest()["summarised"] == 0 and server.tasks()["wiki"]["failed"]
    assert "Repaired" not in server.page_of(session)

    stand_in.configure(reply=REPLY | {"title": "Repaired the pelican importer"})
    assert server.ingest()["summarised"] == 1 and not server.tasks()["wiki"]["failed"]


@pytest.mark.slow
def test_search_finds_a_summary_on_every_full_host_until_it_is_hidden(server, stand_in, join):
    laptop = join("laptop")
    session = laptop.chat("Hello")
    laptop.sync()
    server.ingest()
    laptop.sync()
    for host in (server, laptop):
        [hit] = host.json("search", "crashed")
        assert (hit["session_id"], hit["where"]) == (session.id, "summary")

    config = server.config_file.read_text()
    for setting in ("redact_patterns = ['crashed']", "exclude_projects = ['/work/demo']"):
        server.config_file.write_text(f"{setting}\n{config}")
        assert '"session_id"' not in server.run("search", "crashed", "--json", code=None).stdout
    laptop.run("forget", "--session", session.id, "--yes")
    laptop.sync()
    assert not any(b"crashed" in path.read_bytes() for path in laptop.data.glob("history.db*"))


def test_a_summary_is_redacted_and_kept_until_the_session_goes_on(server, stand_in):
    session = server.chat("It crashed")
    server.sync()
    server.ingest()
    server.config_file.write_text(
        f"redact_patterns = ['crashed']\n{server.config_file.read_text()}"
    )
    server.run("--once", "--all")
    server.ingest()
    assert len(stand_in.asked) == 1 and "Repaired" in server.page_of(session)
    assert "crashed" not in git(server.clone, "archive", "HEAD", "wiki")
    server.claude.say(session, "And the parser?", "Done.")
    assert server.ingest()["summarised"] == 1


RELEASED_PAGE = """# Repaired the parser

## Request

The parser crashed on &lt;a\\_b&gt;.

## What was done

- Found the cause.
- \\- Added a test.

## Files

No edits were recorded.

## Outcome

**Partial.** One test still fails.
"""


@pytest.mark.slow
@pytest.mark.parametrize("content", [{}, {"content": "read differently then"}])
def test_a_page_of_the_first_layout_is_renewed_and_keeps_its_summary(
    server, stand_in, remote, content
):
    session = server.chat("Hello")
    server.sync()
    server.ingest()
    [page], [month] = server.session_pages(), server.wiki.glob("manifest/*.json")
    [entry] = json.loads(month.read_text())["sessions"]
    del entry["summary"], entry["layout"]
    month.write_text(json.dumps({"v": 1, "sessions": [entry | content]}))
    (server.wiki / page).write_text(RELEASED_PAGE)
    git(server.clone, "commit", "-qam", "As released")
    head = git(server.clone, "rev-parse", "HEAD")

    assert server.ingest()["updated"] == 1
    assert len(stand_in.asked) == 1 and git(remote, "rev-parse", "HEAD^") == head
    for text in ("crashed on <a_b>.", "\n- Added a test.", "Partial. One test", "Request\nHello"):
        assert text in server.page_of(session)
    assert not server.ingest()["committed"]


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_reply_is_kept_when_the_remote_goes_away(server, stand_in, remote):
    stand_in.configure(first=f"mv {remote} {remote}.away")
    server.chat("Hello")
    server.sync()
    server.run("wiki", "ingest", code=5)
    remote.with_suffix(".git.away").rename(remote)
    assert server.ingest()["summarised"] == 1
    assert len(stand_in.asked) == 1
