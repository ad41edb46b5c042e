import shutil
from contextlib import nullcontext

import pytest

from agentlogd.core.config import load_config
from agentlogd.history import (
    ArchivedFile,
    Tokens,
    Transcripts,
    drop_host,
    index_other_host,
    indexed_hosts,
)
from agentlogd_exporters import load_agent
from tests.history.asking import catch_up, chat, conversation, found, sessions, spend, traces, usage
from tests.home import Home, let_clock_tick
from tests.in_process import InProcessHome


@pytest.fixture
def server(home, tmp_path):
    home.configure('host = "laptop"')
    other = InProcessHome(Home(tmp_path / "other"))
    other.configure('host = "tower"')
    return other


def index_server(server, provider):
    """Returns the names that the index asked for."""
    server.run("--once")
    root = server.path / load_agent(provider).default_roots[0]
    files = [
        ArchivedFile(str(path.relative_to(root)), str(hash(path.read_bytes())))
        for path in root.rglob("*")
        if path.is_file()
    ]
    asked = []

    def materialise(names):
        asked.extend(names)
        return nullcontext(root)

    transcripts = [Transcripts(provider, files, materialise)]
    index_other_host(load_config(), "tower", server.output, transcripts)
    return asked


def test_only_what_has_changed_on_another_host_is_materialised(server):
    agent = server.agent("claude")
    session = chat(agent, "walrus", commands=["ls"])
    chat(agent, "narwhal")
    let_clock_tick()
    assert len(index_server(server, "claude")) == 2
    assert index_server(server, "claude") == []
    agent.say(session, "manatee", "yes")
    assert index_server(server, "claude") == [f"projects/-work-demo/{session.id}.jsonl"]
    assert found("manatee", host="tower") == [session.id]


def test_a_running_total_on_two_hosts_counts_as_the_larger(home, server):
    agent = server.agent("hermes")
    session = chat(agent, "walrus")
    spend(agent, session, 10)
    shutil.copytree(server.path / ".hermes", home.path / ".hermes")
    catch_up()
    agent.run(session, "ls")
    spend(agent, session, 5)
    index_server(server, "hermes")
    assert usage() == {"tower": Tokens(input=15)}
    assert usage(host="laptop") == {"laptop": Tokens(input=10)}


def test_a_session_that_was_continued_on_another_host_counts_once(home, server):
    agent = server.agent("claude")
    session = chat(agent, "walrus", commands=["first"])
    shutil.copytree(server.path / ".claude", home.path / ".claude")
    catch_up()
    agent.run(session, "second")
    index_server(server, "claude")
    [listed] = sessions()
    assert (listed.calls, len(conversation(session.id)), found("walrus")) == (2, 4, [session.id])
    assert usage("provider") == usage("provider", host="tower") == {"claude": listed.tokens}
    assert 0 < usage(host="laptop")["laptop"].total < listed.tokens.total


def test_a_dropped_host_leaves_no_trace(home, server):
    kept = chat(home.agent("pi"), "narwhal")
    session = chat(server.agent("claude"), "zebrafish", commands=["feed guppy"], cwd="/work/tank")
    catch_up()
    index_server(server, "claude")
    assert indexed_hosts() == ["tower"] and traces(home.data, "zebrafish")
    drop_host("tower")
    assert not traces(home.data, "zebrafish", "guppy", "/work/tank", session.id, "tower")
    assert found("narwhal") == [kept.id]


def test_a_forgotten_host_is_not_indexed_again(home, server):
    chat(server.agent("claude"), "zebrafish", commands=["feed guppy"])
    index_server(server, "claude")
    home.run("forget", "--host", "tower", "--yes")
    index_server(server, "claude")
    assert sessions() == [] and not traces(home.data, "zebrafish", "guppy")
