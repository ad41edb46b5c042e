"""Reading one transcript, line by line."""

import os
import re
from functools import cache, cached_property, partial
from typing import Literal

from msgspec import Struct, field

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.claude.calls import (
    CALL_BLOCKS,
    CallTracker,
    feedback_in,
    output_of,
    was_allowed,
)
from agentlogd_exporters.claude.details import give_call, give_result
from agentlogd_exporters.claude.project import (
    FactFinder,
    GivenFacts,
    Lineage,
    has_subagent_file,
    is_memory,
    is_subagent,
    read_memory,
)
from agentlogd_exporters.claude.records import (
    ATTACHMENT,
    IRRELEVANT_TYPES,
    RECORD,
    RELAYED_RECORD,
    SYNTHETIC_MODEL,
    Block,
    Body,
    Content,
    Progress,
    Record,
    ResultDetails,
    Tokens,
    blocks_of,
    line_key,
    texts,
)
from agentlogd_exporters.claude.usage import UsageTracker
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.details import details_if_wanted, feed_lines
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, ToolCall
from agentlogd_exporters.files import Position, read_object, resume_tail
from agentlogd_exporters.values import modified_time, text, timestamp

# The prompt with which version 2.0 primes its sub-agents at each start.
WARMUP_PROMPT = "Warmup"
# The types of progress that relay a sub-agent's lines.
RELAYS = ("agent_progress", "skill_progress")
# These matter only where messages or titles are wanted.
TEXT_TYPES = ("attachment", "custom-title", "ai-title", "summary")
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
        reader = _Reader(source, state, request, reading)
        feed_lines(tail, RECORD, reader.handle, request, reader.details)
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
        self.details = details_if_wanted(request, reading.events)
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
            case "attachment" if self.wants_messages:
                self.attachment(record)
            case "system":
                self.locate(record)
            case "call-started":
                self.call_started(record)
            case "progress":
                self.progress(record)
            case "queue-operation":
                if not ((lineage := self.state.lineage).queued_at or lineage.first_at):
                    lineage.queued_at = timestamp(record.timestamp) or ""
            case "custom-title" | "ai-title" if self.wants_facts:
                session_id = text(record.session_id) or self.state.session_id
                self.facts.name(record, session_id, self.state.lineage.parent)
            case "summary" if self.wants_facts:
                self.facts.summarize(record)
            case other if other not in IRRELEVANT_TYPES and other not in TEXT_TYPES:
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
            for block in blocks_of(body, "tool_use"):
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
                    call = work.calls.begin(block, index, record, origin, ts, copied)
                    self.call(call, record, index)
                elif block.tool_use_id:
                    self.result(work, block, record, copied)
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
                self.events += usage.take(record, body.id, body.usage, origin, ts, copied)

    def take_results(self, work: Work, record: Record, body: Body, copied: bool = False) -> bool:
        """Returns whether the line has any."""
        has_result = False
        if type(body.content) is list:
            for block in body.content:
                if type(block) is Block and block.type == "tool_result":
                    has_result = work.usage.saw_result = True
                    if self.wants_calls:
                        self.result(work, block, record, copied)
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
            for block in blocks_of(body, "tool_result"):
                if typed := typed_in_result(block, record, block.tool_use_id in state.questions):
                    self.locate(record)
                    self.say(record, "user", typed, f"/{block.tool_use_id}")
            # Beside a result, it is a remark that the user added when allowing the call.
            if not (record.is_meta or record.is_compact_summary) and _is_human(record.sender):
                self.prompt(record, body.content)

    def attachment(self, record: Record) -> None:
        """A prompt that came while a turn was running is stored as one."""
        queued = decode(ATTACHMENT, record.attachment)
        is_prompt = queued.type == "queued_command" and queued.command_mode in (None, "prompt")
        if is_prompt and _is_human(queued.sender) and not queued.is_meta:
            self.prompt(record, queued.prompt)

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

    def call(self, call: ToolCall, record: Record, index: int | None = None) -> None:
        call.ts_approximate = self.approximate
        if record.parent_call_id:
            call.parent_call_id = text(record.parent_call_id)
        elif self.in_subagent_file:
            call.parent_call_id = self.parent_call_id
        self.events.append(call)
        if self.details:
            give_call(self.details, call, index)

    def result(self, work: Work, block: Block, record: Record, copied: bool) -> None:
        key = work.calls.end(block, record, self.events, copied)
        if self.details and key:
            give_result(self.details, key, block)

    def say(
        self, record: Record, role: Literal["user", "assistant"], said: str, part: str = ""
    ) -> None:
        if said:
            key = line_key(record, self.origin.session_id, self.ts) + part
            self.events.append(Message(key, self.origin, self.ts, role, said, self.copied))


