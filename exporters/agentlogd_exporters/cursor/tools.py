"""What a Cursor tool call was about, what makes two calls equal, and how one ended.

Beside the text that the model saw, `store.db` keeps a verdict: `isError`, and an `output` with one
key that names the case, such as `success` or `rejected`. Either can be missing.
"""

import re
from typing import Any

import msgspec
from msgspec import Struct

from agentlogd_exporters import edits
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Outcome, Reason, stopped
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
    objects,
    patch_paths,
    subject_of,
    text,
)

# The names depend on the model, and on the age of the chat.
TOOLS = common_names(
    Bash="Shell run_terminal_cmd run_terminal_command run_terminal_command_v2",
    Read="Read ReadFile LS read_file read_file_v2 list_dir list_dir_v2",
    Write="Write TodoWrite write todo_write",
    Edit="StrReplace MultiStrReplace MultiEdit ApplyPatch Delete EditNotebook"
    " search_replace edit_file edit_file_v2 apply_patch delete_file edit_notebook",
    Grep="Grep Glob SemanticSearch"
    " rg grep grep_search glob_file_search file_search codebase_search",
    Browser="WebSearch WebFetch web_search web_fetch",
    ToolSearch="GetMcpTools GetDynamicTools",
    Task="Task Subagent",
    UserInput="AskQuestion ask_question",
)
MCP_TOOLS = frozenset({"CallMcpTool", "FetchMcpResource", "call_mcp_tool", "fetch_mcp_resource"})
FOLDER_KEYS = ("path", "target_directory", "relative_workspace_path")
FILE_KEYS = (*FOLDER_KEYS, "target_file", "file_path", "target_notebook")
# They do not change what a call does, so a store may well leave them out.
REMARKS = frozenset({"description", "explanation", "block_until_ms"})
FAILED_CASES = frozenset(
    {
        *("failure", "error", "timeout", "rejected", "spawnError", "toolNotFound"),
        *("permissionDenied", "readPermissionDenied", "writePermissionDenied", "serverNotFound"),
        *("fileNotFound", "notFile", "invalidFile", "fileBusy", "noSpace"),
    }
)
# The tools of which every case is known. Others have their own, such as a question's `async`.
TOOLS_WITH_KNOWN_CASES = frozenset({"Bash", "Read", "Write", "Edit", "Grep"})
# The case's fields are those of a protobuf message, whose enums come as names or as numbers.
ABORTED_BY_TIMEOUT = ("SHELL_ABORT_REASON_TIMEOUT", 2)
REJECTED = "Rejected:"
HOOK_NOTE = "Agent note: Do not suggest workarounds to the blocked tool."
OUTPUT_START, OUTPUT_END = "Command output:\n\n```\n", "\n```"

_EXIT_CODE = re.compile(r"\s*Exit code: (-?[0-9]{1,10})\b")
_BLOCKED = re.compile(
    r"(?:Error: |Denied: |Permission denied: )?"
    r"(?:(?:[\w ]{1,40} b|B)locked by (?:a hook|permissions configuration|administrator policy)"
    r"|Command is not allowed)"
)


class CallDescription(Struct):
    name: str
    tool: str
    # These two hold file contents, and are never exported.
    args: dict[str, Any]
    signature: str  # Equal for the same call in any store.
    cmd: str | None = None
    workdir: str | None = None
    files: tuple[str, ...] = ()
    query: str | None = None
    search_root: str | None = None
    todo_count: int | None = None
    skill_name: str | None = None
    mcp_server: str | None = None
    subject: str | None = None


def describe(name: object, given: object, written: dict[str, str] | None = None) -> CallDescription:
    """Raises ValueError for a call with no name.

    `given` identifies the call, and is its arguments too unless they are `written` out beside it.
    """
    if not isinstance(name, str) or not name:
        raise ValueError("a call has no name")
    args = load_object(given)
    if not args and (raw := text(given)) and raw.strip() != "{}":
        args = {"patch" if name == "ApplyPatch" else "input": raw}
    call = CallDescription(name, TOOLS.get(name, name), written or args, _signature(name, args))
    if name == "CallDynamicTool" and (inner := text(call.args.get("toolName"))):
        _unwrap(call, inner)
    _take_arguments(call)
    return call


