"""What a call asked for, and how it ended."""

import json
import re
from typing import Any

from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object
from agentlogd_exporters.details import Details, plain_text
from agentlogd_exporters.edits import lines_of_diff, lines_of_replacement, lines_of_write
from agentlogd_exporters.events import Origin, Outcome, Reason, ToolCall, stopped
from agentlogd_exporters.hermes.rows import BRIDGE, StoredCall
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
    patch_paths,
    server_in,
    subject_of,
    text,
)

# The tables of this reader know a tool by the name that it had up to 0.19.
FORMER_NAMES = {"todo_list": "todo", "process_manage": "process", "cronjob_manage": "cronjob"}
TOOL_OF = common_names(
    Bash="terminal process execute_code cronjob",
    Read="read_file skill_view vision_analyze",
    Write="write_file todo memory skill_manage text_to_speech",
    Edit="patch",
    Grep="search_files session_search",
    Browser="browser_navigate browser_click browser_type browser_snapshot browser_vision",
    ToolSearch="skills_list",
    Task="delegate_task",
    UserInput="clarify",
)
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
SUBJECT_ARGUMENTS = {
    "delegate_task": ("role", "goal"),
    "clarify": ("question",),
    "process": ("action", "session_id"),
    "cronjob": ("action", "name", "job_id"),
    "memory": ("action", "target"),
    "skill_manage": ("action", "name"),
    "browser_navigate": ("url",),
    "send_message": ("action", "target"),
    "computer_use": ("action",),
    "tool_describe": ("name",),
    "web_extract": (),
    BRIDGE: (),
}
# By tool: the list that adds to the subject, and what tells of an item if that is an object.
BATCH_ARGUMENT = {
    "delegate_task": ("tasks", "goal"),
    "clarify": ("questions", "question"),
    "web_extract": ("urls", "url"),
    BRIDGE: ("calls", "name"),
}
# By tool: the argument that may be a password, and is never shown.
KEYSTROKES = {"browser_type": "text", "computer_use": "text", "process": "data"}
EVERYTHING = "__all__"
SESSION_HISTORY = "__session_history__"


def describe(call: StoredCall, key: str, origin: Origin, ts: str) -> ToolCall:
    """Only named arguments are taken, so file contents and keystrokes never are."""
    name, arguments = FORMER_NAMES.get(call.name, call.name), call.arguments
    event = ToolCall(key, origin, ts, TOOL_OF.get(name, name), call.name, call.id or None)
    event.cmd = text(arguments.get("command"))
    if call.is_bridged:
        event.extra = {"via": BRIDGE}
    if name == "terminal":
        event.workdir = text(arguments.get("workdir"))
        return event
    event.query = text(arguments.get("pattern")) or text(arguments.get("query"))
    extra = _extra(name, arguments)
    event.extra = extra | (event.extra or {}) or None
    event.skill_name = text(extra.get("skill_name"))
    event.mcp_server = server_in(name)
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
    if not (event.cmd or event.file or event.query):
        event.subject = _subject(name, arguments)
    if not call.was_cut:
        _count_lines(event, name, arguments)
    return event


def _count_lines(event: ToolCall, name: str, arguments: dict[str, Any]) -> None:
    match name, arguments:
        case "write_file", {"content": str(content)}:
            event.lines_added, event.lines_removed = lines_of_write(content)
        case "patch", {"patch": str(patch)} if patch:
            event.lines_added, event.lines_removed = lines_of_diff(patch)
        case "patch", {"old_string": str(old), "new_string": str(new)}:
            event.lines_added, event.lines_removed = lines_of_replacement(old, new)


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


def _subject(name: str, arguments: dict[str, Any]) -> str | None:
    if name not in SUBJECT_ARGUMENTS:
        return None
    parts = [arguments.get(argument) for argument in SUBJECT_ARGUMENTS[name]]
    batch, field = BATCH_ARGUMENT.get(name, ("", ""))
    if isinstance(items := arguments.get(batch), list):
        values = (item.get(field) if isinstance(item, dict) else item for item in items)
        parts.append("; ".join(filter(None, map(text, values))))
    return subject_of(*parts)