def _named(branch: str | None) -> str | None:
    """Claude Code writes `HEAD` where no branch is checked out."""
    return None if branch in ("", "HEAD") else branch


# What the user typed, without what Claude Code put there in the user's name.

NOT_TYPED = (
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
    "<user-prompt-submit-hook>",
    "[Request interrupted",
)
# Their arguments are settings, which would make poor titles.
SETTING_COMMANDS = frozenset(
    {
        *("/add-dir", "/advisor", "/agents", "/color", "/config", "/effort", "/export", "/fast"),
        *("/login", "/mcp", "/model", "/output-style", "/permissions", "/plugin", "/rename"),
        *("/resume", "/sandbox", "/theme"),
    }
)
# What stands in the place of the user's words after "Chat about this".
CLARIFICATION = "The user wants to clarify these questions"
ANSWERED = ("User has answered your questions:", "Your questions have been", "The user answered:")

_INJECTED = re.compile(
    r"^<(system-reminder|ide_opened_file|ide_selection)>.*?(?:</\1>|\Z)", re.DOTALL | re.MULTILINE
)
_NOTICE = re.compile(
    r"<(?:teammate|cross-session)-message[ >]|Another Claude session sent a message"
    r"|Operation stopped by hook|[A-Z][\w:]+ (?:hook feedback|operation blocked by hook):"
)
_ANSWER = re.compile(r'"="([^"]*)"')


def typed_in(prompt: Content) -> tuple[str, bool]:
    """The user's own words, and whether a notice from a hook or a teammate was left out."""
    parts, has_notice = [], False
    for part in texts(prompt):
        part = _INJECTED.sub("", part).strip()
        if part.startswith("<bash-input>"):
            part = "!" + part.removeprefix("<bash-input>").removesuffix("</bash-input>")
        elif part.startswith(("<command-name>", "<command-message>")):
            part = _slash_command(part)
        elif _NOTICE.match(part):
            part, has_notice = "", True
        if part and not part.startswith(NOT_TYPED):
            parts.append(part)
    return "\n\n".join(parts), has_notice


def typed_in_result(block: Block, record: Record, is_question: bool) -> str:
    """The words of a refusal, or the answers to a question."""
    if block.is_error is True:
        if was_allowed(record):
            return ""
        words = text(record.user_feedback) or feedback_in(output_of(block)) or ""
        return "" if words.startswith(CLARIFICATION) else words
    if not is_question:
        return ""
    details = record.tool_use_result
    if type(details) is ResultDetails:
        remarks = load_object(details.annotations).values()
        answers = [
            *load_object(details.answers).values(),
            *(remark.get("notes") for remark in remarks if isinstance(remark, dict)),
            loads(details.response),
        ]
        if found := "\n".join(filter(None, map(text, answers))):
            return found
    output = output_of(block)
    return "\n".join(_ANSWER.findall(output)) if output.startswith(ANSWERED) else ""


def _is_human(sender: object) -> bool:
    return not isinstance(sender, dict) or sender.get("kind") in (None, "human")


def _slash_command(tags: str) -> str:
    """As it was typed, if it was given something to work on."""
    name = "/" + tags.partition("<command-name>")[2].partition("<")[0].strip().removeprefix("/")
    arguments = tags.partition("<command-args>")[2].rpartition("</command-args>")[0].strip()
    return f"{name} {arguments}" if arguments and name not in SETTING_COMMANDS else ""
