"""Reading one transcript: every branch, in the order written, since rewound calls did run.

Keys are made of a record's `uuid`, which a fork keeps. Call ids repeat with some models.
"""

import re
from collections import Counter
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.decoding import load_object, loads
from agentlogd_exporters.details import details_if_wanted, output_of_function
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, Outcome, SessionFacts, ToolCall, Usage
from agentlogd_exporters.files import Position, read_object, resume_tail
from agentlogd_exporters.qwen import calls, is_subagent, session_in_path
from agentlogd_exporters.qwen.forks import Stay, copied_from, stay_at, stays_of
from agentlogd_exporters.qwen.records import (
    IRRELEVANT_SUBTYPES,
    RECORD,
    CallResult,
    Display,
    Record,
)
from agentlogd_exporters.values import count, integer, modified_time, text, timestamp

MAX_OPEN_CALLS = 512
MAX_RESPONSES = 32
MAX_DURATION_MS = 7 * 86_400_000
TYPED_SUBTYPES = (None, "mid_turn_user_message", "realtime_message")
# Parts that Qwen adds to a prompt. The files of `@name` take up all the rest.
INJECTED = ("<system-reminder>", "<qwen:user-prompt-submit-context>")
PASTED_FILES = "--- Content from referenced files ---"
# Qwen's own agents, for the upkeep of memory and skills, have no files.
UPKEEP_AGENTS = "managed-"

_BEFORE_SUBAGENT_FILES = re.compile(r"0\.(?:[0-9]|1[0-4])\.")


class OpenCall(Struct, array_like=True, gc=False):
    key: str
    call_id: str | None
    name: str
    copied: bool
    # From its telemetry event.
    ended_at: str | None = None
    duration_ms: int | None = None
    mcp_server: str | None = None


