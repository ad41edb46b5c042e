"""Reading one session file: every branch of its tree, in the order written.

Keys are made of times and call ids, since a migration gives each entry a new id of its own.
"""

import re
import zlib
from typing import Any, Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.details import Details, details_if_wanted, feed_lines
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, Usage
from agentlogd_exporters.files import Position, resume_tail
from agentlogd_exporters.pi import calls, session_files
from agentlogd_exporters.pi.entries import (
    ENTRY,
    IRRELEVANT_ROLES,
    IRRELEVANT_TYPES,
    Block,
    Cost,
    Entry,
    StoredMessage,
    Tokens,
)
from agentlogd_exporters.values import count, dollars, modified_time, objects, text, timestamp

MAX_OPEN_CALLS = 512
# The calls of a response that ended like this are saved, but never ran.
BROKEN_OFF = ("error", "aborted")

# pi pastes these in ahead of what was typed, for `@file` and `/skill:name`.
_PASTED = re.compile(r'\s*<(file|skill) name="[^\n]*?">.*?</\1>', re.DOTALL)


class OpenCall(Struct, array_like=True, gc=False):
    call_id: str | None
    key: str
    written_at: str
    model: str | None
    tool: str = ""


class State(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    # This session's header, then those of the sessions that it was forked from.
    lineage: list[session_files.Header] = field(default_factory=list)
    launcher: str | None = None
    model: str | None = None
    open_calls: list[OpenCall] = field(default_factory=list)
    # Oh My Pi writes the title ahead of the header, and it waits here for that.
    title: str | None = None


def read_session(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    with resume_tail(source, checkpoint, State(), reading) as (tail, state):
        reader = _Reader(source, state, request, reading)
        feed_lines(tail, ENTRY, reader.handle, request, reader.details)
        if not state.lineage and session_files.may_be_foreign(source):
            reading.skipped.clear()
    return reading


class _Reader:
    def __init__(self, source: Source, state: State, request: Request, reading: Reading) -> None:
        self.source = source
        self.state = state
        self.request = request
        self.reading = reading
        self.events = reading.events
        self.wants_calls, self.wants_usage, self.wants_messages, self.wants_facts = (
            kind in request.kinds for kind in (Kind.CALLS, Kind.USAGE, Kind.MESSAGES, Kind.SESSIONS)
        )
        self.details = details_if_wanted(request, reading.events)
        self.origins: dict[tuple[int, str | None], Origin] = {}

    def handle(self, entry: Entry) -> None:
        match entry.type:
            case "message":
                self.message(entry)
            case "session":
                self.begin(session_files.parse_header(entry, self.source.path))
            case "model_change":
                self.use_model(entry.model_id)
            case "session_info" | "title" | "title_change":
                self.name(text(entry.name) or text(entry.title))
            case "compaction" | "branch_summary" | "usage" | "model_usage":
                self.spend(entry.usage, timestamp(entry.timestamp) or "", entry.type, entry.model)
            case other if other not in IRRELEVANT_TYPES:
                self.reading.skip("unknown_type", other)

    def message(self, entry: Entry) -> None:
        body = entry.message
        if not isinstance(body, StoredMessage):
            raise TypeError("a message entry without a message")
        match body.role:
            case "assistant":
                self.reading.in_turn = body.stop_reason == "toolUse"
                self.assistant(body, _written_at(entry, body))
            case "toolResult":
                self.result(entry, body)
            case "user" | "bashExecution":
                self.reading.in_turn = body.role == "user"
                if self.wants_messages:
                    self.prompt(body, _written_at(entry, body))
            case other if other not in IRRELEVANT_ROLES:
                self.reading.skip("unknown_type", f"message/{text(other)}")

    def begin(self, header: session_files.Header) -> None:
        state = self.state
        state.lineage = [
            header,
            *session_files.ancestors(self.source, header, self.request.known_folders),
        ]
        state.launcher = session_files.launcher(self.source)
        self.origins.clear()
        if self.wants_facts:
            self.events.append(SessionFacts(self.own(), state.title, header.started_at or None))
        state.title = None

    def locate(self, written_at: str, model: str | None) -> tuple[Origin, str, bool]:
        """The origin and `ts` of an entry, and whether it is a copy: older than the header."""
        if not self.state.lineage:
            self.begin(session_files.guess_header(self.source.path, self.request.known_folders))
        lineage = self.state.lineage
        ts = written_at or lineage[0].started_at or modified_time(self.source.modified_at)
        generation = 0
        while ts < lineage[generation].started_at and generation + 1 < len(lineage):
            generation += 1
        origin = self.origins.get((generation, model))
        if origin is None:
            header, *older = lineage[generation:]
            launcher = None if generation else self.state.launcher
            parent = launcher or (older[0].session_id if older else None)
            origin = Origin(header.session_id, header.cwd, model, parent, launcher is not None)
            self.origins[generation, model] = origin
        return origin, ts, ts < lineage[0].started_at

    def own(self) -> Origin:
        lineage = self.state.lineage
        return self.locate(lineage[0].started_at if lineage else "", self.state.model)[0]

    def use_model(self, model: object) -> None:
        if text(model):
            self.state.model = text(model)
            if self.wants_facts:
                self.events.append(SessionFacts(self.own()))

    def name(self, title: str | None) -> None:
        if not self.wants_facts or not title:
            return
        if self.state.lineage:
            self.events.append(SessionFacts(self.own(), title))
        else:
            self.state.title = self.request.redact(title)

    def prompt(self, body: StoredMessage, written_at: str) -> None:
        said = _typed(body)
        # A sub-agent's prompt is always an agent's, and is its task.
        if body.synthetic is True or (body.attribution == "agent" and not self.state.launcher):
            self.reading.retracted_messages.append(_message_key("user", said, written_at))
        else:
            self.say("user", said, written_at)

    def assistant(self, body: StoredMessage, written_at: str) -> None:
        if body.model != self.state.model:
            self.use_model(body.model)
        if self.wants_messages:
            self.say("assistant", body.text().strip(), written_at)
        if self.wants_calls and body.stop_reason not in BROKEN_OFF:
            self.open_calls(body, written_at)
        self.spend(body.usage, written_at, text(body.response_id) or "assistant")

    def open_calls(self, body: StoredMessage, written_at: str) -> None:
        state = self.state
        opened: list[OpenCall] = []
        for index, block in enumerate(body.content if isinstance(body.content, list) else ()):
            if isinstance(block, Block) and block.type == "toolCall":
                origin, ts, copied = self.locate(written_at, state.model)
                # A provider may reuse an id, even within one response, or give none.
                key = f"{text(block.id) or text(block.name)}@{written_at}/{index}"
                call = calls.describe(key, block, origin, ts)
                call.copied, call.ts_approximate = copied, not written_at
                self.events.append(call)
                if self.details and self.details.wants(key):
                    stored = _whole_message(self.details)["content"][index]
                    self.details.arguments(call, stored.get("arguments"))
                opened.append(OpenCall(call.call_id, key, written_at, state.model, call.tool))
        # The newest come first, so that a call that was killed cannot take the result of a later.
        state.open_calls[:0] = opened
        del state.open_calls[max(MAX_OPEN_CALLS, len(opened)) :]

    def result(self, entry: Entry, body: StoredMessage) -> None:
        call_id = text(body.tool_call_id)
        ended_at = _written_at(entry, body)
        if body.usage is not None and self.wants_usage:
            files = calls.subagent_files(body)
            is_sum = bool(files) and all(map(session_files.is_session_path, files))
            self.spend(body.usage, ended_at, call_id or "toolResult", counted_elsewhere=is_sum)
        if self.wants_messages:
            self.say("user", calls.answered(body), ended_at)
        if not self.wants_calls:
            return
        for index, call in enumerate(self.state.open_calls):
            if call.call_id == call_id:
                del self.state.open_calls[index]
                ended = calls.outcome(call.key, call.tool, body)
                ended.copied = "" < call.written_at < self.state.lineage[0].started_at
                ended.ended_at = ended_at or None
                self.events.append(ended)
                if self.details and self.details.wants(call.key):
                    self.details.output(call.key, _whole_message(self.details).get("content"))
                    self.details.diff(call.key, load_object(body.details).get("patch"))
                break
        else:  # The assistant's line was damaged, but the calls made inside still ran.
            call = OpenCall(call_id, f"{call_id}@{ended_at}", ended_at, self.state.model)
        if body.nested_calls is not None or body.tool_name == "codemode":
            self.nested(body, call, ended_at)

    def nested(self, body: StoredMessage, outer: OpenCall, ended_at: str) -> None:
        origin, ts, copied = self.locate(outer.written_at, outer.model)
        for index, inner in enumerate(calls.nested_calls(body)):
            key = f"{outer.key}/{text(inner.id) or index}"
            call = calls.describe(key, inner, origin, ts)
            call.parent_call_id = (call.call_id or "").rpartition("/")[0] or outer.call_id
            call.copied, call.ts_approximate = copied, not outer.written_at
            self.events.append(call)
            if self.details and self.details.wants(key):
                listed = load_object(_whole_message(self.details).get("nestedCalls")).get("calls")
                given = {text(each.get("id")): each.get("arguments") for each in objects(listed)}
                self.details.arguments(call, given.get(call.call_id or "") or inner.args)
                self.details.output(key, inner.error)
            if ended := calls.nested_outcome(key, call.tool, inner):
                ended.copied, ended.ended_at = copied, ended_at or None
                self.events.append(ended)

    def spend(
        self,
        tokens: object,
        written_at: str,
        request: str,
        model: object = None,
        counted_elsewhere: bool = False,
    ) -> None:
        if not self.wants_usage or not isinstance(tokens, Tokens):
            return
        fresh, output = count(tokens.input), count(tokens.output)
        read, written = count(tokens.cache_read), count(tokens.cache_write)
        if not (fresh or read or written or output):
            return
        # Not every request has an id, so the counts help to tell two of one instant apart.
        key = f"{request}@{written_at}/{fresh}/{read}/{written}/{output}"
        origin, ts, copied = self.locate(written_at, text(model) or self.state.model)
        if counted_elsewhere:
            self.events.append(Usage(key, origin, ts, copied=copied, emptied=True))
            return
        reasoning = count(tokens.reasoning or tokens.reasoning_tokens)
        usage = Usage(key, origin, ts, fresh, read, written, output, reasoning, False, copied)
        if isinstance(tokens.cost, Cost):
            usage.reported_cost_usd = dollars(tokens.cost.total)
        if tokens.cache_write_1h:
            usage.cache_write_1h = min(count(tokens.cache_write_1h), written)
        self.events.append(usage)

    def say(self, role: Literal["user", "assistant"], said: str, written_at: str) -> None:
        if said:
            origin, ts, copied = self.locate(written_at, self.state.model)
            key = _message_key(role, said, written_at)
            self.events.append(Message(key, origin, ts, role, said, copied))


def _whole_message(details: Details) -> dict[str, Any]:
    return load_object(load_object(details.line).get("message"))


def _message_key(role: str, said: str, written_at: str) -> str:
    return f"{role}@{written_at}/{zlib.crc32(said.encode()):08x}"


def _written_at(entry: Entry, body: StoredMessage) -> str:
    return timestamp(entry.timestamp) or timestamp(body.timestamp) or ""


def _typed(body: StoredMessage) -> str:
    if body.role == "bashExecution":
        return f"!{body.command}" if text(body.command) else ""
    prompt, start = body.text(), 0
    while pasted := _PASTED.match(prompt, start):
        start = pasted.end()
    return prompt[start:].strip()
