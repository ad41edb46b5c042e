"""Codex's own reports of finished calls: completed items, and the `*_end` events before them.

A report repeats a direct call, under the same id. For a call made inside a code-mode cell it is
the only trace.
"""

from typing import Any
from urllib.parse import unquote

from msgspec import Raw, Struct
from msgspec.json import Decoder

from agentlogd_exporters.codex.records import NULL, NotAnObject, Report, head, text_parts, whole
from agentlogd_exporters.codex.results import (
    MCP_DECLINES,
    Result,
    judge_sentence,
    stopped_by,
    timeout_reason,
)
from agentlogd_exporters.codex.tools import describe, describe_command
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.edits import LineCounts, lines_of_diff, lines_of_write, sum_of_lines
from agentlogd_exporters.events import ToolCall
from agentlogd_exporters.values import count, error_text, integer, text

# By type of report, the tool that it stands for; None if the report names it.
REPORTED_TOOLS = {
    "CommandExecution": "exec_command",
    "exec_command_end": "exec_command",
    "FileChange": "apply_patch",
    "patch_apply_end": "apply_patch",
    "ImageView": "view_image",
    "view_image_tool_call": "view_image",
    "WebSearch": "web_search_call",
    "web_search_end": "web_search_call",
    "ImageGeneration": "image_generation_call",
    "image_generation_end": "image_generation_call",
    "McpToolCall": None,
    "mcp_tool_call_end": None,
    "DynamicToolCall": None,
    "dynamic_tool_call_response": None,
    "CollabAgentToolCall": None,
    "Extension": None,
}
EXTENSION_TOOLS = {"web.search": "web_search_call", "image_gen.generation": "image_generation_call"}
FAILED = ("failed", "incomplete")
UNFINISHED = ("generating", "in_progress", "searching")
# What Codex gives a command that it did not start.
NO_EXIT_CODES = (None, -1)


class _McpResult(Struct, rename={"is_error": "isError", "ok": "Ok", "failure": "Err"}):
    """An MCP server's answer. The legacy event wraps it in `Ok`, or has `Err` in its place."""

    content: Raw = NULL
    is_error: Any = None
    ok: "_McpResult | NotAnObject" = None
    failure: Any = None


_MCP_RESULT: Decoder[_McpResult | NotAnObject] = Decoder(_McpResult | NotAnObject)


def reported_tool(report: Report) -> str:
    kind = text(report.kind) or report.type
    return (
        REPORTED_TOOLS[report.type]
        or text(report.tool)
        or text(load_object(report.invocation).get("tool"))
        or EXTENSION_TOOLS.get(kind, kind)
    )


def describe_report(call: ToolCall, report: Report) -> None:
    call.mcp_server = text(report.server) or text(load_object(report.invocation).get("server"))
    if call.tool == "Bash" and report.command is not NULL:
        describe_command(call, loads(report.command))
        if (folder := text(report.cwd)) and _plain_path(folder) != call.origin.cwd:
            call.workdir = _plain_path(folder)
    elif path := text(report.path):
        call.file = _plain_path(path)
    elif call.tool == "Browser":
        describe(call, load_object(report.action))
        call.query = call.query or text(report.query)
    else:
        describe(
            call, load_object(report.arguments or load_object(report.invocation).get("arguments"))
        )


def _plain_path(path: str) -> str:
    return unquote(path.removeprefix("file://")) if path.startswith("file://") else path


def judge_status(status: object) -> Result:
    """Some kinds of report have no status, and are written only for a call that worked."""
    if status == "completed" or not isinstance(status, str):
        return Result("success")
    if status in FAILED:
        return Result("error")
    if status == "declined":
        return stopped_by("declined")
    if status == "interrupted":
        return stopped_by("interrupted")
    return Result("unknown", unclear="inconclusive" if status in UNFINISHED else "unrecognized")


def judge_report(report: Report) -> Result:
    result = judge_status(report.status)
    code = integer(report.exit_code)
    servers_error, own_error = (None, None) if report.result is NULL else _mcp_errors(report.result)
    failed = code or report.success is False or servers_error is not None or own_error
    if failed and result.status != "cancelled":
        result = Result("error")
    if result.status == "error" or result.reason == "declined":
        result = _explained(result, report, servers_error, own_error)
    elif report.changes is not NULL:
        result.lines = _changed_lines(report.changes)
    result.exit_code = code
    if isinstance(duration := report.duration, dict):
        milliseconds = count(duration.get("secs")) * 1000 + count(duration.get("nanos")) // 10**6
        result.duration_ms = integer(milliseconds)
    return result


def _explained(
    result: Result, report: Report, servers_error: str | None, own_error: str | None
) -> Result:
    """Codex reports as `declined` whatever was refused, so its words for the refusal come first."""
    if servers_error and servers_error not in MCP_DECLINES:
        return Result("error", error=error_text(servers_error))
    words = (
        servers_error
        or own_error
        or text(report.error)
        or text(load_object(report.error).get("message"))
        or whole(report.aggregated_output)
        or whole(report.stderr)
    )
    if words and report.exit_code in NO_EXIT_CODES and (known := judge_sentence(words)):
        return result if known.status == result.status == "cancelled" else known
    if result.status != "error" and not words:
        return result
    reason = timeout_reason(integer(report.exit_code), head(report.formatted_output))
    return Result("error", error=error_text(words), reason=reason)


def _changed_lines(changes: Raw) -> LineCounts | None:
    """Unlike the patch, these also hold the lines of a file that it deletes."""
    counts = []
    for change in load_object(changes).values():
        match change:
            case {"unified_diff": str(diff)}:
                counts.append(lines_of_diff(diff))
            case {"type": "add", "content": str(content)}:
                counts.append(lines_of_write(content))
            case {"type": "delete", "content": str(content)}:
                counts.append((0, lines_of_write(content)[0]))
            case _:
                return None
    return sum_of_lines(counts) if counts else None


def _mcp_errors(raw: Raw) -> tuple[str | None, str | None]:
    """The text of an answer that the server flagged as failed, and Codex's own for no answer."""
    answer = decode(_MCP_RESULT, raw)
    if isinstance(answer, _McpResult) and answer.ok:
        answer = answer.ok
    if not isinstance(answer, _McpResult):
        return None, None
    if answer.is_error is True:
        return "\n".join(map(whole, text_parts(answer.content))), None
    return None, text(answer.failure)
