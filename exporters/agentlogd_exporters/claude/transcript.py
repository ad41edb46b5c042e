"""Reading one transcript, line by line."""

import os
import re
from functools import cached_property
from typing import Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.claude.calls import CallTracker
from agentlogd_exporters.claude.lineage import Lineage
from agentlogd_exporters.claude.messages import queued_prompt, texts, typed_prompt
from agentlogd_exporters.claude.project import is_subagent, read_object
from agentlogd_exporters.claude.records import (
    IRRELEVANT_TYPES,
    RECORD,
    SYNTHETIC_MODEL,
    Block,
    Body,
    OutputDetails,
    Record,
    Tokens,
)
from agentlogd_exporters.claude.session_facts import FactFinder, GivenFacts
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, ToolCall, Usage
from agentlogd_exporters.files import Position, resume_tail
from agentlogd_exporters.values import count, modified_time, text, timestamp

# The prompt with which version 2.0 primes its sub-agents at each start.
WARMUP_PROMPT = "Warmup"

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class State(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    lineage: Lineage = field(default_factory=Lineage)
    calls: CallTracker = field(default_factory=CallTracker)
    given: GivenFacts = field(default_factory=GivenFacts)
    # The latest of each, for the lines that have none.
    session_id: str = ""
    cwd: str | None = None
    model: str | None = None
    ts: str = ""
    # The message id and the counts last given, since each line of a message repeats them.
    spent: tuple[str, tuple[int, ...]] | None = None
    warming_up: bool = False


def read_transcript(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    stem = os.path.basename(source.path).partition(".")[0]
    fresh = State(lineage=Lineage(stem if _UUID.fullmatch(stem) else None), session_id=stem)
    with resume_tail(source, checkpoint, fresh, reading) as (tail, state):
        tail.feed(RECORD, _Reader(source, state, request, reading).handle, request.budget_bytes)
    return reading


class _Reader:
    def __init__(self, source: Source, state: State, request: Request, reading: Reading) -> None:
        self.source = source
        self.state = state
        self.reading = reading
        self.events = reading.events
        self.facts = FactFinder(source, request, state.given, reading.events)
        self.in_subagent_file = is_subagent(source)
        self.wants_calls = Kind.CALLS in request.kinds
        self.wants_usage = Kind.USAGE in request.kinds
        self.wants_messages = Kind.MESSAGES in request.kinds
        self.wants_facts = Kind.SESSIONS in request.kinds and not self.in_subagent_file
        # What `locate` found out about the current line.
        self.origin = Origin(state.session_id)
        self.ts = ""
        self.approximate = False
        self.copied = False
        # Most lines repeat the one before in these, and then there is nothing to work out.
        self.last_place: tuple[object, ...] = ()
        self.last_timestamp: object = ()
        self.last_tokens: tuple[object, ...] = ()

    @cached_property
    def parent_call_id(self) -> str | None:
        """The call that started this sub-agent."""
        meta = read_object(self.source.path.partition(".jsonl")[0] + ".meta.json")
        return text(meta.get("toolUseId"))

    def handle(self, record: Record) -> None:
        match record.type:
            case "assistant":
                self.assistant(record)
            case "user":
                self.user(record)
            case "attachment":
                self.attachment(record)
            case "system":
                self.locate(record)
            case "call-started":
                self.call_started(record)
            case "queue-operation":
                self.state.lineage.note_queued(timestamp(record.timestamp) or "")
            case "custom-title" | "ai-title" | "summary":
                self.title(record)
            case other if other not in IRRELEVANT_TYPES:
                self.reading.skip("unknown_type", other)

    def locate(self, record: Record) -> None:
        """Work out when and where the line was written, and whether it is a copy."""
        state = self.state
        if record.timestamp != self.last_timestamp:
            self.last_timestamp = record.timestamp
            ts = timestamp(record.timestamp)
            self.approximate = ts is None
            self.ts = state.ts = ts or state.ts or modified_time(self.source.modified_at)
        place = (
            record.session_id,
            record.cwd,
            record.version,
            record.is_sidechain,
            record.request_session_id,
            record.forked_from,
            state.model,
        )
        if place != self.last_place:
            self.move(record)
            self.last_place = place if record.type == "assistant" and not self.copied else ()

    def move(self, record: Record) -> None:
        state = self.state
        state.session_id = text(record.session_id) or state.session_id
        state.cwd = text(record.cwd) or state.cwd
        owner = state.lineage.copied_from(record, state.session_id, self.ts)
        self.copied = owner is not None
        subagent = self.in_subagent_file or record.is_sidechain is True
        own = not self.copied and not subagent
        cwd = state.cwd or self.facts.project_cwd
        parent = state.lineage.parent if own else None
        origin = Origin(owner or state.session_id, cwd, state.model, parent, subagent)
        if origin != self.origin:
            self.origin = origin
        if self.wants_facts and own:
            # A file that only continues a session does not know when that began.
            began_here = state.lineage.file_session in (None, state.session_id)
            started_at = self.ts if began_here and not self.approximate else None
            self.facts.observe(origin, started_at, is_reply=record.type == "assistant")

    def assistant(self, record: Record) -> None:
        body, state = record.message, self.state
        if type(body) is not Body:
            raise TypeError("an assistant line without a message")
        synthetic = body.model == SYNTHETIC_MODEL
        if body.model != state.model and not synthetic:
            state.model = text(body.model) or state.model
        self.locate(record)
        if self.wants_calls and type(body.content) is list:
            for index, block in enumerate(body.content):
                if type(block) is Block and block.type == "tool_use":
                    self.call(
                        state.calls.begin(block, index, record, self.origin, self.ts, self.copied)
                    )
            if state.calls.early:
                state.calls.release_early(self.ts, self.events)
        if synthetic:
            return
        if self.wants_usage and type(body.usage) is Tokens:
            tokens = (body.id or record.uuid, body.usage)
            if tokens != self.last_tokens:
                self.last_tokens = tokens
                self.usage(text(body.id) or self.line_key(record), body.usage)
        if self.wants_messages and not state.warming_up:
            self.say(record, "assistant", "\n\n".join(texts(body.content)).strip())

    def user(self, record: Record) -> None:
        body, state = record.message, self.state
        if type(body) is not Body:
            raise TypeError("a user line without a message")
        has_result = False
        if type(body.content) is list:
            for block in body.content:
                if type(block) is Block and block.type == "tool_result":
                    has_result = True
                    if self.wants_calls:
                        state.calls.end(block, record, self.events)
        if not has_result:
            self.locate(record)
        elif record.cwd != state.cwd:  # The call changed it, and `call-started` names none.
            state.cwd, self.last_place = text(record.cwd) or state.cwd, ()
        if self.wants_messages and (prompt := typed_prompt(record, body)):
            if has_result:  # The user added a remark when allowing the call.
                self.locate(record)
            state.warming_up = self.origin.subagent and prompt == WARMUP_PROMPT
            if not state.warming_up:
                self.say(record, "user", prompt)

    def attachment(self, record: Record) -> None:
        if self.wants_messages and (prompt := queued_prompt(record)):
            self.locate(record)
            self.say(record, "user", prompt)

    def call_started(self, record: Record) -> None:
        """This line is written at once, so after a kill it may be the only trace of a call."""
        self.locate(record)
        if self.wants_calls and (call := self.state.calls.announce(record, self.origin, self.ts)):
            self.call(call)

    def title(self, record: Record) -> None:
        if not self.wants_facts:
            return
        if record.type == "summary":
            self.facts.summarize(record)
        else:
            session_id = text(record.session_id) or self.state.session_id
            self.facts.name(record, session_id, self.state.lineage.parent)

    def call(self, call: ToolCall) -> None:
        call.ts_approximate = self.approximate
        if self.in_subagent_file:
            call.parent_call_id = self.parent_call_id
        self.events.append(call)

    def usage(self, key: str, tokens: Tokens) -> None:
        details = tokens.output_tokens_details
        counts = (
            count(tokens.input_tokens),
            count(tokens.cache_read_input_tokens),
            count(tokens.cache_creation_input_tokens),
            count(tokens.output_tokens),
            count(details.thinking_tokens) if type(details) is OutputDetails else 0,
        )
        if (key, counts) != self.state.spent and any(counts):
            self.state.spent = key, counts
            self.events.append(Usage(key, self.origin, self.ts, *counts, True, self.copied))

    def say(self, record: Record, role: Literal["user", "assistant"], said: str) -> None:
        if said:
            key = self.line_key(record)
            self.events.append(Message(key, self.origin, self.ts, role, said, self.copied))

    def line_key(self, record: Record) -> str:
        return text(record.uuid) or f"{self.origin.session_id}@{self.ts}/{record.type}"
