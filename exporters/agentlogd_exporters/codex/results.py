"""How a call ended, going by the text that the model was sent. It carries no flag for success."""

import re
from typing import Any

from msgspec import Raw, Struct

from agentlogd_exporters.codex.records import head, text_parts
from agentlogd_exporters.decoding import load_object, loads
from agentlogd_exporters.events import Status
from agentlogd_exporters.values import error_text, integer, text

HEADER_STARTS = ("Chunk ID: ", "Wall time", "Exit code: ", "Process ", "Script ", "Command: ")
JSON_STARTS = ('{"output"', '{"metadata"')
CANCELLATIONS = (
    "aborted by user",
    "exec command rejected by user",
    "patch rejected by user",
    "user cancelled MCP tool call",
    "user rejected MCP tool call",
)
FAILURES = (
    "apply_patch verification failed",
    "exec_command failed",
    "execution error: ",
    "failed in sandbox",
    "failed to parse function arguments",
    "patch rejected",
    "unable to locate image",
    "unsupported call",
    "unsupported custom tool call",
    "write_stdin failed",
)
# What Codex puts in for a result that is missing from a history.
PLACEHOLDER = "aborted"
HEADER_LINES: dict[str, Status] = {
    "Script completed": "success",
    "Script failed": "error",
    "Script terminated": "cancelled",
}

_HEADER_FIELD = re.compile(
    r"^(?:Wall time:? (?P<seconds>\d{1,9}(?:\.\d+)?)"
    r"|(?:Process exited with code|Exit code:) (?P<code>-?\d{1,15})"
    r"|Process running with session ID (?P<process>\S{1,64})"
    r"|Script running with cell ID (?P<cell>\S{1,64})"
    r"|(?P<script>Script \w+)"
    r"|(?P<aborted>aborted by user))",
    re.MULTILINE,
)


class Result(Struct, gc=False):
    status: Status = "success"
    exit_code: int | None = None
    duration_ms: int | None = None
    error: str | None = None
    # The process or cell that goes on running, as `handle` names it.
    running: str | None = None
    # True if a process or cell has ended, and not only the call that asked about it.
    final: bool = False


def handle(kind: str, number: object) -> str:
    return f"{kind} {number}"[:80]


def result_text(output: Raw) -> str:
    """Enough of an output to judge it. A script's error is the last of its parts."""
    if words := head(output):
        # In this layout the exit code stands at the end.
        return str(loads(output)) if words.startswith(JSON_STARTS) else words
    if parts := text_parts(output):
        return "\n".join(map(head, parts if len(parts) <= 2 else (parts[0], parts[-1])))
    return text(load_object(output).get("content")) or ""


def judge(words: str) -> Result:
    if words.startswith(HEADER_STARTS):
        return _judge_header(words)
    if words.startswith("{"):
        return _judge_json(load_object(words))
    if words.startswith(CANCELLATIONS) or words == PLACEHOLDER:
        return Result("cancelled")
    if words.startswith(FAILURES):
        return Result("error", error=error_text(words))
    return Result()


def _judge_header(words: str) -> Result:
    """Only what stands above `Output:` counts, since a command can print the same words."""
    if words.startswith("Command: "):
        words = words[words.find("\nChunk ID: ") + 1 :]
    header, _, body = words.partition("\nOutput:")
    result = Result()
    for field in _HEADER_FIELD.finditer(header):
        match field.lastgroup:
            case "seconds":
                result.duration_ms = round(float(field["seconds"]) * 1000)
            case "code":
                result.exit_code = int(field["code"])
                result.status, result.final = "error" if result.exit_code else "success", True
            case "process" | "cell" as kind:
                result.running = handle(kind, field[kind])
            case "script" if field[0] in HEADER_LINES:
                result.status, result.final = HEADER_LINES[field[0]], True
            case "aborted":
                result.status = "cancelled"
    if result.status == "error":
        result.error = error_text(body)
    return result


def _judge_json(output: dict[str, Any]) -> Result:
    metadata = load_object(output.get("metadata"))
    code, seconds = integer(metadata.get("exit_code")), metadata.get("duration_seconds")
    duration = integer(round(seconds * 1000)) if isinstance(seconds, int | float) else None
    if code:
        return Result("error", code, duration, error_text(output.get("output")))
    return Result("success", code, duration)
