"""Tool calls: a request, then a result or a report, and perhaps a process that outlives both."""

import zlib
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from agentlogd_exporters.codex.details import give_report, output_in, shown_arguments
from agentlogd_exporters.codex.records import Line, Report, ResponseItem, head
from agentlogd_exporters.codex.results import (
    PLACEHOLDER,
    TIMEOUT_CODE,
    Result,
    describe_report,
    handle,
    judge,
    judge_report,
    judge_status,
    reported_tool,
    result_text,
)
from agentlogd_exporters.codex.thread import Thread, is_random
from agentlogd_exporters.codex.tools import (
    COMMON_NAMES,
    RESOURCE_TOOLS,
    Cell,
    add_cell,
    cells_at,
    changed_paths,
    denial_mark,
    describe,
    end_cells,
    mcp_server,
    unreported_denial,
)
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.details import Details
from agentlogd_exporters.events import Outcome, ToolCall
from agentlogd_exporters.values import objects, text, timestamp

T = TypeVar("T")

MAX_OPEN_CALLS = 256
NESTED_ID_PREFIX = "exec-"
CELL_TOOL = "exec"
# By tool, what it asks about and the argument that names it.
FOLLOW_UPS = {"write_stdin": ("process", "session_id"), "wait": ("cell", "cell_id")}
# These run at the model's provider, and are written once they have ended.
HOSTED_TOOLS = ("web_search_call", "image_generation_call")
# Commands that the user typed, and echoes of `write_stdin`.
NOT_CALLS = ("user_shell", "unified_exec_interaction")


class OpenCall(Struct, array_like=True, gc=False):
    key: str
    call_id: str
    name: str
    # Its report has given the outcome, so its result need not be read.
    reported: bool = False
    follows: str | None = None
    # A terminal echoes keystrokes, so the output of such a process is never given. Nor is the
    # answer to a secret question.
    typed_into: bool = False
    is_mcp: bool = False
    # Its report, without the text, if that left the cause for the result to tell.
    provisional: Result | None = None
    # The sandbox stopped a command in this cell, which went on running.
    denied: bool = False


class CallState(Struct):
    # By call id. There are several only where a provider gives parallel calls the same id.
    waiting: dict[str, list[OpenCall]] = {}
    # By process or cell, the call that began it.
    running: dict[str, OpenCall] = {}
    cells: list[Cell] = []
    # The marks of this turn's denied commands that have a report, and so a record of their own.
    reported_denials: list[int] = []
    # Where calls without a random id are being counted, and how many there were.
    scope: str = ""
    counted: int = 0
    # The id of a hosted call stands in the report just before it, if anywhere.
    hosted_id: str | None = None