def _unwrap(call: CallDescription, inner: str) -> None:
    """Cursor reaches its rarer tools, and those of MCP servers, through one that names them."""
    namespace = text(call.args.get("namespace"))
    if namespace in ("cursor", None):
        call.name, call.tool = inner, TOOLS.get(inner, inner)
        call.args = load_object(call.args.get("arguments"))
    else:
        call.mcp_server, call.subject = namespace, inner


def _take_arguments(call: CallDescription) -> None:
    args = call.args
    match call.tool:
        case "Bash":
            call.cmd = text(args.get("command"))
            call.workdir = text(args.get("working_directory"))
        case "Write" if isinstance(args.get("todos"), list):
            call.todo_count = len(args["todos"])
        case "Read" | "Write" | "Edit":
            path = _first(args, FILE_KEYS)
            patched = patch_paths(patch) if (patch := _patch(args)) else []
            call.files = (path,) if path and len(patched) < 2 else tuple(patched)
            if path and call.tool == "Read" and path.endswith("SKILL.md"):
                call.skill_name = _skill_name(path)
        case "Grep":
            call.query = _first(args, ("pattern", "glob_pattern", "query"))
            call.search_root = _first(args, FOLDER_KEYS)
        case "Browser":
            call.query = _first(args, ("query", "search_term", "url"))
        case "Task":
            call.subject = subject_of(args.get("subagent_type"), args.get("description"))
        case "UserInput":
            prompts = (text(question.get("prompt")) for question in objects(args.get("questions")))
            call.subject = next(prompts, None) or text(args.get("title"))
        case name if name in MCP_TOOLS:
            call.mcp_server = text(args.get("server"))
            call.subject = _first(args, ("toolName", "uri"))


def lines_asked_for(call: CallDescription) -> edits.LineCounts | None:
    """What an edit or write changes, going by its arguments."""
    if call.tool == "Write":
        contents = call.args.get("contents")
        return edits.lines_of_write(contents) if isinstance(contents, str) else None
    if patch := _patch(call.args):
        return edits.lines_of_diff(patch)
    listed = objects(call.args.get("edits")) or [call.args]
    return edits.lines_of_replacements((e.get("old_string"), e.get("new_string")) for e in listed)


