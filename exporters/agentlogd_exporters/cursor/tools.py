"""What a Cursor tool call was about, and what makes two calls equal."""

from typing import Any

import msgspec
from msgspec import Struct

from agentlogd_exporters import edits
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.values import common_names, objects, patch_paths, subject_of, text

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
