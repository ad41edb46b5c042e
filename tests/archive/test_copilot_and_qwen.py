"""What the archive takes from two agents that keep their keys beside their sessions."""

import shutil

import pytest

from tests.archive.fleet import every_object, write
from tests.marks import slow_but_first
from tests.readers.reading import FIXTURES

PRIVATE_FILES = {
    "copilot": [
        *("config.json", "settings.json", "providers.json", "mcp-config.json", "logs/a.log"),
        *("mcp-oauth-config/a.tokens.json", "mcp-secrets/a.json", "session-store.db"),
        *("session-state/s/session.db", "session-state/s/rewind-file-snapshots/plan.md"),
    ],
    "qwen": [
        *("oauth_creds.json", "mcp-oauth-tokens.json", "settings.json", ".env", "tmp/a/b.jsonl"),
        *("extensions/a/.env", "channels/a.json", "projects/-work-demo/chats/oauth_creds.json"),
    ],
}


@pytest.mark.parametrize("provider", slow_but_first(PRIVATE_FILES))
def test_a_restored_home_exports_the_same_and_no_key_was_archived(fleet, laptop, provider):
    def log(home):
        records = home.records() + home.records("usage")
        local = dict.fromkeys(["host", "native_session_file"])
        return {record["id"]: record | local for record in records}

    shutil.copytree(FIXTURES / provider, laptop.path, dirs_exist_ok=True)
    for name in PRIVATE_FILES[provider]:
        # No rule of redaction would know this for a token.
        write(laptop.path / f".{provider}" / name, '{"x": "planted words"}\n')
    laptop.run("--once")
    laptop.sync()

    assert "planted" not in every_object(fleet.remote)
    restored = laptop.restored("laptop")
    restored.run("--once")
    assert len(log(laptop)) > 50
    assert log(restored) == log(laptop)


@pytest.mark.slow
@pytest.mark.parametrize("provider", PRIVATE_FILES)
def test_work_in_an_excluded_folder_does_not_come_out_through_a_move_or_fork(
    fleet, laptop, provider
):
    laptop.set('exclude_projects = ["/work/client"]')
    agent = laptop.simulator(provider)
    session = laptop.work("echo hush", provider, cwd="/work/client")
    agent.move(session, "/work/demo")
    agent.run(session, "echo moved")
    agent.run(fork := agent.fork(session), "echo forked")
    if provider == "copilot":
        agent.rename(fork, "hush (fork)", by_user=False)
        call = {"toolCallId": "a", "toolName": "bash", "arguments": {"command": "echo delegated"}}
        agent.write(fork, "tool.execution_start", agent="child", **call)
    else:
        title = {"customTitle": "hush"}
        agent.write(fork, "system", subtype="custom_title", systemPayload=title)
        call = {
            "function_name": "run_shell_command",
            "function_args": {"command": "echo delegated"},
        }
        agent.report(fork, "tool_call", agent="managed-child", status="success", **call)
    laptop.run("--once", "--settle-after", "0")
    laptop.sync()

    assert laptop.commands() == ["echo delegated", "echo forked"]
    assert "hush" not in laptop.run("sessions").stdout
    assert laptop.json("search", "hush", code=None) == []
    assert "hush" not in every_object(fleet.remote)
