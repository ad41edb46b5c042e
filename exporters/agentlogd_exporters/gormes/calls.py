"""`tools/audit.jsonl`: a line for each finished call of every session, with no id and no result."""

import os
from datetime import datetime
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.details import details_if_wanted
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin, Outcome, ToolCall, stopped
from agentlogd_exporters.files import Position, resume_tail
from agentlogd_exporters.gormes import NO_SESSION
from agentlogd_exporters.tables import digest
from agentlogd_exporters.values import (
    common_names,
    count,
    error_text,
    integer,
    modified_time,
    patch_paths,
    server_in,
    subject_of,
    text,
    timestamp,
)

TOOLS = common_names(
    Bash="terminal execute_code process cronjob",
    Read="read_file skill_view vision_analyze",
    Write="write_file todo memory skill_manage text_to_speech",
    Edit="patch",
    Grep="search_files session_search",
    Browser="web_search web_extract web_crawl"
    " browser_navigate browser_click browser_type browser_snapshot browser_vision",
    ToolSearch="skills_list",
    Task="delegate_task",
    UserInput="clarify",
)
# Like those of TOOLS, these tools can return a failure as their result, which is `completed`.
UNTELLING_PREFIXES = ("browser_", "mcp_")
BLOCKED_STATUSES = (
    "blocked",
    "agent_tool_policy_denied",
    "approval_denied_noninteractive",
    "clarify_unavailable",
    "dangerous_command_blocked",
)
# Go's words for the end of a context. A tool may put its own before them.
TIMED_OUT, CANCELLED = "context deadline exceeded", "context canceled"
SHELL_LANGUAGES = ("sh", "shell", "bash", "zsh")
SUBJECT_ARGUMENTS = {
    "execute_code": ("language", "code"),
    "delegate_task": ("goal",),
    "clarify": ("question",),
    "process": ("action", "session_id"),
    "cronjob": ("action", "name"),
    "memory": ("action", "target"),
    "skill_manage": ("action", "name"),
}
# By tool: the argument that may be a password, and is never shown.
KEYSTROKES = {"browser_type": "text", "computer_use": "text", "process": "data"}
# Only calls that ran side by side can have equal lines, and those are written together.
MAX_REMEMBERED_LINES = 64


class Line(Struct, gc=False):
    tool: str
    timestamp: Any = None  # Of the call's end, to the nanosecond.
    session_id: Any = None
    agent_id: Any = None
    args: Any = None
    duration_ms: Any = None
    status: Any = None
    result_size_bytes: Any = None
    error: Any = None


class State(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    seen: dict[int, int] = {}  # How often each of the latest lines has come, by its digest.


_LINE = Decoder(Line)


def origin_of(session_id: object, agent_id: object) -> Origin:
    """A sub-agent's line does not name the session that started it, so it is one of its own."""
    return Origin(text(session_id) or text(agent_id) or NO_SESSION, subagent=bool(text(agent_id)))


def read_calls(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading, known_folders = Reading(), frozenset(request.known_folders)
    details = details_if_wanted(request, reading.events)

    def take(line: Line) -> None:
        call = _call(line, state.seen, source)
        # No file has a session's folder. One that a command names is taken for it only if the
        # caller asks about it: elsewhere it would vouch for a session that may have run anywhere.
        if call.workdir and known_folders and _is_within(call.workdir, known_folders):
            call.origin = Origin(
                call.origin.session_id, call.workdir, subagent=call.origin.subagent
            )
        reading.events.append(call)
        if details and details.wants(call.key):
            typed, arguments = KEYSTROKES.get(line.tool), load_object(line.args)
            details.arguments(call, {name: arguments[name] for name in arguments if name != typed})

    with resume_tail(source, checkpoint, State(), reading) as (tail, state):
        tail.feed(_LINE, take, request.budget_bytes)
    return reading


def _call(line: Line, seen: dict[int, int], source: Source) -> ToolCall:
    origin, name = origin_of(line.session_id, line.agent_id), line.tool or "unknown"
    duration, ended_at = count(line.duration_ms), timestamp(line.timestamp)
    # Arguments and errors stay out of the key, since the archive redacts them.
    size = count(line.result_size_bytes)
    mark = digest(origin.session_id, line.timestamp, line.tool, line.status, duration, size)
    earlier = seen.pop(mark, 0)
    seen[mark] = earlier + 1
    if len(seen) > MAX_REMEMBERED_LINES:
        del seen[next(iter(seen))]
    began_at = ended_at and timestamp(
        round(datetime.fromisoformat(ended_at).timestamp() - duration / 1000, 3)
    )
    key = f"{origin.session_id}:{ended_at}:{mark:x}:{earlier}"
    ts = began_at or ended_at or modified_time(source.modified_at)
    call = ToolCall(key, origin, ts, TOOLS.get(name, name), name, ts_approximate=not began_at)
    _describe(call, load_object(line.args))
    call.complete(_outcome(key, line))
    call.ended_at = ended_at
    call.duration_ms = duration if integer(line.duration_ms) == duration else None
    return call


def _describe(call: ToolCall, arguments: dict[str, Any]) -> None:
    """Only named arguments are taken, so file contents and keystrokes never are."""
    get, name = arguments.get, call.native_tool
    match name:
        case "terminal":
            call.cmd, call.workdir = text(get("command")), text(get("workdir"))
        case "execute_code" if get("language") in SHELL_LANGUAGES:
            call.cmd = text(get("code"))
        case "read_file" | "write_file" | "patch":
            named = [path] if (path := text(get("path"))) else []
            call.set_files(patch_paths(text(get("patch")) or "") or named)
        case "search_files":
            call.query, call.search_root = text(get("pattern")), text(get("path"))
        case "todo" if isinstance(todos := get("todos"), list):
            call.todo_count = len(todos)
        case "web_extract" if isinstance(urls := get("urls"), list):
            call.query = " ".join(filter(text, urls)) or None
        case _:
            call.query = text(get("query")) or text(get("url"))
            call.subject = subject_of(*map(get, SUBJECT_ARGUMENTS.get(name, ())))
            call.skill_name = text(get("name")) if name in ("skill_view", "skill_manage") else None
            call.mcp_server = server_in(name)


def _outcome(key: str, line: Line) -> Outcome:
    error = error_text(line.error)
    cause = (error or "").rpartition(": ")[2]
    match line.status:
        case "completed" if not (line.tool in TOOLS or line.tool.startswith(UNTELLING_PREFIXES)):
            return Outcome(key, "success")
        case "completed" | "unknown":
            return Outcome(key, "unknown", unclear="inconclusive")
        case "failed" if cause == TIMED_OUT:
            return stopped(key, "timeout", error)
        case "failed" if cause != CANCELLED:
            return Outcome(key, "error", error=error)
        case "failed" | "cancelled":
            # A call that never began gets the same words, and takes no time.
            return Outcome(key, "cancelled", reason="interrupted" if line.duration_ms else None)
        case status if status in BLOCKED_STATUSES:
            return stopped(key, "blocked", error)
    return Outcome(key, "unknown", unclear="unrecognized")


def _is_within(path: str, folders: frozenset[str]) -> bool:
    names = os.path.normpath(path).split("/")
    return any("/".join(names[:depth]) in folders for depth in range(2, min(len(names), 64) + 1))
