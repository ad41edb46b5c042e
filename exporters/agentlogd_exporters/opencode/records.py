"""Sessions, messages and their parts, in the one shape that every store is read into.

A field that is `Any` is as it was stored, so it may have any type.
"""

import re
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET, Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Origin, SessionFacts
from agentlogd_exporters.values import count, objects, text, timestamp

_UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-")


class Times(Struct, frozen=True, gc=False):
    """In epoch milliseconds."""

    created: Any = None
    completed: Any = None
    start: Any = None
    end: Any = None


class Metadata(Struct, frozen=True, rename="camel", gc=False):
    """What a tool says about its result."""

    exit: Any = UNSET
    output: Any = None
    timeout: Any = None
    interrupted: Any = None
    dismissed: Any = None
    background: Any = None
    error: Any = None
    answers: Any = None
    diff: Raw = Raw(b"null")
    filediff: Any = None
    files: Any = None
    tool_calls: Any = None


class ToolState(Struct, gc=False):
    status: Any = None
    input: Any = None
    raw: Any = UNSET  # It is there for as long as the arguments have not arrived whole.
    title: Any = None
    output: Any = None
    error: Any = None
    metadata: Metadata | None = None
    time: Times = Times()


class Part(Struct, gc=False):
    type: Any = None
    session_id: Any = field(default=None, name="sessionID")  # Only in the tree.
    time: Times | None = None
    text: Any = None
    synthetic: Any = None
    ignored: Any = None
    call_id: Any = field(default=None, name="callID")
    tool: Any = None
    state: ToolState | None = None
    tokens: Any = None
    cost: Any = None
    command: Any = None
    prompt: Any = None


class StoredMessage(Struct, gc=False):
    """A prompt, or one response. What it says and does is in its parts."""

    role: str
    time: Times
    model_id: Any = field(default=None, name="modelID")
    path: Any = None
    error: Any = None
    summary: Any = None  # True for the result of a compaction.

    @property
    def has_ended(self) -> bool:
        return self.role != "assistant" or bool(self.time.completed or self.error)


@dataclass
class Session:
    id: str
    directory: str | None = None
    title: str | None = None
    parent_id: str | None = None  # Of a sub-agent.
    created: int = 0
    # A fork names no original. This is the session that its last copied message happened in.
    original: "Session | None" = None

    @classmethod
    def of(cls, name: str, directory: Any, title: Any, parent_id: Any, created: Any) -> "Session":
        return cls(name, text(directory), text(title), text(parent_id), count(created))

    @property
    def origin(self) -> Origin:
        parent_id = self.parent_id or (self.original.id if self.original else None)
        return Origin(self.id, self.directory, None, parent_id, subagent=bool(self.parent_id))

    def origin_of(self, message: StoredMessage) -> Origin:
        """A copy belongs to the session that it was made in. An import changes `directory`."""
        owner = self
        while owner.original and count(message.time.created) < owner.created:
            owner = owner.original
        cwd = text(load_object(message.path).get("cwd")) or owner.directory
        return replace(owner.origin, cwd=cwd, model=text(message.model_id))

    def facts(self) -> SessionFacts:
        title = None if _UNTITLED.match(self.title or "") else self.title
        return SessionFacts(self.origin, title, timestamp(self.created or None))


PART = Decoder(Part)
MESSAGE = Decoder(StoredMessage)


def from_next_engine(role: str, row: dict[str, Any]) -> tuple[StoredMessage, list[Part]]:
    """A row of `session_message`, which holds a whole message. Raises one of SHAPE_ERRORS."""
    times = Times(row["time"]["created"], row["time"].get("completed"))
    model = load_object(row.get("model")).get("id")
    message = StoredMessage(role, times, model, error=row.get("error"))
    if role == "user":
        return message, [Part("text", text=row.get("text"))]
    parts = [Part("step-start"), *map(_next_part, objects(row.get("content")))]
    if tokens := load_object(row.get("tokens")):
        cache = load_object(tokens.get("cache"))
        counts = (*map(tokens.get, ("input", "output", "reasoning")), *cache.values())
        # With this total, the output is taken to exclude the reasoning, as here it always does.
        tokens["total"] = sum(map(count, counts))
        parts.append(Part("step-finish", tokens=tokens, cost=row.get("cost")))
    return message, parts


def _next_part(item: dict[str, Any]) -> Part:
    if item.get("type") != "tool":
        return Part(item.get("type"), text=item.get("text"))
    state, times = load_object(item.get("state")), load_object(item.get("time"))
    result = load_object(state.get("structured"))
    # A command's output is followed by a sentence on how it ended.
    output = next((each.get("text") for each in objects(state.get("content"))), None)
    is_whole = times.get("ran") or state.get("input")
    return Part(
        "tool",
        call_id=item.get("id"),
        tool=item.get("name"),
        state=ToolState(
            status=state.get("status"),
            input=state.get("input"),
            raw=UNSET if is_whole or state.get("status") != "error" else "",
            output=output,
            error=load_object(state.get("error")).get("message"),
            metadata=Metadata(
                exit=result.get("exit", UNSET),
                timeout=result.get("timeout"),
                answers=result.get("answers"),
                files=result.get("files"),
            ),
            time=Times(start=times.get("created"), end=times.get("completed")),
        ),
    )
