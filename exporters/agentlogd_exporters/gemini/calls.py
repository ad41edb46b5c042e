"""What a Gemini tool call was about, and how it ended."""

import re

from msgspec import Raw

from agentlogd_exporters.events import Status, ToolCall
from agentlogd_exporters.gemini.records import Arguments, Response, ResultPart, StoredCall, value_of
from agentlogd_exporters.values import error_text, text

TOOLS = {
    "run_shell_command": "Bash",
    "read_file": "Read",
    "read_many_files": "Read",
    "list_directory": "Read",
    "write_file": "Write",
    "write_todos": "Write",
    "save_memory": "Write",
    "replace": "Edit",
    "grep_search": "Grep",
    "search_file_content": "Grep",
    "glob": "Grep",
    "google_web_search": "Browser",
    "web_fetch": "Browser",
    "codebase_investigator": "ToolSearch",
    "cli_help": "ToolSearch",
    "generalist": "Task",
    "invoke_agent": "Task",
}
FINAL_STATUSES: dict[str | None, Status] = {
    "success": "success",
    "error": "error",
    "cancelled": "cancelled",
}
TRAILER_END = "\nProcess Group PGID: "
TRAILER_LINES = 4
QUIET_END_BYTES = 64

_NO_RESPONSE = Response()
# The lines above TRAILER_END. From 0.33 each is there only if it has something to say.
_TRAILER = re.compile(
    r"(?=\n)(?:\nError: \(none\))?(?:\nExit Code: (?P<code>-?[0-9]{1,10}|\(none\)))?"
    r"(?:\nSignal: (?P<signal>[0-9A-Z]+|\(none\)))?(?:\nBackground PIDs: .*[0-9)])?\Z"
)
# The same end, still as JSON text, after a character that none of those lines can end in.
# Most commands succeed like this, and their output need not be decoded at all.
_QUIET_END = re.compile(
    rb'\\n(?<=[^0-9A-Z)\\]\\n)Process Group PGID: [0-9]+(?:\\n</untrusted_context>)?"\Z'
)


def describe(event: ToolCall, args: Arguments) -> None:
    """Fill in the command, path or query. Other tools' arguments may mean anything."""
    match event.tool:
        case "Bash":
            event.cmd = text(args.command)
            event.workdir = text(args.dir_path or args.directory)
        case "Read" if event.native_tool == "read_many_files":
            listed = args.paths or args.include
            paths = list(filter(text, listed)) if isinstance(listed, list) else []
            event.file = paths[0] if paths else None
            event.files = paths if len(paths) > 1 else None
        case "Write" if isinstance(args.todos, list):
            event.todo_count = len(args.todos)
        case "Read" | "Write" | "Edit":
            event.file = text(args.file_path or args.absolute_path or args.dir_path or args.path)
        case "Grep":
            event.query = text(args.pattern)
            event.search_root = text(args.dir_path or args.path)
        case "Browser":
            event.query = text(args.query or args.prompt)
        case "ToolSearch":
            event.query = text(args.objective or args.question)


def conclude(event: ToolCall, call: StoredCall) -> None:
    """Fill in the outcome. A result beside an open status was made up on resuming."""
    event.status = FINAL_STATUSES.get(call.status, "pending")
    if event.status == "error":
        response = _response(call)
        error = value_of(response.error) or value_of(response.output)
        event.error = error_text(error.get("message") if isinstance(error, dict) else error)
    elif event.status == "success" and event.tool == "Bash":
        _read_trailer(event, _response(call).output)


def _response(call: StoredCall) -> Response:
    """The call's own response: after a resume, `result` holds those of its whole batch."""
    for part in call.result if isinstance(call.result, list) else [call.result]:
        answer = part.function_response if isinstance(part, ResultPart) else None
        if answer and (answer.id == call.id or not answer.id or not call.id):
            return answer.response or _NO_RESPONSE
    return _NO_RESPONSE


def _read_trailer(event: ToolCall, raw: Raw) -> None:
    """A command that failed is stored as a success; only the end of its output tells."""
    if _QUIET_END.search(raw, len(raw) - QUIET_END_BYTES):
        event.exit_code = 0
        return
    output = value_of(raw)
    if not isinstance(output, str) or (end := output.rfind(TRAILER_END)) < 0:
        return  # Moved to the background, so there is no exit code.
    trailer = _TRAILER.search(output, _lines_above(output, end), end)
    if trailer is None or not (trailer["code"] or trailer["signal"]):
        event.exit_code = 0
    elif trailer["code"] not in (None, "(none)"):
        event.exit_code = int(trailer["code"])
    if trailer and event.exit_code:
        event.status = "error"
        event.error = error_text(_printed(output[: trailer.start()]))


def _lines_above(output: str, end: int) -> int:
    for _ in range(TRAILER_LINES):
        end = max(output.rfind("\n", 0, end), 0)
    return end


def _printed(output: str) -> str:
    """What the command printed, without the heading that Gemini puts before it."""
    _, label, printed = f"\n{output}".partition("\nOutput: ")
    return (printed if label else output).removeprefix("(empty)")
