"""What a Cursor tool call was about, and what makes two calls equal."""

import msgspec
from msgspec import Struct

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.values import patch_paths, text

TOOLS = {
    "Shell": "Bash",
    "Read": "Read",
    "ReadFile": "Read",
    "LS": "Read",
    "Write": "Write",
    "TodoWrite": "Write",
    "StrReplace": "Edit",
    "ApplyPatch": "Edit",
    "Delete": "Edit",
    "Grep": "Grep",
    "Glob": "Grep",
    "WebSearch": "Browser",
    "WebFetch": "Browser",
    "GetMcpTools": "ToolSearch",
    "Task": "Task",
    "Subagent": "Task",
    "AskQuestion": "UserInput",
}
# They do not change what a call does, so a store may well leave them out.
REMARKS = frozenset({"description", "explanation", "block_until_ms"})


class CallDescription(Struct):
    name: str
    tool: str
    # Equal for the same call in any store. It holds file contents: export only a hash of it.
    signature: str
    cmd: str | None = None
    workdir: str | None = None
    files: tuple[str, ...] = ()
    query: str | None = None
    search_root: str | None = None
    todo_count: int | None = None


def describe(name: object, given: object) -> CallDescription:
    """Raises ValueError for a call with no name."""
    if not isinstance(name, str) or not name:
        raise ValueError("a call has no name")
    args = load_object(given)
    if not args and (raw := text(given)) and raw.strip() != "{}":
        args = {"patch" if name == "ApplyPatch" else "input": raw}
    description = CallDescription(name, TOOLS.get(name, name), _signature(name, args))
    match description.tool:
        case "Bash":
            description.cmd = text(args.get("command"))
            description.workdir = text(args.get("working_directory"))
        case "Write" if isinstance(args.get("todos"), list):
            description.todo_count = len(args["todos"])
        case "Read" | "Write" | "Edit":
            path = text(args.get("path") or args.get("target_directory"))
            patched = patch_paths(text(args.get("patch")) or "")
            description.files = (path,) if path and len(patched) < 2 else tuple(patched)
        case "Grep":
            description.query = text(args.get("pattern") or args.get("glob_pattern"))
            description.search_root = text(args.get("path") or args.get("target_directory"))
        case "Browser":
            description.query = text(
                args.get("query") or args.get("search_term") or args.get("url")
            )
    return description


def _signature(name: str, args: dict[str, object]) -> str:
    """The text transcript keeps neither the types of values nor their white space."""
    if name == "ApplyPatch" and "patch" in args:
        args = {"patch": args["patch"]}  # Only some stores repeat the path beside it.
    flat = {key: _flatten(value) for key, value in args.items() if value is not None}
    kept = {key: value for key, value in flat.items() if value and key not in REMARKS}
    return msgspec.json.encode([name, kept], order="sorted").decode()


def _flatten(value: object) -> str:
    if not isinstance(value, str):
        value = msgspec.json.encode(value, order="sorted").decode()
    return "".join(value.split())
