"""What a Gemini tool call was about, and how it ended."""

import re

from msgspec import Raw

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.edits import (
    LineCounts,
    lines_of_diff_stat,
    lines_of_replacement,
    lines_of_write,
)
from agentlogd_exporters.events import STATUS_OF_REASON, Reason, ToolCall, Unclear
from agentlogd_exporters.gemini.records import Arguments, StoredCall, text_of, value_of
from agentlogd_exporters.values import (
    common_names,
    count,
    error_text,
    questions_in,
    subject_of,
    text,
    timestamp,
)

TOOLS = common_names(
    Bash="run_shell_command",
    Read="read_file read_many_files list_directory",
    Write="write_file write_todos save_memory",
    Edit="replace",
    Grep="grep_search search_file_content glob",
    Browser="google_web_search web_fetch",
    ToolSearch="codebase_investigator cli_help",
    Task="generalist invoke_agent",
)
EDITING_TOOLS = ("write_file", "replace")

_MCP_DISPLAY_NAME = re.compile(r"[^(]* \((.+) MCP Server\)")
_MCP_NAME = re.compile(r"mcp_([^_]+)_.")


def fill_in(event: ToolCall, call: StoredCall) -> None:
    """Raises one of SHAPE_ERRORS if the output is damaged."""
    if call.args:
        _describe(event, call.args)
    if call.name not in TOOLS:
        # The display name is exact. The tool's own name does not show where the server's ends.
        displayed = _MCP_DISPLAY_NAME.fullmatch(text_of(call.display_name))
        named = displayed or _MCP_NAME.match(event.native_tool)
        event.mcp_server = named[1] if named else None
    _conclude(event, call)
    if call.name in EDITING_TOOLS and event.status == "success":
        event.lines_added, event.lines_removed = _lines_changed(call)


def _describe(event: ToolCall, args: Arguments) -> None:
    """Fill in the command, path, query or subject. Other tools' arguments may mean anything."""
    match event.tool:
        case "Bash":
            event.cmd = text(args.command)
            event.workdir = text(args.dir_path or args.directory)
        case "Read" if event.native_tool == "read_many_files":
            listed = args.paths or args.include
            event.set_files(list(filter(text, listed)) if isinstance(listed, list) else [])
        case "Write" if isinstance(args.todos, list):
            event.todo_count = len(args.todos)
        case "Read" | "Write" | "Edit":
            event.file = text(args.file_path or args.absolute_path or args.dir_path or args.path)
        case "Grep":
            event.query = text(args.pattern)
            event.search_root = text(args.dir_path or args.path)
        case "Browser":
            event.query = text(args.query or args.prompt)
        case "ToolSearch":
            event.query = text(args.objective or args.question)
        case "Task":
            kind = event.native_tool if args.request else args.agent_name
            event.subject = subject_of(kind, args.request or args.prompt)
        case "activate_skill":
            event.skill_name = text(args.name)
        case "update_topic":
            event.subject = text(args.title)
        case "ask_user":
            event.subject = questions_in(args.questions)


def _lines_changed(call: StoredCall) -> LineCounts | tuple[None, None]:
    """Gemini's own count, or for versions that store none, what the arguments give."""
    if counted := lines_of_diff_stat(load_object(call.result_display).get("diffStat")):
        return counted
    args = call.args or Arguments()
    if isinstance(content := value_of(args.content), str):
        return lines_of_write(content)
    old, new = value_of(args.old_string), value_of(args.new_string)
    if not (isinstance(old, str) and isinstance(new, str)):
        return None, None
    added, removed = lines_of_replacement(old, new)
    times = count(args.expected_replacements) or 1
    return count(added * times), count(removed * times)


# How a Gemini tool call ended.
# The stored `success` says only that the tool returned. A command that failed or timed out has it
# too, and so does a plan that was turned down: the words around the output tell them apart.

OPEN_STATUSES = frozenset({None, "validating", "scheduled", "awaiting_approval", "executing"})

