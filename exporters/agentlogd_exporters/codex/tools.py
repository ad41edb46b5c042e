"""What a call was asked to do: its common name, and the arguments that are exported."""

import posixpath
import re
import zlib
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from agentlogd_exporters.codex.records import Report, head, text_parts, whole
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.edits import lines_of_diff
from agentlogd_exporters.events import ToolCall
from agentlogd_exporters.values import (
    common_names,
    error_text,
    integer,
    patch_paths,
    questions_in,
    server_in,
    subject_of,
    text,
)

COMMON_NAMES = common_names(
    Bash="exec_command shell shell_command container.exec local_shell_call write_stdin",
    Read="view_image read_file list_dir list_directory mcp__codex_apps__github_fetch_file",
    Write="update_plan",
    Edit="apply_patch",
    Grep="grep_files",
    Browser="web_search_call",
    ToolSearch="tool_search_call",
    Task="spawn_agent spawn_agents_on_csv",
    UserInput="request_user_input request_user_input_async",
)
SHELLS = frozenset({"bash", "dash", "fish", "ksh", "sh", "zsh"})
PATCH_PROGRAMS = ("apply_patch", "applypatch")
MCP_PREFIX = "mcp__"
FIRST_RELEASE_WITH_MCP_PREFIX = (0, 50)
RESOURCE_TOOLS = ("list_mcp_resource_templates", "list_mcp_resources", "read_mcp_resource")
# OpenAI's models send the message for a sub-agent encrypted, as a Fernet token.
CIPHERTEXT_START = "gAAAAA"


def mcp_server(name: str, namespace: str | None, release: tuple[int, ...]) -> str | None:
    """From `SERVER__TOOL`, the later `mcp__SERVER__TOOL`, or today's namespace `mcp__SERVER`."""
    qualified = namespace or name
    if qualified.startswith(MCP_PREFIX):
        return server_in(qualified)
    if "__" in name and release < FIRST_RELEASE_WITH_MCP_PREFIX:
        return name.partition("__")[0] or None
    return None


def describe(call: ToolCall, arguments: dict[str, Any]) -> None:
    """Fill in the call's fields. Keystrokes and patch bodies are left behind."""
    get = arguments.get
    match call.tool:
        case "Bash":
            describe_command(call, get("cmd") or get("command"))
            call.workdir = text(get("workdir") or get("working_directory"))
        case "Edit":
            _describe_patch(call, text(get("input")) or "")
        case "Read":
            call.file = text(get("path") or get("file_path") or get("dir_path"))
        case "Write":
            call.todo_count = len(plan) if isinstance(plan := get("plan"), list) else None
        case "Grep":
            call.query, call.search_root = text(get("pattern")), text(get("path"))
        case "Browser" | "ToolSearch":
            queries = get("queries")
            first = queries[0] if isinstance(queries, list) and queries else None
            call.query = text(get("query") or first or get("url"))
        case "Task":
            message = text(get("message") or get("instruction")) or ""
            task = not message.startswith(CIPHERTEXT_START) and message.lstrip().partition("\n")[0]
            call.subject = subject_of(get("agent_type"), get("task_name"), task)
            call.background = call.native_tool == "spawn_agent"
        case "UserInput":
            call.subject = questions_in(get("questions"), "title")
        case tool if tool in RESOURCE_TOOLS:
            call.mcp_server = call.mcp_server or text(get("server"))


def _describe_patch(call: ToolCall, patch: str) -> None:
    call.set_files(patch_paths(patch))
    if call.file:
        call.lines_added, call.lines_removed = lines_of_diff(patch)


def describe_command(call: ToolCall, command: object) -> None:
    match command:
        case str():
            call.cmd = command or None
        case [str(program), str(patch), *_] if program in PATCH_PROGRAMS:
            _describe_patch(call, patch)
        case [str(shell), "-lc" | "-c", str(script)] if posixpath.basename(shell) in SHELLS:
            call.cmd = script or None
        case list():
            call.cmd = (
                " ".join(str(word) for word in command if isinstance(word, str | int)) or None
            )


# Code mode: the model sends a cell of JavaScript, and the real tools run inside it.
# The report of such a call does not name its cell, and that of a patch has lost the order of its
# files. A little is remembered of the last cells, to give both back. A command that the sandbox
# stops at once has no report at all, and shows only in what the cell printed.

MAX_CELLS = 16
MAX_PATCH_HEADERS = 256

