from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.daemon import running
from tests.fleet import servers
from tests.fleet.warehouse import Warehouse
from tests.home import Home, wait_for

pytestmark = pytest.mark.slow

SETTINGS = "index.enabled = false\ndoctor.enabled = false"


def test_three_daemons_ship_to_two_shards(tmp_path, require):
    require(met=servers.DEBIAN_SERVER, reason="needs Debian's clickhouse-server")
    with ExitStack() as stack:
        shards = servers.shards(tmp_path / "shards")
        for shard in shards:
            stack.callback(shard.kill)
        homes = [Home(tmp_path / name) for name in ("codex", "claude", "gemini")]
        printed = homes[0].run("fleet", "init", "--print", "--cluster", "pair").stdout
        servers.create_on_shards([shard.wait_until_up() for shard in shards], printed)
        daemons, sessions = [], []
        for number, home in enumerate(homes):
            # Each enters the cluster where it likes, and loses its first acknowledgement.
            relay = stack.enter_context(servers.Relay(shards[number % 2]))
            relay.faults.append("drop")
            (warehouse := Warehouse(shards[0], relay)).join(home, home.path.name, SETTINGS)
            agent = home.agent(home.path.name)
            sessions.append((agent, agent.start()))
            daemons.append(stack.enter_context(running(home)))

        for wave in (1, 2):
            for agent, session in sessions:
                for number in range(10):
                    agent.run(session, f"echo {wave} {number}")
            wait_for(lambda count=30 * wave: len(warehouse.commands()) >= count, 90)
        wait_for(lambda: warehouse.differences(*homes) == [], 90)

        assert warehouse.tokens() and len(warehouse.commands()) == 60
        assert all(shard.sql("SELECT key FROM agentlogd.calls_v1_local") for shard in shards)
        wait_for(lambda: len(warehouse.rows("hosts")) == 3)
        assert {row["state"] for row in warehouse.rows("hosts")} == {"ok"}
        wait_for(lambda: daemons[0].metric("ship_backlog_records", destination="warehouse") == 0)


def test_a_real_collector_accepts_the_logs_and_the_metrics(home, tmp_path, require):
    require(met=find_spec("rotel"), reason="needs the extra `servers`")
    agent = home.agent("claude")
    agent.run(agent.start(), "ls")
    with servers.collector(tmp_path / "collector") as collector:
        home.configure(f"ship.otel = {{kind = 'otlp', url = '{collector.url}'}}")
        assert home.run("ship").stderr == ""
        wanted = [record["id"] for kind in ("session", "usage") for record in home.records(kind)]
        wanted += ["agentlogd_sync_staleness_seconds", "gen_ai.tool.name"]
        wait_for(lambda: all(word in collector.log.read_text() for word in wanted))
