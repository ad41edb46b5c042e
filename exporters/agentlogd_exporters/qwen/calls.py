"""What Qwen's calls were about, and how they ended.

A call's end is stored twice: in a telemetry event at once, and in a result when the other calls of
its response have ended too. A sub-agent's results have no status, so there the words must tell.
"""

import re
from typing import Any, cast

from msgspec import Struct

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.edits import (
    LineCounts,
    lines_of_diff_stat,
    lines_of_replacements,
    lines_of_write,
)
from agentlogd_exporters.events import Origin, Outcome, Reason, ToolCall, stopped
from agentlogd_exporters.qwen.records import CallResult, Display
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
    objects,
    questions_in,
    server_in,
    subject_of,
    text,
)

SHELL = "run_shell_command"
QUESTION = "ask_user_question"
TOOLS = common_names(
    Bash=f"{SHELL} monitor",
    Read="read_file read_many_files list_directory",
    Write="write_file todo_write",
    Edit="edit replace notebook_edit",
    Grep="grep_search search_file_content glob",
    Browser="web_fetch web_search",
    ToolSearch="tool_search",
    Task="agent task",
    UserInput=QUESTION,
)
PATH_ARGUMENTS = ("file_path", "absolute_path", "notebook_path", "path")
REASON_OF_ERROR_TYPE: dict[object, Reason] = {
    "execution_denied": "blocked",
    "path_not_in_workspace": "blocked",
    "execution_timeout": "timeout",
}
CANCELLED = ("[Operation Cancelled]", "Tool call cancelled")
ANSWERED = "User has provided the following answers:"
BACKGROUND = ("Background shell started", "Background command started", 'Foreground command "')
# Qwen carries out a simple `sed -i` itself, so that there is no exit code.
SED_EDIT = ("sed edit applied to ", "sed edit made no changes to ")
SHORTENED = ("Tool output was too large", "<persisted-output>")

# In these three, each group is named after a reason, and matches how a whole text begins.
_CANCELLED = re.compile(
    r"(?:\[Operation Cancelled\] Reason: )?(?:"
    r'(?P<declined>User did not allow tool call|Tool "[^"]*" was canceled by the user)'
    r"|(?P<skipped>Tool call cancelled (?:before execution|while in queue|by user\.))"
    r"|(?P<interrupted>Tool call cancelled by user abort|The tool had already completed"
    r"|User (?:intentionally )?cancelled))"
)
_FAILED = re.compile(
    r'(?P<blocked>This "[^"]*" invocation was denied by |Qwen Code requires permission to use '
    r'|Tool "[^"]*" (?:is denied|is blocked by|requires permission, but)|Blocked: '
    r"|Tool (?:execution )?blocked by |Tool invocation denied by |Command substitution using "
    r"|Command '.*' is blocked by configuration|(?:File path|Path) must be within one of the )"
    r"|(?P<timeout>(?:Command|Tool execution) timed out)"
    r"|(?P<skipped>Skipped because (?:a permission request|loop detection)"
    r"|Tool call skipped because )"
)
_STOPPED_COMMAND = re.compile(
    r"(?P<timeout>Command (?:timed out after|was automatically cancelled))"
    r"|(?P<skipped>Command was cancelled by user before it could start)"
    r"|(?P<interrupted>Command was cancelled by user)"
)
_OUTPUT_HEADING = re.compile(r"^Directory: .*\nOutput: ", re.MULTILINE)
_EXIT = re.compile(r"\nExit Code: (?:(-?[0-9]{1,10})|\(none\))(?:\nSignal: ([1-9A-Z]\w*))?")


class Ending(Struct, gc=False):
    """What an event or a result says of how a call ended."""

    status: object
    error: str | None
    error_type: object
    execution_status: object
    decision: object = None
    output: str | None = None  # Only a result has these two.
    display: Display | None = None


