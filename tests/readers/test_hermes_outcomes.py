"""How Hermes's results are read, each beside what only looks like it."""

import pytest

from agentlogd_exporters.events import ToolCall
from tests.agents.hermes import Simulator, request, response, result
from tests.readers.reading import read_root

DENIED = "BLOCKED: User denied this."
TIMED_OUT = "[Command timed out after 2s]"
SKIPPED = "[Tool execution skipped, as asked]"
PREVIEW = "<persisted-output>\nToo large.\n\nPreview (9):\n{}\n...\n</persisted-output>"
UNTRUSTED = '<untrusted_tool_result a="b">\nNote\n\n{}\n</untrusted_tool_result>'


def ran(exit_code, output=""):
    return {"output": output, "exit_code": exit_code, "error": None}


def refused(error, status="blocked"):
    return {"output": "", "exit_code": -1, "error": error, "status": status}


def parts(*statuses):
    return {"results": [{"status": status} for status in statuses]}


RESULTS = {
    "success": [
        *(("terminal", ran(0, words)) for words in (DENIED, TIMED_OUT, SKIPPED, '{"error": "x"}')),
        ("terminal", "[terminal] ran `ls` -> exit 0, 1 lines output"),
        ("execute_code", {"status": "success", "output": DENIED}),
        ("execute_code", PREVIEW.format('{"status": "success", "output": "cut')),
        ("process", {"status": "exited", "exit_code": 1}),
        ("process", {"status": "timeout", "output": ""}),
        ("read_file", {"status": "unchanged", "dedup": True}),
        ("read_file", PREVIEW.format('{"content": "cut')),
        ("write_file", {"bytes_written": 0}),
        ("todo_list", {"todos": []}),
        ("kanban_block", {"ok": True, "status": "blocked"}),
        ("mcp__a__b", UNTRUSTED.format(f'{{"result": "{DENIED}"}}')),
        ("delegate_task", parts("failed", "completed")),
        ("web_extract", {"results": [{"error": "404"}, {"error": None}]}),
        ("clarify", {"question": "Which?", "user_response": "blue"}),
    ],
    "success background": [
        ("terminal", ran(0) | {"session_id": "proc_1", "pid": 7}),
        ("delegate_task", {"status": "dispatched", "delegation_id": "d"}),
    ],
    "error": [
        *(("terminal", ran(1, words)) for words in (DENIED, TIMED_OUT, "[Command interrupted]")),
        ("terminal", ran(124, f"{TIMED_OUT}\nmore")),
        ("terminal", ran(130)),
        ("terminal", ran(-9)),
        ("terminal", {"error": "Not in this repository"}),
        ("terminal", refused("No backend", "disabled")),
        ("terminal", "[terminal] ran `ls` -> exit 2, 1 lines output"),
        ("execute_code", {"status": "error", "output": DENIED, "error": DENIED}),
        ("patch", {"success": False}),
        ("patch", "Error executing tool 'patch': it timed out"),
        ("fly", "Tool 'fly' does not exist."),
        ("mcp__a__b", {"error": "Access denied: no token"}),
        ("mcp__a__b", PREVIEW.format('{"error": "cut')),
        ("delegate_task", parts("failed", "error")),
        ("web_extract", {"results": [{"error": "404"}]}),
    ],
    "error blocked": [
        ("terminal", refused("Bad workdir")),
        ("terminal", refused("BLOCKED: Command timed out without user response.")),
        ("terminal", refused("", "pending_approval")),
        ("terminal", {"error": "Looping", "guardrail": {}}),
        ("execute_code", {"status": "error", "error": "BLOCKED (hardline): no"}),
        ("write_file", {"error": "Write denied: '/etc/x' is protected"}),
        ("browser_navigate", {"success": False, "error": "Blocked: private address"}),
        ("memory", {"success": True, "staged": True}),
        ("clarify", {"user_response": "[oneshot mode: no user available.]"}),
    ],
    "error timeout": [
        ("terminal", ran(124, f"begun\n{TIMED_OUT}")),
        ("terminal", ran(124) | {"error": "Command timed out after 2 seconds"}),
        ("execute_code", {"status": "timeout", "output": "late", "exit_code": -15}),
        ("web_search", "Error executing tool 'web_search': timed out after 9s"),
        ("mcp__a__b", {"error": "MCP call failed: TimeoutError: late"}),
        ("delegate_task", parts("timeout")),
        ("clarify", {"user_response": "[user did not respond within 5m]"}),
    ],
    "cancelled declined": [
        ("terminal", refused(DENIED)),
        ("terminal", refused("BLOCKED: Command denied by user.")),
        ("execute_code", {"error": "BLOCKED: execute_code script denied by user."}),
        ("write_file", {"error": "BLOCKED: Action denied by user."}),
        ("patch", {"error": "Edit approval denied by ACP client; no change."}),
    ],
    "cancelled interrupted": [
        ("terminal", ran(130, "begun\n[Command interrupted]")),
        ("execute_code", {"status": "interrupted", "output": "begun", "exit_code": -1}),
        ("read_file", {"status": "cancelled", "error": "Stopped"}),
        ("process", {"status": "interrupted"}),
        ("mcp__a__b", {"error": "MCP call interrupted: new message"}),
        ("delegate_task", parts("interrupted")),
    ],
    "cancelled skipped": [
        ("terminal", SKIPPED),
        ("mcp__a__b", UNTRUSTED.format("[Tool execution cancelled, as asked]")),
        ("patch", "Skipped: another call was invalid."),
    ],
    "unknown unrecognized": [
        ("terminal", "Vetoed"),
        ("terminal", {"output": "ok"}),
        ("execute_code", {"status": "queued"}),
        ("patch", {"diff": ""}),
        ("write_file", ""),
    ],
    "unknown inconclusive": [
        ("terminal", PREVIEW.format('{"output": "cut')),
        ("terminal", "[Duplicate tool output, see below]"),
        ("patch", "[patch] replace in a (300 chars result)"),
        ("vision_analyze", "A cat."),
        ("clarify", {"user_response": ""}),
    ],
    "pending": [("terminal", "[Orphan recovery: unknown]"), ("patch", "[Result unavailable]")],
}


def calls_with(home, results):
    hermes = Simulator(home, "json")
    rows = []
    for number, (name, content) in enumerate(results):
        rows += [response(request(str(number), name)), result(str(number), content)]
    hermes.add(hermes.start(), *rows)
    return read_root("hermes", hermes.root).of(ToolCall)


@pytest.mark.parametrize("verdict", RESULTS)
def test_the_outcome_is_read_from_the_result(tmp_path, verdict):
    for case, call in zip(RESULTS[verdict], calls_with(tmp_path, RESULTS[verdict]), strict=True):
        found = call.status, call.reason, call.unclear, call.background and "background"
        assert " ".join(filter(None, found)) == verdict, case


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("terminal", '{"output": "no", "exit_code": 2}\n\n[Tool loop warning: {x}', "no"),
        ("terminal", '{"output": "\\ud83d", "exit_code": 1}', "\ufffd"),
        ("terminal", ran(1, "frame\n" * 200 + "KeyError"), "frame\n" * 200 + "KeyError"),
        ("terminal", refused("BLOCKED: by a rule"), "BLOCKED: by a rule"),
        ("terminal", refused(DENIED), None),
        ("web_search", UNTRUSTED.format('{"error": {"message": "x"}}'), "x"),
    ],
    ids=range(6),
)
def test_the_error_is_the_cause_without_its_frame(tmp_path, name, content, error):
    assert [call.error for call in calls_with(tmp_path, [(name, content)])] == [error]
