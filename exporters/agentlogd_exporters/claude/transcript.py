"""Reading one transcript, line by line."""

import os
import re
from functools import cache, cached_property, partial
from typing import Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.claude.calls import CALL_BLOCKS, CallTracker
from agentlogd_exporters.claude.messages import (
    prompt_of,
    queued_prompt_of,
    typed_in,
    typed_in_result,
)
from agentlogd_exporters.claude.project import (
    has_subagent_file,
    is_memory,
    is_subagent,
    read_memory,
)
from agentlogd_exporters.claude.records import (
    IRRELEVANT_TYPES,
    RECORD,
    RELAYED_RECORD,
    SYNTHETIC_MODEL,
    Block,
    Body,
    Content,
    Progress,
    Record,
    Tokens,
    line_key,
    texts,
)
from agentlogd_exporters.claude.session_facts import FactFinder, GivenFacts, Lineage
from agentlogd_exporters.claude.usage import UsageTracker
from agentlogd_exporters.decoding import decode
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, ToolCall
from agentlogd_exporters.files import Position, read_object, resume_tail
from agentlogd_exporters.values import modified_time, text, timestamp

# The prompt with which version 2.0 primes its sub-agents at each start.
WARMUP_PROMPT = "Warmup"
# The types of progress that relay a sub-agent's lines.
RELAYS = ("agent_progress", "skill_progress")
MAX_REMEMBERED_QUESTIONS = 8

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Work(Struct, array_like=True):
    calls: CallTracker = field(default_factory=CallTracker)
    usage: UsageTracker = field(default_factory=UsageTracker)


