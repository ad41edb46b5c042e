"""Codex's own reports of finished calls: completed items, and the `*_end` events before them.

A report repeats a direct call, under the same id. For a call made inside a code-mode cell it is
the only trace.
"""

from typing import Any
from urllib.parse import unquote

from msgspec import Raw, Struct
from msgspec.json import Decoder

from agentlogd_exporters.codex.records import NULL, NotAnObject, Report, head, text_parts
from agentlogd_exporters.codex.results import Result
from agentlogd_exporters.codex.tools import describe, describe_command
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.events import Status, ToolCall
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
STATUSES: dict[str | None, Status] = {
    "failed": "error",
    "incomplete": "error",
    "declined": "cancelled",
    "interrupted": "cancelled",
}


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


def judge_report(report: Report) -> Result:
    result = Result(STATUSES.get(text(report.status), "success"), integer(report.exit_code))
    if isinstance(duration := report.duration, dict):
        milliseconds = count(duration.get("secs")) * 1000 + count(duration.get("nanos")) // 10**6
        result.duration_ms = integer(milliseconds)
    mcp_error = None if report.result is NULL else _mcp_error(report.result)
    failed = result.exit_code or report.success is False or mcp_error is not None
    if failed and result.status == "success":
        result.status = "error"
    if result.status == "error":
        result.error = error_text(
            mcp_error
            or text(report.error)
            or load_object(report.error).get("message")
            or head(report.aggregated_output)
            or head(report.stderr)
        )
    return result


def _mcp_error(raw: Raw) -> str | None:
    answer = decode(_MCP_RESULT, raw)
    if isinstance(answer, _McpResult) and answer.ok:
        answer = answer.ok
    if not isinstance(answer, _McpResult):
        return None
    if answer.is_error is True:
        return "\n".join(map(head, text_parts(answer.content)))
    return text(answer.failure)