# In JavaScript source, a patch's line may end in an escape or at the end of a string.
_PATCH_HEADER = re.compile(r"\*\*\* (?:Add|Update|Delete) File: ([^\\\n\"`]+?)(?:',|[\\\n\"`])")
_LISTED_PATH = re.compile(r"^[AMD] (.+)$", re.MULTILINE)
# In the undecoded output, where a printed result is JSON inside a JSON string.
_FAILED_EXIT = re.compile(rb'exit_code\\": ?[-1-9]')
# The words by which Codex itself takes a failure for the sandbox's doing.
_DENIAL = re.compile(
    "operation not permitted|permission denied|read-only file system|failed to write file"
    "|sandbox|seccomp|landlock"
)


class Cell(Struct, array_like=True, gc=False):
    call_id: str
    started_at: str
    # Checksums of the paths that its patches name, in order. A checkpoint holds no text.
    patched: list[int]
    ended_at: str | None = None


def add_cell(cells: list[Cell], call_id: str, source: str, started_at: str) -> None:
    paths = _PATCH_HEADER.findall(source)[:MAX_PATCH_HEADERS]
    cells.append(Cell(call_id, started_at, [_checksum(path) for path in paths]))
    del cells[:-MAX_CELLS]


def end_cells(cells: list[Cell], ended_at: str, call_id: str | None = None) -> None:
    """Note the end of one cell, or of all."""
    for cell in cells:
        if not cell.ended_at and call_id in (None, cell.call_id):
            cell.ended_at = ended_at


def cells_at(cells: list[Cell], moment: str) -> list[Cell]:
    """The cells that may have begun a call then: those running, or else the last one before."""
    begun = [cell for cell in cells if cell.started_at <= moment]
    return [cell for cell in begun if not cell.ended_at or moment <= cell.ended_at] or begun[-1:]


def denial_mark(error: str | None) -> int | None:
    """If a failure reads like the sandbox's, a checksum of the line that does."""
    lowered = (error or "").lower()
    if not (denial := _DENIAL.search(lowered)):
        return None
    before, after = lowered[: denial.start()], lowered[denial.start() :]
    return zlib.crc32((before.rpartition("\n")[2] + after.partition("\n")[0]).strip().encode())


def unreported_denial(output: Raw, reported: list[int]) -> str | None:
    """The error of a denied command that the cell printed. Uses up the marks that it matches."""
    if not _FAILED_EXIT.search(memoryview(output)):
        return None
    errors: dict[object, str | None] = {}
    for part in text_parts(output):
        try:
            errors.update(_failed_commands(loads(whole(part))))
        except SHAPE_ERRORS:
            continue  # A cell can print anything.
    unreported = None
    for error in errors.values():
        if (mark := denial_mark(error)) in reported:
            reported.remove(mark)
        elif mark is not None:
            unreported = unreported or error
    return unreported


def _failed_commands(printed: object) -> Iterator[tuple[object, str | None]]:
    """The chunk id and the output of each, wherever in a printed value it stands."""
    match printed:
        case {"exit_code": code, "output": str(output), "wall_time_seconds": _}:
            if integer(code):
                yield load_object(printed).get("chunk_id") or output, error_text(output)
        case dict():
            yield from _failed_commands(list(printed.values()))
        case list():
            for value in printed:
                yield from _failed_commands(value)


def changed_paths(report: Report, cells: list[Cell]) -> list[str]:
    """A patch's paths in the model's order as far as the source shows it, then in `stdout`'s."""
    in_source = [checksum for cell in cells for checksum in cell.patched]
    source_places = _places(in_source)
    listed_places = _places([_checksum(path) for path in _LISTED_PATH.findall(head(report.stdout))])
    ranked = []
    for path, change in load_object(report.changes).items():
        moved_to = text(load_object(change).get("move_path"))
        place = _find(path, source_places), _find(moved_to or path, listed_places)
        ranked.append((place, path, moved_to))
    ranked.sort()
    # The headers just used go to the back, since the cell's next patch may name the same files.
    used = {place for (place, _), _, _ in ranked}
    if len(cells) == 1:
        order = sorted(range(len(in_source)), key=used.__contains__)
        cells[0].patched = [in_source[place] for place in order]
    return [name for _, *names in ranked for name in names if name]


def _places(checksums: list[int]) -> dict[int, int]:
    return {checksum: place for place, checksum in reversed(list(enumerate(checksums)))}


def _find(path: str, places: dict[int, int]) -> float:
    """Where an absolute path stands among ones that may be relative. The longest match wins."""
    names = path.split("/")[-64:]
    for start in range(len(names)):
        if (place := places.get(_checksum("/".join(names[start:])))) is not None:
            return place
    return float("inf")


def _checksum(path: str) -> int:
    return zlib.crc32(posixpath.normpath(path.strip()).rpartition("../")[2].encode())
