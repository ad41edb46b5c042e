"""A call's diff, output and arguments, read from the agent's files when they are asked for."""

import json
import shutil

import pytest

from agentlogd import api
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.events import Detail, Kind
from tests.agents import every_style
from tests.agents.base import append, iso
from tests.history.asking import catch_up
from tests.home import snapshot
from tests.marks import slow_but_first
from tests.readers.reading import EVERYTHING, FIXTURES, read_root

TOKEN = "ghp_" + "a1B2" * 9
KEY_LINES = ["MIIEowIBAAKCAQEA" + letter * 48 for letter in "xyz"]
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])


def details(session):
    """Of each call, in order."""
    steps = api.show(session.id, subagents=True).steps
    return [*api.details_of_calls(session.id, [step.number for step in steps]).values()]


def texts(found):
    return {part.kind: part.text for part in found.parts}


def claude_call(home, name, arguments, content="ok", **result):
    """The details of a session's only call."""
    agent = home.agent("claude")
    session = agent.start()
    use = {"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": "toolu_1", "content": content}
    for role, block in (("assistant", use), ("user", answer)):
        line = {"type": role, "sessionId": session.id, "timestamp": iso(agent.tick())}
        line |= {"cwd": session.cwd, "message": {"content": [block]}, "toolUseResult": result}
        append(session.path, json.dumps(line).encode() + b"\n")
    catch_up()
    (found,) = details(session)
    return found


@pytest.mark.parametrize(("provider", "style"), slow_but_first(every_style(), 3))
def test_each_call_gets_its_own_output_also_once_it_was_moved_and_the_log_deleted(
    home, provider, style
):
    agent = home.agent(provider, style)
    other, session = agent.start(), agent.start()
    agent.run(other, "make", output="of another")
    agent.say(session, "build it", "Building.")
    agent.run(session, "make", output=f"first {TOKEN}")
    agent.run(session, "make check", 2, output="second")
    catch_up()
    expected = ["first [REDACTED:github_token]", "second"]

    for change in (
        lambda: None,
        lambda: agent.rewrite(session),
        lambda: shutil.rmtree(home.output),
    ):
        change()
        found = details(session)
        assert [each.source for each in found] == ["agent", "agent"]
        if style not in agent.resultless_styles:
            assert [texts(each)["output"].split("\n")[0] for each in found] == expected
        assert [api.call_details(session.id, each.number) for each in found] == found


@pytest.mark.parametrize("provider", PROVIDERS)
def test_details_are_given_only_when_asked_for_and_change_no_other_event(home, provider):
    shutil.copytree(FIXTURES / provider, home.path, dirs_exist_ok=True)
    root = home.path / load_agent(provider).default_roots[0]
    plain, detailed = (read_root(provider, root, kinds=k) for k in (EVERYTHING, ~Kind(0)))

    assert detailed.of(Detail)
    assert [event for event in detailed.events if not isinstance(event, Detail)] == plain.events
    assert detailed.skipped == plain.skipped


@pytest.mark.parametrize(
    ("name", "arguments", "hunks"),
    [
        ("Write", {"content": "a\nb\n"}, "@@\n+a\n+b"),
        ("Edit", {"old_string": "a\nb", "new_string": "a\nc"}, "@@\n a\n-b\n+c"),
        ("MultiEdit", {"edits": [{"old_string": "a", "new_string": ""}] * 2}, "@@\n-a\n@@\n-a"),
        ("Write", {"content": f"a\n{KEY}\nb"}, "@@\n+a\n+[REDACTED:private_key]\n+b"),
    ],
)
def test_an_edit_is_a_diff_and_its_arguments_are_not_repeated(home, name, arguments, hunks):
    found = claude_call(home, name, {"file_path": "/a.py"} | arguments)
    assert texts(found) == {"diff": f"--- /a.py\n+++ /a.py\n{hunks}", "output": "ok"}


def test_the_agents_own_diff_replaces_that_of_the_arguments(home):
    patch = {"oldStart": 7, "oldLines": 2, "newStart": 7, "newLines": 2}
    patch["lines"] = [" before", "-a", "+b"]
    arguments = {"file_path": "/a.py", "old_string": "a", "new_string": "b"}
    found = claude_call(home, "Edit", arguments, filePath="/a.py", structuredPatch=[patch])
    assert texts(found)["diff"] == "--- /a.py\n+++ /a.py\n@@ -7,2 +7,2 @@\n before\n-a\n+b"


