"""What a reader finds in an agent's files.

A `key` is an identity within one provider. It is the same wherever the thing is copied, moved,
compressed or migrated to, so reading anything twice is harmless. Record ids are made from keys:
changing how a key is built would repeat every call in every user's log.

A `ts` is UTC in RFC 3339 with milliseconds, as `values.timestamp` gives it. Text is not redacted.
"""

import enum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Status = Literal["success", "error", "cancelled", "pending", "unknown"]
# Why a call did not run to its end. Each reason goes with one status.
Reason = Literal["blocked", "timeout", "declined", "interrupted", "skipped"]
STATUS_OF_REASON: dict[Reason, Status] = {
    "blocked": "error",
    "timeout": "error",
    "declined": "cancelled",
    "interrupted": "cancelled",
    "skipped": "cancelled",
}
# Why a result that is stored does not tell how its call ended. `unrecognized`: the tool's results
# have known shapes, and this one has none of them. `inconclusive`: this tool's results never tell.
Unclear = Literal["unrecognized", "inconclusive"]
PartKind = Literal["arguments", "diff", "output"]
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
    DETAILS = enum.auto()  # Only together with CALLS.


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
    branch: str | None = None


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
    skill_name: str | None = None
    mcp_server: str | None = None
    subject: str | None = None  # What a call with no command, file or query is about.
    reason: Reason | None = None
    unclear: Unclear | None = None
    ended_at: str | None = None
    # These three may be taken from the arguments. They are logged only if the call succeeds.
    background: bool = False
    lines_added: int | None = None
    lines_removed: int | None = None

    def set_files(self, paths: list[str]) -> None:
        self.file = paths[0] if paths else None
        self.files = paths if len(paths) > 1 else None

    def complete(self, outcome: "Outcome") -> None:
        self.status = outcome.status
        self.exit_code = outcome.exit_code
        self.duration_ms = outcome.duration_ms
        self.error = outcome.error
        self.reason = outcome.reason
        self.unclear = outcome.unclear
        self.ended_at = outcome.ended_at
        self.background |= outcome.background
        if outcome.lines_added is not None:
            self.lines_added, self.lines_removed = outcome.lines_added, outcome.lines_removed
        if outcome.model:
            self.origin = replace(self.origin, model=outcome.model)
        self.mcp_server = outcome.mcp_server or self.mcp_server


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
    reason: Reason | None = None
    unclear: Unclear | None = None
    ended_at: str | None = None  # When the result was stored, if the agent says.
    background: bool = False  # Success means only that it was started.
    # Where the result tells, these replace what the call itself gave.
    lines_added: int | None = None
    lines_removed: int | None = None
    model: str | None = None
    mcp_server: str | None = None


def stopped(key: str, reason: Reason, error: str | None = None) -> Outcome:
    """The outcome of a call that did not run to its end. Only an `error` keeps its text."""
    status = STATUS_OF_REASON[reason]
    return Outcome(key, status, error=error if status == "error" else None, reason=reason)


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
    cache_write_1h: int = 0  # The part of `cache_write` that is kept for an hour.
    tier: str | None = None  # A service tier or speed, unless it is the standard one.
    reported_cost_usd: float | None = None
    # The running total under which an earlier reader counted some of these tokens. What the log
    # has under that key is deducted, so that nothing counts twice. Needs `running_total`.
    former_key: str | None = None
    # An earlier reader gave tokens under this key that now count elsewhere. The record is logged
    # although it is empty, so that `--all` empties the old one.
    emptied: bool = False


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


class Detail(Struct, gc=False):
    """A part of the call with this key that the log leaves out. It is whole, however long.

    A later one replaces an earlier one of the same part, as a result's diff does the arguments'.
    """

    key: str
    part: PartKind
    text: str


Event = ToolCall | Outcome | Usage | Message | SessionFacts | Detail