def unwrapped(use: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name and the arguments of the tool that is meant."""
    name, arguments = text(use.get("name")) or "unknown", load_object(use.get("args"))
    if name == "tool_call" and (inner := text(arguments.get("name"))):  # A deferred tool's wrapper.
        return inner, load_object(arguments.get("arguments"))
    return name, arguments


def describe(key: str, use: dict[str, Any], origin: Origin, ts: str) -> ToolCall:
    name, arguments = unwrapped(use)
    call = ToolCall(key, origin, ts, TOOLS.get(name, name), name, text(use.get("id")))
    call.mcp_server = server_in(name)
    match call.tool:
        case "Bash":
            call.cmd = text(arguments.get("command"))
            call.workdir = text(arguments.get("directory"))
            call.background = name == "monitor" or arguments.get("is_background") is True
        case "Write" if isinstance(todos := arguments.get("todos"), list):
            call.todo_count = len(todos)
        case "Read" if isinstance(paths := arguments.get("paths"), list):
            call.set_files(list(filter(text, paths)))
        case "Read" | "Write" | "Edit" | "zoom_image":
            call.file = next(filter(text, map(arguments.get, PATH_ARGUMENTS)), None)
            call.lines_added, call.lines_removed = _lines_changed(arguments) or (None, None)
        case "Grep":
            call.query = text(arguments.get("pattern"))
            call.search_root = text(arguments.get("path"))
        case "Browser" | "ToolSearch":
            call.query = text(arguments.get("query") or arguments.get("url"))
        case "Task":
            task = arguments.get("description") or arguments.get("prompt")
            call.subject = subject_of(arguments.get("subagent_type"), task)
            call.background = arguments.get("run_in_background") is True
        case "UserInput":
            call.subject = questions_in(arguments.get("questions"))
        case "skill":
            call.skill_name = text(arguments.get("skill"))
    return call


def _lines_changed(arguments: dict[str, Any]) -> LineCounts | None:
    if isinstance(content := arguments.get("content"), str):
        return lines_of_write(content)
    return lines_of_replacements([(arguments.get("old_string"), arguments.get("new_string"))])


def outcome_of_event(key: str, event: dict[str, Any]) -> Outcome:
    ending = Ending(
        event.get("status"),
        text(event.get("error")),
        text(event.get("error_type")),
        event.get("execution_status"),
        event.get("decision"),
    )
    outcome = _outcome(key, text(event.get("function_name")), ending)
    if counted := lines_of_diff_stat(event.get("metadata")):
        outcome.lines_added, outcome.lines_removed = counted
    return outcome


def outcome_of_result(key: str, name: str, response: dict[str, Any], result: CallResult) -> Outcome:
    error, output = response.get("error"), text(response.get("output")) or ""
    display = result.result_display if isinstance(result.result_display, Display) else Display()
    status = result.status or "success"
    if error is not None and status == "success":
        status = "cancelled" if str(error).startswith(CANCELLED) else "error"
    facts = (text(error), text(result.error_type), result.execution_status)
    outcome = _outcome(key, name, Ending(status, *facts, output=output, display=display))
    if counted := lines_of_diff_stat(display.diff_stat):
        outcome.lines_added, outcome.lines_removed = counted
    return outcome


def answers_in(response: dict[str, Any], result: CallResult) -> str:
    """What the user chose or typed for a question."""
    display = result.result_display
    if isinstance(display, Display) and (answers := objects(display.answers)):
        return "\n".join(filter(None, (text(each.get("answer")) for each in answers)))
    output = text(response.get("output")) or ""
    return output.removeprefix(ANSWERED).strip() if output.startswith(ANSWERED) else ""


def _outcome(key: str, name: str | None, ending: Ending) -> Outcome:
    if ending.status == "cancelled":
        return Outcome(key, "cancelled", reason=_why_cancelled(ending))
    if ending.status == "error":
        return _failure(key, name, ending)
    if ending.status != "success":
        return Outcome(key, "unknown", unclear="unrecognized")
    output, display = ending.output, ending.display
    if output is None or display is None:
        return Outcome(key, "success")
    if name == SHELL:
        return _command_outcome(key, output, display)
    if name == QUESTION and output.startswith("User declined to answer"):
        return stopped(key, "declined")
    if TOOLS.get(name or "") == "Task":
        return _subagent_outcome(key, output, display)
    return Outcome(key, "success")


def _reason(pattern: re.Pattern[str], words: str | None) -> Reason | None:
    found = pattern.match(words or "")
    return cast(Reason, found.lastgroup) if found else None


def _why_cancelled(ending: Ending) -> Reason | None:
    if ending.decision == "reject":
        return "declined"
    if ending.execution_status == "cancelled":
        return "interrupted"
    # An editor's event for a call that the user refused has neither a decision nor words.
    is_unrun = ending.execution_status == "not_started" and (ending.decision or ending.error)
    return _reason(_CANCELLED, ending.error) or ("skipped" if is_unrun else None)


def _failure(key: str, name: str | None, ending: Ending) -> Outcome:
    words = ending.error or ending.output or ""
    if reason := _reason(_FAILED, words) or REASON_OF_ERROR_TYPE.get(ending.error_type):
        return stopped(key, reason, error_text(words))
    if name == SHELL and (exited := _last_exit(words)):
        return _failed_command(key, words, exited)
    return Outcome(key, "error", error=error_text(words))


def _subagent_outcome(key: str, output: str, display: Display) -> Outcome:
    if display.status == "cancelled":
        return stopped(key, "interrupted")
    if display.status == "failed":
        reason: Reason | None = "timeout" if display.terminate_reason == "TIMEOUT" else None
        return Outcome(key, "error", error=error_text(output), reason=reason)
    was_launched = output.startswith("Background agent launched")
    return Outcome(
        key, "success", background=was_launched or display.execution_mode == "background"
    )


def _command_outcome(key: str, output: str, display: Display) -> Outcome:
    """`grep` or `diff` exiting 1 is stored as a success, and in old releases so is any command."""
    if reason := _reason(_STOPPED_COMMAND, output):
        return stopped(key, reason, error_text(output))
    if output.startswith(BACKGROUND):
        return Outcome(key, "success", background=True)
    code, exited = integer(display.exit_code), _last_exit(output)
    if code is None and exited:
        if exited[2]:
            return _failed_command(key, output, exited)
        code = int(exited[1]) if exited[1] else None
    if code:
        return Outcome(key, "error", code, error=error_text(_printed(output, exited)))
    if code == 0 or output.startswith(SED_EDIT):
        return Outcome(key, "success", code)
    is_known = exited or output.startswith(SHORTENED)
    return Outcome(key, "unknown", unclear="inconclusive" if is_known else "unrecognized")


def _last_exit(output: str) -> re.Match[str] | None:
    """The command and its output stand above Qwen's own line, and may hold the same words."""
    return _EXIT.match(output, max(output.rfind("\nExit Code: "), 0))


def _failed_command(key: str, output: str, exited: re.Match[str]) -> Outcome:
    code, signal = exited.groups()
    printed = _printed(output, exited) + (f"\nSignal: {signal}" if signal else "")
    # A terminal reports 0 beside a signal.
    return Outcome(key, "error", int(code or 0) or None, error=error_text(printed))


def _printed(output: str, exited: re.Match[str] | None) -> str:
    """Without the lines that Qwen puts around it."""
    heading = _OUTPUT_HEADING.search(output)
    printed = output[heading.end() if heading else 0 : exited.start() if exited else None]
    return printed.removesuffix("\nError: (none)").removeprefix("(empty)")
