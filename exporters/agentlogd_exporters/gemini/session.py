"""Turning the records of one Gemini file into events.

The file is never replayed to its final conversation: a rewind or a compression drops messages
whose calls did run. Every message counts where it is first written.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object
from agentlogd_exporters.details import Details, details_if_wanted, output_of_function
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, ToolCall, Usage
from agentlogd_exporters.files import Position, resume_tail
from agentlogd_exporters.gemini import projects
from agentlogd_exporters.gemini.calls import TOOLS, explain_cancelled, fill_in
from agentlogd_exporters.gemini.records import (
    CallPlace,
    Record,
    StoredCall,
    StoredMessage,
    arguments_in,
    content,
    read_line,
    read_whole,
    text_of,
    value_of,
)
from agentlogd_exporters.values import modified_time, text, timestamp

MESSAGE_TYPES = frozenset({"user", "gemini", "info", "error", "warning"})
MAX_SUMMARY_LENGTH = 500

_IMPORT_NAME = re.compile(r"/session-[0-9]{13}-[^/]*\Z")
# Up to 0.28, ids looked like this and consecutive replies shared one message.
_OLD_CALL_ID = re.compile(r"-[0-9]{13}-[0-9a-f]+\Z")


class State(Struct, omit_defaults=True):
    position: Position = field(default_factory=Position)
    session_id: str | None = None
    project_hash: str | None = None
    started_at: str | None = None
    kind: str | None = None
    summary: str | None = None
    cwd: str | None = None
    model: str | None = None
    imported: bool = False
    # A resume can leave a file with nothing said in it, whose start time is not the session's.
    has_conversation: bool = False
    restating_since: str | None = None
    last_counted: str | None = None


def is_import(source: Source) -> bool:
    return bool(_IMPORT_NAME.search(source.path))


def imports_last(sources: list[Source]) -> list[Source]:
    """The other names sort by start time, and a `.json` before its `.jsonl`."""
    return sorted(sources, key=lambda s: (is_import(s), s.path.rpartition("/")[2], s.path))


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    if source.path.endswith(".json"):
        session = _Session(source, State(), request, reading)
        for record in read_whole(source, reading):
            session.take(record, partial(content, source.path))
        return reading
    with resume_tail(source, checkpoint, State(), reading) as (tail, state):
        session = _Session(source, state, request, reading)
        for line in tail.lines(request.budget_bytes):
            for record in read_line(line, reading):
                session.take(record, partial(bytes, line))
    return reading


class _Session:
    def __init__(self, source: Source, state: State, request: Request, reading: Reading) -> None:
        self.source = source
        self.state = state
        self.request = request
        self.reading = reading
        self.emit = reading.events.append
        self.wants_calls = Kind.CALLS in request.kinds
        self.wants_usage = Kind.USAGE in request.kinds
        self.wants_messages = Kind.MESSAGES in request.kinds
        self.wants_facts = Kind.SESSIONS in request.kinds
        self.details = details_if_wanted(request, reading.events)
        self.stored_arguments: Callable[[], dict[CallPlace, object]] = dict
        *folders, name = source.relative_path.split("/")
        self.parent_id = folders[3] if len(folders) > 3 else None
        # Without a header, the name still has a sub-agent's id, or the start of a session's.
        stem = name.rpartition(".")[0]
        self.id_in_name = stem if self.parent_id else stem.rpartition("-")[2]
        self.looked_up = False
        self.origin = self.current_origin()
        state.imported |= is_import(source)

    def take(self, record: Record, raw: Callable[[], bytes]) -> None:
        """Handle one record. `raw` gives its text, which is seldom needed."""
        if self.details:
            self.stored_arguments = cache(lambda: arguments_in(raw()))
        if record.session_id and not self.state.session_id:
            self.take_header(record)
        if not self.state.cwd:
            self.locate(raw)
        if record.is_message:
            self.take_entries([record], is_new=True)
        elif record.is_header:
            self.take_summary(record.summary)
            self.take_entries(record.messages or [], is_new=True)
        elif record.update:
            self.take_summary(record.update.summary)
            if record.update.messages is not None:
                self.state.restating_since = None
                self.take_entries(record.update.messages, is_new=False)
        elif record.patch or record.rewind_to:
            self.state.restating_since = None
        else:
            self.reading.skip("unknown_type", next(iter(load_object(raw())), ""))

    def take_header(self, header: Record) -> None:
        state = self.state
        state.session_id = header.session_id
        state.project_hash = header.project_hash
        state.started_at = timestamp(header.start_time)
        state.kind = header.kind
        self.looked_up = False
        self.refresh()

    def take_summary(self, summary: str | None) -> None:
        # A sub-agent's summary is its report, which is a tool's output.
        if summary and not self.origin.subagent:
            self.state.summary = self.request.redact(summary)[:MAX_SUMMARY_LENGTH]
            self.refresh()

    def locate(self, raw: Callable[[], bytes]) -> None:
        state = self.state
        project_hash = state.project_hash or projects.project_folder(self.source)
        if not self.looked_up:
            self.looked_up = True
            state.cwd = projects.look_up(self.source, project_hash, self.request.known_folders)
        state.cwd = state.cwd or projects.guess(raw(), project_hash)
        if state.cwd:
            self.refresh()

    def current_origin(self) -> Origin:
        state = self.state
        return Origin(
            session_id=state.session_id or self.id_in_name,
            cwd=state.cwd,
            model=state.model,
            parent_session_id=self.parent_id,
            subagent=bool(self.parent_id) or state.kind == "subagent",
            project_hash=state.project_hash,
            session_kind=state.kind,
            session_summary=state.summary,
        )

    def refresh(self) -> None:
        state = self.state
        self.origin = self.current_origin()
        if self.wants_facts and state.has_conversation:
            self.emit(SessionFacts(self.origin, state.summary, state.started_at))

    def take_entries(self, entries: list[StoredMessage], is_new: bool) -> None:
        # A sub-agent with no folder borrows its parent's id (0.33), and must not speak for it.
        borrows_id = self.origin.subagent and not self.parent_id
        wants_text = is_new and not borrows_id and (self.wants_messages or self.wants_facts)
        for entry in entries:
            try:
                self.take_entry(entry, wants_text)
            except SHAPE_ERRORS:
                self.reading.skip("malformed")

    def take_entry(self, entry: StoredMessage, wants_text: bool) -> None:
        state = self.state
        if entry.type not in MESSAGE_TYPES:
            self.reading.skip("unknown_type" if entry.type else "malformed", entry.type or "")
        written = timestamp(entry.timestamp)
        ts = written or state.started_at or modified_time(self.source.modified_at)
        key = entry.id or f"{self.origin.session_id}@{written}:{entry.type}"
        if entry.type == "info" and key.startswith("import-"):
            state.imported = True
        copied = state.imported and ts < (state.started_at or "")
        if entry.model and entry.model != state.model:
            state.model = entry.model
            self.refresh()
        if (tokens := entry.tokens) and self.wants_usage and key != state.last_counted:
            state.last_counted, cached = key, tokens.cached
            fresh = (tokens.input - cached if tokens.input > cached else 0) + tokens.tool
            if any(counts := (fresh, cached, 0, tokens.output + tokens.thoughts)):
                self.emit(Usage(key, self.origin, ts, *counts, tokens.thoughts, False, copied))
        if entry.tool_calls and self.wants_calls:
            self.take_calls(entry, key, written, ts, copied)
        if wants_text and (self.wants_messages or not state.has_conversation):
            self.take_text(entry, key, ts, copied)

    def take_calls(
        self, entry: StoredMessage, key: str, written: str | None, ts: str, copied: bool
    ) -> None:
        cancelled = []
        for index, call in enumerate(entry.tool_calls or ()):
            if not (name := call.name):
                self.reading.skip("malformed")
                continue
            own_key, made_at, tool = call.key(index), written, TOOLS.get(name, name)
            # The message's time is when the call was made, and the call's is when it ended.
            if not written or ("-" in own_key and _OLD_CALL_ID.search(own_key)):
                made_at = timestamp(call.timestamp) or written
            event = ToolCall(f"{key}:{own_key}", self.origin, made_at or ts, tool, name, call.id)
            event.ts_approximate, event.copied = not made_at, copied
            try:
                fill_in(event, call)
            except SHAPE_ERRORS:
                self.reading.skip("malformed")  # Its output is damaged; its status is not.
            self.emit(event)
            if self.details and self.details.wants(event.key):
                place = (entry.id, str(entry.timestamp), call.id or index)
                _give_details(self.details, event, call, self.stored_arguments().get(place))
            if call.status == "cancelled":
                cancelled.append((event, call))
        if cancelled:
            explain_cancelled(cancelled)

    def take_text(self, entry: StoredMessage, key: str, ts: str, copied: bool) -> None:
        state = self.state
        if entry.type == "user":
            parts = text_parts(entry)
            words, first = typed(parts), "".join(parts[:1]).lstrip()
            # After compression or `/chat resume`, old messages follow under new ids.
            if first.startswith(SNAPSHOTS) or (first.startswith(CONTEXT) and words):
                state.restating_since = ts
            if any(part.lstrip().startswith((*NOTICES, STEERING)) for part in parts):
                # Version 1 of this reader gave the notice as the user's words, under this key.
                self.reading.retracted_messages.append(key)
                key += ":typed"
            if since := state.restating_since:
                elapsed = datetime.fromisoformat(ts) - datetime.fromisoformat(since)
                words = "" if abs(elapsed) < RESTATING_TIME else words
        elif entry.model:  # Without one, the CLI made the reply up or is repeating an old one.
            state.restating_since = None
            words = "".join(text_parts(entry)).strip()
        else:
            return
        if (words or entry.model) and not state.has_conversation:
            state.has_conversation = True
            self.refresh()
        if words and self.wants_messages:
            role: Literal["user", "assistant"] = "user" if entry.type == "user" else "assistant"
            self.emit(Message(key, self.origin, ts, role, words, copied))
        for index, call in enumerate(entry.tool_calls or () if self.wants_messages else ()):
            if words := answered(call):
                answer_key, at = f"{key}:{call.key(index)}", timestamp(call.timestamp) or ts
                self.emit(Message(answer_key, self.origin, at, "user", words, copied))


def _give_details(details: Details, event: ToolCall, call: StoredCall, arguments: object) -> None:
    details.arguments(event, arguments)
    details.diff(event.key, load_object(call.result_display).get("fileDiff"))
    response = call.response()
    said = {"error": value_of(response.error), "output": value_of(response.output)}
    details.output(event.key, output_of_function(event.tool == "Bash", said))


# Telling what was typed and said from what the CLI put into the conversation.

CONTEXT = "<session_context>"
SNAPSHOTS = ("<state_snapshot>", "<scratchpad>")
NOTICES = ("System: Potential loop detected", "[System: You ")
INJECTED = (
    *NOTICES,
    CONTEXT,
    *SNAPSHOTS,
    "<hook_context>",
    "[Function Response: ",
    "System: Please continue",
)
# These stand before what the user types while the model works, and on turning down a plan.
STEERING = "User steering update:\n<user_input>\n"
PLAN_FEEDBACK = "Plan rejected. User feedback: "
INLINED_FILES = "--- Content from referenced files ---"
# Restated messages are written in one go. Nobody types a new prompt this soon after.
RESTATING_TIME = timedelta(seconds=1)


def text_parts(entry: StoredMessage) -> list[str]:
    """The visible texts of a message. Beside a tool's response, only steering is the user's."""
    content = value_of(entry.display_content) or value_of(entry.content)
    texts = []
    has_response = False
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            has_response |= "functionResponse" in part
            part = None if part.get("thought") else part.get("text")
        if words := text(part):
            texts.append(words)
    return [words for words in texts if words.startswith(STEERING)] if has_response else texts


def typed(parts: list[str]) -> str:
    """What the user wrote, without the files that an `@` reference pulled in."""
    own = "\n".join(_unframed(part) for part in parts if not part.lstrip().startswith(INJECTED))
    return own.partition(INLINED_FILES)[0].strip()


def _unframed(part: str) -> str:
    if not part.startswith(STEERING):
        return part
    return part.removeprefix(STEERING).partition("\n</user_input>")[0]


def answered(call: StoredCall) -> str:
    """What the user answered to a question or a plan, which only the call's result holds."""
    if call.status != "success" or call.name not in ("ask_user", "exit_plan_mode"):
        return ""
    output = text_of(call.response().output).partition("\n\n<hook_context>")[0]
    if output.startswith(PLAN_FEEDBACK):
        return output.removeprefix(PLAN_FEEDBACK).partition("\n\nThe plan is stored at: ")[0]
    answers = load_object(load_object(output).get("answers"))
    return "\n".join(filter(None, map(text, answers.values())))