# How an `error` begins when a hook, a policy or the workspace's boundary refused the call.
_BLOCKED = re.compile(
    r"Tool execution (?:blocked:|denied by policy)"
    r'|Tool execution for "[^"]*" (?:denied by policy|requires user confirmation)'
    r"|Agent execution stopped by hook"
    r"|Path not in workspace"
    r"|File path .* is ignored by "
    r"|All requested URLs were skipped: \[Blocked Host\]"
    # The words of older versions.
    r"|(?:File path|Path) must be within one of the workspace directories"
    r"|Command substitution using |Command '.*' is blocked by configuration"
    r"|Command\(s\) not in the allowed commands list|Shell tool is globally disabled"
)

# How the `error` of a cancelled call begins, where that alone gives the reason.
CANCELLED = "[Operation Cancelled] "
DECLINED = ("Reason: User denied execution", "Reason: User did not allow tool call")
NEVER_STARTED = "Reason: Tool call cancelled by user"
WAS_RUNNING = ("User cancelled tool execution", "Reason: User cancelled tool execution")

# By tool, how the output of a `success` begins if it was none. No reason means a plain failure.
FALSE_SUCCESSES: dict[str, dict[str, Reason | None]] = {
    "run_shell_command": {
        "Command injection detected": "blocked",
        "Command was automatically cancelled": "timeout",
        "Command was cancelled by user before it could start": "skipped",
        "Command was cancelled by user": "interrupted",
    },
    "ask_user": {"User dismissed ask_user dialog": "declined"},
    "enter_plan_mode": {"User cancelled entering Plan Mode": "declined"},
    "exit_plan_mode": {
        "User cancelled the plan approval": "declined",
        "Plan rejected.": "declined",
    },
    "google_web_search": {"Web search was cancelled": "interrupted"},
    "grep_search": {"Error during grep search operation:": None},
    "search_file_content": {"Error during grep search operation:": None},
}
SUBAGENT_TOOLS = ("Task", "ToolSearch")
SUBAGENT_STOPS: dict[str, Reason] = {"TIMEOUT": "timeout", "ABORTED": "interrupted"}
_SUBAGENT_END = re.compile(
    r"(?:Subagent '[^']*'|Browser agent) (?:failed\.|finished\.\nTermination Reason: (\w+))"
)

BACKGROUND = ("Command moved to background", "Command is running in background")
SHELL_HEADINGS = ("Output: ", "Command: ")
# What stands ahead of an output that Gemini has shortened. The trailer is kept.
SHORTENED = ("Output too large.", "Tool output was too large", "<tool_output_masked>")
TRAILER_END = "\nProcess Group PGID: "
TRAILER_LINES = 4
QUIET_END_BYTES = 64

# The lines above TRAILER_END. From 0.33 each is there only if it has something to say.
_TRAILER = re.compile(
    r"(?=\n)(?:\nError: \(none\))?(?:\nExit Code: (?P<code>-?[0-9]{1,10}|\(none\)))?"
    r"(?:\nSignal: (?P<signal>[0-9A-Z]+|\(none\)))?(?:\nBackground PIDs: .*[0-9)])?\Z"
)
# A success, still as JSON text: the heading, and TRAILER_END after a character that none of those
# lines can end in. Most commands end like this, and their output need not be decoded at all.
_QUIET_START = re.compile(rb'"(?:<untrusted_context>\\n)?Output: ')
_QUIET_END = re.compile(
    rb'\\n(?<=[^0-9A-Z)\\]\\n)Process Group PGID: [0-9]+(?:\\n</untrusted_context>)?"\Z'
)


def _conclude(event: ToolCall, call: StoredCall) -> None:
    """Fill in the outcome. A result beside an open status was made up on resuming."""
    if call.status in OPEN_STATUSES:
        return
    event.ended_at = timestamp(call.timestamp)
    if call.status == "success":
        event.status = "success"
        if event.tool == "Bash":
            _check_command(event, call.response().output)
        elif event.native_tool in FALSE_SUCCESSES:
            _check_opening(event, text_of(call.response().output))
        # Before 0.39, the user's own sub-agents were tools under their own names too.
        elif event.tool in SUBAGENT_TOOLS or not (event.native_tool in TOOLS or event.mcp_server):
            output = text_of(call.response().output)
            # A remote agent's answer has no frame, and its stored status stands.
            if (end := _SUBAGENT_END.match(output)) and end[1] != "GOAL":
                _fail(event, SUBAGENT_STOPS.get(end[1]), output)
    elif call.status == "error":
        event.status = "error"
        error = _error(call)
        _fail(event, "blocked" if _BLOCKED.match(error) else None, error)
    elif call.status == "cancelled":
        event.status = "cancelled"
    else:
        _doubt(event, "unrecognized")


