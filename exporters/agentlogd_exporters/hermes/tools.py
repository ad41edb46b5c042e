"""What a call asked for, and how it ended. Hermes has no status column: results are read for it."""

import json
import re
from typing import Any

from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object
from agentlogd_exporters.events import Origin, Outcome, Status, ToolCall
from agentlogd_exporters.hermes.rows import StoredCall
from agentlogd_exporters.values import error_text, integer, patch_paths, text

_NATIVE_NAMES = {
    "Bash": "terminal process execute_code cronjob",
    "Read": "read_file skill_view vision_analyze",
    "Write": "write_file todo memory skill_manage text_to_speech",
    "Edit": "patch",
    "Grep": "search_files session_search",
    "Browser": "browser_navigate browser_click browser_type browser_snapshot browser_vision",
    "ToolSearch": "skills_list",
    "Task": "delegate_task",
    "UserInput": "clarify",
}
TOOL_OF = {name: tool for tool, names in _NATIVE_NAMES.items() for name in names.split()}
# By tool: the record's key, and the argument that fills it.
EXTRA_KEYS = {
    "skill_view": {"skill_name": "name"},
    "skill_manage": {"skill_name": "name", "skill_action": "action"},
    "skills_list": {"skill_category": "category"},
    "session_search": {"search_query": "query", "role_filter": "role_filter", "limit": "limit"},
    "memory": {"memory_action": "action", "memory_target": "target"},
}
FILE_ARGUMENT = {
    "skill_view": "name",
    "skills_list": "category",
    "vision_analyze": "image_url",
    "text_to_speech": "output_path",
}
EVERYTHING = "__all__"
SESSION_HISTORY = "__session_history__"

# The exit code in any other tool's result is that of something it looked at.
RUN_A_PROGRAM = ("terminal", "execute_code")
INTERRUPTED_EXIT_CODE = 130
REFUSED = ("blocked", "disabled", "pending_approval", "approval_required", "timeout")
CANCELLED_PREFIXES = ("[Tool execution skipped", "[Tool execution cancelled", "Skipped: ")
# Hermes makes these up for a call whose real result it never had.
PLACEHOLDER_PREFIXES = ("[Orphan recovery", "[Result from earlier conversation")

_FAILURE = re.compile(
    r"Tool '.*' does not exist|Error executing tool|Error: Invalid JSON"
    r'|\{"success": false|\{"error": "[^"]'  # All that a preview may show of a failure.
)
_COMPACTED_COMMAND = re.compile(r"\[terminal\] ran `.*` -> exit (-?\d{1,9})\b", re.S)
_WRAPPER = re.compile(
    r"<untrusted_tool_result\b.*?\n\n|<persisted-output>.*?\nPreview [^\n]*\n", re.S
)
_LEADING_VALUE = json.JSONDecoder(strict=False)


def describe(call: StoredCall, key: str, origin: Origin, ts: str) -> ToolCall:
    """Only named arguments are taken, so file contents and keystrokes never are."""
    name, arguments = call.name, call.arguments
    event = ToolCall(key, origin, ts, TOOL_OF.get(name, name), name, call.id or None)
    event.cmd = text(arguments.get("command"))
    if name == "terminal":
        event.workdir = text(arguments.get("workdir"))
        return event
    event.query = text(arguments.get("pattern")) or text(arguments.get("query"))
    event.extra = _extra(name, arguments) or None
    path = text(arguments.get(FILE_ARGUMENT.get(name, "path")))
    match name:
        case "search_files":
            event.search_root = path
        case "session_search":
            event.file = SESSION_HISTORY
        case "skills_list":
            event.file = path or EVERYTHING
        case "patch" if paths := patch_paths(text(arguments.get("patch")) or ""):
            event.file = path or paths[0]
            event.files = paths if len(paths) > 1 else None
        case "todo" if isinstance(todos := arguments.get("todos"), list):
            event.todo_count = len(todos)
        case _ if path and not path.startswith("data:"):
            event.file = path
    return event


def _extra(name: str, arguments: dict[str, Any]) -> dict[str, str | int]:
    extra: dict[str, str | int] = {}
    for key, argument in EXTRA_KEYS.get(name, {}).items():
        value = arguments.get(argument)
        if (found := text(value) or integer(value)) is not None:
            extra[key] = found
        elif key in ("skill_category", "search_query"):
            extra[key] = EVERYTHING
    if name == "delegate_task":
        tasks = arguments.get("tasks")
        extra["task_count"] = len(tasks) if isinstance(tasks, list) and tasks else 1
    return extra


def outcome_of(key: str, name: str, content: str) -> Outcome | None:
    """How a call ended, going by its result. None if the result only stands in for one."""
    content = content.lstrip()
    for _ in range(2):  # A huge result from the web is wrapped twice.
        if wrapper := _WRAPPER.match(content):
            content = content[wrapper.end() :]
    if result := _leading_object(content):
        return _structured_outcome(key, name, result)
    if content.startswith(PLACEHOLDER_PREFIXES):
        return None
    if content.startswith(CANCELLED_PREFIXES):
        return Outcome(key, "cancelled")
    if _FAILURE.match(content):
        return Outcome(key, "error", error=error_text(content))
    if name == "terminal" and (note := _COMPACTED_COMMAND.match(content)):
        return Outcome(key, "error" if int(note[1]) else "success", int(note[1]))
    return Outcome(key, "success")


def _leading_object(content: str) -> dict[str, Any]:
    """Hermes may add warnings and hints after the JSON."""
    if not content.startswith("{"):
        return {}
    if content.endswith("}") and (whole := load_object(content)):
        return whole
    try:
        return load_object(content[: _LEADING_VALUE.raw_decode(content)[1]])
    except SHAPE_ERRORS:
        return {}


def _structured_outcome(key: str, name: str, result: dict[str, Any]) -> Outcome:
    exit_code = integer(result.get("exit_code")) if name in RUN_A_PROGRAM else None
    outcome = Outcome(key, _status(name, result, exit_code), exit_code)
    if outcome.status == "error":
        error = result.get("error")
        error = error.get("message") if isinstance(error, dict) else error
        outcome.error = error_text(error) or error_text(result.get("output"))
    duration = result.get("duration_seconds")
    if isinstance(duration, int | float) and 0 <= duration < 1e9:
        outcome.duration_ms = round(duration * 1000)
    return outcome


def _status(name: str, result: dict[str, Any], exit_code: int | None) -> Status:
    status = result.get("status")
    if status in ("cancelled", "interrupted"):
        return "cancelled"
    output = text(result.get("output")) or ""
    if exit_code == INTERRUPTED_EXIT_CODE and "[Command interrupted" in output:
        return "cancelled"
    failed = result.get("error") or result.get("success") is False or status == "error"
    refused = name in RUN_A_PROGRAM and status in REFUSED
    return "error" if exit_code or failed or refused else "success"
