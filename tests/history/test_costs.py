import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from agentlogd import api
from agentlogd.core.config import load_config
from agentlogd.core.tasks import record_task
from agentlogd.core.units import format_time, parse_since, parse_until
from agentlogd.history import Prices, drop_host
from agentlogd.log.record import from_raw
from agentlogd.runtime.metrics import Collector
from tests.history.asking import catch_up, chat
from tests.history.logged import call, index, spent
from tests.home import snapshot

MILLION = 1_000_000


def costs(by="model", **wanted):
    return {row.key: row.cost_usd for row in api.usage(by, **wanted).rows}


@pytest.mark.parametrize(
    ("model", "seller", "tier"),
    [
        ("claude-sonnet-4-5", None, None),
        ("claude-opus-4-6", None, None),
        ("gpt-5.4", None, "priority"),
        ("gemini-2.5-pro", None, None),
        ("deepseek-chat", None, None),
        ("anthropic/claude-sonnet-4.5", "openrouter", None),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws", None),
    ],
)
def test_the_kept_rates_give_what_the_library_gives_for_each_request(model, seller, tier):
    prices = Prices({})
    for ts in ("2026-03-12T23:59:59.999Z", "2026-03-13T00:30:00.000Z", "2026-12-02T16:29:59.000Z"):
        for read in (1000, 199_000, 199_001, 300_000):
            counts = {"input": 400, "cache_read": read, "cache_write": 600, "cache_write_1h": 200}
            record = from_raw(spent(model=model, tier=tier, ts=ts, output=70, **counts))
            usage = Usage(
                input_tokens=1000 + read,
                cache_read_tokens=read,
                cache_write_tokens=600,
                cache_write_1h_tokens=200,
                output_tokens=70,
            )
            theirs = calc_price(
                usage,
                model,
                provider_id=seller,
                genai_request_timestamp=datetime.fromisoformat(ts),
                price_context=tier and {"service_tier": tier},
            )
            assert prices.cost(record) == pytest.approx(float(theirs.total_price))


def test_a_long_context_is_judged_by_the_whole_request_and_never_by_a_sum_of_several(home):
    series = "ab" * 16
    index(
        home,
        spent(session_id="long", input=250_000, series=series),
        spent(session_id="long", output=MILLION, series=series),
        *(spent(session_id="short", input=125_000) for _ in range(2)),
        spent(session_id="summed", provider="hermes", input=250_000, series="cd" * 16),
    )
    assert costs("session") == {"long": 1.5 + 22.5, "short": 0.75, "summed": 0.75}


def test_the_config_comes_before_the_list_and_the_agent_and_no_price_is_not_free(home):
    index(
        home,
        spent(input=1000, reported_cost_usd=9),
        spent(model="told", input=1000, reported_cost_usd=0.25),
        spent(model="local", input=MILLION, cache_read=MILLION, output=MILLION),
    )
    assert costs() == {"claude-sonnet-4-5": 0.003, "told": 0.25, "local": None}
    assert [api.usage("model", limit=n).rows[0].key for n in (None, 1)] == ["local", "told"]
    [session] = api.sessions()
    assert (session.cost_usd, session.unpriced_models) == (0.253, ("local",))
    shown = home.run("usage", "--no-sync")
    assert "$0.25+" in shown.stdout and "No price for: local" in shown.stderr
    assert "$0.25+" in home.run("sessions", "--no-sync").stdout
    assert "0.25 at list prices; no price for local" in home.run("show", "one", "--no-sync").stdout
    assert home.json("usage", "--no-sync")["unpriced_models"] == ["local"]

    home.configure(
        "[prices.local]\ninput = 0.5\noutput = 2\n[prices.claude-sonnet-4-5]\ninput = 0\noutput = 0"
    )
    files = snapshot(home.data)
    assert costs() == {"claude-sonnet-4-5": 0, "told": 0.25, "local": 3}
    assert snapshot(home.data) == files


def test_another_version_of_the_price_list_corrects_the_past(home):
    index(home, spent(input=1000))
    with closing(sqlite3.connect(home.data / "history.db")) as database, database:
        database.execute("UPDATE rates SET card = CAST('[]' AS BLOB)")
        database.execute("UPDATE spending SET dollars = 0, priced = 0")
        database.execute("UPDATE settings SET value = '0.0' WHERE name = 'price_list'")
    assert costs() == {"claude-sonnet-4-5": None}
    index(home)
    assert costs() == {"claude-sonnet-4-5": 0.003}