def give_arguments(details: Details, event: ToolCall, call: StoredCall) -> None:
    typed = KEYSTROKES.get(FORMER_NAMES.get(call.name, call.name))
    details.arguments(event, {name: each for name, each in call.arguments.items() if name != typed})


def give_result(details: Details, key: str, content: str) -> None:
    if not details.wants(key):
        return
    result = leading_object(content) if content.startswith("{") else None
    if not result:
        details.output(key, content)
        return
    details.diff(key, result.pop("diff", None))
    result.pop("typed", None)  # The browser repeats the keystrokes.
    if "output" in result or "content" in result:
        texts = (plain_text(result.get(name)) for name in ("output", "content", "error"))
        details.output(key, "\n".join(filter(None, texts)))
    else:
        details.output(key, result)


# How a call ended. Hermes has no status column, so its result is read for it.
# A result is a JSON object, whose `output` or `content` is the program's or the file's and may say
# anything. Only a call that never reached its tool, or broke it, gets a bare sentence.

Result = dict[str, Any]

# The exit code in any other tool's result is that of something it looked at.
RUN_A_PROGRAM = ("terminal", "execute_code")
FILE_TOOLS = ("read_file", "write_file", "patch", "search_files")
# These give a list of `results`, each of which may have failed.
BATCH_TOOLS = ("delegate_task", "web_extract")
# Beside `success: true`, the keys of which one shows that the tool has done its work.
SUCCESS_KEYS: dict[str, tuple[str, ...]] = {
    "read_file": ("content", "dedup"),
    "write_file": ("bytes_written",),
    "search_files": ("total_count",),
    "todo": ("todos",),
    "web_extract": ("results",),
    "delegate_task": ("results", "delegation_id"),
    "clarify": ("user_response", "responses"),
    **dict.fromkeys(("patch", "memory", "session_search"), ()),
    **dict.fromkeys(("skill_view", "skills_list", "skill_manage"), ()),
}
KNOWN_TOOLS = frozenset((*RUN_A_PROGRAM, *SUCCESS_KEYS, BRIDGE))

# What Hermes puts in place of an exit code when nothing ran.
NO_EXIT_CODES = (None, -1)
# By exit code: how the last line of the output starts if Hermes ended the command.
ENDINGS: dict[int | None, tuple[str, Reason]] = {
    124: ("[Command timed out after", "timeout"),
    130: ("[Command interrupted", "interrupted"),
}
REASON_OF_STATUS: dict[str | None, Reason] = {
    "blocked": "blocked",
    "pending_approval": "blocked",
    "approval_required": "blocked",
    "timeout": "timeout",
    "interrupted": "interrupted",
    "cancelled": "interrupted",
}
# How an `error` of Hermes's own starts. The first that fits holds.
REFUSALS: dict[Reason, tuple[str, ...]] = {
    "declined": (
        "BLOCKED: User denied",
        "BLOCKED: Command denied by user",
        "BLOCKED: execute_code script denied by user",
        "BLOCKED: Action denied by user",
        "Edit approval denied by ACP client",
    ),
    "blocked": ("BLOCKED: ", "BLOCKED (", "BLOCKED by ", "Blocked: ", "Blocked by website policy"),
    "timeout": ("MCP call failed: TimeoutError",),
    "interrupted": ("MCP call interrupted:",),
}
PROTECTED_PATH_PREFIXES = (
    *("Access denied: ", "Write denied: ", "Delete denied: ", "Move denied: "),
    *("Refusing to write to ", "Cross-profile write blocked", "Sandbox-mirror write blocked"),
)
# What stands for the answer to a question when the user gave none.
NO_ANSWERS: dict[Reason, tuple[str, ...]] = {
    "timeout": ("The user did not provide a response within", "[user did not respond within"),
    "blocked": ("[oneshot mode: no user available", "[clarify prompt could not be delivered"),
}
SKIPPED_PREFIXES = ("[Tool execution skipped", "[Tool execution cancelled", "Skipped: ")
# Hermes makes these up for a call whose real result it never had.
PLACEHOLDER_PREFIXES = ("[Orphan recovery", "[Result from earlier", "[Result unavailable")