class State(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    lineage: Lineage = field(default_factory=Lineage)
    work: Work = field(default_factory=Work)
    relayed_work: Work | None = None
    given: GivenFacts = field(default_factory=GivenFacts)
    # The latest of each, for the lines that have none.
    session_id: str = ""
    cwd: str | None = None
    model: str | None = None
    branch: str | None = None
    ts: str = ""
    # The ids of the latest calls that asked the user something.
    questions: list[str] = field(default_factory=list)
    warming_up: bool = False


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    if is_memory(source):
        return read_memory(source, request)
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
        self.has_subagent_file = cache(partial(has_subagent_file, source))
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
        self.last_body: Body | None = None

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
            case "progress":
                self.progress(record)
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
            record.git_branch,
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
        self.follow_shell(record)
        owner = state.lineage.copied_from(record, state.session_id, self.ts)
        self.copied = owner is not None
        subagent = self.in_subagent_file or record.is_sidechain is True
        own = not self.copied and not subagent
        cwd = state.cwd or self.facts.project_cwd
        parent = state.lineage.parent if own else None
        session_id = owner or state.session_id
        origin = Origin(session_id, cwd, state.model, parent, subagent, branch=_named(state.branch))
        if origin != self.origin:
            self.origin = origin
        if self.wants_facts and own:
            # A file that only continues a session does not know when that began.
            began_here = state.lineage.file_session in (None, state.session_id)
            started_at = self.ts if began_here and not self.approximate else None
            self.facts.observe(origin, started_at, is_reply=record.type == "assistant")

    def follow_shell(self, record: Record) -> None:
        state = self.state
        state.cwd = text(record.cwd) or state.cwd
        if type(record.git_branch) is str:
            state.branch = record.git_branch

    def assistant(self, record: Record) -> None:
        body, state = record.message, self.state
        if type(body) is not Body:
            raise TypeError("an assistant line without a message")
        synthetic = body.model == SYNTHETIC_MODEL
        if body.model != state.model and not synthetic:
            state.model = text(body.model) or state.model
        self.locate(record)
        self.take_reply(state.work, record, body, self.origin, self.ts, self.copied)
        if self.wants_messages and not synthetic and not state.warming_up:
            self.say(record, "assistant", "\n\n".join(texts(body.content)).strip())
            for block in _blocks(body, "tool_use"):
                if block.name == "AskUserQuestion" and (call_id := text(block.id)):
                    state.questions = [*state.questions, call_id][-MAX_REMEMBERED_QUESTIONS:]

    def take_reply(
        self, work: Work, record: Record, body: Body, origin: Origin, ts: str, copied: bool
    ) -> None:
        if self.wants_calls and type(body.content) is list:
            for index, block in enumerate(body.content):
                if type(block) is not Block:
                    continue
                if block.type in CALL_BLOCKS:
                    self.call(work.calls.begin(block, index, record, origin, ts, copied), record)
                elif block.tool_use_id:
                    work.calls.end(block, record, self.events, copied)
            if work.calls.early:
                work.calls.release_early(ts, self.events)
        if self.wants_usage and type(body.usage) is Tokens and body.model != SYNTHETIC_MODEL:
            usage, last = work.usage, self.last_body
            # The very next line of the same reply mostly has nothing new.
            if (
                usage.saw_result
                or usage.saw_prompt
                or not (last and body.id and body.id == last.id and body.usage == last.usage)
            ):
                self.last_body = body
                usage.take(record, body, body.usage, origin, ts, copied, self.events)

    def take_results(self, work: Work, record: Record, body: Body, copied: bool = False) -> bool:
        """Returns whether the line has any."""
        has_result = False
        if type(body.content) is list:
            for block in body.content:
                if type(block) is Block and block.type == "tool_result":
                    has_result = work.usage.saw_result = True
                    if self.wants_calls:
                        work.calls.end(block, record, self.events, copied)
        return has_result

    def user(self, record: Record) -> None:
        body, state = record.message, self.state
        if type(body) is not Body:
            raise TypeError("a user line without a message")
        if not self.take_results(state.work, record, body):
            self.locate(record)
            state.work.usage.saw_prompt |= not record.is_meta
            if self.wants_facts and not (state.lineage.has_own_reply or self.copied):
                prompt = "".join(texts(body.content)[:1])
                self.facts.name_after_plan(record, prompt, state.session_id)
        elif record.cwd != state.cwd or record.git_branch != state.branch:
            self.follow_shell(record)  # The call changed it, and `call-started` names neither.
            self.last_place = ()
        if self.wants_messages:
            for block in _blocks(body, "tool_result"):
                if typed := typed_in_result(block, record, block.tool_use_id in state.questions):
                    self.locate(record)
                    self.say(record, "user", typed, f"/{block.tool_use_id}")
            # Beside a result, it is a remark that the user added when allowing the call.
            self.prompt(record, prompt_of(record, body))

    def attachment(self, record: Record) -> None:
        if self.wants_messages:
            self.prompt(record, queued_prompt_of(record))

    def prompt(self, record: Record, content: Content) -> None:
        typed, has_notice = typed_in(content)
        if not typed and not has_notice:
            return
        self.locate(record)
        if has_notice:  # Version 1 of this reader gave it as the user's words.
            key = line_key(record, self.origin.session_id, self.ts)
            self.reading.retracted_messages.append(key)
        self.state.warming_up = self.origin.subagent and typed == WARMUP_PROMPT
        if not self.state.warming_up:
            self.say(record, "user", typed, "/typed" if has_notice else "")

    def progress(self, record: Record) -> None:
        """A sub-agent's line, relayed. It is a copy, since the sub-agent's file may yet come."""
        data, state = record.data, self.state
        if type(data) is not Progress or data.type not in RELAYS:
            return
        session_id = state.lineage.prompt_session or text(record.session_id) or state.session_id
        if not (self.wants_calls or self.wants_usage) or self.has_subagent_file(
            session_id, str(data.agent_id)
        ):
            return
        line = decode(RELAYED_RECORD, data.message)
        if type(line) is not Record or type(body := line.message) is not Body:
            return
        work = state.relayed_work = state.relayed_work or Work()
        line.timestamp = timestamp(line.timestamp) or timestamp(record.timestamp)
        line.parent_call_id = record.parent_call_id
        if line.type == "user":
            self.take_results(work, line, body, copied=True)
        elif line.type == "assistant":
            cwd = text(record.cwd) or state.cwd or self.facts.project_cwd
            branch = _named(text(record.git_branch) or state.branch)
            origin = Origin(session_id, cwd, text(body.model), subagent=True, branch=branch)
            ts = line.timestamp or state.ts or modified_time(self.source.modified_at)
            self.approximate, self.last_timestamp = line.timestamp is None, ()
            self.take_reply(work, line, body, origin, ts, copied=True)

    def call_started(self, record: Record) -> None:
        """This line is written at once, so after a kill it may be the only trace of a call."""
        self.locate(record)
        calls = self.state.work.calls
        if self.wants_calls and (call := calls.announce(record, self.origin, self.ts)):
            self.call(call, record)

    def title(self, record: Record) -> None:
        if not self.wants_facts:
            return
        if record.type == "summary":
            self.facts.summarize(record)
        else:
            session_id = text(record.session_id) or self.state.session_id
            self.facts.name(record, session_id, self.state.lineage.parent)

    def call(self, call: ToolCall, record: Record) -> None:
        call.ts_approximate = self.approximate
        if record.parent_call_id:
            call.parent_call_id = text(record.parent_call_id)
        elif self.in_subagent_file:
            call.parent_call_id = self.parent_call_id
        self.events.append(call)

    def say(
        self, record: Record, role: Literal["user", "assistant"], said: str, part: str = ""
    ) -> None:
        if said:
            key = line_key(record, self.origin.session_id, self.ts) + part
            self.events.append(Message(key, self.origin, self.ts, role, said, self.copied))


def _blocks(body: Body, kind: str) -> list[Block]:
    content = body.content if type(body.content) is list else ()
    return [block for block in content if type(block) is Block and block.type == kind]


def _named(branch: str | None) -> str | None:
    """Claude Code writes `HEAD` where no branch is checked out."""
    return None if branch in ("", "HEAD") else branch
