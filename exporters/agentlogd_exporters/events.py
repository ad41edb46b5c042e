"""What a reader finds in an agent's files.

A `key` is an identity within one provider. It is the same wherever the thing is copied, moved,
compressed or migrated to, so reading anything twice is harmless. Record ids are made from keys:
changing how a key is built would repeat every call in every user's log.

A `ts` is UTC in RFC 3339 with milliseconds, as `values.timestamp` gives it. Text is not redacted.
"""

import enum
from typing import Literal

from msgspec import Struct

Status = Literal["success", "error", "cancelled", "pending", "unknown"]
COMMON_TOOLS = (
    "Bash",
    "Read",
    "Write",
    "Edit",
    "Grep",
    "Browser",
    "ToolSearch",
    "Task",
    "UserInput",
)


class Kind(enum.Flag):
    """The events that a caller wants. A reader does no work for the others."""

    CALLS = enum.auto()
    USAGE = enum.auto()
    MESSAGES = enum.auto()
    SESSIONS = enum.auto()


class Origin(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """Where something happened. Events share one instance for as long as none of it changes."""

    session_id: str
    cwd: str | None = None
    model: str | None = None
    parent_session_id: str | None = None
    subagent: bool = False
    project_hash: str | None = None
    session_kind: str | None = None
    session_summary: str | None = None


class ToolCall(Struct, gc=False):
    """A call. If it is `pending`, an `Outcome` or another sighting may complete it later.

    Of several sightings the first stands, except that a source may improve its own pending one.
    `copied` marks what a fork took over: it counts only if no source has the original.
    """

    key: str
    origin: Origin
    ts: str
    tool: str  # One of COMMON_TOOLS, or else the native name.
    native_tool: str
    call_id: str | None = None
    status: Status = "pending"
    exit_code: int | None = None
    duration_ms: int | None = None
    error: str | None = None
    cmd: str | None = None
    workdir: str | None = None  # Where the command was to run, if not in the session's folder.
    file: str | None = None
    files: list[str] | None = None
    query: str | None = None
    search_root: str | None = None
    todo_count: int | None = None
    parent_call_id: str | None = None
    extra: dict[str, str | int] | None = None  # Further record keys, particular to the agent.
    ts_approximate: bool = False
    copied: bool = False


class Outcome(Struct, gc=False):
    """How the call with this key ended. The first outcome stands; one for no call is dropped.

    The caller keeps the pending call, so that a checkpoint never has to hold its text.
    """

    key: str
    status: Status
    exit_code: int | None = None
    duration_ms: int | None = None
    error: str | None = None
    copied: bool = False


class Usage(Struct, gc=False):
    """Tokens spent. `input` excludes the cache, and `output` includes `reasoning`.

    With `running_total`, the counts are all that was spent under this key so far, and the caller
    records the growth over the largest values that it has seen.
    """

    key: str
    origin: Origin
    ts: str
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    running_total: bool = False
    copied: bool = False


class Message(Struct, gc=False):
    """What the user typed, the assistant said, or a memory file holds.

    The first sighting of a key stands, but a `memory` text replaces the one before it.
    """

    key: str
    origin: Origin
    ts: str
    role: Literal["user", "assistant", "memory"]
    text: str
    copied: bool = False


class SessionFacts(Struct, gc=False):
    """What a source says about a session. Later facts replace earlier ones, unless None."""

    origin: Origin
    title: str | None = None  # Only one that the agent or the user gave, not the first prompt.
    started_at: str | None = None


Event = ToolCall | Outcome | Usage | Message | SessionFacts