_TIME_OUT = re.compile(r"Error executing tool '[^']*': timed out")
_FAILURE = re.compile(r"Tool '.*' does not exist|Error executing tool|Error: Invalid JSON")
_COMPACTED_COMMAND = re.compile(r"\[terminal\] ran `.*` -> exit (-?\d{1,9})\b", re.S)
_COMPACTED_RESULT = re.compile(r"\[(?:[\w.-]+\] |Duplicate tool output|Old tool output)")
_WRAPPER = re.compile(
    r"<untrusted_tool_result\b.*?\n\n|<persisted-output>.*?\nPreview [^\n]*\n", re.S
)
_MEMBER_NAME = re.compile(r'[{,]\s*+"(\w++)":\s*+')
_LEADING_VALUE = json.JSONDecoder(strict=False)


def outcome_of(key: str, tool: str, content: str) -> Outcome | None:
    """None if the result only stands in for one. `tool` matters if it is one of KNOWN_TOOLS."""
    if not content.startswith("{"):
        content = content.lstrip()
        for _ in range(2):  # A huge result from the web is wrapped twice.
            if wrapper := _WRAPPER.match(content):
                content = content[wrapper.end() :]
        if not content.startswith("{"):
            return _outcome_of_sentence(key, tool, content)
    if (result := leading_object(content)) is not None:
        return _outcome_of_object(key, tool, result)
    # Of a huge result only the start is kept, and a command's exit code comes after its output.
    outcome = _outcome_of_object(key, tool, start := _members_before_cut(content))
    return outcome if start and not outcome.unclear else _inconclusive(key)


def leading_object(content: str) -> Result | None:
    """Hermes may add warnings and hints after the JSON."""
    if content.endswith("}") and (whole := load_object(content)):
        return whole
    try:
        return load_object(content[: _LEADING_VALUE.raw_decode(content)[1]])
    except SHAPE_ERRORS:
        return None


def _members_before_cut(content: str) -> Result:
    """The value that the cut goes through is given as the text that is left of it."""
    members: Result = {}
    position = 0
    while name := _MEMBER_NAME.match(content, position):
        try:
            position = _LEADING_VALUE.raw_decode(content, name.end())[1]
        except SHAPE_ERRORS:
            rest = content[name.end() :].partition("\n")[0]
            return members | {name[1]: rest.removeprefix('"')}
        members |= load_object(f'{{"{name[1]}": {content[name.end() : position]}}}')
    return members


def _inconclusive(key: str) -> Outcome:
    return Outcome(key, "unknown", unclear="inconclusive")


def _outcome_of_sentence(key: str, tool: str, content: str) -> Outcome | None:
    if content.startswith(PLACEHOLDER_PREFIXES):
        return None
    if content.startswith(SKIPPED_PREFIXES):
        return stopped(key, "skipped")
    if _TIME_OUT.match(content):
        return stopped(key, "timeout", error_text(content))
    if _FAILURE.match(content):
        return Outcome(key, "error", error=error_text(content))
    if tool == "terminal" and (note := _COMPACTED_COMMAND.match(content)):
        return Outcome(key, "error" if int(note[1]) else "success", int(note[1]))
    if tool in KNOWN_TOOLS and not _COMPACTED_RESULT.match(content):
        return Outcome(key, "unknown", unclear="unrecognized")
    return _inconclusive(key)


def _outcome_of_object(key: str, tool: str, result: Result) -> Outcome:
    outcome = (_program_outcome if tool in RUN_A_PROGRAM else _tool_outcome)(key, tool, result)
    duration = result.get("duration_seconds")
    if duration is not None and isinstance(duration, int | float) and 0 <= duration < 1e9:
        outcome.duration_ms = round(duration * 1000)
    return outcome


def _program_outcome(key: str, tool: str, result: Result) -> Outcome:
    exit_code, status = integer(result.get("exit_code")), text(result.get("status"))
    failed = exit_code or result.get("error") or result.get("success") is False
    if failed or status in REASON_OF_STATUS or status in ("error", "disabled"):
        error, output = _error_of(result), text(result.get("output")) or ""
        reason = REASON_OF_STATUS.get(status)
        # A script's `error` is its stderr, so the words count only if nothing ran.
        if exit_code in NO_EXIT_CODES and not output:
            reason = _refusal(result, error) or reason
        elif tool == "terminal" and exit_code in ENDINGS:
            mark, ending = ENDINGS[exit_code]
            # A backend's own time-out comes as an `error`, without the bracket.
            last_line = output.rstrip().rpartition("\n")[2] or f"[{error}"
            reason = ending if last_line.startswith(mark) else reason
        outcome = _failure(key, reason, error or output)
        outcome.exit_code = exit_code
        return outcome
    if exit_code == 0 if tool == "terminal" else status == "success":
        return Outcome(key, "success", exit_code, background="session_id" in result)
    return Outcome(key, "unknown", exit_code, unclear="unrecognized")


