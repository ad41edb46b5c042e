"""Each main command once, in a real process. `.ci/versions` runs this on other versions."""

import json

import pytest

from tests.archive.fleet import Fleet, git
from tests.daemon import running
from tests.home import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def home(home):
    return home.real


def test_export_query_audit_and_forget(home):
    git(home.path, "init", "-q", shop := home.path / "shop")
    sessions = {}
    for provider in ("claude", "codex", "hermes"):
        agent = home.agent(provider)
        sessions[provider] = session = agent.start(str(shop))
        agent.say(session, f"ask {provider} about the café", "It is the retry loop.")
        agent.run(session, f"if true; then make {provider}; fi", exit_code=2)
    claude = sessions["claude"].id

    def found(words):
        return sorted(hit["provider"] for hit in home.json("search", words))

    home.run("--once")
    assert [record["tool_status"] for record in home.records()] == ["error"] * 3
    home.run("index")
    assert sorted(session["provider"] for session in home.json("sessions")) == sorted(sessions)
    assert "ask codex" in home.run("sessions").stdout
    assert found('cafe "retry loop"') == sorted(sessions)
    assert "retry" in home.run("search", "retry").stdout
    assert "make claude" in home.run("show", claude).stdout
    output = sum(record["output"] for record in home.records("usage"))
    assert home.json("usage")["totals"]["output"] == output > 0
    assert "codex" in home.run("usage", "--by", "provider").stdout
    home.run("audit", "--repo", shop)
    assert "make" in next(shop.glob("docs/reports/*.html")).read_text()
    assert "Found no problems" in home.run("doctor").stdout
    overview = home.run("--help").stdout
    assert "Look back:\n  search " in overview and "Other commands" not in overview

    home.run("forget", "--session", claude, "--yes")
    assert found("retry") == ["codex", "hermes"]
    assert [record["provider"] for record in home.records()] == ["codex", "hermes"]


def test_the_daemon_exports_indexes_and_serves(home):
    home.configure('[index]\ninterval = "1s"\n')
    codex = home.agent("codex")
    session = codex.start()
    with running(home) as daemon:
        codex.run(session, "make quokka")
        wait_for(lambda: daemon.metric("tool_calls_total", provider="codex") == 1)
        wait_for(lambda: home.json("search", "quokka", "--no-sync"))
        assert daemon.get("/healthz") == (200, "ok\n")
        assert "codex" in daemon.get("/")[1]
        assert daemon.stop() == 0
    assert home.commands() == ["make quokka"]


def test_one_host_archives_and_another_writes_the_wiki(tmp_path):
    fleet = Fleet(tmp_path)
    laptop, server = fleet.host("laptop"), fleet.host("server")
    laptop.work("make quokka")
    for host, roles in ((laptop, ()), (server, ("--ingest",))):
        host.configure("[archive]\nmin_free_disk = 0\n")
        host.real.run("archive", "init", fleet.url, "--host", host.alias, *roles)
        host.real.run("archive", "sync")

    assert json.loads(server.real.run("wiki", "ingest", "--json").stdout)["added"] == 1
    assert "make quokka" in git(fleet.remote, "archive", "HEAD", "wiki")
