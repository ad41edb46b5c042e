"""Turning pi's calls and results into events."""

import re
from contextlib import suppress

from agentlogd_exporters.decoding import SHAPE_ERRORS, decode
from agentlogd_exporters.events import Origin, Outcome, ToolCall
from agentlogd_exporters.pi.entries import (
    ARGUMENTS,
    NESTED_CALLS,
    Arguments,
    Block,
    NestedCall,
    NestedCalls,
    StoredMessage,
)
from agentlogd_exporters.values import LARGEST_INTEGER, error_text, text

TOOLS = {
    "bash": "Bash",
    "powershell": "Bash",
    "read": "Read",
    "ls": "Read",
    "write": "Write",
    "edit": "Edit",
    "grep": "Grep",
    "find": "Grep",
    "tool_search": "ToolSearch",
    # Not built in, but these are the names that extensions and Oh My Pi use.
    "subagent": "Task",
    "task": "Task",
    "web_search": "Browser",
}

_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})\Z")


def describe(key: str, use: Block | NestedCall, origin: Origin, ts: str) -> ToolCall:
    name = text(use.name) or "unknown"
    call = ToolCall(key, origin, ts, TOOLS.get(name, name), name, text(use.id))
    if isinstance(arguments := use.arguments, Arguments):
        if call.tool == "Bash":
            call.cmd = text(arguments.command)
        elif call.tool == "Grep":
            call.query, call.search_root = text(arguments.pattern), text(arguments.path)
        else:
            call.query, call.file = text(arguments.query), text(arguments.path)
    return call


def outcome(key: str, failure: str | None, duration: object, copied: bool) -> Outcome:
    """`failure` is the output of a call that failed. Only its last words say how."""
    ended = Outcome(key, "success", copied=copied)
    if isinstance(duration, (int, float)) and 0 <= duration < LARGEST_INTEGER:
        ended.duration_ms = round(duration)
    if failure is None:
        return ended
    last_line = failure.rstrip().rpartition("\n")[2]
    if last_line.endswith("Command aborted"):
        ended.status = "cancelled"
        return ended
    ended.status, ended.error = "error", error_text(failure)
    if exited := _EXIT_CODE.search(last_line):
        ended.exit_code = int(exited[1])
    return ended


def nested_outcome(key: str, call: NestedCall, copied: bool) -> Outcome | None:
    """None for a call that was still running when the outer one ended."""
    if call.status == "cancelled":
        return Outcome(key, "cancelled", copied=copied)
    if call.status not in ("ok", "error"):
        return None
    failure = None if call.status == "ok" else text(call.error) or ""
    return outcome(key, failure, call.duration_ms, copied)


def nested_calls(result: StoredMessage) -> list[NestedCall]:
    """The calls that a tool made itself. A script's `details` fill the gaps of a capped list."""
    listed = result.nested_calls
    calls = _calls_in(listed)
    complete = isinstance(listed, NestedCalls) and listed.complete is not False
    if complete or result.tool_name != "codemode":
        return calls
    by_id = {text(call.id): call for call in calls}
    with suppress(*SHAPE_ERRORS):
        for detail in _calls_in(decode(NESTED_CALLS, result.details)):
            if not text(detail.id):
                continue
            call = by_id.setdefault(detail.id, detail)
            if call is detail:
                calls.append(call)
            if call.arguments is None:
                with suppress(*SHAPE_ERRORS):  # The text may have been cut short.
                    call.arguments = decode(ARGUMENTS, detail.args)
    return calls


def _calls_in(listed: object) -> list[NestedCall]:
    if isinstance(listed, NestedCalls) and isinstance(listed.calls, list):
        return [call for call in listed.calls if isinstance(call, NestedCall)]
    return []