def _first(args: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if value := args.get(key):
            return text(value)
    return None


def _patch(args: dict[str, Any]) -> str | None:
    return text(args.get("patch") or args.get("input"))


def _skill_name(path: str) -> str | None:
    """Cursor has no tool for skills: the model loads one by reading its `SKILL.md`."""
    *folders, file = path.replace("\\", "/").split("/")
    is_skill = file == "SKILL.md" and not {"skills", "skills-cursor"}.isdisjoint(folders[:-1])
    return folders[-1] if is_skill else None


def _signature(name: str, args: dict[str, object]) -> str:
    """The text transcript keeps neither the types of values nor their white space."""
    if name == "ApplyPatch" and "patch" in args:
        args = {"patch": args["patch"]}  # Only some stores repeat the path beside it.
    kept = {
        key: flat
        for key, value in args.items()
        if value is not None and key not in REMARKS and (flat := _flatten(value))
    }
    return msgspec.json.encode([name, kept], order="sorted").decode()


def _flatten(value: object) -> str:
    if not isinstance(value, str):
        value = msgspec.json.encode(value, order="sorted").decode()
    return "".join(value.split())


def outcome_of(call: CallDescription, said: str, verdict: dict[str, Any]) -> Outcome:
    """`said` is the result's text. The outcome has no key."""
    output = load_object(verdict.get("output"))
    flagged = verdict.get("isError") is True or output.get("isError") is True
    if "success" in output:
        details = load_object(output["success"])
        outcome = _of_finished(call, said, details, flagged or details.get("isError") is True)
        if output.get("isBackground") or details.get("isBackground"):
            outcome.background = outcome.status == "success"
        if outcome.background:
            outcome.exit_code = outcome.duration_ms = None  # It has not exited yet.
        return outcome
    if case := next((case for case in output if case in FAILED_CASES), None):
        return _of_failed(call, said, case, load_object(output[case]))
    return _of_untyped(call, said, verdict, flagged or bool(verdict.get("rawErrorMessages")))


def _of_finished(
    call: CallDescription, said: str, details: dict[str, Any], failed: bool
) -> Outcome:
    """For a tool that ran, well or badly."""
    outcome = Outcome("", "success")
    if call.tool == "Bash":
        outcome.exit_code = integer(details.get("exitCode"))
        outcome.duration_ms = integer(details.get("executionTime"))
        if header := _EXIT_CODE.match(said):
            outcome.exit_code = outcome.exit_code or int(header[1])
            said = said[header.end() :]
        failed = failed or bool(outcome.exit_code or details.get("signal"))
    if failed:
        outcome.status = "error"
        outcome.error = error_text(_printed(said) if call.tool == "Bash" else said)
    elif call.tool in ("Edit", "Write"):
        added, removed = integer(details.get("linesAdded")), integer(details.get("linesRemoved"))
        if added is not None or removed is not None:
            outcome.lines_added, outcome.lines_removed = added or 0, removed or 0
        elif counts := lines_asked_for(call):
            outcome.lines_added, outcome.lines_removed = counts
    return outcome


def _of_failed(call: CallDescription, said: str, case: str, details: dict[str, Any]) -> Outcome:
    why = text(details.get("reason") or details.get("error") or details.get("errorMessage")) or ""
    reason: Reason | None = None
    if case == "timeout":
        reason = "timeout"
    elif details.get("aborted"):
        reason = "timeout" if details.get("abortReason") in ABORTED_BY_TIMEOUT else "interrupted"
    elif case == "permissionDenied" and call.tool == "Bash":
        reason = "blocked"  # For a file, it may as well be the file's mode.
    elif case != "failure":  # That one ran, and could have printed anything.
        reason = _refusal(why) or _refusal(said)
    if reason:
        return stopped("", reason, error_text(said or why))
    outcome = _of_finished(call, said, details, failed=True)
    outcome.error = outcome.error or error_text(why or details.get("stderr"))
    return outcome


def _of_untyped(call: CallDescription, said: str, verdict: dict[str, Any], failed: bool) -> Outcome:
    """For a result with no case that is known. Only a command's text has a frame to go by."""
    is_command = call.tool == "Bash"
    if is_command and _EXIT_CODE.match(said):
        return _of_finished(call, said, {}, failed)
    rejected = said.startswith(REJECTED)
    if (failed or rejected) and (reason := _refusal(said)):
        return stopped("", reason, error_text(said))
    if failed or (rejected and is_command):
        return Outcome("", "error", error=error_text(said))
    if verdict.get("output"):
        is_new = call.tool in TOOLS_WITH_KNOWN_CASES and isinstance(verdict["output"], dict)
    elif is_command:
        is_new = not call.args.get("is_background") and call.args.get("block_until_ms") != 0
    elif verdict.get("isError") is False:
        return _of_finished(call, said, {}, failed=False)
    else:
        is_new = False
    return Outcome("", "unknown", unclear="unrecognized" if is_new else "inconclusive")


def _refusal(words: str) -> Reason | None:
    """Who refused, if Cursor's own words say so. They may be a hook's or the user's instead."""
    words = words.removeprefix(REJECTED).strip()
    if _BLOCKED.match(words) or words.endswith(HOOK_NOTE):
        return "blocked"
    return "declined" if words.startswith("User rejected") else None


def _printed(said: str) -> str:
    """A command's output, without the fence and the remarks on the shell that follow it."""
    said = said.lstrip()
    if said.startswith(OUTPUT_START):
        return said[len(OUTPUT_START) - 1 :].rsplit(OUTPUT_END, 1)[0]
    return said


def answers_in(verdict: dict[str, Any], args: dict[str, Any]) -> str:
    """What the user chose or typed in reply to the questions in `args`, a line for each."""
    labels = {
        (text(question.get("id")), text(option.get("id"))): text(option.get("label"))
        for question in objects(args.get("questions"))
        for option in objects(question.get("options"))
    }
    lines = []
    success = load_object(load_object(verdict.get("output")).get("success"))
    for answer in objects(success.get("answers")):
        chosen = answer.get("selectedOptionIds") or ()
        lines += [labels.get((answer.get("questionId"), option)) for option in chosen]
        lines.append(text(answer.get("freeformText")))
    return "\n".join(filter(None, lines))
