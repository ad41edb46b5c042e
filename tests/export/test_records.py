"""What a reader's events become in the log, the counters and the history."""

import dataclasses
import json

import pytest

import agentlogd_exporters.pi
from agentlogd.core.config import load_config
from agentlogd.forget import Secret
from agentlogd.runtime.metrics import Collector
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Reading
from agentlogd_exporters.events import Message, Origin, Outcome, ToolCall, Usage, stopped
from tests.exporting import export
from tests.in_process import InProcessHome

ORIGIN = Origin("session-1", "/work/shop", "model-1", branch="fix/tax")
TS = "2025-03-01T10:00:00.000Z"


class Script:
    """Stands in for a reader, and gives the events that a test hands it."""

    def __init__(self, home, monkeypatch):
        self.home, self.monkeypatch = InProcessHome(home), monkeypatch
        self.simulator = home.agent("pi")
        self.session = self.simulator.start()

    def reads(self, *events, version=2, retracted=(), **options):
        def read(source, checkpoint, request):
            return Reading([*events], retracted_messages=[*retracted])

        agent = dataclasses.replace(load_agent("pi"), read=read, version=version)
        self.monkeypatch.setattr(agentlogd_exporters.pi, "AGENT", agent)
        self.simulator.say(self.session, "more", "more")
        return export("pi", **options).reports["pi"]


@pytest.fixture
def script(home, monkeypatch):
    return Script(home, monkeypatch)


def call(key="a", **fields):
    return ToolCall(key, ORIGIN, fields.pop("ts", TS), "Edit", "edit", **fields)


def total(key="reply", **fields):
    return Usage(key, ORIGIN, TS, running_total=True, **fields)


def spent(home, *keys):
    return [sum(record.get(key, 0) for record in home.records("usage")) for key in keys]


def test_an_error_keeps_its_start_and_its_cause(home, script):
    banner, cause = "=== test session starts ===", "AssertionError: 3 != 4"
    secret = "ghp_" + "a1B2" * 9
    script.reads(call(status="error", error=f"{banner}\n{'.' * 5000}\n{secret}\n{cause}"))

    error = home.records()[0]["error"]

    assert len(error) == 500 and error.startswith(banner) and error.endswith(cause)
    assert "a1B2" not in error


@pytest.mark.parametrize(
    "lines",
    [
        ["-----BEGIN PRIVATE KEY-----", *["Zq7Lm2Xv9Rt4" * 5] * 50, "-----END PRIVATE KEY-----"],
        [f"API_TOKEN={'Zq7Lm2Xv9Rt4' * 200}"],
        ["- name: DB_PASSWORD", "  value: Zq7Lm2Xv9Rt4", "." * 350],
    ],
)
def test_a_secret_that_begins_in_the_dropped_middle_of_an_error_is_redacted(home, script, lines):
    script.reads(call(status="error", error="\n".join(["collecting"] * 200 + lines)))

    assert "Lm2X" not in home.records()[0]["error"]


def test_a_secret_is_forgotten_where_the_gap_in_an_error_has_cut_it(home, script):
    secret = "correct-horse-battery"
    script.reads(call(status="error", error=f"{'.' * 110}{secret}{'.' * 999}{secret}{'.' * 367}"))
    error = home.records()[0]["error"]
    assert "correct-ho" in error and "se-battery" in error

    assert set(Secret(secret).redact(error).replace("[REDACTED:forgotten]", "")) == set(".\n…")


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (Outcome("a", "success"), {"lines_added": 3, "lines_removed": 1, "background": True}),
        (
            Outcome("a", "success", lines_added=6, lines_removed=0),
            {"lines_added": 6, "lines_removed": 0, "background": True},
        ),
        (stopped("a", "declined"), {"reason": "declined"}),
        (Outcome("a", "error"), {}),
    ],
)
def test_lines_and_background_are_logged_only_for_a_success(
    home, script, outcome, expected, is_late
):
    pending = call(lines_added=3, lines_removed=1, background=True)
    if is_late:
        script.reads(pending)
        script.reads(outcome)
    else:
        script.reads(pending, outcome)

    [record] = home.records()
    keys = ("lines_added", "lines_removed", "background", "reason")
    assert {key: record[key] for key in keys if key in record} == expected


def test_a_call_that_never_ends_has_changed_no_lines(home, script):
    script.reads(call(lines_added=3, lines_removed=1), settle_after=0)

    assert "lines_added" not in home.records()[0]


def test_tail_and_show_say_why_and_what_about(script):
    script.reads(
        call("a", status="error", reason="blocked", cmd="rm -r build"),
        call("b", status="success", file="tax.py", lines_added=12, lines_removed=3),
        call("c", status="success", skill_name="release-notes"),
        call("d", status="success", subject="explorer:\nfind the \x1b[31mbug"),
    )

    for words in (["tail", "--no-follow"], ["show", "session-1"]):
        text = script.home.run(*words).stdout.replace("\\+", "+").replace("\\-", "-")
        for wanted in ("blocked", "+12 -3", "release-notes", r"explorer: find the \x1b[31mbug"):
            assert wanted in text
    assert script.home.json("show", "session-1")["steps"][0]["branch"] == "fix/tax"


