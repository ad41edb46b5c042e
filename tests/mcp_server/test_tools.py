"""The MCP server, driven by the SDK's own client."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from agentlogd.core.config import load_config
from agentlogd.core.processes import start_ticks
from agentlogd.history import catch_up
from agentlogd.mcp import make_server
from agentlogd.mcp.replies import MAX_REPLY_BYTES
from tests.home import PROGRAM, snapshot


def call(server, tool, **arguments):
    async def run():
        async with Client(server) as client:
            return await client.call_tool(tool, arguments)

    return asyncio.run(run())


@pytest.fixture
def server():
    return make_server(load_config, lambda: catch_up(load_config()))


@pytest.fixture
def ask(server):
    def ask(tool, **arguments):
        result = call(server, tool, **arguments)
        [block] = result.content
        assert not result.is_error, block.text
        assert len(block.text.encode()) <= MAX_REPLY_BYTES
        reply = json.loads(block.text)
        assert set(reply) <= {"notice", "quoted", "next_offset"}
        return reply["quoted"]["results"], reply.get("next_offset")

    return ask


@pytest.fixture
def past(home):
    claude = home.agent("claude")
    claude.say(session := claude.start("/work/shop"), "The build breaks", "Pin the linker.")
    claude.run(session, "make", exit_code=2, output="undefined symbol: frobnicate")
    return claude, session


def test_an_agent_finds_how_it_fixed_an_error_before(ask, past):
    [hit], _ = ask("search", query="undefined symbol")
    assert (hit["session_id"], hit["repo"]) == (past[1].id, "shop")
    steps, _ = ask("show", session_id=hit["session_id"], around=hit["step"], context=1)
    assert [step.get("text") or step["cmd"] for step in steps] == ["Pin the linker.", "make"]
    assert [each["exit_code"] for each in ask("calls", failed=True)[0]] == [2]
    assert [(each["key"], each["failures"]) for each in ask("calls", by="command")[0]] == [
        ("make", 1)
    ]
    assert ask("usage", by="repo")[0][0]["input"] == 20
    assert ask("sessions", project="blog") == ([], None)


@pytest.mark.parametrize("text", ["word ", "漢字", '"\\', "\x1b\u202e"])
def test_pages_are_bounded_and_lose_no_step(ask, past, text):
    claude, session = past
    for _ in range(10):
        claude.say(session, "a" + text * 9000, "b" + text * 9000)
    numbers, offset = [], 0
    while offset is not None:
        steps, offset = ask("show", session_id=session.id, offset=offset, limit=100)
        assert all(step.get("text", "").isprintable() for step in steps)
        numbers += [step["number"] for step in steps]
    assert numbers == [*range(1, 24)]
    [whole], _ = ask("show", session_id=session.id, around=23, context=0)
    assert len(whole["text"]) > 5 * len(steps[-1]["text"]) or len(steps) == 1


def test_lists_are_paged(ask, past):
    claude, older = past
    claude.say(newer := claude.start("/work/blog"), "The build again", "Yes.")
    assert [
        (rows[0]["session_id"], more)
        for rows, more in (ask("sessions", limit=1, offset=n) for n in (0, 1))
    ] == [(newer.id, 1), (older.id, None)]


def test_the_asking_session_is_left_out_of_lists(home, ask, past):
    asking = past[1]
    assert ask("search", query="linker", exclude_session=asking.id[:8])[0] == []
    (home.path / ".claude/sessions").mkdir()
    stated = {"pid": os.getppid(), "procStart": start_ticks(os.getppid()), "sessionId": asking.id}
    (home.path / ".claude/sessions/1.json").write_text(json.dumps(stated))
    assert ask("search", query="linker")[0] == ask("sessions")[0] == ask("calls")[0] == []
    assert ask("search", query="linker", exclude_session="")[0]
    assert ask("show", session_id=asking.id)[0]


def test_an_exclusion_holds_from_the_next_call(home, server, ask, past):
    assert ask("sessions")[0]
    home.configure('exclude_projects = ["/work/shop"]')
    assert ask("sessions")[0] == ask("calls")[0] == ask("usage")[0] == []
    assert call(server, "show", session_id=past[1].id).is_error


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("show", {"session_id": "nope"}, "no session's id begins"),
        ("sessions", {"since": "soon"}, "is not a date"),
        ("sessions", {"provider": "eliza"}, "Choose from"),
        ("sessions", {"limit": 10**9}, "limit"),
    ],
)
def test_a_bad_question_is_an_error_that_says_what_to_do(server, tool, arguments, advice):
    result = call(server, tool, **arguments)
    assert result.is_error and advice in result.content[0].text


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [False, True])
def test_the_program_serves_on_stdio_even_on_a_read_only_home(home, past, require, read_only):
    words = [PROGRAM, "mcp"]
    if read_only:
        require("unshare")
        script = 'mount --bind ~ ~ && mount -o remount,bind,ro ~ && exec "$@"'
        prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        can_mount = subprocess.run([*prefix, "true"], env=home.env).returncode == 0
        require(met=can_mount, reason="no mount namespaces")
        words[:0] = prefix
        home.run("index")
    before = snapshot(home.path)

    async def converse():
        program = StdioServerParameters(command=words[0], args=words[1:], env=home.env)
        async with Client(program) as client:
            return await client.list_tools(), await client.call_tool("search", {"query": "linker"})

    listed, result = asyncio.run(converse())
    assert [tool.name for tool in listed.tools] == ["search", "sessions", "show", "calls", "usage"]
    assert all(tool.annotations.read_only_hint for tool in listed.tools)
    assert past[1].id in result.content[0].text
    assert (snapshot(home.path) == before) == read_only


@pytest.mark.slow
def test_a_scrape_does_not_import_the_history_nor_the_command_the_sdk(home):
    script = """
import sys
from agentlogd.core.config import load_config
from agentlogd.runtime import daemon, metrics
metrics.Collector(load_config()).exposition()
assert "agentlogd.history" not in sys.modules
import agentlogd.cli.commands.mcp
assert "mcp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env=home.env, check=True)
