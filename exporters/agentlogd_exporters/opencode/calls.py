"""What a tool part was about, and how it ended."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from agentlogd_exporters import edits
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Origin, Outcome, Reason, Status, ToolCall, stopped
from agentlogd_exporters.opencode.records import Metadata, Part, StoredMessage, ToolState
from agentlogd_exporters.values import (
    common_names,
    count,
    error_text,
    integer,
    objects,
    patch_paths,
    questions_in,
    subject_of,
    text,
    timestamp,
)

TOOLS = common_names(
    Bash="bash",
    Read="read list skill",
    Write="write todowrite",
    Edit="edit multiedit apply_patch patch",
    Grep="grep glob",
    Browser="webfetch websearch codesearch",
    Task="task",
    UserInput="question",
)
# Stands in for a call that could not be made. The name that the model used is in its arguments.
INVALID = "invalid"
ABORTED = "Tool execution aborted"
REJECTED = "The user rejected permission"
# How an error begins.
REASONS: dict[str, Reason] = {
    ABORTED: "interrupted",
    "Tool execution interrupted": "interrupted",
    "Task cancelled": "interrupted",
    REJECTED: "declined",
    "The user dismissed": "declined",
    "The user has specified a rule which prevents": "blocked",
}
# Kilo writes these into a fork's copy, while the original goes on.
STILL_PENDING = "Task was still pending when this session was forked"
STILL_RUNNING = "Task was still running when this session was forked"
# Kilo's `background_process` completes with these titles when it did nothing.
PROCESS_FAILURES = ("Invalid background process input", "Background process not found")
INNER_STATUSES: dict[str, Status] = {"running": "pending", "completed": "success", "error": "error"}

_NO_METADATA = Metadata()


def has_whole_arguments(state: ToolState) -> bool:
    """A response can break off in the middle of a call, which then never ran."""
    if (
        state.status == "pending"
        or state.raw is not UNSET
        or _error(state).startswith(STILL_PENDING)
    ):
        return False
    # Up to 1.3.2, an abort drops `raw`.
    was_cut_off = not state.input and _error(state).startswith(ABORTED)
    return not was_cut_off or bool(state.metadata and state.metadata.interrupted)


def describe(key: str, origin: Origin, ts: str, part: Part, arguments: dict[str, Any]) -> ToolCall:
    name, get = text(part.tool) or "unknown", arguments.get
    if name == INVALID:
        name = text(get("tool")) or name
    call = ToolCall(key, origin, ts, TOOLS.get(name, name), name, text(part.call_id))
    match call.tool:
        case "Bash":
            call.cmd, call.workdir = text(get("command")), text(get("workdir"))
        case "Grep":
            call.query, call.search_root = text(get("pattern")), text(get("path"))
        case "Browser":
            call.query = text(get("url") or get("query"))
        case "Task":
            call.subject = subject_of(get("subagent_type"), get("description"))
        case "UserInput":
            call.subject = questions_in(get("questions"))
        case "Read" if name == "skill":
            call.skill_name = text(get("name"))
        case "Write" if isinstance(get("todos"), list):
            call.todo_count = len(arguments["todos"])
        case "Edit" if patch := text(get("patchText")):
            call.set_files(patch_paths(patch))
        case "background_process":
            call.cmd, call.workdir = text(get("command")), text(get("workdir"))
            call.background = get("action") in ("start", "restart")
        case _:
            call.file = text(get("filePath") or get("path"))
    return call


def outcome_of(call: ToolCall, part: Part, message: StoredMessage) -> Outcome | None:
    """None while that is open."""
    state = part.state or ToolState()
    match state.status:
        case "running":
            return None
        case "error":
            outcome = _failure(call.key, _error(state))
        case "completed" if part.tool == INVALID:
            outcome = Outcome(call.key, "error", error=error_text(state.output))
        case "completed":
            outcome = _of_completed(call, state, message)
        case _:
            outcome = Outcome(call.key, "unknown", unclear="unrecognized")
    start, end = count(state.time.start), count(state.time.end)
    if outcome and end:
        outcome.ended_at = timestamp(end)
        outcome.duration_ms = end - start if 0 < start <= end else None
    return outcome


def inner_calls(outer: ToolCall, metadata: Metadata) -> Iterator[ToolCall]:
    """The MCP calls of an `execute` script, which have no parts of their own."""
    listed = metadata.tool_calls if isinstance(metadata.tool_calls, list) else []
    for number, inner in enumerate(map(load_object, listed)):
        if name := text(inner.get("tool")):
            call = ToolCall(f"{outer.key}/{number}", outer.origin, outer.ts, name, name)
            call.status = INNER_STATUSES.get(text(inner.get("status")) or "", "unknown")
            call.unclear = "unrecognized" if call.status == "unknown" else None
            call.parent_call_id, call.copied = outer.call_id, outer.copied
            yield call


def typed_in_result(part: Part) -> str:
    """What the user answered to a question, or said when refusing a call."""
    state = part.state or ToolState()
    if (error := _error(state)).startswith(REJECTED):
        return error.partition("with the following feedback: ")[2]
    answers = state.metadata.answers if state.metadata and part.tool == "question" else None
    lists = [each for each in answers if isinstance(each, list)] if type(answers) is list else []
    return "\n".join(answer for chosen in lists for answer in chosen if text(answer))


def _error(state: ToolState) -> str:
    return (text(state.error) or "").removeprefix("Error: ")


def _failure(key: str, error: str) -> Outcome | None:
    if error.startswith(STILL_RUNNING):
        return None
    for start, reason in REASONS.items():
        if error.startswith(start):
            return stopped(key, reason, error_text(error))
    return Outcome(key, "error", error=error_text(error))


def _of_completed(call: ToolCall, state: ToolState, message: StoredMessage) -> Outcome | None:
    """`completed` says only that the tool returned."""
    metadata, output = state.metadata or _NO_METADATA, text(state.output) or ""
    outcome = Outcome(call.key, "success")
    match call.tool:
        case "Bash":
            return _of_command(call.key, output, metadata)
        case _ if metadata.dismissed is True:
            return stopped(call.key, "declined")
        case "background_process" if state.title in PROCESS_FAILURES:
            return Outcome(call.key, "error", error=error_text(output))
        case "execute" if metadata.error is True:
            return stopped(call.key, "interrupted")
        case "Task" if _has_empty_result(output):
            # In 1.14 and 1.15 only the message shows an abort, a moment after the part.
            if not message.has_ended:
                return None
            if load_object(message.error).get("name") == "MessageAbortedError":
                return stopped(call.key, "interrupted")
        case "Task":
            outcome.background = metadata.background is True
        case "Edit" | "Write" if lines := _lines_changed(metadata, load_object(state.input)):
            outcome.lines_added, outcome.lines_removed = lines
    return outcome


def _of_command(key: str, output: str, metadata: Metadata) -> Outcome:
    error = None if output == "(no output)" else output
    if metadata.timeout:
        return stopped(key, "timeout", error_text(error))
    if (exit_code := integer(metadata.exit)) is not None:
        if not exit_code:
            return Outcome(key, "success", 0)
        return Outcome(key, "error", exit_code, error=error_text(error))
    # Older releases cut the block off a long output, and keep it in the metadata.
    notes = _closing_notes(output) or _closing_notes(text(metadata.output) or "")
    if "User aborted the command" in notes:
        return stopped(key, "interrupted")
    if "terminated command after exceeding timeout" in notes:
        return stopped(key, "timeout", error_text(error))
    if metadata.exit is None:  # A signal ended it.
        return Outcome(key, "error", error=error_text(error))
    return Outcome(key, "unknown", unclear="unrecognized")


def _closing_notes(output: str) -> str:
    for tag in ("shell_metadata", "bash_metadata"):
        if output.rstrip().endswith(f"</{tag}>") and f"<{tag}>" in output:
            return output.rpartition(f"<{tag}>")[2]
    return ""


def _has_empty_result(output: str) -> bool:
    _, found, result = output.partition("<task_result>")
    return bool(found) and result.lstrip().startswith("</task_result>")


def _lines_changed(metadata: Metadata, arguments: dict[str, Any]) -> edits.LineCounts | None:
    """The agent's own count, or for a tool that stores none, what the arguments give."""
    diffs = objects(metadata.files or [metadata.filediff])
    if diffs and all("additions" in diff for diff in diffs):
        return edits.sum_of_lines((count(d["additions"]), count(d.get("deletions"))) for d in diffs)
    if isinstance(content := arguments.get("content"), str):
        return edits.lines_of_write(content)
    if patch := text(arguments.get("patchText")):
        return edits.lines_of_diff(patch)
    listed = objects(arguments.get("edits")) or [arguments]
    return edits.lines_of_replacements((e.get("oldString"), e.get("newString")) for e in listed)
