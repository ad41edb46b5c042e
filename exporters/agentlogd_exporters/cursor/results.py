"""How a call ended, going by its result in `store.db`.

Beside the text that the model saw, Cursor keeps a verdict: `isError`, and an `output` with one key
that names the case, such as `success` or `rejected`. Either can be missing.
"""

import re
from typing import Any

from agentlogd_exporters.cursor.tools import CallDescription, lines_asked_for
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Outcome, Reason, stopped
from agentlogd_exporters.values import error_text, integer, objects, text

FAILED_CASES = frozenset(
    {
        *("failure", "error", "timeout", "rejected", "spawnError", "toolNotFound"),
        *("permissionDenied", "readPermissionDenied", "writePermissionDenied", "serverNotFound"),
        *("fileNotFound", "notFile", "invalidFile", "fileBusy", "noSpace"),
    }
)
# The tools of which every case is known. Others have their own, such as a question's `async`.
TOOLS_WITH_KNOWN_CASES = frozenset({"Bash", "Read", "Write", "Edit", "Grep"})
# The case's fields are those of a protobuf message, whose enums come as names or as numbers.
ABORTED_BY_TIMEOUT = ("SHELL_ABORT_REASON_TIMEOUT", 2)
REJECTED = "Rejected:"
HOOK_NOTE = "Agent note: Do not suggest workarounds to the blocked tool."
OUTPUT_START, OUTPUT_END = "Command output:\n\n```\n", "\n```"

_EXIT_CODE = re.compile(r"\s*Exit code: (-?[0-9]{1,10})\b")
_BLOCKED = re.compile(
    r"(?:Error: |Denied: |Permission denied: )?"
    r"(?:(?:[\w ]{1,40} b|B)locked by (?:a hook|permissions configuration|administrator policy)"
    r"|Command is not allowed)"
)


def outcome_of(call: CallDescription, said: str, verdict: dict[str, Any]) -> Outcome:
    """`said` is the result's text. The outcome has no key."""
    output = load_object(verdict.get("output"))
    flagged = verdict.get("isError") is True or output.get("isError") is True
    if "success" in output:
        details = load_object(output["success"])
        outcome = _of_finished(call, said, details, flagged or details.get("isError") is True)
        if output.get("isBackground") or details.get("isBackground"):
            outcome.background = outcome.status == "success"
        if outcome.background:
            outcome.exit_code = outcome.duration_ms = None  # It has not exited yet.
        return outcome
    if case := next((case for case in output if case in FAILED_CASES), None):
        return _of_failed(call, said, case, load_object(output[case]))
    return _of_untyped(call, said, verdict, flagged or bool(verdict.get("rawErrorMessages")))


def _of_finished(
    call: CallDescription, said: str, details: dict[str, Any], failed: bool
) -> Outcome:
    """For a tool that ran, well or badly."""
    outcome = Outcome("", "success")
    if call.tool == "Bash":
        outcome.exit_code = integer(details.get("exitCode"))
        outcome.duration_ms = integer(details.get("executionTime"))
        if header := _EXIT_CODE.match(said):
            outcome.exit_code = outcome.exit_code or int(header[1])
            said = said[header.end() :]
        failed = failed or bool(outcome.exit_code or details.get("signal"))
    if failed:
        outcome.status = "error"
        outcome.error = error_text(_printed(said) if call.tool == "Bash" else said)
    elif call.tool in ("Edit", "Write"):
        added, removed = integer(details.get("linesAdded")), integer(details.get("linesRemoved"))
        if added is not None or removed is not None:
            outcome.lines_added, outcome.lines_removed = added or 0, removed or 0
        elif counts := lines_asked_for(call):
            outcome.lines_added, outcome.lines_removed = counts
    return outcome


def _of_failed(call: CallDescription, said: str, case: str, details: dict[str, Any]) -> Outcome:
    why = text(details.get("reason") or details.get("error") or details.get("errorMessage")) or ""
    reason: Reason | None = None
    if case == "timeout":
        reason = "timeout"
    elif details.get("aborted"):
        reason = "timeout" if details.get("abortReason") in ABORTED_BY_TIMEOUT else "interrupted"
    elif case == "permissionDenied" and call.tool == "Bash":
        reason = "blocked"  # For a file, it may as well be the file's mode.
    elif case != "failure":  # That one ran, and could have printed anything.
        reason = _refusal(why) or _refusal(said)
    if reason:
        return stopped("", reason, error_text(said or why))
    outcome = _of_finished(call, said, details, failed=True)
    outcome.error = outcome.error or error_text(why or details.get("stderr"))
    return outcome


def _of_untyped(call: CallDescription, said: str, verdict: dict[str, Any], failed: bool) -> Outcome:
    """For a result with no case that is known. Only a command's text has a frame to go by."""
    is_command = call.tool == "Bash"
    if is_command and _EXIT_CODE.match(said):
        return _of_finished(call, said, {}, failed)
    rejected = said.startswith(REJECTED)
    if (failed or rejected) and (reason := _refusal(said)):
        return stopped("", reason, error_text(said))
    if failed or (rejected and is_command):
        return Outcome("", "error", error=error_text(said))
    if verdict.get("output"):
        is_new = call.tool in TOOLS_WITH_KNOWN_CASES and isinstance(verdict["output"], dict)
    elif is_command:
        is_new = not call.args.get("is_background") and call.args.get("block_until_ms") != 0
    elif verdict.get("isError") is False:
        return _of_finished(call, said, {}, failed=False)
    else:
        is_new = False
    return Outcome("", "unknown", unclear="unrecognized" if is_new else "inconclusive")


def _refusal(words: str) -> Reason | None:
    """Who refused, if Cursor's own words say so. They may be a hook's or the user's instead."""
    words = words.removeprefix(REJECTED).strip()
    if _BLOCKED.match(words) or words.endswith(HOOK_NOTE):
        return "blocked"
    return "declined" if words.startswith("User rejected") else None


def _printed(said: str) -> str:
    """A command's output, without the fence and the remarks on the shell that follow it."""
    said = said.lstrip()
    if said.startswith(OUTPUT_START):
        return said[len(OUTPUT_START) - 1 :].rsplit(OUTPUT_END, 1)[0]
    return said


def answers_in(verdict: dict[str, Any], args: dict[str, Any]) -> str:
    """What the user chose or typed in reply to the questions in `args`, a line for each."""
    labels = {
        (text(question.get("id")), text(option.get("id"))): text(option.get("label"))
        for question in objects(args.get("questions"))
        for option in objects(question.get("options"))
    }
    lines = []
    success = load_object(load_object(verdict.get("output")).get("success"))
    for answer in objects(success.get("answers")):
        chosen = answer.get("selectedOptionIds") or ()
        lines += [labels.get((answer.get("questionId"), option)) for option in chosen]
        lines.append(text(answer.get("freeformText")))
    return "\n".join(filter(None, lines))
