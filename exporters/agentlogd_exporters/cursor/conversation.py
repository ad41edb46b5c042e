"""A conversation and its calls: what each was about, what makes two equal, and how one ended.

Beside the text that the model saw, `store.db` keeps a verdict: `isError`, and an `output` with one
key that names the case, such as `success` or `rejected`. Either can be missing.
"""

import re
from collections import Counter
from datetime import datetime, timedelta, timezone
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from agentlogd_exporters import edits
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Origin, Outcome, Reason, ToolCall, stopped
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
    objects,
    patch_paths,
    subject_of,
    text,
    timestamp,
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
NOWHERE = Origin("")
REJECTED = "Rejected:"
HOOK_NOTE = "Agent note: Do not suggest workarounds to the blocked tool."
OUTPUT_START, OUTPUT_END = "Command output:\n\n```\n", "\n```"

_EXIT_CODE = re.compile(r"\s*Exit code: (-?[0-9]{1,10})\b")
_BLOCKED = re.compile(
    r"(?:Error: |Denied: |Permission denied: )?"
    r"(?:(?:[\w ]{1,40} b|B)locked by (?:a hook|permissions configuration|administrator policy)"
    r"|Command is not allowed)"
)


class CallItem(Struct):
    event: ToolCall  # Its key, origin and time are filled in last.
    # These two hold file contents, and are never exported.
    args: dict[str, Any]
    signature: str  # Equal for the same call in any store.
    key: str = ""
    turn: int = 0
    said: str = ""  # The result's text, if details are wanted.

    @property
    def category(self) -> str:
        return self.event.tool


def describe(name: object, given: object, written: dict[str, str] | None = None) -> CallItem:
    """Raises ValueError for a call with no name.

    `given` identifies the call, and is its arguments too unless they are `written` out beside it.
    """
    if not isinstance(name, str) or not name:
        raise ValueError("a call has no name")
    args = load_object(given)
    if not args and (raw := text(given)) and raw.strip() != "{}":
        args = {"patch" if name == "ApplyPatch" else "input": raw}
    event = ToolCall("", NOWHERE, "", TOOLS.get(name, name), name, status="unknown")
    call = CallItem(event, written or args, _signature(name, args))
    if name == "CallDynamicTool" and (inner := text(call.args.get("toolName"))):
        # Cursor reaches its rarer tools, and those of MCP servers, through one that names them.
        namespace = text(call.args.get("namespace"))
        if namespace in ("cursor", None):
            event.native_tool, event.tool = inner, TOOLS.get(inner, inner)
            call.args = load_object(call.args.get("arguments"))
        else:
            event.mcp_server, event.subject = namespace, inner
    _take_arguments(event, call.args)
    return call


def _take_arguments(call: ToolCall, args: dict[str, Any]) -> None:
    match call.tool:
        case "Bash":
            call.cmd = text(args.get("command"))
            call.workdir = text(args.get("working_directory"))
        case "Write" if isinstance(args.get("todos"), list):
            call.todo_count = len(args["todos"])
        case "Read" | "Write" | "Edit":
            path = _first(args, FILE_KEYS)
            patched = patch_paths(patch) if (patch := _patch(args)) else []
            call.set_files([path] if path and len(patched) < 2 else patched)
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


def lines_asked_for(call: CallItem) -> edits.LineCounts | None:
    """What an edit or write changes, going by its arguments."""
    if call.event.tool == "Write":
        contents = call.args.get("contents")
        return edits.lines_of_write(contents) if isinstance(contents, str) else None
    if patch := _patch(call.args):
        return edits.lines_of_diff(patch)
    listed = objects(call.args.get("edits")) or [call.args]
    return edits.lines_of_replacements((e.get("old_string"), e.get("new_string")) for e in listed)