def test_a_known_model_is_priced_without_loading_the_price_list(home):
    chat(agent := home.agent("claude"), "one")
    catch_up()
    chat(agent, "two")
    code = (
        "import sys; from agentlogd import api; api.catch_up();"
        " print(len(api.sessions()), api.usage().cost_usd > 0, 'genai_prices' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], env=home.env, capture_output=True)
    assert done.stdout.split() == [b"2", b"True", b"False"]


def test_a_period_is_exact_within_a_sum_and_its_days_are_local(home, monkeypatch):
    minutes = ("18:14", "18:15", "18:16", "18:17")
    index(home, *(spent(ts=f"2026-05-31T{minute}:00.000Z", input=1000) for minute in minutes))
    assert costs(since="2026-05-31T18:16Z", until="2026-05-31T18:17Z") == {
        "claude-sonnet-4-5": 0.003
    }
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "NPT-5:45")
        time.tzset()
        found = [costs(by) for by in ("day", "week", "month")]
        latest = api.usage(limit=1)
    time.tzset()
    assert found == [
        {"2026-05-31": 0.003, "2026-06-01": 0.009},
        {"2026-05-25": 0.003, "2026-06-01": 0.009},
        {"2026-05": 0.003, "2026-06": 0.009},
    ]
    assert ([row.key for row in latest.rows], latest.cost_usd) == (["2026-06-01"], 0.012)


def test_tokens_go_to_the_project_and_branch_of_their_own_record(home):
    index(
        home,
        call("ls"),
        call("ls", cwd="/work/blog-fix", repo="blog"),
        spent(input=1000, branch="main"),
        spent(input=2000, project="blog-fix", repo="blog", branch="fix"),
    )
    assert costs("repo") == {"shop": 0.003, "blog": 0.006}
    assert costs("branch") == {"main": 0.003, "fix": 0.006}
    for project in ("blog", "Blog-Fix", "/work/blog-fix"):
        assert costs("project", project=project) == {"blog-fix": 0.006}
        assert len(api.calls(project=project)) == len(api.sessions(project=project)) == 1


def test_what_three_hosts_have_counts_once_whichever_of_them_are_left(home):
    records = [spent(input=1000), call("make")]
    for host in ("attic", "tower", None):
        index(home, *records, host=host)
    index(home, spent(input=1000), call("make"), host="tower")
    for dropped, cost, calls in ((None, 0.006, 2), ("attic", 0.006, 2), ("tower", 0.003, 1)):
        if dropped:
            drop_host(dropped)
        [group] = api.count_calls("command")
        assert (api.usage().cost_usd, group.calls, group.sessions) == (cost, calls, 1)
        assert len(api.calls()) == calls


def test_the_metric_has_this_machines_cost_and_begins_anew_at_midnight(home, monkeypatch):
    def scraped():
        text = Collector(load_config()).exposition().decode()
        return dict(re.findall(r'agentlogd_cost_usd{period="(\w+)",provider="claude"} (.*)', text))

    agent = home.agent("claude")
    agent.run(agent.start(), "ls")
    home.run("--once")
    assert scraped() == {}
    now = format_time(time.time())
    index(home, spent(ts=now, input=5000, session_id="far"), host="tower")
    record_task("index", index(home, spent(ts=now, input=1000)))
    assert scraped() == {"today": "0.003", "month": "0.003"}
    strftime, later = time.strftime, time.localtime(time.time() + 32 * 86_400)
    monkeypatch.setattr(time, "strftime", lambda pattern, moment=later: strftime(pattern, moment))
    assert scraped() == {"today": "0.0", "month": "0.0"}


@pytest.mark.parametrize("word", ["today", "yesterday", "week", "month"])
def test_a_word_stands_for_whole_local_days(word):
    start, end = (datetime.fromisoformat(f(word)).astimezone() for f in (parse_since, parse_until))
    days = (end.date() - start.date()).days
    assert (start.hour, end.hour) == (0, 0)
    assert (start <= datetime.now(UTC) < end) == (word != "yesterday")
    assert {
        "today": days == 1,
        "yesterday": days == 1 and parse_until(word) == parse_since("today"),
        "week": (start.weekday(), days) == (0, 7),
        "month": (start.day, end.day) == (1, 1) and days <= 31,
    }[word]
