import re

import pytest
from msgspec.structs import asdict

from agentlogd import api
from agentlogd.history import GROUPINGS
from tests.history.asking import chat
from tests.history.terminal import on_terminal
from tests.marks import slow_but_first

HOSTILE = "walrus \x1b]0;owned\x07\x1b[8m\x9b2J\r\u202e [blink]x[/blink] :smile: <b>"


def test_a_first_search_needs_no_setup_and_a_deleted_session_is_still_found_and_shown(home):
    agent = home.agent("claude")
    session = chat(agent, "that auth bug", "It is the retry loop.")
    agent.run(session, "pytest auth", exit_code=1, output="boom")
    assert home.json("search", "retry", "--no-sync") == []
    assert not home.data.exists()
    [hit] = home.json("search", '"retry loop"')
    assert {"provider", "host", "session_id", "ts", "snippet"} <= hit.keys()
    agent.delete(session)
    assert home.json("search", '"retry loop"') == [hit]
    shown = home.real.run("show", session.id[:6]).stdout
    for text in ("It is the retry loop.", "pytest auth", "error, exit 1", "boom"):
        assert text in shown
    assert f"cd /work/demo && claude --resume {session.id}" in shown
    assert home.tasks()["index"]["exit_code"] == 0


def test_sessions_are_listed_newest_first_and_usage_adds_up_to_the_log(home):
    agent = home.agent("codex")
    first, second = chat(agent, "one", commands=["ls"]), chat(agent, "two")
    agent.run(second, "false", exit_code=1)
    agent.fork(first)
    listed = [s for s in home.json("sessions") if s["calls"]]
    assert [(s["title"], s["failures"]) for s in listed] == [("two", 1), ("one", 0)]
    assert len(home.json("sessions", "-n", 1)) == 1
    kinds = ("input", "cache_read", "cache_write", "output", "reasoning")
    logged = {kind: sum(record[kind] for record in home.records("usage")) for kind in kinds}
    assert logged["input"]
    totals = home.json("usage", "--no-sync")["totals"]
    assert totals.pop("cost_usd") > 0 and totals == logged
    for by in GROUPINGS:
        assert asdict(api.usage(by).totals) == logged
    assert home.json("usage", "--since", "1d")["totals"] == dict.fromkeys([*kinds, "cost_usd"], 0)


def test_show_opens_around_a_hit_given_by_step_time_or_words(home):
    agent = home.agent("pi")
    session = chat(agent, "go", commands=[f"echo word{number}" for number in range(30)])
    [hit] = home.json("search", "word15")
    for around in (hit["number"], hit["ts"], "word15"):
        steps = home.json("show", session.id, "--around", around, "-C", 1)["steps"]
        assert [step["cmd"] for step in steps] == ["echo word14", "echo word15", "echo word16"]
    assert "leave out --around" in home.run("show", session.id, "--around", "zz", code=1).stderr


def test_an_unknown_or_ambiguous_id_says_what_to_do(home):
    agent = home.agent("hermes")
    ids = [chat(agent, "hello").id for _ in range(2)]
    assert "agentlogd sessions" in home.run("show", "%", code=1).stderr
    complaint = home.run("show", ids[0][:4], code=2).stderr
    assert ids[0] in complaint and ids[1] in complaint
    for line in home.run("sessions").stdout.splitlines()[1:]:
        home.run("show", line.split()[0], "--no-sync")


def test_a_query_may_look_like_an_option(home):
    chat(home.agent("pi"), "go", commands=["git push --force-with-lease"])
    assert len(home.json("search", "--force-with-lease")) == 1


@pytest.mark.parametrize(
    "words", slow_but_first(["show", "search walrus", "sessions", "usage --by project"])
)
def test_a_transcript_cannot_put_an_escape_sequence_or_markup_on_the_terminal(home, words):
    agent = home.agent("claude")
    session = chat(agent, HOSTILE, HOSTILE, cwd="/work/\x1b[8m[blink]x")
    agent.run(session, HOSTILE, exit_code=1, output=HOSTILE)
    words = [*words.split(), *[session.id] * (words == "show")]
    received = on_terminal(home, *words)
    assert "\x1b[1" in received and "[blink]x" in received
    # What is left without bold, dim, the colours and the progress bar's own codes.
    rest = re.sub(r"\x1b\[([0-2];?)*(3\d)?m|\r\n", "", received[received.rfind("\x1b[2K") + 1 :])
    for output in (rest, home.real.run(*words).stdout, home.run(*words, "--json").stdout):
        assert not re.search("[\x1b\x07\x9b\r\u202e😄]", output)


def test_markdown_keeps_a_transcript_as_text(home):
    session = chat(home.agent("claude"), "![x](http://example.com/x) <img>", "```\n# out\n```")
    shown = home.run("show", session.id, "--markdown").stdout
    assert shown.startswith(r"# \!\[x\](http\://example.com/x) &lt;img&gt;")
    assert "````text\n```\n# out\n```\n````" in shown


def test_a_query_answers_from_the_index_when_it_cannot_catch_up(home):
    chat(home.agent("claude"), "that auth bug")
    home.run("index")
    (home.state / "latest.json").unlink()
    (home.state / "latest.json").mkdir()
    done = home.run("sessions", "-n", 10**20)
    assert "that auth bug" in done.stdout and "may be missing" in done.stderr


def test_a_query_on_another_log_does_not_renew_the_heartbeat(home):
    chat(home.agent("claude"), "that auth bug", commands=["ls"])
    assert home.json("--output", "other", "sessions")[0]["calls"] == 1
    assert not (home.data / "health").exists() and "export" not in home.tasks()
