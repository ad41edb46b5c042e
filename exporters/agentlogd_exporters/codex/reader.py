"""Reading on from a checkpoint, and handing each record to the part that understands it."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.codex import NAME_INDEX
from agentlogd_exporters.codex.calls import HOSTED_TOOLS, Calls, CallState
from agentlogd_exporters.codex.messages import Messages, MessageState, announced_cwd
from agentlogd_exporters.codex.records import IRRELEVANT_TYPES, Line, Payload, Report
from agentlogd_exporters.codex.reports import REPORTED_TOOLS
from agentlogd_exporters.codex.thread import Thread, ThreadState, initial_state
from agentlogd_exporters.codex.tokens import MODEL_OUTPUT, Tokens, TokenState
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Origin, SessionFacts
from agentlogd_exporters.files import Position, open_tail
from agentlogd_exporters.values import restore, save, text

Handler = Callable[[Any, Line], None]

REQUESTS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
TURN_ENDS = ("task_complete", "turn_aborted", "turn_complete")


class Checkpoint(Struct):
    position: Position = field(default_factory=Position)
    thread: ThreadState | None = None
    calls: CallState = field(default_factory=CallState)
    tokens: TokenState = field(default_factory=TokenState)
    messages: MessageState = field(default_factory=MessageState)


class ThreadName(Struct):
    id: str
    thread_name: str | None = None


_LINE = Decoder(Line)
_THREAD_NAME = Decoder(ThreadName)


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reader = _read_names if source.relative_path == NAME_INDEX else _read_rollout
    return reader(source, checkpoint, request)


def _read_rollout(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    state = restore(checkpoint, Checkpoint)
    with open_tail(source, state.position, reading) as tail:
        context = state.thread
        if tail.from_start or not context:
            state, context = Checkpoint(), _start_again(source, context)
        thread = Thread(context, reading, Kind.SESSIONS in request.kinds)
        tail.feed(_LINE, _router(state, thread, request.kinds, reading), request.budget_bytes)
        context.past_first_line |= bool(reading.skipped)
        state.position, state.thread = tail.position(), context
    reading.checkpoint = save(state)
    return reading


def _read_names(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading(checkpoint=checkpoint)
    if Kind.SESSIONS not in request.kinds:
        return reading

    def read_name(entry: ThreadName) -> None:
        reading.events.append(SessionFacts(Origin(entry.id), title=text(entry.thread_name)))

    with open_tail(source, restore(checkpoint, Position), reading) as tail:
        tail.feed(_THREAD_NAME, read_name, request.budget_bytes)
        reading.checkpoint = save(tail.position())
    return reading


def _start_again(source: Source, old: ThreadState | None) -> ThreadState:
    """The folder and model are kept for a file that was emptied and goes on without a header."""
    state = initial_state(source)
    if old:
        state.own = replace(state.own, cwd=old.own.cwd, model=old.own.model)
    return state


def _router(
    state: Checkpoint, thread: Thread, kinds: Kind, reading: Reading
) -> Callable[[Line], None]:
    handlers = _handlers(state, thread, kinds, reading)
    context, tokens = thread.state, state.tokens

    def route(line: Line) -> None:
        if context.copied and not context.turn:
            thread.watch_for_end_of_copy(line)
        name = line.type
        record: Any = line.payload
        if record is None:
            name, record = _read_bare(line)
        elif name == "event_msg":
            name = record.type
            if name == "item_completed":
                if not (context.copied or thread.is_own(record)):
                    return
                record = record.item
                name = record.type
        elif name == "response_item":
            name = record.type
        if context.has_base and name in MODEL_OUTPUT:
            tokens.under_way = True
        try:
            handler = handlers[name]
        except KeyError:
            reading.skip("unknown_type" if text(name) else "malformed", text(name) or "")
            return
        if handler:
            handler(record, line)

    return route


def _read_bare(line: Line) -> tuple[Any, Line | Report | None]:
    """The type and the record of a line that has no envelope."""
    if line.type in ("event_msg", "response_item"):
        return None, None
    if line.type is None and line.id and line.timestamp:
        return "session_meta", Payload(id=line.id, git=line.git)
    return line.type or line.record_type, line


def _handlers(
    state: Checkpoint, thread: Thread, kinds: Kind, reading: Reading
) -> dict[str, Handler | None]:
    """Every known type of record, and what reads it if its kind is wanted."""
    calls = Calls(state.calls, thread)
    tokens = Tokens(state.tokens, thread)
    messages = Messages(state.messages, thread, reading)
    wants_messages = Kind.MESSAGES in kinds

    def start_turn(event: Payload, line: Line) -> None:
        thread.read_turn(event, line)
        calls.start_turn(line)

    def read_message(item: object, line: Line) -> None:
        if item is line:
            if cwd := announced_cwd(line):
                thread.move_to(cwd)
            if wants_messages:
                messages.read_bare(line)

    by_kind: dict[Kind, dict[str, Handler]] = {
        Kind.CALLS: {
            **dict.fromkeys(REQUESTS, calls.read_request),
            **dict.fromkeys(HOSTED_TOOLS, calls.read_hosted_call),
            **dict.fromkeys(RESULTS, calls.read_result),
            **dict.fromkeys(REPORTED_TOOLS, calls.read_report),
            **dict.fromkeys(TURN_ENDS, calls.end_turn),
        },
        Kind.USAGE: {
            "token_usage_record": tokens.read_record,
            "token_count": tokens.read_total,
            "thread_settings_applied": tokens.read_settings,
        },
        Kind.MESSAGES: {
            **dict.fromkeys(("user_message", "agent_message"), messages.read_event),
            **dict.fromkeys(("UserMessage", "AgentMessage"), messages.read_item),
            "function_call": messages.read_request,
            "function_call_output": messages.read_result,
            "thread_goal_updated": messages.read_goal,
        },
        Kind.SESSIONS: {"thread_name_updated": thread.read_name},
    }
    handlers: dict[str, Handler | None] = {
        **dict.fromkeys(IRRELEVANT_TYPES),
        "session_meta": thread.read_header,
        "turn_context": thread.read_turn,
        "task_started": start_turn,
        "turn_started": start_turn,
        "message": read_message,
    }
    for kind, readers in by_kind.items():
        for name, handler in readers.items():
            first = handlers.setdefault(name, None)
            if kind in kinds:
                handlers[name] = _both(first, handler) if first else handler
    return handlers


def _both(first: Handler, second: Handler) -> Handler:
    def read(record: object, line: Line) -> None:
        first(record, line)
        second(record, line)

    return read
