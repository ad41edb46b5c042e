"""What a call asked for."""

from typing import Any

from agentlogd_exporters.edits import lines_of_diff, lines_of_replacement, lines_of_write
from agentlogd_exporters.events import Origin, ToolCall
from agentlogd_exporters.hermes.rows import BRIDGE, StoredCall
from agentlogd_exporters.values import (
    common_names,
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


def _count_lines(event: ToolCall, name: str, arguments: dict[str, Any]) -> None:
    match name, arguments:
        case "write_file", {"content": str(content)}:
            event.lines_added, event.lines_removed = lines_of_write(content)
        case "patch", {"patch": str(patch)} if patch:
            event.lines_added, event.lines_removed = lines_of_diff(patch)
        case "patch", {"old_string": str(old), "new_string": str(new)}:
            event.lines_added, event.lines_removed = lines_of_replacement(old, new)
