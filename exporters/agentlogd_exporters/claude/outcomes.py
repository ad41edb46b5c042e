"""How a call ended, by its result and the fields beside it.

A command can print any of Claude Code's words. But its output is no error if it succeeds, and
stands behind `Exit code N` if it fails, so only the very start of an error is taken for them.
"""

import re

from msgspec import Raw

from agentlogd_exporters.claude.records import (
    CONTENT,
    NULL,
    PATCH,
    Block,
    Hunk,
    Record,
    ResultDetails,
    texts,
)
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.events import Outcome, Reason, stopped
from agentlogd_exporters.values import error_text, integer, text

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
        return _failure(key, _output(block), record)
    if block.is_error:
        return Outcome(key, "unknown", unclear="unrecognized")
    outcome, details = Outcome(key, "success"), record.tool_use_result
    if type(details) is not ResultDetails:  # As in a sub-agent's file.
        outcome.background = _reads_as_launch(block.content)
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
        return Outcome(key, "error", error=error_text(_output(block)))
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


def words_of_refusal(block: Block, record: Record) -> str | None:
    """What the user typed when saying no to the call."""
    if block.is_error is not True or _was_allowed(record):
        return None
    return text(record.user_feedback) or _feedback_in(_output(block))


def _output(block: Block) -> str:
    return "\n".join(texts(decode(CONTENT, block.content)))


def _failure(key: str, output: str, record: Record) -> Outcome:
    exit_code = None
    if exited := _EXIT_CODE.match(output):
        exit_code, output = int(exited[1]), output[exited.end() :]
    elif output.startswith("<tool_use_error>"):
        output = output.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
        # A failed edit goes on to quote the file's content.
        output = output.partition("\nString: ")[0]

    reason = _reason_in_fields(record) or (
        _reason_in_words(output, record)
        if exit_code is None
        else _reason_of_kill(exit_code, output)
    )
    if reason:
        outcome = stopped(key, reason, error_text(output))
        if reason == "timeout":
            outcome.exit_code = exit_code
        return outcome
    if record.tool_denial_kind in ("interrupted", "cancelled") or (
        exit_code is None and _is_cancelled(output, record)
    ):
        return Outcome(key, "cancelled")
    return Outcome(key, "error", exit_code, error=error_text(output))


def _reason_in_fields(record: Record) -> Reason | None:
    if record.tool_call_ended == "stopped_during_run":
        return "interrupted"
    if record.tool_denial_by_person or (record.user_feedback and not _was_allowed(record)):
        return "declined"
    if record.tool_call_ended == "stopped_before_run":
        return "skipped"
    # Its `source` misleads: a deny rule on Read has `user_reject`.
    if _decision(record) == "reject" or record.tool_denial_kind == "permission-rule":
        return "blocked"
    return None


def _reason_in_words(output: str, record: Record) -> Reason | None:
    if output.startswith(SKIPPED):
        return "skipped"
    if output.startswith(INTERRUPTED):
        return "interrupted"
    if output.startswith(TIMED_OUT):
        return "timeout"
    if _was_allowed(record):
        return None
    if _BLOCKED.match(output):
        return "blocked"
    return "declined" if _feedback_in(output) else None


def _reason_of_kill(exit_code: int, output: str) -> Reason | None:
    if exit_code >= FIRST_SIGNAL_CODE and output.startswith(INTERRUPTED):
        return "interrupted"
    return "timeout" if exit_code == TERMINATED_CODE and output.startswith(TIMED_OUT) else None


def _is_cancelled(output: str, record: Record) -> bool:
    """A "no", Esc and a call queued behind either all get the words of a refusal."""
    return output.startswith(CUT_SHORT) or (
        output.startswith(REFUSED_BY_USER) and not _was_allowed(record)
    )


def _decision(record: Record) -> object:
    decision = record.permission_decision
    return None if decision is NULL else load_object(decision).get("decision")


def _was_allowed(record: Record) -> bool:
    """Then the words of a refusal are the tool's own."""
    return not record.tool_denial_kind and _decision(record) == "accept"


def _feedback_in(output: str) -> str | None:
    if not output.startswith(REFUSED_BY_USER):
        return None
    feedback = output.partition("he user said:")[2]
    return feedback.partition("\n\nNote: The user's next message")[0].strip() or None


def _reads_as_launch(content: Raw) -> bool:
    return _LAUNCH.match(content, 0, OPENING_BYTES) is not None


def _count_lines(outcome: Outcome, details: ResultDetails) -> None:
    """A new file has an empty patch, and then the call's arguments tell."""
    patch = decode(PATCH, details.structured_patch)
    if type(patch) is list and (patch or details.type == "update"):
        hunks = (hunk.lines for hunk in patch if type(hunk) is Hunk and type(hunk.lines) is list)
        signs = [line[:1] for lines in hunks for line in lines if type(line) is str]
        outcome.lines_added, outcome.lines_removed = signs.count("+"), signs.count("-")
