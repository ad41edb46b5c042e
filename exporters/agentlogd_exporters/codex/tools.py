"""What a call was asked to do: its common name, and the arguments that are exported."""

import posixpath
from typing import Any

from agentlogd_exporters.events import ToolCall
from agentlogd_exporters.values import patch_paths, text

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


def describe(call: ToolCall, arguments: dict[str, Any]) -> None:
    """Fill in the call's fields. Keystrokes, patch bodies and prompts are left behind."""
    get = arguments.get
    match call.tool:
        case "Bash":
            describe_command(call, get("cmd") or get("command"))
            call.workdir = text(get("workdir") or get("working_directory"))
        case "Edit":
            describe_files(call, patch_paths(text(get("input")) or ""))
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


def describe_command(call: ToolCall, command: object) -> None:
    match command:
        case str():
            call.cmd = command or None
        case [str(program), str(patch), *_] if program in PATCH_PROGRAMS:
            describe_files(call, patch_paths(patch))
        case [str(shell), "-lc" | "-c", str(script)] if posixpath.basename(shell) in SHELLS:
            call.cmd = script or None
        case list():
            call.cmd = (
                " ".join(str(word) for word in command if isinstance(word, str | int)) or None
            )


def describe_files(call: ToolCall, paths: list[str]) -> None:
    call.file = paths[0] if paths else None
    call.files = paths if len(paths) > 1 else None
