"""How a call ended, going by the text that the model was sent. It carries no flag for success.

What ran is answered with a header, JSON or an image. What did not is answered with a bare sentence.
"""

import re
from typing import Any
from urllib.parse import unquote

from msgspec import Raw, Struct
from msgspec.json import Decoder

from agentlogd_exporters.codex.records import (
    HEAD_BYTES,
    NULL,
    NotAnObject,
    Report,
    head,
    text_parts,
    whole,
)
from agentlogd_exporters.codex.tools import COMMON_NAMES, describe, describe_command
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.edits import LineCounts, lines_of_diff, lines_of_write, sum_of_lines
from agentlogd_exporters.events import STATUS_OF_REASON, Reason, Status, ToolCall, Unclear
from agentlogd_exporters.values import common_names, count, error_text, integer, text

HEADER_STARTS = ("Chunk ID: ", "Wall time", "Exit code: ", "Process ", "Script ", "Command: ")
JSON_STARTS = ('{"output"', '{"metadata"')
SCRIPT_ENDS: dict[str, Status] = {
    "Script completed": "success",
    "Script failed": "error",
    "Script terminated": "cancelled",
}
SCRIPT_ERROR = "Script error:\n"
TIMEOUT_CODE = 124
TIMEOUT_NOTICE = "command timed out after"
# What Codex puts in for a result that is missing from a history.
PLACEHOLDER = "aborted"
# Stands for a result that has parts, and no text in them.
IMAGE = "\ufffc"

MCP_DECLINES = ("user rejected MCP tool call", "user cancelled MCP tool call")
DECLINES = (
    "rejected by user",
    "exec command rejected by user",
    "patch rejected by user",
    *MCP_DECLINES,
)
INTERRUPTIONS = ("aborted by user", "request_user_input was cancelled")
REVIEWERS_REFUSAL = "This action was rejected due to"
BLOCKS = (
    "Command blocked by PreToolUse hook",
    "Tool call blocked by",
    "approval policy is ",
    "approval required by policy",
    "patch rejected: ",
    "rejected by configuration",
    REVIEWERS_REFUSAL,
)
MCP_FAILURES = ("err: ", "tool call error: ")
FAILURES = (
    "apply_patch verification failed",
    "exec_command failed",
    "execution error: ",
    "failed in sandbox",
    "failed to parse function arguments",
    "invalid agent id",
    "patch rejected",
    "unknown MCP server",
    "unsupported call",
    "unsupported custom tool call",
    "write_stdin failed",
    *MCP_FAILURES,
)

