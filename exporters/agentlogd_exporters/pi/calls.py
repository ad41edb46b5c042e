"""What pi's calls were about, and how they ended."""

import re
from contextlib import suppress
from typing import cast

from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, load_object, loads
from agentlogd_exporters.edits import (
    LineCounts,
    lines_of_diff,
    lines_of_replacements,
    lines_of_write,
)
from agentlogd_exporters.events import Origin, Outcome, Reason, ToolCall, stopped
from agentlogd_exporters.pi.entries import (
    ARGUMENTS,
    NESTED_CALLS,
    Arguments,
    Block,
    NestedCall,
    NestedCalls,
    StoredMessage,
)
from agentlogd_exporters.values import (
    LARGEST_INTEGER,
    common_names,
    error_text,
    objects,
    questions_in,
    subject_of,
    text,
)

TOOLS = common_names(
    Bash="bash powershell",
    Read="read ls",
    Write="write",
    Edit="edit",
    Grep="grep find",
    ToolSearch="tool_search",
    # Not built in, but these are the names that extensions and Oh My Pi use.
    Task="subagent task",
    Browser="web_search",
)
QUESTION_TOOLS = ("ask", "question", "questionnaire")
# The tools whose `details` add to a success: an edit's diff, or that work was only started.
DETAILED_TOOLS = ("Edit", "Bash", "Task")
ABORTED = "Operation aborted"
SCRIPT_ERROR = "\nScript error:\n"

_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})\Z")
# In these three, each group is named after a reason. First, how a call's whole text begins.
_STOPPED_CALL = re.compile(
    r"(?P<blocked>Tool execution was blocked(?: by an extension| by a hook)?\Z"
    r'|Tool "[^"]*" (?:is blocked by (?:tool|user) policy|requires approval but no interactive))'
    r"|(?P<declined>Tool call denied by user: |Ask tool was cancelled by the user\Z)"
    r"|(?P<skipped>Skipped due to (?:queued user message\.|.*\. Do not count this skipped result)"
    r'|Tool (?:call (?:"[^"]*" )?)?was not executed|Tool execution was aborted)'
)
# A command's last line. Oh My Pi adds brackets, and may put such a line first.
_STOPPED_COMMAND = re.compile(
    r"\[?Command (?:(?P<timeout>timed out(?: after [\d.]+ seconds)?)"
    r"|(?P<interrupted>aborted|cancelled(?=\])))\]?"
)
_STOPPED_SCRIPT = re.compile(r"Script (?:(?P<timeout>timed out)|(?P<interrupted>aborted)): ")


def describe(key: str, use: Block | NestedCall, origin: Origin, ts: str) -> ToolCall:
    name = text(use.name) or "unknown"
    call = ToolCall(key, origin, ts, TOOLS.get(name, name), name, text(use.id))
    if name not in TOOLS and name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        call.mcp_server = server if server and tool else None
    if not isinstance(arguments := use.arguments, Arguments):
        return call
    if call.tool == "Bash":
        call.cmd = text(arguments.command)
    elif call.tool == "Grep":
        call.query, call.search_root = text(arguments.pattern), text(arguments.path)
    else:
        call.query, call.file = text(arguments.query), text(arguments.path)
        if name == "read":
            call.skill_name = _skill_in(call.file or "")
        elif call.tool in ("Write", "Edit"):
            with suppress(*SHAPE_ERRORS):  # Damaged text costs the count, and not the call.
                call.lines_added, call.lines_removed = _lines_changed(call.tool, arguments)
        elif call.tool == "Task":
            call.subject = _delegated(arguments)
        elif name in QUESTION_TOOLS:
            asked = [{"question": arguments.question}, *objects(arguments.questions)]
            call.subject = questions_in(asked, "prompt")
    return call


def _skill_in(path: str) -> str | None:
    """pi loads a skill by reading its file, and Oh My Pi by reading an address."""
    if path.startswith("skill://"):
        return path.removeprefix("skill://").partition("/")[0] or None
    if path.endswith(("/SKILL.md", "\\SKILL.md")):
        return path.replace("\\", "/").split("/")[-2].strip(".") or None
    return None