def test_stopped_calls_and_unrecognized_results_are_counted_also_after_a_rebuild(home, script):
    events = [
        call("a", status="error", reason="timeout"),
        call("b", status="unknown", unclear="unrecognized", ts="2999-01-01T00:00:00.000Z"),
        call("c", status="unknown", unclear="inconclusive"),
    ]
    for revise in (False, True):
        script.reads(*events, revise=revise)

        metrics = Collector(load_config()).exposition().decode()
        assert 'stopped_calls_total{provider="pi",reason="timeout"} 1.0' in metrics
        assert 'unrecognized_results_total{provider="pi"} 1.0' in metrics
    concerns = script.home.json("status", code=1)["concerns"]
    assert any("pi: 1 result of no known shape" in concern["problem"] for concern in concerns)


def test_a_running_total_logs_the_growth_of_its_cost_too(home, script):
    script.reads(total(input=10, cache_write=100, cache_write_1h=40, reported_cost_usd=0.5))
    script.reads(total(input=10, cache_write=100, cache_write_1h=40, reported_cost_usd=0.7))
    script.reads(last := total(input=30, cache_write=150, cache_write_1h=90, reported_cost_usd=1.0))

    assert spent(home, "input", "cache_write_1h", "reported_cost_usd") == [30, 90, 1.0]
    assert script.reads(last, revise=True).corrected == 0


def test_all_gives_a_total_what_an_older_reader_left_out(home, script):
    script.reads(total(input=10, cache_write=100), version=1)
    script.reads(total(input=20, cache_write=200), version=1)
    ids = [record["id"] for record in home.records("usage")]

    better = total(input=20, cache_write=200, cache_write_1h=50, reported_cost_usd=2.0, tier="fast")
    script.reads(better, revise=True)

    assert [record["id"] for record in home.records("usage")] == ids
    assert spent(home, "input", "cache_write_1h", "reported_cost_usd") == [20, 50, 2.0]
    assert {record["tier"] for record in home.records("usage")} == {"fast"}


def test_tokens_that_an_older_reader_counted_under_another_key_count_once(home, script):
    script.reads(total("relay", input=30, output=5), version=1)
    replies = [total(f"reply {n}", input=n, output=5, former_key="relay") for n in (10, 20, 30)]

    for revise in (False, True):
        script.reads(*replies, revise=revise)
        assert spent(home, "input", "output") == [60, 15]


def test_all_corrects_an_outcome_and_status_says_so_until_it_has_run(home, script):
    script.reads(call("a", status="success"), call("b", status="success"), version=1)
    script.reads(call("c", status="success"), version=1)
    (home.output / ".agentlogd-kept/readers.json").unlink(missing_ok=True)
    better = [
        call("a", status="error", reason="blocked"),
        call("b", status="unknown", unclear="unrecognized"),
        call("c", status="unknown"),  # The agent has erased its result since.
    ]
    script.reads(*better)
    assert "--once --all" in json.dumps(script.home.json("status", code=1)["notes"])
    assert script.home.json("sessions")[0]["failures"] == 0

    script.reads(*better, revise=True)

    assert [record["tool_status"] for record in home.records()] == ["error", "unknown", "success"]
    assert script.home.json("sessions")[0]["failures"] == 1
    assert script.home.json("status", code=1)["notes"] == []


def test_a_new_log_needs_no_correction(script):
    script.reads(call(status="success"))

    assert script.home.json("status", code=1)["notes"] == []


def test_what_was_wrongly_taken_for_the_users_words_leaves_the_index(script):
    notice, prompt = (Message(text, ORIGIN, TS, "user", text) for text in ("notice", "prompt"))
    script.reads(notice, prompt, version=1)
    assert script.home.json("sessions")[0]["title"] == "notice"

    script.reads(prompt, retracted=["notice"])

    assert script.home.json("sessions")[0]["title"] == "prompt"


def test_all_gives_each_model_of_a_total_its_own_cost(home, script):
    def totals(*costs):
        later = total(input=40, reported_cost_usd=costs[1])
        later.origin = Origin("session-1", "/work/shop", "model-2")
        return total(input=10, reported_cost_usd=costs[0]), later

    script.reads(*totals(None, None), version=1)
    script.reads(*totals(0.75, 1.0), revise=True)

    costs = {record["model"]: record["reported_cost_usd"] for record in home.records("usage")}
    assert costs == {"model-1": 0.75, "model-2": 0.25}


def test_all_gives_a_forks_own_work_back_to_it(home, script):
    def work(session_id):
        made, spent = call(status="success"), Usage("turn", ORIGIN, TS, input=5)
        made.origin = spent.origin = Origin(session_id)
        return made, spent

    script.reads(*work("parent"), version=1)
    script.reads(*work(script.session.id), revise=True)

    owners = {record["session_id"] for record in home.records() + home.records("usage")}
    assert owners == {script.session.id}
    [row] = script.home.json("usage", "--by", "session")["rows"]
    assert row["session_id"] == script.session.id
