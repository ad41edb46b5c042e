"""Reading on from a checkpoint, and handing each record to the part that understands it."""

import re
import zlib
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.codex import NAME_INDEX
from agentlogd_exporters.codex.calls import HOSTED_TOOLS, Calls, CallState
from agentlogd_exporters.codex.records import (
    IRRELEVANT_TYPES,
    Line,
    Payload,
    Report,
    ResponseItem,
    head,
    text_parts,
    whole,
)
from agentlogd_exporters.codex.results import NAMING_REPORTS, REPORTED_TOOLS
from agentlogd_exporters.codex.thread import (
    MODEL_OUTPUT,
    Thread,
    ThreadState,
    Tokens,
    TokenState,
    initial_state,
)
from agentlogd_exporters.decoding import load_object, loads
from agentlogd_exporters.details import details_if_wanted
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts
from agentlogd_exporters.files import Position, open_tail
from agentlogd_exporters.values import objects, restore, save, text

Handler = Callable[[Any, Line], None]

REQUESTS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
TURN_ENDS = ("task_complete", "turn_aborted", "turn_complete")


class MessageState(Struct):
    bare_count: int = 0
    # The call that waits for the user's answers. The turn stands still until they come.
    question_id: str | None = None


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
    if source.relative_path == NAME_INDEX:
        return _read_names(source, checkpoint, request)
    reading = Reading()
    state = restore(checkpoint, Checkpoint)
    with open_tail(source, state.position, reading) as tail:
        context = state.thread
        if tail.from_start or not context:
            state, context = Checkpoint(), initial_state(source, context)
        thread = Thread(context, reading, Kind.SESSIONS in request.kinds)
        tail.feed(_LINE, _router(state, thread, request, reading), request.budget_bytes)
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


