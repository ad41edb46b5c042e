"""The fleet's questions, the dashboard and the manual's SQL, on the current engine."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.fleet.servers import ROOT
from tests.home import Home, wait_for

pytestmark = pytest.mark.slow

LOCAL = ("title", "parent_session_id")  # The index also takes these from transcripts.
ODD_TEAM = "o'dd\\\t?{p0:String} team"


@pytest.fixture
def shipped(home, warehouse):
    for name in ("claude", "codex", "gemini", "hermes", "pi"):
        shutil.copytree(ROOT / "tests/fixtures" / name, home.path, dirs_exist_ok=True)
    warehouse.join(home, "one", "user = 'first'\nlabels.team = 'payments'\nsettle_after = '0'")
    home.env["TZ"] = "Asia/Kolkata"
    home.run("ship")
    return home


def rounded(value):
    """Sums of floats depend on their order."""
    text = json.dumps(value)
    hook = lambda pairs: {key: each for key, each in pairs.items() if key not in LOCAL}  # noqa: E731
    return json.loads(text, parse_float=lambda text: round(float(text), 6), object_hook=hook)


def test_the_fleet_of_one_host_answers_as_that_host_does(shipped, warehouse):
    newest = shipped.json("calls", "-n", "40")[-1]
    for question in (
        *(f"usage --by {by}" for by in ("day", "week", "month", "model", "host", "provider")),
        "usage --by session -n 2",
        f"usage --by model --since {newest['ts']} --provider codex --provider claude",
        *(f"calls --by {by}" for by in ("tool", "command", "error", "server")),
        f"calls --by tool --failed --until {newest['ts']}",
        f"calls --by tool --session {newest['session_id']}",
    ):
        local = shipped.json(*question.split(), "--no-sync")
        assert rounded(shipped.json(*question.split(), "--fleet")) == rounded(local), question
    local, fleet = (shipped.json("calls", "--tool", "bash", *more) for more in ([], ["--fleet"]))
    assert len(local) > 20 and [call["ts"] for call in fleet] == [call["ts"] for call in local]
    assert sorted(map(json.dumps, rounded(fleet))) == sorted(map(json.dumps, rounded(local)))
    path = shipped.json("calls", "--fleet", "--by", "file")[0]
    assert len(shipped.json("calls", "--fleet", "--file", path["key"])) == path["calls"]
    assert shipped.json("calls", "--fleet", "--tool", "bash", "-n", "7") == fleet[:7]
    warehouse.server.sql(f"SYSTEM STOP MERGES {warehouse.database}.calls_v1")
    for _ in range(4):  # More forms of each call than there are candidates for it.
        shipped.run("ship", "--again", "--no-sync")
    assert shipped.json("calls", "--fleet", "--tool", "bash", "-n", "7") == fleet[:7]
    assert "one" in shipped.run("calls", "--fleet", "-n", "3").stdout


def test_the_newest_calls_are_found_behind_many_that_were_forgotten(home, warehouse):
    warehouse.server.sql(f"SYSTEM STOP MERGES {warehouse.database}.calls_v1")
    agent = home.agent("codex")
    agent.run(agent.start(), "echo older")
    private = agent.start()
    for number in range(5):
        agent.run(private, f"echo {number}")
    home.run("ship")
    assert [call["cmd"] for call in home.json("calls", "--fleet", "-n", "1")] == ["echo 4"]
    home.run("forget", "--session", private.id, "--yes")
    assert [call["cmd"] for call in home.json("calls", "--fleet", "-n", "1")] == ["echo older"]
    assert (
        home.json("usage", "--fleet", "--host", "none", "--by", "session", "-n", "1")["rows"] == []
    )


def test_a_question_loads_nothing_that_only_shipping_needs(home, warehouse):
    question = ["-m", "agentlogd", "calls", "--fleet", "--by", "tool"]
    imports = subprocess.check_output(
        [sys.executable, "-v", *question], env=home.env, stderr=subprocess.STDOUT, text=True
    )
    assert "import 'agentlogd.fleet.clickhouse.questions'" in imports
    assert "agentlogd.fleet.outgoing" not in imports and "tree_sitter" not in imports


def test_users_labels_and_hosts(shipped, warehouse, tmp_path):
    job = warehouse.join(Home(tmp_path / "job"), "job", "user = 'second'", detail="metadata")
    job.env |= {"AGENTLOGD_LABELS_TEAM": ODD_TEAM, "GITHUB_RUN_ID": "42", "GITHUB_JOB": "test"}
    agent = job.agent("codex")
    agent.begin(agent.start(), "never ends")
    job.run("--once", "--ship")

    by_team = shipped.json("usage", "--fleet", "--by", "label:team")["rows"]
    assert {row["label:team"] for row in by_team} == {"payments", ODD_TEAM}
    (row,) = shipped.json("usage", "--fleet", "--by", "user", "--label", f"team={ODD_TEAM}")["rows"]
    assert (row["user"], row["input"]) == ("second", 600) and row["cost_usd"] > 0
    (call,) = shipped.json("calls", "--fleet", "--label", "ci_run=42")
    assert call["tool_status"] == "pending" and "cmd" not in call
    states = {host["host"]: host["state"] for host in shipped.json("fleet", "hosts")}
    assert states == {"one": "ok", "job": "not expected"}

    shipped.env["AGENTLOGD_SHIP_WAREHOUSE_LONGEST_SILENCE"] = "1ms"
    shipped.run("ship", "--no-sync")
    wait_for(lambda: "silent" in {host["state"] for host in warehouse.rows("hosts")})
    assert "no recent heartbeat from one" in shipped.run("fleet", "hosts", code=1).stderr
    shipped.run("fleet", "hosts", "--retire", "one")
    (host,) = shipped.json("fleet", "hosts", "--user", "first")
    assert (host["state"], host["labels"]) == ("not expected", {"team": "payments"})


def test_a_corrected_price_corrects_the_past(home, warehouse):
    agent = home.agent("codex")
    agent.run(agent.start(), "ls")
    home.run("ship")
    warehouse.join(home, "one", 'prices."gpt-5.5" = {input = 1000, output = 0}')
    home.run("ship")
    assert home.json("usage", "--fleet")["totals"]["cost_usd"] == pytest.approx(1.0)


def test_every_query_of_the_dashboard_runs(shipped, warehouse):
    dashboard = json.loads((ROOT / "config/grafana/fleet.json").read_text())
    queries = {panel["title"]: panel["targets"][0]["rawSql"] for panel in dashboard["panels"]}
    for title, sql in queries.items():
        sql = re.sub(r"\$__timeFilter\((\w+)\)", r"\1 >= toDateTime(0) AND \1 <= now()", sql)
        sql = sql.replace("$__fromTime", "toDateTime(0)").replace("${label:sqlstring}", "'team'")
        rows = warehouse.server.sql(sql.replace("${database}", warehouse.database))
        assert rows or title in ("Blocked calls", "Hosts that are silent or in trouble"), title


def test_the_sql_of_the_manual_and_for_a_cluster_is_valid(home, warehouse):
    manual = (ROOT / "docs/reference/clickhouse.md").read_text()
    printed = home.run("fleet", "init", "--print", "--cluster", "pair", "--replicated").stdout
    text = "".join(re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)) + printed
    for statement in filter(str.strip, re.sub(r"--.*", "", text).split(";")):
        # chdb has neither users nor a cluster, so these are only parsed.
        only_parsed = "EXPLAIN AST " * bool(re.search("ROLE|USER|GRANT|ON CLUSTER", statement))
        warehouse.server.sql(
            only_parsed + statement.replace("agentlogd.", f"{warehouse.database}.")
        )
