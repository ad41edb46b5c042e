"""The events of one message and its parts.

A fork gives every copy new ids, and a model may give every call the same. So a key is made of the
message's time, what the part says, and the number of equal parts before it in the message.
"""

import re
from collections.abc import Iterator
from typing import Literal

from agentlogd_exporters.agent import Request
from agentlogd_exporters.decoding import load_object, loads
from agentlogd_exporters.details import Details
from agentlogd_exporters.events import Event, Kind, Message, ToolCall, Usage
from agentlogd_exporters.opencode import calls
from agentlogd_exporters.opencode.records import Metadata, Part, Session, StoredMessage, ToolState
from agentlogd_exporters.tables import digest
from agentlogd_exporters.values import count, dollars, text, timestamp

STEP_TYPES = ("step-start", "step-finish")
PART_TYPES = (
    *STEP_TYPES,
    *("text", "reasoning", "tool", "patch", "compaction", "subtask"),
    *("file", "agent", "snapshot", "retry"),
)

# `opencode run` puts quotes around a prompt that has a space in it.
_QUOTED = re.compile(r'"((?:\\"|[^"])*+)"')


class MessageReader:
    """Give it each part in order. Raises one of SHAPE_ERRORS for a message that has no time."""

    def __init__(
        self, session: Session, message: StoredMessage, parts: list[Part], request: Request
    ) -> None:
        self._created = count(message.time.created)
        if not (self._created and (ts := timestamp(self._created))):
            raise ValueError("a message has no time")
        self._ts = ts
        self._message = message
        self._origin = session.origin_of(message)
        self._copied = self._created < session.created
        # Otherwise its tool part stands for the user's own `!` or slash command.
        self._is_from_model = any(part.type in STEP_TYPES for part in parts)
        self._request, kinds = request, request.kinds
        self._wants_details = Kind.DETAILS in kinds
        self._wants_calls = Kind.CALLS in kinds
        self._wants_usage = Kind.USAGE in kinds
        self._wants_messages = Kind.MESSAGES in kinds
        self._seen: dict[int, int] = {}
        # Whether it may give more although no part is added.
        self.is_open = not message.has_ended

    def events(self, part: Part) -> Iterator[Event]:
        if part.type == "tool" and part.state:
            self.is_open |= part.state.status in ("pending", "running")
            if self._wants_calls and self._is_from_model and calls.has_whole_arguments(part.state):
                yield from self._calls(part, part.state)
            if self._wants_messages:
                yield from self._typed_in_call(part, part.state)
        elif part.type == "step-finish" and self._wants_usage:
            yield self._usage(part)
        elif part.type == "text" and self._wants_messages:
            yield from self._text(part)
        elif part.type == "subtask" and self._wants_messages:
            command = f"/{part.command} " if text(part.command) else ""
            yield from self._say("user", command + (text(part.prompt) or ""))

    def _key(self, *content: object) -> str:
        signature = digest(*content)
        number = self._seen[signature] = self._seen.get(signature, -1) + 1
        return f"{self._created}:{signature:016x}:{number}"

    def _calls(self, part: Part, state: ToolState) -> Iterator[Event]:
        arguments = load_object(state.input)
        # Kilo's fork points this at its copy of the sub-agent.
        arguments.pop("task_id", None)
        key = self._key(part.call_id, part.tool, arguments)
        ts = timestamp(count(state.time.start) or None) or self._ts
        call = calls.describe(key, self._origin, ts, part, arguments)
        call.copied = self._copied
        if outcome := calls.outcome_of(call, part, self._message):
            call.complete(outcome)
        yield call
        if self._wants_details and self._request.wants_details_of(key):
            yield from self._details(call, arguments, state)
        if part.tool == "execute" and state.metadata:
            yield from calls.inner_calls(call, state.metadata)

    def _details(self, call: ToolCall, arguments: object, state: ToolState) -> list[Event]:
        found: list[Event] = []
        details, metadata = Details(self._request, found), state.metadata or Metadata()
        details.arguments(call, arguments)
        details.diff(call.key, loads(metadata.diff))
        details.output(call.key, state.output or state.error or metadata.output)
        return found

    def _usage(self, part: Part) -> Usage:
        tokens = load_object(part.tokens)
        cache = load_object(tokens.get("cache"))
        fresh, output = count(tokens.get("input")), count(tokens.get("output"))
        read, written = count(cache.get("read")), count(cache.get("write"))
        reasoning = count(tokens.get("reasoning"))
        key = self._key(fresh, read, written, output, reasoning)
        # Later releases leave the reasoning out of the output, even within one session.
        if tokens.get("total") == fresh + read + written + output + reasoning or reasoning > output:
            output = count(output + reasoning)
        usage = Usage(key, self._origin, self._ts, fresh, read, written, output, reasoning)
        usage.copied, usage.reported_cost_usd = self._copied, dollars(part.cost)
        return usage

    def _text(self, part: Part) -> Iterator[Message]:
        message, words = self._message, (text(part.text) or "").strip()
        if part.synthetic or part.ignored or message.summary is True:
            return
        if message.role == "user":
            if " " in words and (quoted := _QUOTED.fullmatch(words)):
                words = quoted[1].replace('\\"', '"')
            yield from self._say("user", words)
        elif message.has_ended or (part.time and part.time.end):
            yield from self._say("assistant", words, part.time and part.time.start)

    def _typed_in_call(self, part: Part, state: ToolState) -> Iterator[Message]:
        if self._is_from_model:
            yield from self._say("user", calls.typed_in_result(part), state.time.end)
        elif self._message.has_ended and part.tool == "bash":
            command = text(load_object(state.input).get("command"))
            yield from self._say("user", f"!{command}" if command else "")

    def _say(
        self, role: Literal["user", "assistant"], words: str, time: object = None
    ) -> Iterator[Message]:
        if words := words.strip():
            ts = timestamp(count(time) or None) or self._ts
            yield Message(self._key(role, words), self._origin, ts, role, words, self._copied)