def test_a_changed_line_inside_a_key_is_redacted(home):
    arguments = {"old_string": KEY, "new_string": KEY.replace("yyy", "www")}
    assert "MIIE" not in texts(claude_call(home, "Edit", {"file_path": "/k"} | arguments))["diff"]


def test_arguments_are_those_that_the_record_lacks(home):
    arguments = {"command": "ls", "env": {"password": "tr0ub4dor&3x"}, "timeout": 5}
    shown = texts(claude_call(home, "Bash", arguments))["arguments"]
    assert shown.startswith("env:\n  password: [REDACTED:") and shown.endswith("]\ntimeout: 5")


@pytest.mark.parametrize(
    ("content", "text", "note"),
    [
        ([{"type": "image", "source": {"data": "AAAA"}}], "[image]", None),
        ("url(data:image/png;base64,AAAA)", "url(data:image/png;base64,[encoded data])", None),
        ("\x7fELF\0\0\1\ufffd", "", "Binary data is not shown."),
        (f"\x1b[31m{TOKEN[:9]}\x1b[0m{TOKEN[9:]}", "[REDACTED:github_token]", None),
        ("a\n" * 500, "a\n" * 200 + "…" + "\na" * 200, "Left out in the middle: 100 lines."),
    ],
    ids=["image", "inline", "binary", "colour", "long"],
)
def test_what_an_output_leaves_out(home, content, text, note):
    found = claude_call(home, "Bash", {"command": "ls"}, content)
    assert found.parts == [api.DetailPart("output", text, note)]


def test_a_secret_that_a_cut_would_go_through_is_redacted_first(home):
    found = claude_call(home, "Bash", {}, ". " * 4990 + TOKEN + " ." * 20_000)
    (part,) = found.parts
    assert "ghp_" not in part.text and len(part.text) < 20_010 and "characters" in part.note


def test_keystrokes_and_their_echo_are_never_shown(home):
    agent = home.agent("codex")
    session = agent.start()
    typed = json.dumps({"session_id": 7, "chars": "swordfish\n"})
    for payload in (
        {"type": "function_call", "name": "write_stdin", "arguments": typed},
        {
            "type": "function_call_output",
            "output": "Process exited with code 0\nOutput:\nswordfish",
        },
    ):
        payload["call_id"] = "call_Zq7Lm2Xv9Rt4Zq7Lm2Xv9Rt4"
        line = {"timestamp": iso(agent.tick()), "type": "response_item", "payload": payload}
        append(session.path, json.dumps(line).encode() + b"\n")
    catch_up()
    assert [*map(texts, details(session))] == [{"arguments": "session_id: 7"}]


@pytest.fixture
def worked(home):
    agent = home.agent("claude")
    session = agent.start("/work/acme")
    agent.say(session, "build it", "Building.")
    agent.run(session, "make", output="ACME-1234 and plum-pudding")
    catch_up()
    return session


def test_new_patterns_and_forgotten_secrets_apply(home, worked):
    home.configure('redact_patterns = ["ACME-[0-9]+"]')
    home.run("forget", "--secret", "--yes", stdin="plum-pudding\n")
    assert texts(*details(worked))["output"] == "[REDACTED:custom] and [REDACTED:forgotten]"


@pytest.mark.parametrize("way", ["excluded", "forgotten"])
def test_a_session_that_is_out_has_no_details(home, worked, way):
    if way == "excluded":
        home.configure('exclude_projects = ["/work/acme"]')
    else:
        home.run("forget", "--session", worked.id, "--yes")
    with pytest.raises(api.AgentlogdError, match="no session's id"):
        api.call_details(worked.id, 3)


def test_a_call_that_is_still_open_has_them_too(home):
    agent = home.agent("codex")
    session = agent.start()
    call = agent.begin(session, "make")
    catch_up()
    agent.finish(call, output="built")
    assert texts(*details(session))["output"] == "built"


def test_a_message_has_no_details(worked):
    with pytest.raises(api.AgentlogdError, match="step 1 of this session is not a call"):
        api.call_details(worked.id, 1)


def test_show_prints_them_stores_nothing_and_says_when_the_source_is_gone(home, worked):
    assert "plum" not in home.run("show", worked.id).stdout
    assert "Output:\n\n```text\nACME-1234" in home.run("show", worked.id, "--details").stdout
    (found,) = home.json("show", worked.id, "--details")["details"]
    assert (found["number"], found["source"]) == (3, "agent")
    stored = snapshot(home.data) | snapshot(home.state)
    assert not any(b"plum" in data for data in stored.values())

    worked.path.unlink()
    assert "The source is gone" in home.run("show", worked.id, "--details").stdout
