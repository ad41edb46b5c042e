"""Tool calls and their results, which a transcript may hold in any order."""

import re
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from agentlogd_exporters.claude.records import (
    CONTENT,
    NULL,
    PATCH,
    Arguments,
    Block,
    Hunk,
    Record,
    ResultDetails,
    texts,
)
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.edits import LineCounts, lines_of_replacements, lines_of_write
from agentlogd_exporters.events import Event, Origin, Outcome, Reason, ToolCall, stopped
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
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

    def end(self, block: Block, record: Record, events: list[Event], copied: bool) -> str | None:
        """Returns the key of the call."""
        call_id = block.tool_use_id
        if type(call_id) is not str:
            return None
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
        return key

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


# How a call ended, by its result and the fields beside it.
# A command can print any of Claude Code's words. But its output is no error if it succeeds, and
# stands behind `Exit code N` if it fails, so only the very start of an error is taken for them.

REFUSED_BY_USER = (
    "The user doesn't want to proceed",
    "Permission for this tool use was denied",  # As a sub-agent is told.
)
INTERRUPTED = "[Request interrupted by user"
TIMED_OUT = "Command timed out after"
SKIPPED = (
    "[Tool call skipped:",
    "[Tool call not run:",
    "Cancelled: parallel tool call",
    "Sibling tool call errored",
    "Error: Streaming fallback",
    "The user doesn't want to take this action",
)
# The turn or the session ended, and the result does not say why.
CUT_SHORT = (
    "[Tool call stopped while running:",
    "[Tool call not completed:",
    "[Tool call did not complete:",
    "[Tool call interrupted:",
)
LAUNCHED = ("async_launched", "remote_launched", "teammate_spawned")
# A shell gives 128 and the number of the signal that ended it.
FIRST_SIGNAL_CODE = 129
TERMINATED_CODE = 143
# Enough of a result's JSON for the words of a launch.
OPENING_BYTES = 160

_EXIT_CODE = re.compile(r"Exit code (-?\d{1,10})\b\s*")
_BLOCKED = re.compile(
    r"PreToolUse:\S+ hook error|Hook PreToolUse:\S+ denied|\S+ operation blocked by hook"
    r"|Permission to use |Permission for this action (?:was|has been) denied"
    r"|Claude requested permissions|This command requires approval"
    r"|This Bash command contains multiple operations"
    r"|File is in a directory that is denied by your permission settings"
)
_LAUNCH = re.compile(
    rb'(?:\[\{"type": ?"text", ?"text": ?)?"(?:Command running in background with ID'
    rb"|Command did not complete within its \S+ timeout and was moved to the background"
    rb"|Command was manually backgrounded|Async agent launched successfully)"
)


def outcome_of(key: str, block: Block, record: Record) -> Outcome:
    """Of a `tool_result` block."""
    if block.is_error is True:
        return _failure(key, output_of(block), record)
    if block.is_error:
        return Outcome(key, "unknown", unclear="unrecognized")
    outcome, details = Outcome(key, "success"), record.tool_use_result
    if type(details) is not ResultDetails:  # As in a sub-agent's file.
        outcome.background = _LAUNCH.match(block.content, 0, OPENING_BYTES) is not None
    elif details.background_task_id or details.status in LAUNCHED:
        outcome.background = True
    elif details.interrupted is True:
        return stopped(key, "interrupted")
    elif details.structured_patch is not NULL:
        _count_lines(outcome, details)
    return outcome


def provider_outcome_of(key: str, block: Block) -> Outcome:
    """Of a call that ran at the provider, whose result stands in the reply."""
    if block.is_error is True:
        return Outcome(key, "error", error=error_text(output_of(block)))
    if block.type in ("mcp_tool_result", "tool_result") or type(loads(block.content)) is list:
        return Outcome(key, "success")
    result = load_object(block.content)
    kind = text(result.get("type")) or ""
    if kind.endswith("_error"):
        error = error_text(result.get("error_code"))
        if error == "execution_time_exceeded":
            return stopped(key, "timeout", error)
        return Outcome(key, "error", error=error)
    if not kind.endswith("_result"):
        return Outcome(key, "unknown", unclear="unrecognized")
    if exit_code := integer(result.get("return_code")):
        return Outcome(key, "error", exit_code, error=error_text(result.get("stderr")))
    return Outcome(key, "success")


def output_of(block: Block) -> str:
    return "\n".join(texts(decode(CONTENT, block.content)))


def _failure(key: str, output: str, record: Record) -> Outcome:
    exit_code = None
    if exited := _EXIT_CODE.match(output):
        exit_code, output = int(exited[1]), output[exited.end() :]
    elif output.startswith("<tool_use_error>"):
        output = output.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
        # A failed edit goes on to quote the file's content.
        output = output.partition("\nString: ")[0]

    if reason := _reason_in_fields(record) or _reason_in_words(output, exit_code, record):
        outcome = stopped(key, reason, error_text(output))
        if reason == "timeout":
            outcome.exit_code = exit_code
        return outcome
    # A "no", Esc and a call queued behind either all get the words of a refusal.
    is_refused = output.startswith(REFUSED_BY_USER) and not was_allowed(record)
    says_so = exit_code is None and (is_refused or output.startswith(CUT_SHORT))
    if says_so or record.tool_denial_kind in ("interrupted", "cancelled"):
        return Outcome(key, "cancelled")
    return Outcome(key, "error", exit_code, error=error_text(output))


def _reason_in_fields(record: Record) -> Reason | None:
    if record.tool_call_ended == "stopped_during_run":
        return "interrupted"
    if record.tool_denial_by_person or (record.user_feedback and not was_allowed(record)):
        return "declined"
    if record.tool_call_ended == "stopped_before_run":
        return "skipped"
    # Its `source` misleads: a deny rule on Read has `user_reject`.
    if _decision(record) == "reject" or record.tool_denial_kind == "permission-rule":
        return "blocked"
    return None


def _reason_in_words(output: str, exit_code: int | None, record: Record) -> Reason | None:
    if output.startswith(SKIPPED) and exit_code is None:
        return "skipped"
    if output.startswith(INTERRUPTED) and (exit_code is None or exit_code >= FIRST_SIGNAL_CODE):
        return "interrupted"
    if output.startswith(TIMED_OUT) and exit_code in (None, TERMINATED_CODE):
        return "timeout"
    if exit_code is not None or was_allowed(record):
        return None
    if _BLOCKED.match(output):
        return "blocked"
    return "declined" if feedback_in(output) else None


def _decision(record: Record) -> object:
    decision = record.permission_decision
    return None if decision is NULL else load_object(decision).get("decision")


def was_allowed(record: Record) -> bool:
    """Then the words of a refusal are the tool's own."""
    return not record.tool_denial_kind and _decision(record) == "accept"


def feedback_in(output: str) -> str | None:
    if not output.startswith(REFUSED_BY_USER):
        return None
    feedback = output.partition("he user said:")[2]
    return feedback.partition("\n\nNote: The user's next message")[0].strip() or None


def _count_lines(outcome: Outcome, details: ResultDetails) -> None:
    """A new file has an empty patch, and then the call's arguments tell."""
    patch = decode(PATCH, details.structured_patch)
    if type(patch) is list and (patch or details.type == "update"):
        hunks = (hunk.lines for hunk in patch if type(hunk) is Hunk and type(hunk.lines) is list)
        signs = [line[:1] for lines in hunks for line in lines if type(line) is str]
        outcome.lines_added, outcome.lines_removed = signs.count("+"), signs.count("-")