# A hook can put its own words in place of these tools' output, so a strange text proves nothing.
TOOLS_WITH_HEADER = {"apply_patch", "exec", *(n for n in COMMON_NAMES if COMMON_NAMES[n] == "Bash")}
_JSON_TOOLS = (
    "close_agent",
    "create_goal",
    "get_goal",
    "interrupt_agent",
    "list_agent_models",
    "list_agents",
    "list_mcp_resource_templates",
    "list_mcp_resources",
    "read_mcp_resource",
    "report_agent_job_result",
    "request_permissions",
    "request_user_input",
    "request_user_input_async",
    "resume_agent",
    "send_input",
    "spawn_agent",
    "spawn_agents_on_csv",
    "update_goal",
    "wait",
    "wait_agent",
)
# By tool, how its success begins. Any other text of these tools says why they failed.
SUCCESSES = {
    **dict.fromkeys(_JSON_TOOLS, re.compile(r"[{\[]|Warning: truncated output|Total output lines")),
    **dict.fromkeys(("followup_task", "send_message"), re.compile(r"\{|\Z")),
    "grep_files": re.compile(r"/|[A-Za-z]:\\|No matches found"),
    "list_dir": re.compile(r"Absolute path: "),
    "read_file": re.compile(r"L\d+: |\Z"),
    "sleep": re.compile(r"(?:Wall time.*\n)?Sleep "),
    "update_plan": re.compile(r"Plan updated"),
    "view_image": re.compile(rf"{IMAGE}|<image|attached local image path"),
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
# The sentence inside another. The command that may stand first is followed by an unescaped quote.
_WRAPPED = re.compile(
    r'exec_command failed.*CreateProcess \{ message: "Rejected\(\\"(?P<quoted>.*)'
    r"|write_stdin failed: Unified exec process failed: (?P<plain>.*)",
    re.DOTALL,
)


class Result(Struct, gc=False):
    status: Status
    exit_code: int | None = None
    duration_ms: int | None = None
    error: str | None = None
    reason: Reason | None = None
    unclear: Unclear | None = None
    lines: LineCounts | None = None
    # The process or cell that goes on running, as `handle` names it.
    running: str | None = None
    # True if a process or cell has ended, and not only the call that asked about it.
    final: bool = False


def handle(kind: str, number: object) -> str:
    return f"{kind} {number}"[:80]


def stopped_by(reason: Reason, words: str = "") -> Result:
    status = STATUS_OF_REASON[reason]
    return Result(status, error=error_text(words) if status == "error" else None, reason=reason)


def result_text(output: Raw, to_the_end: bool = False) -> str:
    """Enough of an output to judge it. A script's error is the last of its parts."""
    read = whole if to_the_end else head
    if words := read(output):
        # In this layout the exit code stands at the end.
        return whole(output) if words.startswith(JSON_STARTS) else words
    if parts := text_parts(output):
        return "\n".join(map(read, parts if len(parts) <= 2 else (parts[0], parts[-1])))
    if bytes(memoryview(output)[:2]) == b"[{":
        return IMAGE
    return text(load_object(output).get("content")) or ""


def judge(tool: str, is_mcp: bool, output: Raw) -> Result:
    words = result_text(output)
    if is_mcp:
        return _judge_mcp(words)
    result = _judge_text(tool, words)
    if result.error and len(output) > HEAD_BYTES:  # The cause is mostly at the end.
        return _judge_text(tool, result_text(output, to_the_end=True))
    return result


def judge_sentence(words: str) -> Result | None:
    """The meaning of what Codex says in place of a tool's output, if it is known."""
    sentence = words
    if wrapped := _WRAPPED.match(words):
        sentence = wrapped["plain"] or (wrapped["quoted"] or "").removesuffix('\\")" }')
    if sentence in DECLINES:
        return stopped_by("declined")
    if sentence.startswith(INTERRUPTIONS):
        return stopped_by("interrupted")
    if sentence.startswith(BLOCKS) or (sentence.startswith("`") and "` rejected: " in sentence):
        return stopped_by("blocked", words)
    if words.startswith(TIMEOUT_NOTICE):
        return stopped_by("timeout", words)
    if words.startswith(FAILURES):
        return Result("error", error=error_text(words))
    return Result("cancelled") if words == PLACEHOLDER else None


def _judge_text(tool: str, words: str) -> Result:
    if words.startswith(HEADER_STARTS) and (result := _judge_header(words)):
        return result
    if words.startswith("{") and tool not in SUCCESSES and (result := _judge_json(words)):
        return result
    if result := judge_sentence(words):
        return result
    if success := SUCCESSES.get(tool):
        if success.match(words):
            return Result("success")
        if words:
            return Result("error", error=error_text(words))
    has_shapes = success or tool in TOOLS_WITH_HEADER
    return Result("unknown", unclear="unrecognized" if has_shapes else "inconclusive")


def _judge_header(words: str) -> Result | None:
    """Only what stands above `Output:` counts, since a command can print the same words."""
    if words.startswith("Command: "):
        words = words[words.find("\nChunk ID: ") + 1 :]
    header, _, body = words.partition("\nOutput:")
    result = Result("unknown")
    for field in _HEADER_FIELD.finditer(header):
        match field.lastgroup:
            case "seconds":
                result.duration_ms = round(float(field["seconds"]) * 1000)
            case "code":
                result.exit_code = int(field["code"])
                result.status, result.final = "error" if result.exit_code else "success", True
            case "process" | "cell" as kind:
                result.status, result.running = "success", handle(kind, field[kind])
            case "script" if field[0] in SCRIPT_ENDS:
                result.status, result.final = SCRIPT_ENDS[field[0]], True
            case "aborted":
                result.status, result.reason = "cancelled", "interrupted"
    if result.status == "error":
        result.error = error_text(body)
        if header.startswith("Exit code: "):
            result.reason = timeout_reason(result.exit_code, body)
        elif header.startswith("Script failed"):
            thrown = judge_sentence(body.rpartition(SCRIPT_ERROR)[2])
            result.reason = "blocked" if thrown and thrown.reason == "blocked" else None
    return None if result.status == "unknown" else result


def _judge_json(words: str) -> Result | None:
    output: dict[str, Any] = load_object(words)
    metadata = load_object(output.get("metadata"))
    code, seconds = integer(metadata.get("exit_code")), metadata.get("duration_seconds")
    duration = integer(round(seconds * 1000)) if isinstance(seconds, int | float) else None
    if not code:
        return None if code is None else Result("success", code, duration)
    error = error_text(output.get("output"))
    return Result("error", code, duration, error, timeout_reason(code, error or ""))


def timeout_reason(exit_code: int | None, output: str) -> Reason | None:
    """The code alone is not enough: the `timeout` program exits with it too."""
    timed_out = exit_code == TIMEOUT_CODE and output.lstrip().startswith(TIMEOUT_NOTICE)
    return "timeout" if timed_out else None


def _judge_mcp(words: str) -> Result:
    """The text shows that the server answered, and not whether it flagged its answer as failed."""
    timed = words.startswith("Wall time")
    if timed and (stop := _judge_header(words)):
        return stop
    if not (timed or words.startswith(("[", "{", IMAGE))):
        return judge_sentence(words) or Result("unknown", unclear="inconclusive")
    # Codex also dresses up its own refusals as an answer.
    answer = words.partition("\nOutput:")[2].lstrip() if timed else words
    if answer.startswith("[{") and answer.endswith("}]"):
        answer = text(load_object(answer[1:-1]).get("text")) or ""
    refusal = answer.startswith((*MCP_DECLINES, *MCP_FAILURES, REVIEWERS_REFUSAL))
    result = (judge_sentence(answer) if refusal else None) or Result("success")
    if timed and (field := _HEADER_FIELD.match(words)):
        result.duration_ms = round(float(field["seconds"]) * 1000)
    return result


# Codex's own reports of finished calls: completed items, and the `*_end` events before them.
# A report repeats a direct call, under the same id. For a call made inside a code-mode cell it is
# the only trace.

# By type of report, the tool that it stands for.
REPORTED_TOOLS = common_names(
    exec_command="CommandExecution exec_command_end",
    apply_patch="FileChange patch_apply_end",
    view_image="ImageView view_image_tool_call",
    web_search_call="WebSearch web_search_end",
    image_generation_call="ImageGeneration image_generation_end",
)
# These reports name their tool themselves.
NAMING_REPORTS = (
    *("McpToolCall", "mcp_tool_call_end", "DynamicToolCall", "dynamic_tool_call_response"),
    *("CollabAgentToolCall", "Extension"),
)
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
        REPORTED_TOOLS.get(report.type)
        or text(report.tool)
        or text(load_object(report.invocation).get("tool"))
        or EXTENSION_TOOLS.get(kind, kind)
    )


def describe_report(call: ToolCall, report: Report) -> None:
    invocation = load_object(report.invocation)
    call.mcp_server = text(report.server) or text(invocation.get("server"))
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
        describe(call, load_object(report.arguments or invocation.get("arguments")))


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
