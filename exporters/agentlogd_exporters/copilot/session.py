"""Reading one session's events, those of its sub-agents among them.

A key is the id of an event, which a fork and a rewind keep. Call ids repeat with some models.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.copilot import calls
from agentlogd_exporters.copilot.records import DATA, IRRELEVANT_TYPES, RECORD, Data, Record, Result
from agentlogd_exporters.copilot.session_files import Header, facts_of, is_workspace, read_header
from agentlogd_exporters.decoding import decode, load_object
from agentlogd_exporters.details import details_if_wanted
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, Outcome, SessionFacts, Usage, stopped
from agentlogd_exporters.files import Position, resume_tail
from agentlogd_exporters.values import count, modified_time, text, timestamp

MAX_OPEN_CALLS = 512
MAX_BACKGROUND_AGENTS = 128
# The answers to a request for permission that the user gave. Esc gives the second.
DECLINING = ("denied-interactively-by-user", "cancelled")

# Input with the cache, cache read, cache write, output with reasoning, and reasoning.
Tokens = tuple[int, ...]
TOKEN_FIELDS = (
    "inputTokens",
    "cacheReadTokens",
    "cacheWriteTokens",
    "outputTokens",
    "reasoningTokens",
)


class OpenCall(Struct, array_like=True, gc=False):
    key: str
    call_id: str | None
    agent: str | None  # None for the main one.
    name: str
    has_model: bool
    copied: bool
    background: bool
    declined: bool = False
    # The process that ran it is gone, so a later Esc is not what ended it.
    orphaned: bool = False


class State(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    header: Header = field(default_factory=Header)
    # Until the first event that is not older than the session.
    copying: bool = True
    cwd: str | None = None
    branch: str | None = None
    model: str | None = None
    open_calls: list[OpenCall] = []  # The newest first.
    background_agents: list[str] = []
    last_shutdown: dict[str, Tokens] = {}  # By model.


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    reading = Reading()
    if is_workspace(source):
        if Kind.SESSIONS in request.kinds:
            reading.events += facts_of(source, read_header(source))
        return reading
    with resume_tail(source, checkpoint, State(), reading) as (tail, state):
        if state.copying:
            state.header = read_header(source)
            if Kind.SESSIONS in request.kinds:
                reading.events += facts_of(source, state.header)
        tail.feed(RECORD, _Reader(source, state, request, reading).handle, request.budget_bytes)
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
        self.handlers: dict[str, Callable[[Data], None]] = {
            "session.start": self.begin,
            "session.resume": self.begin,
            "session.context_changed": self.change_folder,
            "session.model_change": self.change_model,
            "session.usage_record": self.count_request,
            "session.compaction_complete": self.count_compaction,
            "session.shutdown": self.count_process,
            "tool.execution_start": self.open_call,
            "tool.execution_complete": self.close_call,
            "permission.completed": self.note_permission,
            "abort": self.abort,
            "subagent.started": self.start_subagent,
            "subagent.completed": self.end_subagent,
            "user.message": self.prompt,
            "tool.user_requested": self.user_command,
            "assistant.message": self.reply,
        }
        self.origins: dict[Origin, Origin] = {}
        # Of the event in hand.
        self.key = ""
        self.written_at: str | None = None
        self.agent: str | None = None

    def handle(self, record: Record) -> None:
        state, kind = self.state, record.type
        if state.copying and kind != "session.start":
            state.copying = (timestamp(record.timestamp) or "") < state.header.started_at
        if handler := self.handlers.get(kind):
            data = decode(DATA, record.data)
            self.written_at = timestamp(record.timestamp)
            self.key = text(record.id) or f"{kind}@{self.written_at}/{text(data.tool_call_id)}"
            self.agent = text(record.agent_id) or text(data.parent_tool_call_id)
            handler(data)
        elif kind not in IRRELEVANT_TYPES:
            self.reading.skip("unknown_type", kind)

    @property
    def ts(self) -> str:
        started_at = self.state.header.started_at
        return self.written_at or started_at or modified_time(self.source.modified_at)

    def origin(self, model: object = None) -> Origin:
        """A copy belongs to the ancestor in which it was written."""
        state = self.state
        header = state.header
        session_id, parent = header.session_id, header.parent
        if state.copying and header.forks:
            earlier = [fork.parent for fork in header.forks[:-1] if fork.forked_at <= self.ts]
            session_id = header.forks[len(earlier)].parent
            parent = earlier[-1] if earlier else None
        if self.agent:  # Its parent is this session, and not the one that this was forked from.
            parent = None
        cwd, model = state.cwd or header.cwd, text(model) or state.model
        origin = Origin(session_id, cwd, model, parent, bool(self.agent), branch=state.branch)
        return self.origins.setdefault(origin, origin)

    def begin(self, data: Data) -> None:
        for call in self.state.open_calls:
            call.orphaned = True
        context = load_object(data.context)
        self.enter(context.get("cwd"), context.get("branch"))
        self.use_model(data.selected_model)

    def change_folder(self, data: Data) -> None:
        self.enter(data.cwd, data.branch)

    def enter(self, cwd: object, branch: object) -> None:
        if text(cwd):
            self.state.cwd, self.state.branch = text(cwd), text(branch)

    def change_model(self, data: Data) -> None:
        self.use_model(data.new_model)

    def use_model(self, model: object) -> None:
        if not self.agent:
            self.state.model = text(model) or self.state.model
            if self.wants_facts and not (self.state.copying and self.state.header.forks):
                self.events.append(SessionFacts(self.origin()))

    def open_call(self, data: Data) -> None:
        call = calls.describe(self.key, data, self.origin(data.model), self.ts)
        call.copied, call.ts_approximate = self.state.copying, not self.written_at
        if self.wants_calls:
            self.events.append(call)
        if self.details and call.native_tool not in calls.TYPING_TOOLS:
            self.details.arguments(call, data.arguments)
        facts = (call.native_tool, bool(text(data.model)), call.copied, call.background)
        self.state.open_calls.insert(0, OpenCall(call.key, call.call_id, self.agent, *facts))
        del self.state.open_calls[MAX_OPEN_CALLS:]

    def find_call(self, data: Data, of_any_agent: bool = False) -> OpenCall | None:
        """A sub-agent's call can have the id of its parent's open call."""
        same_id = [call for call in self.state.open_calls if call.call_id == data.tool_call_id]
        own = [call for call in same_id if call.agent == self.agent]
        return next(iter(same_id if of_any_agent and not own else own), None)

    def close_call(self, data: Data) -> None:
        if not (call := self.find_call(data)):  # The user's own command, for one.
            return
        ended = calls.outcome(call.key, call.name, data, call.declined)
        if not call.has_model and data.model != "resumed":
            ended.model = text(data.model)
        self.end(call, ended)
        if self.details:
            calls.give_result(self.details, call.key, call.name, data)
        if call.name == "ask_user":
            self.say("user", calls.answer_in(data))

    def end(self, call: OpenCall, outcome: Outcome) -> None:
        self.state.open_calls.remove(call)
        outcome.copied, outcome.ended_at = call.copied, self.written_at
        # What a fork itself says of a copied call is no news of the original, which may yet run.
        if self.wants_calls and call.copied == self.state.copying:
            self.events.append(outcome)

    def note_permission(self, data: Data) -> None:
        if isinstance(data.result, Result) and data.result.kind in DECLINING:
            if call := self.find_call(data, of_any_agent=True):
                call.declined = True
            self.say("user", data.result.feedback)

    def abort(self, data: Data) -> None:
        """Esc leaves no results. Agents in the background go on."""
        if self.agent:
            self.interrupt(lambda agent: agent == self.agent)
        else:
            self.interrupt(lambda agent: agent not in self.state.background_agents)

    def interrupt(self, is_stopped: Callable[[str | None], bool]) -> None:
        for call in self.state.open_calls[::-1]:
            if is_stopped(call.agent) and not call.orphaned:
                self.end(call, stopped(call.key, "declined" if call.declined else "interrupted"))

    def start_subagent(self, data: Data) -> None:
        in_background = data.execution_mode == "background"
        for call in self.state.open_calls:
            if call.call_id == data.tool_call_id and not call.orphaned:
                in_background |= call.background or call.agent in self.state.background_agents
                break
        self.set_background(data, in_background)

    def end_subagent(self, data: Data) -> None:
        if data.cancelled is True:  # Its last call can be written after the `abort`.
            name = self.agent or data.tool_call_id
            self.interrupt(lambda agent: agent is not None and agent == name)
        # Whatever it is told to do later, nobody waits for.
        self.set_background(data, data.cancelled is not True)

    def set_background(self, data: Data, in_background: bool) -> None:
        if name := self.agent or text(data.tool_call_id):
            others = [agent for agent in self.state.background_agents if agent != name]
            self.state.background_agents = (others + [name] * in_background)[
                -MAX_BACKGROUND_AGENTS:
            ]

    def count_request(self, data: Data) -> None:
        usage = load_object(data.usage)
        self.spend(self.key, usage.get("model"), _tokens(usage))

    def count_compaction(self, data: Data) -> None:
        used = load_object(data.compaction_tokens_used)
        names = {"input": "inputTokens", "cachedInput": "cacheReadTokens", "output": "outputTokens"}
        older = {name: used.get(old_name) for old_name, name in names.items()}
        self.spend(self.key, used.get("model"), _tokens(older | used))

    def count_process(self, data: Data) -> None:
        """Before each request had a record, tokens were stored only on leaving."""
        totals = {
            model: _tokens(load_object(load_object(metrics).get("usage")))
            for model, metrics in load_object(data.model_metrics).items()
        }
        before, self.state.last_shutdown = self.state.last_shutdown, totals
        if data.usage_accounting_watermarks is not None:
            return
        for model, tokens in totals.items():
            if data.events_file_size_bytes is not None and model in before:  # A running total.
                tokens = tuple(max(a - b, 0) for a, b in zip(tokens, before[model], strict=True))
            self.spend(f"{self.key}/{model}", model, tokens)

    def spend(self, key: str, model: object, tokens: Tokens) -> None:
        if self.wants_usage and any(tokens):
            whole_input, read, written, output, reasoning = tokens
            counts = (max(whole_input - read - written, 0), read, written, output, reasoning)
            usage = Usage(key, self.origin(model), self.ts, *counts, copied=self.state.copying)
            self.events.append(usage)

    def prompt(self, data: Data) -> None:
        """A sub-agent's is its task. Others with a source come from a skill or the program."""
        is_typed = data.source in (None, "user") and not data.is_autopilot_continuation
        if is_typed or (self.agent and str(data.source).startswith("agent-")):
            self.say("user", data.content)

    def user_command(self, data: Data) -> None:
        if command := text(load_object(data.arguments).get("command")):
            self.say("user", f"!{command}")

    def reply(self, data: Data) -> None:
        self.say("assistant", data.content, data.model)

    def say(self, role: Literal["user", "assistant"], words: object, model: object = None) -> None:
        if self.wants_messages and (said := (text(words) or "").strip()):
            origin = self.origin(model)
            self.events.append(Message(self.key, origin, self.ts, role, said, self.state.copying))


def _tokens(usage: dict[str, Any]) -> Tokens:
    return tuple(count(usage.get(name)) for name in TOKEN_FIELDS)