def _fail(event: ToolCall, reason: Reason | None, output: str) -> None:
    event.status, event.reason = STATUS_OF_REASON[reason] if reason else "error", reason
    if event.status == "error":
        event.error = error_text(output)


def _doubt(event: ToolCall, unclear: Unclear) -> None:
    event.status, event.unclear = "unknown", unclear


def _error(call: StoredCall) -> str:
    response = call.response()
    error = value_of(response.error) or value_of(response.output)
    return text(error.get("message") if isinstance(error, dict) else error) or ""


def explain_cancelled(batch: list[tuple[ToolCall, StoredCall]]) -> None:
    """Give the cancelled calls of one reply their reasons.

    Esc gives a running call and a queued one the same words, so their order has to tell. Calls run
    side by side unless they ask to wait, which leaves some without a reason.
    """
    texts = [_error(call).removeprefix(CANCELLED) for _, call in batch]
    declined_at = next((n for n, words in enumerate(texts) if words.startswith(DECLINED)), None)
    for n, ((event, call), words) in enumerate(zip(batch, texts, strict=True)):
        if words.startswith(DECLINED):
            event.reason = "declined"
        elif words.startswith(NEVER_STARTED):
            event.reason = "skipped"
        elif words.startswith(WAS_RUNNING):
            event.reason = "interrupted"
        elif declined_at is not None:
            event.reason = "skipped" if n > declined_at else None
        elif n == 0:
            event.reason = "interrupted"
        elif call.args and call.args.wait_for_previous is True:
            event.reason = "skipped"


def _check_opening(event: ToolCall, output: str) -> bool:
    """Whether the output begins as one of the tool's false successes."""
    for opening, reason in FALSE_SUCCESSES[event.native_tool].items():
        if output.startswith(opening):
            _fail(event, reason, output)
            return True
    return False


def _check_command(event: ToolCall, raw: Raw) -> None:
    if _QUIET_END.search(raw, len(raw) - QUIET_END_BYTES) and _QUIET_START.match(raw):
        event.exit_code = 0
        return
    event.status = "unknown"  # It stays so if the output is missing or cannot be decoded.
    if not raw:
        return
    output = text_of(raw)
    if shortened := output.startswith(SHORTENED):
        output = output.partition("\n")[2]
    if output.endswith("</hook_context>"):  # A hook adds that after the tags around the output.
        output = output.rpartition("\n\n<hook_context>")[0] or output
    output = output.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    if output.startswith(BACKGROUND):
        event.status, event.background = "success", True
    elif not _check_opening(event, output):
        _check_trailer(event, output, shortened)


def _check_trailer(event: ToolCall, output: str, shortened: bool) -> None:
    has_heading = output.startswith(SHELL_HEADINGS)
    end = output.rfind(TRAILER_END)
    if not (is_closed := end >= 0):
        if not has_heading:
            _doubt(event, "inconclusive" if shortened else "unrecognized")
            return
        end = len(output)  # The last line is left out if there was no process id.
    start = end
    for _ in range(TRAILER_LINES):
        start = max(output.rfind("\n", 0, start), 0)
    trailer = _TRAILER.search(output, start, end)
    code, signal = trailer.group("code", "signal") if trailer else (None, None)
    above = output[: trailer.start() if trailer else end]
    if code not in (None, "(none)"):
        event.exit_code = int(code)
    if signal not in (None, "0", "(none)"):
        event.exit_code = event.exit_code or None  # A terminal reports 0 beside a signal.
        _fail(event, None, f"{_printed(above)}\nSignal: {signal}")
    elif event.exit_code:
        _fail(event, None, _printed(above))
    elif code == "(none)":
        _doubt(event, "inconclusive")
    elif code or has_heading or shortened:
        event.status, event.exit_code = "success", 0 if code or is_closed else None
    else:
        _doubt(event, "unrecognized")


def _printed(output: str) -> str:
    """What the command printed, without the heading that Gemini puts before it."""
    _, label, printed = f"\n{output}".partition("\nOutput: ")
    return (printed if label else output).removeprefix("(empty)")
