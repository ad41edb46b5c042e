"""Tool calls and their results, which a transcript may hold in any order."""

import re
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from agentlogd_exporters.claude.outcomes import outcome_of, provider_outcome_of
from agentlogd_exporters.claude.records import Arguments, Block, Record
from agentlogd_exporters.edits import LineCounts, lines_of_replacements, lines_of_write
from agentlogd_exporters.events import Event, Origin, Outcome, ToolCall
from agentlogd_exporters.values import (
    common_names,
    objects,
    questions_in,
    server_in,
    subject_of,
    text,
    timestamp,
)

MAX_REMEMBERED_CALLS = 256

TOOLS = common_names(
    Bash="Bash PowerShell Monitor BashOutput KillShell KillBash",
    Read="Read NotebookRead LS",
    Write="Write TodoWrite TaskCreate TaskUpdate",
    Edit="Edit MultiEdit NotebookEdit",
    Grep="Grep Glob",
    Browser="WebFetch WebSearch web_fetch web_search",
    Task="Task Agent",
    UserInput="AskUserQuestion",
)
# The types of a block that makes a call. All but the first run at the provider.
CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")

# Some models behind a gateway number their calls from 0 in each session: `call_0`, `Bash:3`.
_COUNTED_ID = re.compile(r"(?!toolu_).*[:_.-]\d{1,4}\Z")


class CallTracker(Struct, array_like=True):
    """What has to be remembered from line to line. Each table is keyed by call id."""

    # Calls that wait for a result: the key, and whether the line was a copy.
    open: dict[str, tuple[str, bool]] = field(default_factory=dict)
    # Calls that are known only from `call-started` so far, and when they started.
    announced: dict[str, str] = field(default_factory=dict)
    # Results that came before the assistant line of their call, without their text.
    early: dict[str, Outcome] = field(default_factory=dict)

    def announce(self, record: Record, origin: Origin, ts: str) -> ToolCall | None:
        """The call of a `call-started` line, unless the assistant line has said it better."""
        call_id = text(record.tool_use_id)
        if call_id is None or call_id in self.open or _COUNTED_ID.match(call_id):
            return None
        self.announced[call_id] = ts
        _trim(self.announced)
        return _describe(call_id, call_id, record, origin, ts)

    def begin(
        self, block: Block, index: int, record: Record, origin: Origin, ts: str, copied: bool
    ) -> ToolCall:
        call_id = text(block.id)
        if call_id and not _COUNTED_ID.match(call_id):
            key = call_id
        else:  # Copies keep the line's uuid too.
            key = f"{text(record.uuid) or f'{origin.session_id}@{ts}'}/{index}"
        if call_id:
            self.open[call_id] = key, copied
            if len(self.open) > MAX_REMEMBERED_CALLS:
                _trim(self.open)
        call = _describe(key, call_id, block, origin, ts)
        call.copied = copied
        if block.server_name:
            call.mcp_server = text(block.server_name)
        return call

    def end(self, block: Block, record: Record, events: list[Event], copied: bool = False) -> None:
        call_id = block.tool_use_id
        if type(call_id) is not str:
            return
        known = self.open.pop(call_id, None)
        key, copied = known or (call_id, copied)
        if record.type == "user":
            outcome = outcome_of(key, block, record)
        else:
            outcome = provider_outcome_of(key, block)
        outcome.copied, outcome.ended_at = copied, timestamp(record.timestamp)
        announced = self.announced.pop(call_id, None)
        # Ending a call that was only announced would shut out the better fields still to come.
        if known or not announced:
            events.append(outcome)
        if not known:
            self.early[call_id] = replace(outcome, error=None)
            _trim(self.early)

    def release_early(self, ts: str, events: list[Event]) -> None:
        """After an assistant line: end its calls, and stop waiting for lines that it overtook."""
        for call_id, outcome in list(self.early.items()):
            if call_id in self.open or (outcome.ended_at or "") < ts:
                del self.early[call_id]
                outcome.key, outcome.copied = self.open.pop(call_id, (call_id, outcome.copied))
                events.append(outcome)


def _trim(table: dict[str, Any]) -> None:
    if len(table) > MAX_REMEMBERED_CALLS:
        del table[next(iter(table))]


def _describe(
    key: str, call_id: str | None, use: Block | Record, origin: Origin, ts: str
) -> ToolCall:
    name = text(use.name) or "unknown"
    tool = TOOLS.get(name, name)
    call = ToolCall(key, origin, ts, tool, name, call_id)
    if name not in TOOLS:
        call.mcp_server = server_in(name)
    arguments = use.input
    if not isinstance(arguments, Arguments):
        return call
    if tool == "Bash":
        call.cmd = text(arguments.command)
        call.background = arguments.run_in_background is True or name == "Monitor"
        return call
    call.file = text(arguments.file_path) or text(arguments.notebook_path)
    call.query = text(arguments.pattern) or text(arguments.query)
    if tool == "Grep":
        call.search_root = text(arguments.path)
    elif name == "LS":
        call.file = text(arguments.path)
    elif name in ("WebFetch", "web_fetch"):
        call.query = text(arguments.url)
    elif name == "TodoWrite" and isinstance(arguments.todos, list):
        call.todo_count = len(arguments.todos)
    elif name == "Skill":
        call.skill_name = text(arguments.skill) or text(arguments.command)
    elif tool == "Edit" or name == "Write":
        call.lines_added, call.lines_removed = _lines_changed(arguments) or (None, None)
    elif not (call.file or call.query):
        call.subject = _subject(name, arguments)
        call.background = tool == "Task" and arguments.run_in_background is True
    return call


def _lines_changed(arguments: Arguments) -> LineCounts | None:
    """For when the result has no patch."""
    for content in (arguments.content, arguments.new_source):
        if type(content) is str:
            return lines_of_write(content)
    if type(arguments.edits) is not list:
        return lines_of_replacements([(arguments.old_string, arguments.new_string)])
    edits = objects(arguments.edits)
    return lines_of_replacements((e.get("old_string"), e.get("new_string")) for e in edits)


def _subject(name: str, arguments: Arguments) -> str | None:
    match name:
        case "Task" | "Agent":
            return subject_of(arguments.subagent_type, arguments.description)
        case "AskUserQuestion":
            return questions_in(arguments.questions)
        case "TaskCreate":
            return text(arguments.subject)
        case "TaskUpdate":
            return subject_of(arguments.subject or arguments.task_id, arguments.status)
        case "SendMessage":
            return subject_of(arguments.to, arguments.summary)
        case "SlashCommand":
            return text(arguments.command)
        case "ExitPlanMode":
            return title_of_plan(arguments.plan)
    return None


def title_of_plan(plan: object) -> str | None:
    heading = (text(plan) or "").lstrip().partition("\n")[0]
    return heading.lstrip("# ").removeprefix("Plan:").strip() or None