def _router(
    state: Checkpoint, thread: Thread, request: Request, reading: Reading
) -> Callable[[Line], None]:
    handlers = _handlers(state, thread, request, reading)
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
    state: Checkpoint, thread: Thread, request: Request, reading: Reading
) -> dict[str, Handler | None]:
    """Every known type of record, and what reads it if its kind is wanted."""
    kinds = request.kinds
    calls = Calls(state.calls, thread, details_if_wanted(request, reading.events))
    tokens = Tokens(state.tokens, thread)
    messages = Messages(state.messages, thread, reading)
    wants_messages = Kind.MESSAGES in kinds

    def start_turn(event: Payload, line: Line) -> None:
        thread.read_turn(event, line)
        calls.start_turn(line)
        reading.in_turn = True

    def end_turn(event: Payload, line: Line) -> None:
        reading.in_turn = False

    def read_message(item: object, line: Line) -> None:
        if item is line:
            if cwd := announced_cwd(line):
                thread.update(replace(thread.state.own, cwd=cwd))
            if wants_messages:
                messages.read_bare(line)

    by_kind: dict[Kind, dict[str, Handler]] = {
        Kind.CALLS: {
            **dict.fromkeys(REQUESTS, calls.read_request),
            **dict.fromkeys(HOSTED_TOOLS, calls.read_hosted_call),
            **dict.fromkeys(RESULTS, calls.read_result),
            **dict.fromkeys((*REPORTED_TOOLS, *NAMING_REPORTS), calls.read_report),
            **dict.fromkeys(TURN_ENDS, calls.end_turn),
        },
        Kind.USAGE: {
            "token_usage_record": tokens.read_record,
            "token_count": tokens.read_total,
            "thread_settings_applied": tokens.read_settings,
        },
        Kind.MESSAGES: {
            **dict.fromkeys(ROLES, messages.read_said),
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
        **dict.fromkeys(TURN_ENDS, end_turn),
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


# What the user typed and the assistant said, without the text that Codex adds in their name.

Role = Literal["user", "assistant"]

ROLES: dict[str, Role] = {
    "user_message": "user",
    "UserMessage": "user",
    "agent_message": "assistant",
    "AgentMessage": "assistant",
}
ENVIRONMENT = "<environment_context>"
INJECTED = (
    ENVIRONMENT,
    "# AGENTS.md instructions",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_action>",
    "<user_instructions>",
    "<user_shell_command>",
)
# Editor extensions put their open tabs and selection before the prompt.
EDITOR_CONTEXT = ("# Context from my IDE setup", "# Files mentioned by the user")
END_OF_EDITOR_CONTEXT = "## My request for Codex:"
# Version 1 of the reader gave notices and replies as they stand, so those keys are retracted.
NOTICES = ("<codex_internal_context", "<hook_prompt")
REPLY_START, REPLY_END = "<send_user_message_question_reply>", "</send_user_message_question_reply>"
# Marks an answer that was typed, and not picked from a list.
NOTE_PREFIX = "user_note: "

_CWD = re.compile(r"<cwd>(.{1,4096}?)</cwd>|^Current working directory: (.+)", re.MULTILINE)


class Messages:
    def __init__(self, state: MessageState, thread: Thread, reading: Reading) -> None:
        self._retract = reading.retracted_messages.append
        self._state = state
        self._thread = thread

    def read_said(self, said: Payload, line: Line) -> None:
        """An event has one text, and a completed item has parts."""
        parts = [said.message] if said.type.endswith("_message") else text_parts(said.content)
        self._say(ROLES[said.type], [*map(loads, parts)], line)

    def read_bare(self, line: Line) -> None:
        """Only bare files need the model's view of a message; later ones repeat it as an event."""
        if line.role in ("user", "assistant"):
            self._state.bare_count += 1
            self._say(line.role, [*map(loads, text_parts(line.content))], line)

    def read_request(self, item: ResponseItem, line: Line) -> None:
        if item.name == "request_user_input":
            asked = objects(load_object(item.arguments).get("questions"))
            is_secret = any(each.get("isSecret") or each.get("is_secret") for each in asked)
            self._state.question_id = None if is_secret else text(item.call_id)

    def read_result(self, item: ResponseItem, line: Line) -> None:
        if self._state.question_id and item.call_id == self._state.question_id:
            self._state.question_id = None
            found: list[object] = []
            for answer in load_object(load_object(whole(item.output)).get("answers")).values():
                if isinstance(picked := load_object(answer).get("answers"), list):
                    found += [words.removeprefix(NOTE_PREFIX) for words in filter(text, picked)]
            self._say("user", found, line)

    def read_goal(self, event: Payload, line: Line) -> None:
        """The argument of `/goal`. A goal that the model sets or updates names its turn."""
        goal, thread = load_object(event.goal), self._thread
        own, objective = thread.state.own, text(goal.get("objective"))
        if objective and goal.get("threadId") == own.session_id and not event.goal_turn_id:
            key = _key(own.session_id, "goal", "user", objective)
            thread.emit(Message(key, own, thread.time(line), "user", objective))

    def _say(self, role: Role, parts: list[object], line: Line) -> None:
        thread = self._thread
        if thread.state.copied:
            return
        texts = [words for part in parts if (words := text(part))]
        if role == "user":
            texts = [typed for words in texts if (typed := _typed(words))]
        if words := "\n".join(texts).strip():
            # Migration renames messages, and keeps their times. Bare files have no times.
            ts = thread.time(line)
            place = ts if line.payload else self._state.bare_count
            key = _key(thread.origin.session_id, place, role, words)
            if role == "user" and (own_words := _unwrapped(words)) != words:
                self._retract(key)
                words, key = own_words, _key(thread.origin.session_id, place, role, own_words)
            if words:
                thread.emit(Message(key, thread.origin, ts, role, words))


def _key(session_id: str, place: str | int, role: Role, words: str) -> str:
    return f"{session_id}:{place}:{role}:{zlib.crc32(words.encode()):08x}"


def _unwrapped(words: str) -> str:
    """Nothing of a notice, and only the answers of a reply to `request_user_input_async`."""
    if not words.startswith(REPLY_START):
        return "" if words.startswith(NOTICES) else words
    listed = words.removeprefix(REPLY_START).removesuffix(REPLY_END)
    if not isinstance(replies := load_object(f'{{"replies":{listed}}}').get("replies"), list):
        return words
    return "\n".join(filter(None, (text(load_object(reply).get("answer")) for reply in replies)))


def announced_cwd(line: Line) -> str | None:
    """A bare file names its folder only in a message to the model."""
    for words in map(head, text_parts(line.content) if line.role == "user" else []):
        if words.startswith(ENVIRONMENT) and (match := _CWD.search(words)):
            return match[1] or match[2]
    return None


def _typed(words: str) -> str:
    start = words.lstrip()
    if start.startswith(EDITOR_CONTEXT):
        return words.rpartition(END_OF_EDITOR_CONTEXT)[2]
    return "" if start.startswith(INJECTED) else words
