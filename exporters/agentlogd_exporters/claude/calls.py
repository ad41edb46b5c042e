"""Tool calls and their results, which a transcript may hold in any order."""

import re
from typing import Any

from msgspec import Struct, field

from agentlogd_exporters.claude.messages import texts
from agentlogd_exporters.claude.records import CONTENT, Arguments, Block, Record
from agentlogd_exporters.decoding import decode
from agentlogd_exporters.events import Event, Origin, Outcome, Status, ToolCall
from agentlogd_exporters.values import error_text, text, timestamp

MAX_REMEMBERED_CALLS = 256

_NATIVE_TOOLS = {
    "Bash": "Bash PowerShell Monitor BashOutput KillShell KillBash",
    "Read": "Read NotebookRead LS",
    "Write": "Write TodoWrite TaskCreate TaskUpdate",
    "Edit": "Edit MultiEdit NotebookEdit",
    "Grep": "Grep Glob",
    "Browser": "WebFetch WebSearch",
    "Task": "Task Agent",
    "UserInput": "AskUserQuestion",
}
TOOLS = {native: tool for tool, natives in _NATIVE_TOOLS.items() for native in natives.split()}
STOPPED_BY_USER = ("The user doesn't want to", "[Request interrupted by user")

_EXIT_CODE = re.compile(r"Exit code (-?\d{1,10})\b\s*")
# Some models behind a gateway number their calls from 0 in each session: `call_0`, `Bash:3`.
_COUNTED_ID = re.compile(r"(?!toolu_).*[:_.-]\d{1,4}\Z")


class EarlyResult(Struct, array_like=True):
    ts: str
    status: Status
    exit_code: int | None


class CallTracker(Struct, array_like=True):
    """What has to be remembered from line to line. Each table is keyed by call id."""

    # Calls that wait for a result: the key, and whether the line was a copy.
    open: dict[str, tuple[str, bool]] = field(default_factory=dict)
    # Calls that are known only from `call-started` so far, and when they started.
    announced: dict[str, str] = field(default_factory=dict)
    # Results that came before the assistant line of their call.
    early: dict[str, EarlyResult] = field(default_factory=dict)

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
        return call

    def end(self, block: Block, record: Record, events: list[Event]) -> None:
        call_id = block.tool_use_id
        if type(call_id) is not str:
            return
        known = self.open.pop(call_id, None)
        key, copied = known or (call_id, False)
        outcome = (
            _failure(key, block, record) if block.is_error is True else Outcome(key, "success")
        )
        outcome.copied = copied
        announced = self.announced.pop(call_id, None)
        # Ending a call that was only announced would shut out the better fields still to come.
        if known or not announced:
            events.append(outcome)
        if not known:
            ts = timestamp(record.timestamp) or ""
            self.early[call_id] = EarlyResult(ts, outcome.status, outcome.exit_code)
            _trim(self.early)

    def release_early(self, ts: str, events: list[Event]) -> None:
        """After an assistant line: end its calls, and stop waiting for lines that it overtook."""
        for call_id, result in list(self.early.items()):
            if call_id in self.open or result.ts < ts:
                del self.early[call_id]
                key, copied = self.open.pop(call_id, (call_id, False))
                events.append(Outcome(key, result.status, result.exit_code, copied=copied))


def _trim(table: dict[str, Any]) -> None:
    if len(table) > MAX_REMEMBERED_CALLS:
        del table[next(iter(table))]


def _describe(
    key: str, call_id: str | None, use: Block | Record, origin: Origin, ts: str
) -> ToolCall:
    name = text(use.name) or "unknown"
    tool = TOOLS.get(name, name)
    call = ToolCall(key, origin, ts, tool, name, call_id)
    arguments = use.input
    if not isinstance(arguments, Arguments):
        return call
    if tool == "Bash":
        call.cmd = text(arguments.command)
        return call
    call.file = text(arguments.file_path) or text(arguments.notebook_path)
    call.query = text(arguments.pattern) or text(arguments.query)
    if tool == "Grep":
        call.search_root = text(arguments.path)
    elif name == "LS":
        call.file = text(arguments.path)
    elif name == "WebFetch":
        call.query = text(arguments.url)
    elif name == "TodoWrite" and isinstance(arguments.todos, list):
        call.todo_count = len(arguments.todos)
    return call


def _failure(key: str, block: Block, record: Record) -> Outcome:
    output = "\n".join(texts(decode(CONTENT, block.content)))
    exited = _EXIT_CODE.match(output)
    if (
        output.startswith(STOPPED_BY_USER, exited.end() if exited else 0)
        or record.tool_denial_kind == "interrupted"
        or record.tool_denial_by_person
        or record.tool_call_ended == "stopped_during_run"
    ):
        return Outcome(key, "cancelled")
    if output.startswith("<tool_use_error>"):
        output = output.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
        # A failed edit goes on to quote the file's content.
        output = output.partition("\nString: ")[0]
    return Outcome(key, "error", int(exited[1]) if exited else None, error=error_text(output))
