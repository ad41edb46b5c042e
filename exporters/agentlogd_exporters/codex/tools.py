"""What a call was asked to do: its common name, and the arguments that are exported."""

import posixpath
from typing import Any

from agentlogd_exporters.edits import lines_of_diff
from agentlogd_exporters.events import ToolCall
from agentlogd_exporters.values import patch_paths, questions_in, server_in, subject_of, text

COMMON_NAMES = {
    "exec_command": "Bash",
    "shell": "Bash",
    "shell_command": "Bash",
    "container.exec": "Bash",
    "local_shell_call": "Bash",
    "write_stdin": "Bash",
    "view_image": "Read",
    "read_file": "Read",
    "list_dir": "Read",
    "list_directory": "Read",
    "mcp__codex_apps__github_fetch_file": "Read",
    "update_plan": "Write",
    "apply_patch": "Edit",
    "grep_files": "Grep",
    "web_search_call": "Browser",
    "tool_search_call": "ToolSearch",
    "spawn_agent": "Task",
    "spawn_agents_on_csv": "Task",
    "request_user_input": "UserInput",
    "request_user_input_async": "UserInput",
}
SHELLS = frozenset({"bash", "dash", "fish", "ksh", "sh", "zsh"})
PATCH_PROGRAMS = ("apply_patch", "applypatch")
MCP_PREFIX = "mcp__"
FIRST_RELEASE_WITH_MCP_PREFIX = (0, 50)
RESOURCE_TOOLS = ("list_mcp_resource_templates", "list_mcp_resources", "read_mcp_resource")
# OpenAI's models send the message for a sub-agent encrypted, as a Fernet token.
CIPHERTEXT_START = "gAAAAA"


def mcp_server(name: str, namespace: str | None, release: tuple[int, ...]) -> str | None:
    """From `SERVER__TOOL`, the later `mcp__SERVER__TOOL`, or today's namespace `mcp__SERVER`."""
    qualified = namespace or name
    if qualified.startswith(MCP_PREFIX):
        return server_in(qualified)
    if "__" in name and release < FIRST_RELEASE_WITH_MCP_PREFIX:
        return name.partition("__")[0] or None
    return None


def describe(call: ToolCall, arguments: dict[str, Any]) -> None:
    """Fill in the call's fields. Keystrokes and patch bodies are left behind."""
    get = arguments.get
    match call.tool:
        case "Bash":
            describe_command(call, get("cmd") or get("command"))
            call.workdir = text(get("workdir") or get("working_directory"))
        case "Edit":
            _describe_patch(call, text(get("input")) or "")
        case "Read":
            call.file = text(get("path") or get("file_path") or get("dir_path"))
        case "Write":
            call.todo_count = len(plan) if isinstance(plan := get("plan"), list) else None
        case "Grep":
            call.query, call.search_root = text(get("pattern")), text(get("path"))
        case "Browser" | "ToolSearch":
            queries = get("queries")
            first = queries[0] if isinstance(queries, list) and queries else None
            call.query = text(get("query") or first or get("url"))
        case "Task":
            task = _first_line(get("message") or get("instruction"))
            call.subject = subject_of(get("agent_type"), get("task_name"), task)
            call.background = call.native_tool == "spawn_agent"
        case "UserInput":
            call.subject = questions_in(get("questions"), "title")
        case tool if tool in RESOURCE_TOOLS:
            call.mcp_server = call.mcp_server or text(get("server"))


def _first_line(message: object) -> str | None:
    if not isinstance(message, str) or message.startswith(CIPHERTEXT_START):
        return None
    return message.lstrip().partition("\n")[0]


def _describe_patch(call: ToolCall, patch: str) -> None:
    call.set_files(patch_paths(patch))
    if call.file:
        call.lines_added, call.lines_removed = lines_of_diff(patch)


def describe_command(call: ToolCall, command: object) -> None:
    match command:
        case str():
            call.cmd = command or None
        case [str(program), str(patch), *_] if program in PATCH_PROGRAMS:
            _describe_patch(call, patch)
        case [str(shell), "-lc" | "-c", str(script)] if posixpath.basename(shell) in SHELLS:
            call.cmd = script or None
        case list():
            call.cmd = (
                " ".join(str(word) for word in command if isinstance(word, str | int)) or None
            )
