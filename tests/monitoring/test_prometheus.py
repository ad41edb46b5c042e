import json
import re
import shutil
import socket
import stat
import subprocess
import time
import urllib.error
import urllib.parse
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from agentlogd.core.tasks import TaskResult, record_task
from tests.daemon import NO_PROXY, running
from tests.doctor.staging import Gormes
from tests.fleet.servers import Relay
from tests.home import wait_for

ROOT = Path(__file__).parents[2]
SHIPPED = ROOT / "config/prometheus"
GRAFANA_VARIABLES = {
    "$instance": ".*",
    "$provider": ".*",
    "$__interval": "5m",
    "$__rate_interval": "5m",
    "$__range": "1d",
}


def rule_groups():
    return yaml.safe_load((SHIPPED / "alerts.yml").read_text())["groups"]


def alerts():
    return [rule for group in rule_groups() for rule in group["rules"]]


def dashboard_expressions():
    text = (ROOT / "config/grafana/agentlogd.json").read_text()
    for name, value in GRAFANA_VARIABLES.items():
        text = text.replace(name, value)
    dashboard = json.loads(text)
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    lists = (variable["query"] for variable in dashboard["templating"]["list"])
    selectors = re.findall(r"label_values\((.+), \w+\)", "\n".join(lists))
    return [*(target["expr"] for target in targets), *selectors]


def promtool(*words, stdin=""):
    done = subprocess.run(
        ["promtool", *words], cwd=SHIPPED, input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def prometheus(folder, target):
    """The shipped config and rules, with the waits cut short. Gives a function that queries."""
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    static = {"targets": [target], "labels": {"always_on": "true"}}
    config["scrape_configs"][0]["static_configs"] = [static]
    rules = [rule | {"for": "0s"} for rule in alerts()]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "alerts.yml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn")
    process = subprocess.Popen(
        ["prometheus", *options, f"--web.listen-address={address}"], cwd=folder
    )

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with NO_PROXY.open(url, timeout=30) as reply:
            return json.load(reply)["data"]["result"]

    def has_scraped():
        assert process.poll() is None, "Prometheus has exited"
        try:
            return query("up == 1")
        except urllib.error.URLError:
            return False

    try:
        wait_for(has_scraped, 60)
        yield query
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_prometheus_scrapes_the_daemon_evaluates_everything_and_fires_on_faults(
    home, require, tmp_path
):
    for program in ("prometheus", "promtool", "git"):
        require(program)
    codex = home.agent("codex")
    session = codex.start()
    codex.run(session, "ls")
    Gormes(home.path / ".gormes")
    home.configure("daily_budget_usd = 50\nsweep_interval = '3s'\n")
    subprocess.run(["git", "init", "-q", "--bare", remote := tmp_path / "remote.git"], check=True)
    home.run("archive", "init", remote, "--host", "server", "--yes")

    relay = Relay()
    home.env |= {"AGENTLOGD_SHIP_OTEL_KIND": "otlp", "AGENTLOGD_SHIP_OTEL_URL": relay.url}

    with relay, running(home) as daemon, prometheus(tmp_path, daemon.address) as query:

        def firing():
            return {row["metric"]["alertname"] for row in query('ALERTS{alertstate="firing"}')}

        expressions = [*(rule["expr"] for rule in alerts()), *dashboard_expressions()]
        for name in set(re.findall(r"agentlogd_\w+", " ".join(expressions))):
            print("waiting for", name)
            wait_for(lambda name=name: query(name), 60)
        for expression in expressions:
            query(expression)  # One that is wrong gets a 400 or a 422.
        assert promtool("check", "metrics", stdin=daemon.get("/metrics")[1]) == ""
        wait_for(lambda: not firing())  # Until the first export, it counts as stale.

        (database := home.path / ".hermes/state.db").parent.mkdir()
        database.write_bytes(b"not a database" * 1000)
        with session.path.open("a") as file:
            file.write('{"timestamp": "2025-03-02T00:00:00Z", "type": "novel", "payload": {}}\n')
        faults = {"AgentlogdUnreadableSources", "AgentlogdUnknownRecordTypes"}
        wait_for(lambda: firing() == {*faults, "AgentlogdHostProblems"}, 60)
        daemon.stop()
        wait_for(lambda: "AgentlogdDown" in firing())


@pytest.mark.slow
@pytest.mark.parametrize("words", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_accepts_what_is_shipped(require, words):
    require("promtool")
    assert "SUCCESS" in promtool(*words.split())


def test_each_alert_has_a_test_and_a_section_in_the_runbook():
    sections = re.findall(r"(?m)^## (Agentlogd\w+)$", (ROOT / "docs/runbook.md").read_text())
    assert sections == [rule["alert"] for rule in alerts()]
    for rule in alerts():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}"
        assert rule["alert"] in (SHIPPED / "alerts_test.yml").read_text()


def test_the_textfile_is_readable_by_others_clean_and_documented(home, require):
    require("promtool")
    codex = home.agent("codex")
    codex.run(codex.start(), "false", exit_code=1)
    home.run("--once", "--textfile", path := home.path / "agentlogd.prom")
    text = path.read_text()
    assert 'agentlogd_tool_calls_total{provider="codex",status="error",tool="Bash"} 1.0' in text
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    assert promtool("check", "metrics", stdin=text) == ""
    documented = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/reference/metrics.md").read_text())
    assert set(re.findall(r"# TYPE agentlogd_(\w+)", text)) <= set(documented)


def test_an_agent_that_was_removed_and_a_task_that_is_off_can_raise_nothing(home):
    codex = home.agent("codex")
    codex.run(codex.start(), "ls")
    home.run("--once")
    shutil.rmtree(home.path / ".codex")
    record_task("archive", TaskResult(failed=True))
    removed_at = time.time()
    home.run("--once", "--textfile", path := home.path / "agentlogd.prom")
    text = path.read_text()
    assert set(re.findall(r'provider="(\w+)"', text)) == {"codex"} and 'task="archive"' not in text
    (success,) = re.findall(r'success_timestamp_seconds{provider="codex".*} (.*)', text)
    assert float(success) >= removed_at


def test_a_failed_export_still_writes_the_textfile(home):
    codex = home.agent("codex")
    codex.run(codex.start(), "ls")
    home.output.mkdir(parents=True)
    (home.output / "codex").touch()
    home.run("--once", "--textfile", path := home.path / "agentlogd.prom", code=1)
    assert 'agentlogd_task_failing{task="export"} 1.0' in path.read_text()
