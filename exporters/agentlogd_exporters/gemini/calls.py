"""What a Gemini tool call was about."""

import re

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.edits import (
    LineCounts,
    lines_of_diff_stat,
    lines_of_replacement,
    lines_of_write,
)
from agentlogd_exporters.events import ToolCall
from agentlogd_exporters.gemini.records import Arguments, StoredCall, text_of, value_of
from agentlogd_exporters.values import count, questions_in, subject_of, text

TOOLS = {
    "run_shell_command": "Bash",
    "read_file": "Read",
    "read_many_files": "Read",
    "list_directory": "Read",
    "write_file": "Write",
    "write_todos": "Write",
    "save_memory": "Write",
    "replace": "Edit",
    "grep_search": "Grep",
    "search_file_content": "Grep",
    "glob": "Grep",
    "google_web_search": "Browser",
    "web_fetch": "Browser",
    "codebase_investigator": "ToolSearch",
    "cli_help": "ToolSearch",
    "generalist": "Task",
    "invoke_agent": "Task",
}
EDITING_TOOLS = ("write_file", "replace")

_MCP_DISPLAY_NAME = re.compile(r"[^(]* \((.+) MCP Server\)")
_MCP_NAME = re.compile(r"mcp_([^_]+)_.")


def describe(event: ToolCall, args: Arguments) -> None:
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


def mcp_server(call: StoredCall) -> str | None:
    """The display name is exact. The tool's own name does not show where the server's ends."""
    displayed = _MCP_DISPLAY_NAME.fullmatch(text_of(call.display_name))
    named = displayed or _MCP_NAME.match(call.name or "")
    return named[1] if named else None


def lines_changed(call: StoredCall) -> LineCounts | tuple[None, None]:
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
