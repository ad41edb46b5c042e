"""What Copilot's calls were about, and how they ended.

`success` says only that the tool returned. A command that failed has it too.
"""

import re
from contextlib import suppress
from typing import Any

from agentlogd_exporters.copilot.records import Data, Result
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.details import Details
from agentlogd_exporters.edits import lines_of_diff, lines_of_replacements, lines_of_write
from agentlogd_exporters.events import Origin, Outcome, ToolCall, stopped
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
    patch_paths,
    subject_of,
    text,
)

COMMAND_TOOLS = ("bash", "powershell")
# These go back to a command that was started earlier, and give its exit code once it has one.
POLLING_TOOLS = ("read_bash", "write_bash", "read_powershell", "write_powershell")
# Keystrokes may be a password, and a terminal echoes them, so these give no details.
TYPING_TOOLS = ("write_bash", "write_powershell")
TOOLS = common_names(
    Bash=" ".join(COMMAND_TOOLS + POLLING_TOOLS)
    + " stop_bash list_bash stop_powershell list_powershell",
    Read="view",
    Write="create update_todo",
    Edit="edit apply_patch str_replace_editor",
    Grep="grep rg glob",
    Task="task",
    UserInput="ask_user",
    Browser="web_fetch web_search",
)
ANSWERED = ("User responded:", "User selected:")
UNANSWERED = ("User cancelled", "User declined", "User skipped")
REJECTED = "The user rejected this tool call"

# These two are for a command's last line.
_EXITED = re.compile(r"<[^<>]*exit code (-?[0-9]{1,10})>")
_NOT_STARTED = re.compile(r"<shellId: \S+ failed to start |<detached command [^<>]* failed>")
# It is looked for only where there is no exit code, so a command that ended cannot have printed it.
_RUNNING = re.compile(r"^<command (?:started in|with (?:shellId|id): )", re.MULTILINE)


def describe(key: str, data: Data, origin: Origin, ts: str) -> ToolCall:
    name = text(data.tool_name) or "unknown"
    call = ToolCall(key, origin, ts, TOOLS.get(name, name), name, text(data.tool_call_id))
    call.parent_call_id = text(data.parent_tool_call_id)
    call.mcp_server = text(data.mcp_server_name)
    arguments = load_object(data.arguments)
    if name == "str_replace_editor":  # One tool for all three, in the first releases.
        call.tool = TOOLS.get(text(arguments.get("command")) or "", "Edit")
    match call.tool:
        case "Bash" if name in COMMAND_TOOLS:
            call.cmd = text(arguments.get("command"))
        case "Edit" if name == "apply_patch":
            patch = text(arguments.get("input") or arguments.get("patch") or data.arguments) or ""
            call.set_files(patch_paths(patch))
            call.lines_added, call.lines_removed = lines_of_diff(patch)
        case "Read" | "Write" | "Edit":
            call.file = text(arguments.get("path"))
            _count_lines(call, arguments)
        case "Grep":
            call.query = text(arguments.get("pattern"))
            places = arguments.get("paths") or arguments.get("path")
            places = places if isinstance(places, list) else [places]
            call.search_root = ", ".join(filter(None, map(text, places))) or None
        case "Browser":
            call.query = text(arguments.get("query") or arguments.get("url"))
        case "Task":
            task = arguments.get("description") or arguments.get("prompt")
            call.subject = subject_of(arguments.get("agent_type"), task)
            call.background = arguments.get("mode") == "background"
        case "UserInput":
            call.subject = text(arguments.get("message") or arguments.get("question"))
        case "skill":
            call.skill_name = text(arguments.get("skill"))
        case "report_intent":
            call.subject = text(arguments.get("intent"))
        case "sql" | "session_store_sql":
            call.subject = text(arguments.get("description"))
    return call


def _count_lines(call: ToolCall, arguments: dict[str, Any]) -> None:
    if isinstance(content := arguments.get("file_text"), str):
        call.lines_added, call.lines_removed = lines_of_write(content)
    elif "old_str" in arguments or "new_str" in arguments:
        pair = arguments.get("old_str", ""), arguments.get("new_str", "")
        call.lines_added, call.lines_removed = lines_of_replacements([pair]) or (None, None)


def outcome(key: str, name: str, data: Data, was_declined: bool) -> Outcome:
    if data.success is False:
        return _failure(key, data, was_declined)
    if data.success is not True:
        return Outcome(key, "unknown", unclear="unrecognized")
    if name in COMMAND_TOOLS or name in POLLING_TOOLS:
        return _command_outcome(key, name, data)
    if name == "ask_user" and _output(data).startswith(UNANSWERED):
        return stopped(key, "declined")
    return Outcome(key, "success")


def give_result(details: Details, key: str, name: str, data: Data) -> None:
    if details.wants(key) and name not in TYPING_TOOLS:
        error = load_object(data.error).get("message") or data.error
        details.output(key, _output(data) or error)
        if TOOLS.get(name) in ("Edit", "Write") and isinstance(data.result, Result):
            shown = text(loads(data.result.detailed_content)) or ""
            # The first releases have one tool for reading too, and show a file as a diff.
            if shown.lstrip().startswith("diff --git ") and any(lines_of_diff(shown)):
                details.diff(key, shown)


def answer_in(data: Data) -> str:
    """What the user chose or typed, from the result of a question."""
    output = _output(data)
    return output.partition(":")[2].strip() if output.startswith(ANSWERED) else ""


def _failure(key: str, data: Data, was_declined: bool) -> Outcome:
    error = load_object(data.error)
    code, message = error.get("code"), error_text(error.get("message") or data.error)
    if code == "interrupted":  # Added on resuming after a kill, which may have been a crash.
        return Outcome(key, "cancelled")
    if code == "rejected":
        return stopped(key, "declined")
    if code == "denied":
        was_declined |= (message or "").startswith(REJECTED)
        return stopped(key, "declined" if was_declined else "blocked", message)
    if code == "timeout":
        return stopped(key, "timeout", message)
    # The shell's own guards report a plain failure.
    properties = load_object(load_object(data.tool_telemetry).get("properties"))
    if (text(properties.get("shell_error_category")) or "").endswith("_blocked"):
        return stopped(key, "blocked", message)
    return Outcome(key, "error", error=message)


def _command_outcome(key: str, name: str, data: Data) -> Outcome:
    code = integer(load_object(data.shell_execution).get("exitCode"))
    if code == 0:
        return Outcome(key, "success", 0)
    output = _output(data).rstrip()
    printed, _, last_line = output.rpartition("\n")
    if exited := _EXITED.fullmatch(last_line):
        code, output = code or int(exited[1]), printed
    if code == 0:
        return Outcome(key, "success", 0)
    if code or _NOT_STARTED.match(last_line):
        return Outcome(key, "error", code, error=error_text(output))
    if name in POLLING_TOOLS or _RUNNING.search(output):
        return Outcome(key, "success", background=True)
    return Outcome(key, "unknown", unclear="unrecognized" if output else "inconclusive")


def _output(data: Data) -> str:
    with suppress(*SHAPE_ERRORS):
        if isinstance(data.result, Result):
            return text(loads(data.result.content)) or ""
    return ""