def _lines_changed(tool: str, arguments: Arguments) -> LineCounts | tuple[None, None]:
    if tool == "Write":
        content = loads(arguments.content)
        return lines_of_write(content) if isinstance(content, str) else (None, None)
    listed = [(e.get("oldText"), e.get("newText")) for e in objects(loads(arguments.edits))]
    pairs = listed or [(loads(arguments.old_text), loads(arguments.new_text))]
    return lines_of_replacements(pairs) or (None, None)


def _delegated(arguments: Arguments) -> str | None:
    """The kind and task of the sub-agent, or of each of several."""
    several = (
        subject_of(
            each.get("agent") or arguments.agent, each.get("description") or each.get("task")
        )
        for each in objects(arguments.tasks or arguments.chain)
    )
    one = subject_of(arguments.agent, arguments.description or arguments.task)
    return "; ".join(filter(None, several)) or one


def outcome(key: str, tool: str, result: StoredMessage) -> Outcome:
    if result.is_error is False:
        ended = Outcome(key, "success")
        if tool in DETAILED_TOOLS and len(result.details) > len(b"null"):
            details = load_object(result.details)
            if diff := text(details.get("diff")):
                ended.lines_added, ended.lines_removed = lines_of_diff(diff)
            job = load_object(details.get("async"))
            ended.background = job.get("state") == "running" or bool(details.get("asyncId"))
    elif result.is_error is True:
        ended = _failure(key, tool, result.text(), result.duration_ms is not None)
        # Oh My Pi also calls it skipping when a new message cuts a running call short.
        if ended.reason == "skipped" and load_object(result.details).get("execution") == "started":
            ended.reason = "interrupted"
    else:
        ended = Outcome(key, "unknown", unclear="unrecognized")
    ended.duration_ms = _milliseconds(result.duration_ms)
    return ended


def nested_outcome(key: str, tool: str, call: NestedCall) -> Outcome | None:
    """None for a call that was still running when the outer one ended."""
    match call.status:
        case "unfinished" | "running" | None:
            return None
        case "ok":
            ended = Outcome(key, "success")
        case "error":
            ended = _failure(key, tool, text(call.error) or "", call.duration_ms is not None)
        case "cancelled":
            ended = Outcome(key, "cancelled")
        case _:
            ended = Outcome(key, "unknown", unclear="unrecognized")
    ended.duration_ms = _milliseconds(call.duration_ms)
    return ended


def _failure(key: str, tool: str, output: str, has_started: bool) -> Outcome:
    output = output.rstrip()
    above, _, last_line = output.rpartition("\n")
    # A command that exited can have printed any of the words below.
    if exited := _EXIT_CODE.match(last_line):
        printed = "" if above == "(no output)\n" else above
        return Outcome(key, "error", int(exited[1]), error=error_text(printed))
    if output == ABORTED:
        return stopped(key, "interrupted" if has_started else "skipped")
    stop = None
    if tool == "Bash":
        stop = _STOPPED_COMMAND.fullmatch(last_line)
        if not stop and output.startswith("["):
            stop = _STOPPED_COMMAND.fullmatch(output.partition("\n")[0])
    elif tool == "codemode":
        stop = _STOPPED_SCRIPT.match(output.rpartition(SCRIPT_ERROR)[2])
    if stop := stop or _STOPPED_CALL.match(output):
        return stopped(key, cast(Reason, stop.lastgroup), error_text(output))
    return Outcome(key, "error", error=error_text(output))


def _milliseconds(duration: object) -> int | None:
    if isinstance(duration, (int, float)) and 0 <= duration < LARGEST_INTEGER:
        return round(duration)
    return None


def answered(result: StoredMessage) -> str:
    """What the user chose or typed for a question, which only the call's result holds."""
    if result.tool_name not in QUESTION_TOOLS:
        return ""
    details = load_object(result.details)
    words = []
    for answer in [details, *objects(details.get("results") or details.get("answers"))]:
        # Oh My Pi chooses for a user who lets the question time out.
        if isinstance(chosen := answer.get("selectedOptions"), list) and not answer.get("timedOut"):
            words += chosen
        words += [answer.get(name) for name in ("customInput", "answer", "label")]
    return "\n".join(filter(None, map(text, words)))


def subagent_files(result: StoredMessage) -> list[str]:
    """The session file of each sub-agent that a result reports on; empty for one without."""
    details = load_object(result.details)
    runs = [details, *objects(details.get("completions"))]
    children = [child for run in runs for child in objects(run.get("results"))]
    return [text(child.get("sessionFile")) or "" for child in children]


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