class State(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    has_begun: bool = False  # Whether it has a record that is no copy.
    parent: str | None = None
    stays: list[Stay] = []  # Where the copies were written.
    cwd: str | None = None
    model: str | None = None
    open_calls: list[OpenCall] = []  # The newest response first.
    models: dict[str, str] = {}  # Of the last responses, by id.


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    with resume_tail(source, checkpoint, State(), reading) as (tail, state):
        reader = _Reader(source, state, request, reading)
        tail.feed(RECORD, reader.handle, request.budget_bytes)
        reading.events += reader.early_outcomes.values()
    return reading


class _Reader:
    def __init__(self, source: Source, state: State, request: Request, reading: Reading) -> None:
        self.source = source
        self.state = state
        self.reading = reading
        self.events = reading.events
        self.wants_calls, self.wants_usage, self.wants_messages, self.wants_facts = (
            kind in request.kinds for kind in (Kind.CALLS, Kind.USAGE, Kind.MESSAGES, Kind.SESSIONS)
        )
        self.details = details_if_wanted(request, reading.events)
        self.session_id = session_in_path(source).session_id
        self.is_subagent = is_subagent(source)
        self.parent_call_id = None
        if self.is_subagent:
            self.wants_facts = False
            meta = read_object(source.path.removesuffix(".jsonl") + ".meta.json")
            flags = load_object(meta.get("persistedCliFlags"))
            state.model = text(flags.get("model")) or text(meta.get("model")) or state.model
            self.parent_call_id = text(meta.get("toolUseId"))
        # By key, what events say of calls whose results have not come. A kill leaves only these.
        self.early_outcomes: dict[str, Outcome] = {}
        self.origins: dict[Origin, Origin] = {}
        # The record in hand.
        self.record = Record()
        self.key = ""
        self.written_at: str | None = None
        self.copied = False

    def handle(self, record: Record) -> None:
        self.locate(record)
        match record.type, record.subtype:
            case "assistant", _:
                self.assistant()
            case "tool_result", _:
                self.results()
            case "user", subtype:
                if self.wants_messages and subtype in TYPED_SUBTYPES:
                    self.say("user", _typed(record))
            case "system", "ui_telemetry":
                self.telemetry(loads(record.system_payload)["uiEvent"])
            case "system", "custom_title":
                self.add_facts(text(loads(record.system_payload)["customTitle"]))
            case "system", "parent_session":
                if not self.copied:
                    self.state.parent = text(loads(record.system_payload)["parentSessionId"])
                    self.add_facts()
            case "system", subtype:
                if subtype not in IRRELEVANT_SUBTYPES:
                    self.reading.skip("unknown_type", f"system/{subtype}")
            case other, _:
                self.reading.skip("unknown_type", other)

    def locate(self, record: Record) -> None:
        state = self.state
        self.record, self.written_at = record, timestamp(record.timestamp)
        self.key = text(record.uuid) or f"{record.type}@{self.written_at}"
        self.copied = bool(parent := copied_from(record))
        state.cwd = text(record.cwd) or state.cwd
        if parent and not state.stays:
            state.parent, state.stays = parent, stays_of(self.source, parent)
        if not (parent or state.has_begun) and self.written_at:
            state.has_begun = True
            self.add_facts(started_at=self.written_at)

    @property
    def ts(self) -> str:
        return self.written_at or modified_time(self.source.modified_at)

    def own_origin(self) -> Origin:
        session_id = text(self.record.session_id) or self.session_id
        return Origin(session_id, self.state.cwd, self.state.model, self.state.parent)

    def origin(self, model: str | None, subagent: bool = False) -> Origin:
        state, record = self.state, self.record
        session_id, cwd, parent = (
            text(record.session_id) or self.session_id,
            state.cwd,
            state.parent,
        )
        if self.copied:
            stay = stay_at(state.stays, self.ts)
            session_id, cwd, parent = stay.session_id, stay.cwd or cwd, stay.parent
        if subagent := subagent or self.is_subagent:
            parent = None  # Its parent is this session, and not the one that this was forked from.
        origin = Origin(session_id, cwd, model, parent, subagent, branch=text(record.git_branch))
        return self.origins.setdefault(origin, origin)

    def add_facts(self, title: str | None = None, started_at: str | None = None) -> None:
        if self.wants_facts:
            self.events.append(SessionFacts(self.own_origin(), title, started_at))

    def assistant(self) -> None:
        state, parts = self.state, self.record.parts()
        if (model := text(self.record.model)) and model != state.model:
            state.model = model
            if not self.copied:
                self.add_facts()
        if self.wants_messages:
            self.say("assistant", "".join(text(p.text) or "" for p in parts if not p.thought))
        if not self.wants_calls:
            return
        opened, seen = [], Counter[str]()
        for use in (part.function_call for part in parts if isinstance(part.function_call, dict)):
            seen[name := text(use.get("id")) or text(use.get("name")) or ""] += 1
            key = f"{self.key}/{name}" + (f"/{seen[name]}" if seen[name] > 1 else "")
            call = calls.describe(key, use, self.origin(state.model), self.ts)
            self.add_call(call, use, self.parent_call_id)
            opened.append(OpenCall(key, call.call_id, call.native_tool, self.copied))
        # A call that was killed must not take the result of a later one with its id.
        state.open_calls[:0] = opened
        del state.open_calls[max(MAX_OPEN_CALLS, len(opened)) :]

    def add_call(self, call: ToolCall, use: dict[str, Any], parent_call_id: str | None) -> None:
        call.parent_call_id = parent_call_id
        call.copied, call.ts_approximate = self.copied, not self.written_at
        self.events.append(call)
        if self.details:
            self.details.arguments(call, calls.unwrapped(use)[1])

    def results(self) -> None:
        result = self.record.tool_call_result
        result = result if isinstance(result, CallResult) else CallResult()
        for part in self.record.parts():
            answer = load_object(part.function_response)
            response = load_object(answer.get("response"))
            if self.wants_messages and answer.get("name") in (calls.QUESTION, "tool_call"):
                self.say("user", calls.answers_in(response, result))
            waiting = (call for call in self.state.open_calls if call.call_id == answer.get("id"))
            if answer and (call := next(waiting, None)):
                self.state.open_calls.remove(call)
                outcome = calls.outcome_of_result(call.key, call.name, response, result)
                early = self.early_outcomes.pop(call.key, None)
                if early and early.status == outcome.status:
                    outcome.reason = early.reason or outcome.reason
                call.ended_at = call.ended_at or self.written_at
                if call.duration_ms is None:
                    call.duration_ms = integer(result.duration_ms)
                self.events.append(_completed(outcome, call))
                if self.details and self.details.wants(call.key):
                    output = output_of_function(call.name == calls.SHELL, response)
                    self.details.output(call.key, output)
                    if isinstance(result.result_display, Display):
                        self.details.diff(call.key, loads(result.result_display.file_diff))

    def telemetry(self, event: dict[str, Any]) -> None:
        # A sub-agent's events are in its parent's file, under `<session>#<agent>#<round>`.
        agent = (text(event.get("prompt_id")) or "").partition("#")[2].rpartition("#")[0].strip("#")
        match event["event.name"].removeprefix("qwen-code."):
            case "api_response":
                self.count_request(event, agent)
            case "tool_call" if not self.wants_calls:
                pass
            case "tool_call" if event.get("parent_call_id") or self.has_no_file(agent):
                self.add_reported_call(event, agent)
            case "tool_call":
                if not agent:
                    self.end_early(event)
            case other if other not in ("api_error", "user_feedback"):
                self.reading.skip("unknown_type", f"ui_telemetry/{other}")

    def has_no_file(self, agent: str) -> bool:
        is_old = bool(agent and _BEFORE_SUBAGENT_FILES.match(text(self.record.version) or ""))
        return is_old or agent.startswith(UPKEEP_AGENTS)

    def add_reported_call(self, event: dict[str, Any], agent: str) -> None:
        """One of which there is only this event, written when it ended."""
        model = self.state.models.get(text(event.get("response_id")) or "")
        origin = self.origin(model or (None if agent else self.state.model), bool(agent))
        duration = integer(event.get("duration_ms"))
        lasted = timedelta(milliseconds=min(count(duration), MAX_DURATION_MS))
        began = datetime.fromisoformat(self.ts) - lasted
        use = {
            "id": event.get("call_id"),
            "name": event.get("function_name"),
            "args": event.get("function_args"),
        }
        call = calls.describe(self.key, use, origin, timestamp(began.isoformat()) or self.ts)
        call.complete(calls.outcome_of_event(self.key, event))
        call.ended_at, call.duration_ms = self.written_at, duration
        call.mcp_server = text(event.get("mcp_server_name")) or call.mcp_server
        self.add_call(call, use, text(event.get("parent_call_id")))

    def end_early(self, event: dict[str, Any]) -> None:
        call_id, name = text(event.get("call_id")), event.get("function_name")
        server = text(event.get("mcp_server_name"))
        for each in self.state.open_calls if server else ():
            if each.name == name:  # Old releases leave the server out of the tool's name.
                each.mcp_server = server
        waiting = (c for c in self.state.open_calls if c.call_id == call_id and not c.ended_at)
        if call_id and (call := next(waiting, None)):
            call.ended_at, call.duration_ms = self.written_at, integer(event.get("duration_ms"))
            outcome = calls.outcome_of_event(call.key, event)
            # Only a command's result has its exit code.
            if outcome.status != "unknown" and (call.name, outcome.status) != (
                calls.SHELL,
                "success",
            ):
                self.early_outcomes[call.key] = _completed(outcome, call)

    def count_request(self, event: dict[str, Any], agent: str) -> None:
        model, models = text(event.get("model")), self.state.models
        if self.wants_calls and model and (response_id := text(event.get("response_id"))):
            models[response_id] = model
            if len(models) > MAX_RESPONSES:
                del models[next(iter(models))]
        if not self.wants_usage:
            return
        whole_input, cached, output, thoughts, total = (
            count(event.get(f"{kind}_token_count"))
            for kind in ("input", "cached_content", "output", "thoughts", "total")
        )
        if total == whole_input + output + thoughts:  # A Gemini endpoint counts thoughts apart.
            output += thoughts
        counts = (max(whole_input - cached, 0), cached, 0, output, thoughts)
        origin = self.origin(model, bool(agent))
        self.events.append(Usage(self.key, origin, self.ts, *counts, copied=self.copied))

    def say(self, role: Literal["user", "assistant"], words: str) -> None:
        if words := words.strip():
            origin = self.origin(self.state.model)
            self.events.append(Message(self.key, origin, self.ts, role, words, self.copied))


def _completed(outcome: Outcome, call: OpenCall) -> Outcome:
    outcome.copied, outcome.mcp_server = call.copied, call.mcp_server
    outcome.ended_at, outcome.duration_ms = call.ended_at, call.duration_ms
    return outcome


def _typed(record: Record) -> str:
    if shown := text(load_object(record.system_payload).get("displayText")):
        return shown
    texts = ((text(part.text) or "").strip() for part in record.parts())
    typed = takewhile(lambda words: words != PASTED_FILES, texts)
    return "\n".join(words for words in typed if not words.startswith(INJECTED))