def _first(args: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return text(next(filter(None, map(args.get, keys)), None))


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


def outcome_of(call: CallItem, said: str, verdict: dict[str, Any]) -> Outcome:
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


def _of_finished(call: CallItem, said: str, details: dict[str, Any], failed: bool) -> Outcome:
    """For a tool that ran, well or badly."""
    outcome = Outcome("", "success")
    if call.event.tool == "Bash":
        outcome.exit_code = integer(details.get("exitCode"))
        outcome.duration_ms = integer(details.get("executionTime"))
        if header := _EXIT_CODE.match(said):
            outcome.exit_code = outcome.exit_code or int(header[1])
            said = said[header.end() :]
        failed = failed or bool(outcome.exit_code or details.get("signal"))
    if failed:
        outcome.status = "error"
        outcome.error = error_text(_printed(said) if call.event.tool == "Bash" else said)
    elif call.event.tool in ("Edit", "Write"):
        added, removed = integer(details.get("linesAdded")), integer(details.get("linesRemoved"))
        if added is not None or removed is not None:
            outcome.lines_added, outcome.lines_removed = added or 0, removed or 0
        elif counts := lines_asked_for(call):
            outcome.lines_added, outcome.lines_removed = counts
    return outcome


def _of_failed(call: CallItem, said: str, case: str, details: dict[str, Any]) -> Outcome:
    why = text(details.get("reason") or details.get("error") or details.get("errorMessage")) or ""
    reason: Reason | None = None
    if case == "timeout":
        reason = "timeout"
    elif details.get("aborted"):
        reason = "timeout" if details.get("abortReason") in ABORTED_BY_TIMEOUT else "interrupted"
    elif case == "permissionDenied" and call.event.tool == "Bash":
        reason = "blocked"  # For a file, it may as well be the file's mode.
    elif case != "failure":  # That one ran, and could have printed anything.
        reason = _refusal(why) or _refusal(said)
    if reason:
        return stopped("", reason, error_text(said or why))
    outcome = _of_finished(call, said, details, failed=True)
    outcome.error = outcome.error or error_text(why or details.get("stderr"))
    return outcome


def _of_untyped(call: CallItem, said: str, verdict: dict[str, Any], failed: bool) -> Outcome:
    """For a result with no case that is known. Only a command's text has a frame to go by."""
    is_command = call.event.tool == "Bash"
    if is_command and _EXIT_CODE.match(said):
        return _of_finished(call, said, {}, failed)
    rejected = said.startswith(REJECTED)
    if (failed or rejected) and (reason := _refusal(said)):
        return stopped("", reason, error_text(said))
    if failed or (rejected and is_command):
        return Outcome("", "error", error=error_text(said))
    if verdict.get("output"):
        is_new = call.event.tool in TOOLS_WITH_KNOWN_CASES and isinstance(verdict["output"], dict)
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


def shown_output(call: CallItem) -> str:
    header = _EXIT_CODE.match(call.said) if call.event.tool == "Bash" else None
    return _printed(call.said[header.end() :]) if header else call.said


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


# A conversation in the one form that all three of Cursor's stores are read into.

Role = Literal["user", "assistant"]

HIDDEN_REASONING = "[REDACTED]"
# Cursor sends these as prompts of its own, when a task in the background has ended.
NOTICES = (
    "Briefly inform the user about the task result and perform",
    "Perform any necessary follow-up actions",
)
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# Like "Monday, Sep 7, 2026, 2:05 PM (UTC+2)". strptime would depend on the locale.
_CLOCK = re.compile(
    r"<timestamp>\s*(?:\w+, )?(?P<month>[A-Z][a-z]{2})[a-z]* (?P<day>\d\d?), (?P<year>\d{4})"
    r"(?:,| at)? (?P<hour>\d\d?):(?P<minute>\d\d)(?:\s?(?P<half>[AP])M)?"
    r" \((?:UTC|GMT)(?:(?P<sign>[-+\u2212])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?\)"
)
_INJECTED_BLOCK = re.compile(r"\s*<(timestamp|rules|[a-z]+(?:_[a-z]+)+)(?: [^<>]{0,500})?>")


class MessageItem(Struct):
    key: str
    turn: int
    role: Role
    text: str
    category: str  # The role, or `answer`.


class Conversation(Struct):
    """Keys are made of the stem, the content and the number of equal things so far."""

    stem: str
    wants_calls: bool
    wants_messages: bool
    wants_details: bool = False
    items: list[MessageItem | CallItem] = field(default_factory=list)
    # When each prompt was sent, if it says so. A turn is the number of prompts so far.
    prompt_times: list[str | None] = field(default_factory=list)
    title: str | None = None
    model: str | None = None
    created_at: str | None = None
    workspaces: tuple[str, ...] = ()
    parent_session_id: str | None = None  # Of a sub-agent that has a store of its own.
    parent_call_id: str | None = None
    retracted: list[str] = field(default_factory=list)  # Keys of what only looks like a message.
    counts: Counter[str] = field(default_factory=Counter)

    def add_prompt(self, content: str) -> None:
        before, tag, rest = content.partition("<user_query>")
        typed = rest.rsplit("</user_query>", 1)[0] if tag else _without_injected(content)
        if tag or typed.strip():
            self.prompt_times.append(_prompt_time(before))
            self.add_message("user", "user", typed)

    def add_reply(self, content: str) -> None:
        self.add_message("assistant", "assistant", content.replace(HIDDEN_REASONING, ""))

    def add_call(self, call: CallItem, call_id: object = None) -> None:
        call.key, call.turn = self.next_key(call.signature), len(self.prompt_times)
        call.event.call_id = text(call_id)
        self.items.append(call)

    def next_key(self, signature: str) -> str:
        self.counts[signature] += 1
        digest = sha256(signature.encode()).hexdigest()[:24]
        return f"{self.stem}:{digest}:{self.counts[signature]}"

    def add_message(self, role: Role, category: str, content: str) -> None:
        if self.wants_messages and (content := content.strip()):
            key = self.next_key(f"{category} {' '.join(content.split())}")
            if category == "user" and content.startswith(NOTICES):
                self.retracted.append(key)
            else:
                self.items.append(MessageItem(key, len(self.prompt_times), role, content, category))


def text_of(content: object) -> str:
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return content
    texts = (text(part.get("text")) for part in parts_of(content, "text"))
    return "\n".join(filter(None, texts))


def parts_of(content: object, part_type: str) -> list[dict[str, object]]:
    parts = content if isinstance(content, list) else []
    return [part for part in parts if isinstance(part, dict) and part.get("type") == part_type]


def _without_injected(content: str) -> str:
    start = 0
    while block := _INJECTED_BLOCK.match(content, start):
        closing = f"</{block[1]}>"
        if (end := content.find(closing, block.end())) < 0:
            break
        start = end + len(closing)
    return content[start:]


def _prompt_time(content: str) -> str | None:
    if not (clock := _CLOCK.search(content)):
        return None
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "P" else 0)
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    try:
        zone = timezone(offset if clock["sign"] == "+" else -offset)
        day = (int(clock["year"]), MONTHS.index(clock["month"]) + 1, int(clock["day"]))
        return timestamp(datetime(*day, hour, int(clock["minute"]), tzinfo=zone).isoformat())
    except ValueError:
        return None