def _tool_outcome(key: str, tool: str, result: Result) -> Outcome:
    """Every tool reports a failure in `error`. A bare `status` may be that of a job or a task."""
    status = text(result.get("status"))
    if result.get("error") or result.get("success") is False or status == "error":
        error = _error_of(result)
        if tool in FILE_TOOLS and error.startswith(PROTECTED_PATH_PREFIXES):
            return _failure(key, "blocked", error)
        reason = _refusal(result, error) or REASON_OF_STATUS.get(status)
        return _failure(key, reason, error or text(result.get("output")))
    says_success = result.get("success") is True
    if status in ("cancelled", "interrupted") and not says_success:
        return stopped(key, "interrupted")
    if tool == BRIDGE:  # Several calls in one, of which any may have failed.
        return _inconclusive(key)
    if tool in SUCCESS_KEYS:
        if reason := REASON_OF_STATUS.get(status):
            return stopped(key, reason)
        if not (says_success or any(name in result for name in SUCCESS_KEYS[tool])):
            return Outcome(key, "unknown", unclear="unrecognized")
    return _outcome_of_finished_tool(key, tool, result)


def _outcome_of_finished_tool(key: str, tool: str, result: Result) -> Outcome:
    """A success, unless the tool has only passed on that its work was not done."""
    outcome = Outcome(key, "success")
    if tool in BATCH_TOOLS:
        outcome.background = result.get("status") == "dispatched"
        parts = result.get("results")
        failures = [_failure_of_part(key, part) for part in parts] if type(parts) is list else []
        return (failures and all(failures) and failures[0]) or outcome
    if tool in ("memory", "skill_manage") and result.get("staged") is True:
        return _failure(key, "blocked", text(result.get("message")))  # It awaits approval.
    if tool == "clarify":
        answer = text(result.get("user_response")) or ""
        if reason := _reason_by_start(answer, NO_ANSWERS):
            return _failure(key, reason, answer)
        return outcome if answers_in(result) else _inconclusive(key)
    if tool == "patch" and (diff := text(result.get("diff"))):
        outcome.lines_added, outcome.lines_removed = lines_of_diff(diff)
    return outcome


def _failure_of_part(key: str, stored: object) -> Outcome | None:
    """A batch has failed as its first part did, unless one of them has not."""
    part = load_object(stored)
    status, error = text(part.get("status")), _error_of(part)
    if not (error or status in REASON_OF_STATUS or status in ("failed", "error")):
        return None
    return _failure(key, REASON_OF_STATUS.get(status) or _refusal(part, error), error)


def _failure(key: str, reason: Reason | None, error: str | None) -> Outcome:
    error = error_text(error)
    return stopped(key, reason, error) if reason else Outcome(key, "error", error=error)


def _error_of(result: Result) -> str:
    error = result.get("error")
    return text(error.get("message") if isinstance(error, dict) else error) or ""


def _refusal(result: Result, error: str) -> Reason | None:
    return "blocked" if "guardrail" in result else _reason_by_start(error, REFUSALS)


def _reason_by_start(words: str, starts: dict[Reason, tuple[str, ...]]) -> Reason | None:
    return next((reason for reason in starts if words.startswith(starts[reason])), None)


def answers_in(result: Result) -> list[str]:
    """What the user answered to `clarify`. Later releases ask several questions at once."""
    responses = result.get("responses")
    answers: list[object] = []
    for response in responses if isinstance(responses, list) else [result]:
        answer = load_object(response).get("user_response")
        answers += answer if isinstance(answer, list) else [answer]
    return [a for a in map(text, answers) if a and not _reason_by_start(a, NO_ANSWERS)]