class Calls:
    def __init__(self, state: CallState, thread: Thread, details: Details | None) -> None:
        self._details = details
        self._state = state
        self._thread = thread

    def start_turn(self, line: Line) -> None:
        """Forget what a killed turn left open, where it could be mistaken for something new."""
        state = self._state
        self.end_turn(None, line)
        state.reported_denials = []
        state.waiting = {id_: calls for id_, calls in state.waiting.items() if is_random(id_)}
        state.hosted_id = None
        end_cells(state.cells, self._thread.time(line))

    def end_turn(self, event: object, line: Line) -> None:
        """No result will add to a report any more."""
        for calls in self._state.waiting.values():
            if calls[0].provisional and not calls[0].reported:
                calls[0].reported = True
                self._end(calls[0], calls[0].provisional, line)

    def read_request(self, item: ResponseItem, line: Line) -> None:
        state = self._state
        name = text(item.name) or item.type
        call_id = text(item.call_id) or text(item.id) or ""
        key = call_id if is_random(call_id) else self._positional_key(call_id, item)
        call = self._new_call(key, call_id, name, line)
        opened = OpenCall(key, call_id, name)
        if item.namespace or "__" in name:
            call.mcp_server = mcp_server(name, text(item.namespace), self._thread.state.release)
            opened.is_mcp = bool(call.mcp_server)
        if name in COMMON_NAMES or name in FOLLOW_UPS or name in RESOURCE_TOOLS:
            arguments = _arguments(item)
            describe(call, arguments)
            if name in FOLLOW_UPS:
                kind, argument = FOLLOW_UPS[name]
                opened.follows = handle(kind, arguments.get(argument))
                opened.typed_into = bool(arguments.get("chars"))
                if first := state.running.get(opened.follows):
                    opened.typed_into = first.typed_into = opened.typed_into or first.typed_into
        elif name == CELL_TOOL:
            add_cell(state.cells, call_id, text(item.input) or "", call.ts)
        self._thread.emit(call)
        if self._details and self._details.wants(key):
            arguments = _arguments(item)
            self._details.arguments(call, shown_arguments(arguments))
            asked = objects(arguments.get("questions"))
            opened.typed_into |= any(q.get("isSecret") or q.get("is_secret") for q in asked)
        if key != call_id and call_id in state.waiting:
            state.waiting[call_id] = [*state.waiting[call_id], opened][-MAX_OPEN_CALLS:]
        else:
            _remember(state.waiting, call_id, [opened])

    def read_hosted_call(self, item: ResponseItem, line: Line) -> None:
        # A fork may leave out the report, so an id that stands only there is no part of the key.
        call_id = text(item.id) or ""
        key = call_id if is_random(call_id) else self._positional_key(call_id, item)
        call = self._new_call(key, call_id or self._state.hosted_id, item.type, line)
        self._state.hosted_id = None
        describe(call, _arguments(item))
        # A finished image may still be stored as `generating`.
        has_image = isinstance(item, Report) and head(item.result)
        result = Result("success") if has_image else judge_status(item.status)
        call.complete(self._outcome(key, result, line))
        self._thread.emit(call)
        if self._details:
            self._details.arguments(call, item.action)

    def read_result(self, item: ResponseItem, line: Line) -> None:
        call_id = text(item.call_id) or ""
        waiting = self._state.waiting
        calls = waiting.get(call_id)
        if item.name and (not calls or calls[0].name == CELL_TOOL):
            return  # From a cell's `notify()`.
        if calls:
            call = calls.pop(0)
            if not calls:
                del waiting[call_id]
        elif is_random(call_id):
            call = OpenCall(call_id, call_id, "")  # The request may be in another file.
        else:
            return
        if self._thread.state.copied and not call.reported and _is_made_up(call, item.output):
            return
        if self._details and self._details.wants(call.key) and not call.typed_into:
            is_json = call.is_mcp or call.name in (CELL_TOOL, "wait")
            self._details.output(call.key, output_in(item.output, is_json))
        if not call.reported:
            self._conclude(call, item, line)

    def _conclude(self, call: OpenCall, item: ResponseItem, line: Line) -> None:
        if item.status == "failed" or item.type == "tool_search_output":
            result = judge_status(item.status)
        else:
            result = judge(call.name, call.is_mcp, item.output)
        if call.provisional:
            # The result tells the cause, and cannot turn a report's bad news into good.
            if not (result.status == "error" or result.reason == "declined"):
                result = call.provisional
        elif call.name in (CELL_TOOL, "wait") and result.status == "success":
            self._look_for_denial(call, result, item.output)
        running = self._state.running
        if result.running and not call.follows:
            _remember(running, result.running, call)
            return
        self._end(call, result, line)
        if result.final and call.follows and (first := running.pop(call.follows, None)):
            result.duration_ms = None  # That was the time of the last wait only.
            self._end(first, result, line)

    def read_report(self, report: Report, line: Line) -> None:
        if report.source in NOT_CALLS:
            return
        call_id = text(report.call_id) or text(report.id) or ""
        if calls := self._state.waiting.get(call_id):
            # Reports come in any order, so one cannot be matched to calls that share an id.
            if len(calls) == 1 and not calls[0].reported:
                self._detail_report(calls[0], report)
                if _leaves_cause_open(result := judge_report(report)):
                    calls[0].provisional = replace(result, error=None)
                else:
                    calls[0].reported = True
                    self._end(calls[0], result, line)
        elif call_id.startswith(NESTED_ID_PREFIX):
            self._read_lone_report(call_id, report, line, nested=True)
        elif call := self._stop_running(call_id):
            self._detail_report(call, report)
            self._end(call, judge_report(report), line)
        elif reported_tool(report) in HOSTED_TOOLS:
            self._state.hosted_id = call_id or None
        elif is_random(call_id):
            self._read_lone_report(call_id, report, line, nested=False)

    def _read_lone_report(self, call_id: str, report: Report, line: Line, nested: bool) -> None:
        call = self._new_call(call_id, call_id, reported_tool(report), line)
        if not is_random(call_id):
            call.key = f"{self._thread.scope}:{call_id}"
        call.ts = timestamp(line.payload and line.payload.started_at_ms) or call.ts
        cells = cells_at(self._state.cells, call.ts) if nested else []
        if call.tool == "Edit":
            call.set_files(changed_paths(report, cells))
        else:
            describe_report(call, report)
        if len(cells) == 1:
            call.parent_call_id = cells[0].call_id
        result = judge_report(report)
        call.complete(self._outcome(call.key, result, line))
        if nested and result.exit_code and (mark := denial_mark(result.error)) is not None:
            self._state.reported_denials = [*self._state.reported_denials, mark][-MAX_OPEN_CALLS:]
        # Most likely the call has ended already. This stands in only if its request was lost.
        call.copied |= not nested
        self._thread.emit(call)
        if self._details:
            invocation = load_object(report.invocation)
            self._details.arguments(call, report.arguments or invocation.get("arguments"))
            give_report(self._details, call.key, report)

    def _detail_report(self, call: OpenCall, report: Report) -> None:
        if self._details and not call.typed_into:
            give_report(self._details, call.key, report)

    def _new_call(self, key: str, call_id: str | None, name: str, line: Line) -> ToolCall:
        thread = self._thread
        ts = thread.time(line)
        call = ToolCall(key, thread.origin, ts, COMMON_NAMES.get(name, name), name, call_id or None)
        call.ts_approximate = ts != line.timestamp and not timestamp(line.timestamp)
        call.copied = thread.state.copied
        return call

    def _positional_key(self, call_id: str, item: ResponseItem) -> str:
        """For want of a random id, what a fork and a migration keep: turn, place and content."""
        state, scope = self._state, self._thread.scope
        state.counted = state.counted + 1 if scope == state.scope else 1
        state.scope = scope
        # Migration adds and drops empty fields of an action, so only these two are relied on.
        action = load_object(item.action)
        content = [item.name, item.arguments, item.input, *map(action.get, ("query", "command"))]
        checksum = zlib.crc32(msgspec.json.encode(content, order="sorted"))
        return f"{scope}:{state.counted}:{call_id}:{checksum:08x}"

    def _look_for_denial(self, call: OpenCall, result: Result, output: Raw) -> None:
        """A cell fails in place of a command in it that would else leave no sign of failure."""
        cell = self._state.running.get(call.follows or "", call)
        error = unreported_denial(output, self._state.reported_denials)
        cell.denied |= bool(error)
        if cell.denied and result.final:
            result.status, result.error = "error", error

    def _stop_running(self, call_id: str) -> OpenCall | None:
        running = self._state.running
        for process, call in reversed(running.items()):
            if call.call_id == call_id:
                return running.pop(process)
        return None

    def _end(self, call: OpenCall, result: Result, line: Line) -> None:
        thread = self._thread
        outcome = self._outcome(call.key, result, line)
        if call.typed_into:
            outcome.error = None
        thread.emit(outcome)
        if call.name == CELL_TOOL:
            end_cells(self._state.cells, thread.time(line), call.call_id)

    def _outcome(self, key: str, result: Result, line: Line) -> Outcome:
        copied = self._thread.state.copied
        outcome = Outcome(key, result.status, result.exit_code, result.duration_ms, result.error)
        outcome.copied, outcome.reason, outcome.unclear = copied, result.reason, result.unclear
        if not copied:  # A copy has the time of the fork.
            outcome.ended_at = timestamp(line.timestamp)
        if result.lines:
            outcome.lines_added, outcome.lines_removed = result.lines
        return outcome


def _leaves_cause_open(reported: Result) -> bool:
    """A report can say `declined` of a rule's refusal, and need not tell of a time-out."""
    if reported.status == "error" and not reported.reason:
        return reported.exit_code == TIMEOUT_CODE or not (reported.exit_code or reported.error)
    return reported.reason == "declined"


def _arguments(item: ResponseItem) -> dict[str, Any]:
    return load_object(item.arguments) or load_object(item.action) or {"input": item.input}


def _is_made_up(call: OpenCall, output: Raw) -> bool:
    """A fork invents results for calls that were still open, such as the one that spawned it."""
    words = result_text(output)
    return words == PLACEHOLDER or (call.name == "spawn_agent" and not words.startswith("{"))


def _remember(table: dict[str, T], key: str, value: T) -> None:
    table[key] = value
    if len(table) > MAX_OPEN_CALLS:
        del table[next(iter(table))]
