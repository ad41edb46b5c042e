"""What the pages say, over plain HTTP."""

import html
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from agentlogd.web.pages.calls import GROUPINGS
from agentlogd.web.rendering import session_link
from agentlogd_exporters import PROVIDERS
from tests.web.serving import serving

FIXTURES = Path(__file__).parents[1] / "fixtures"
LISTS = ("/", "/sessions", "/failures", "/files", "/tools", "/calls", "/cost")


def links(text, pattern):
    """The address and the text of each link whose address matches."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', text, re.DOTALL)
    return [(html.unescape(to), label) for to, label in found if re.search(pattern, to)]


def headline(text):
    return re.search(r'class="stat".*?<b>(.*?)</b>', text, re.DOTALL)[1]


@pytest.mark.parametrize("path", ["/failures", "/files?q=gateway", "/tools?provider=codex"])
def test_every_count_leads_to_that_many_calls(site, path):
    counts = links(site.server.get(path).text, "^/calls(?!.*by=)")
    counts = [(to, label) for to, label in counts if label.isdecimal()]
    assert counts
    for to, count in counts:
        assert headline(site.server.get(to).text) == count, to


def test_a_column_leads_to_the_calls_of_its_day(site):
    text = site.server.get("/failures?since=3d").text
    columns = re.findall(r'<a href="([^"]*)" aria-label="[^"]*: (\d+) call', text)
    assert sum(int(count) for _, count in columns) == int(headline(text)) > 0
    for to, count in columns:
        assert headline(site.server.get(html.unescape(to)).text) == count


def test_the_figures_are_those_of_the_command_line(site):
    usage = site.home.json("usage", "--no-sync")
    text = site.server.get("/cost?since=all").text
    assert headline(text) == f"≥ ${usage['totals']['cost_usd']:,.2f}"
    assert f"No price is known for <b>{usage['unpriced_models'][0]}</b>" in text
    failed = site.home.json("calls", "--failed", "--no-sync")
    assert headline(site.server.get("/failures?since=all").text) == str(len(failed))


def test_paging_lists_each_session_once(site):
    pages = [site.server.get(f"/sessions?page={number}").text for number in (1, 2, 3)]
    listed = [to.rpartition("/")[2] for text in pages for to, _ in links(text, "^/sessions/")]
    assert listed == [each["session_id"] for each in site.home.json("sessions", "--no-sync")]
    assert 'rel="next"' in pages[0]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/sessions?since=soon", 400, "is not a date such as"),
        ("/sessions?page=0", 400, "Page must be a number"),
        ("/sessions?page=999999999", 200, "No session matches"),
        ("/sessions?q=%22%00*(", 200, "No session has these words"),
        ("/sessions?project=/a%00b", 200, "No session matches"),
        ("/sessions?provider=none&host=%ff", 200, "No session matches"),
        ("/sessions/claude/none", 404, "There is no such session"),
        ("/calls?by=colour", 400, "must be one of"),
        ("/calls?outcome=fine", 400, "must be one of"),
        ("/calls?session=none", 404, "There is no such session"),
        ("/calls?file=%00", 200, "No call matches"),
        ("/cost?since=0002-01-01&until=9998-01-01", 200, "By model"),
        ("/failures?since=2999-01-01", 200, "No call is known to have failed"),
        ("/failures?until=1960-01-01", 200, "No call is known to have failed"),
        ("/nowhere", 404, "There is no such page"),
    ],
)
def test_an_odd_address_gets_a_page_that_says_what_to_do(site, path, status, words):
    reply = site.server.get(path)
    assert (reply.status, words in reply.text) == (status, True)


def test_a_call_that_has_another_number_by_now_is_not_mistaken(site):
    reply = site.server.get(f"/details/claude/{site.demo.showcase.id}?step=3&ts=earlier")
    assert (reply.status, "Reload the page" in reply.text) == (404, True)


def test_the_file_to_share_loads_nothing(site):
    name = site.demo.showcase.id
    text = site.home.run("show", name, "--html", "--subagents", "--details", "--no-sync").stdout
    assert "<strong>every attempt</strong>" in text
    assert "Force pushes to main are not allowed" in text
    assert "Sub-agent" in text
    assert "self.seen.add(key)" in text
    assert not re.search(r'<script|<link|src=|url\(|href="[^#]|data-fetch=', text)
    assert "--html" in site.home.run("show", name, "--html", "--json", code=2).stderr


@pytest.mark.slow
def test_every_agents_sessions_and_calls_open(home):
    for provider in PROVIDERS:
        shutil.copytree(FIXTURES / provider, home.path, dirs_exist_ok=True)
    sessions = home.json("sessions", "--subagents")
    assert {session["provider"] for session in sessions} >= {"claude", "codex", "hermes", "cursor"}
    with serving(home.env, "--no-sync") as server:
        for path in (*LISTS, *(f"/calls?by={by}" for by in GROUPINGS)):
            assert server.get(path + "?&"["?" in path] + "since=all").status == 200, path
        for session in sessions:
            page = server.get(session_link(session["provider"], session["session_id"]))
            assert page.status == 200, session
            for path in re.findall('data-fetch="([^"]*)"', page.text)[-2:]:
                assert server.get(html.unescape(path)).status == 200, path


@pytest.mark.slow
def test_a_session_that_passes_midnight_counts_on_both_days(home):
    agent = home.agent("claude")
    session = agent.start()
    for _ in range(20):
        agent.run(session, "make")
    home.run("sessions")
    days = Counter(record["ts"][:10] for record in home.records())
    with serving(home.env, "--no-sync") as server:
        text = server.get("/calls?since=2025-03-01&until=2025-03-02").text
    columns = re.findall(r'until=([\d-]+)" aria-label="[^"]*: (\d+) call', text)
    assert {day: int(count) for day, count in columns} == days
    assert len(days) == 2


@pytest.mark.slow
def test_an_empty_home_says_what_to_do_and_a_broken_config_shows_nothing(home):
    with serving(home.env) as server:
        server.wait_for_import()
        for path in LISTS:
            assert "No sessions yet" in server.get(path).text, path
        home.configure("exclude_projects = 3")
        reply = server.get("/sessions")
        assert (reply.status, "exclude_projects" in reply.text) == (400, True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["exclude", "forget"])
def test_a_session_that_is_out_appears_nowhere(home, way):
    agent = home.agent("claude")
    private = agent.start("/work/hushed")
    agent.say(private, "hushed plan", "Done.")
    agent.run(private, "cat hushed.txt", 1, "hushed output")
    agent.say(fork := agent.fork(private), "hushed again", "Done.")
    agent.run(agent.start("/work/open"), "make", 2)
    home.run("sessions")
    with serving(home.env, "--no-sync") as server:
        own = f"/sessions/claude/{private.id}"
        details = html.unescape(re.search('data-fetch="([^"]*)"', server.get(own).text)[1])
        assert "hushed output" in server.get(details).text
        if way == "exclude":
            home.configure('exclude_projects = ["/work/hushed"]')
        else:
            home.run("forget", "--project", "/work/hushed", "--yes")
        for path in (own, details, f"/subagent/claude/{private.id}", f"/sessions/any/{fork.id}"):
            reply = server.get(path)
            assert (reply.status, "hushed" in reply.text) == (404, False), path
        for path in (*LISTS, "/sessions?q=plan"):
            reply = server.get(path + "?&"["?" in path] + "since=all")
            assert (reply.status, "hushed" in reply.text) == (200, False), path
