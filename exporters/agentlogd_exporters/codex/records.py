"""The lines of a rollout, as far as they are read.

One flat shape serves every record type, so that a line is decoded in one pass and an unknown type
can be named. Fields are `Any`, so that one of the wrong type costs only itself. Those that can be
large, or are seldom needed, are `Raw` and decoded on demand.
"""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, loads
from agentlogd_exporters.values import text

NULL = Raw(b"null")
NotAnObject = str | float | bool | list[Any] | None

# Enough for the header of any result.
HEAD_BYTES = 64 << 10
LONGEST_ESCAPE = len(r"\u0000")

# Types that hold no call, usage or message of their own.
IRRELEVANT_TYPES = frozenset(
    {
        # Lines
        "compacted",
        "dynamic_tools_updated",
        "inter_agent_communication",
        "inter_agent_communication_metadata",
        "realtime_item",
        "retained_context",
        "security_risk_score",
        "state",
        "timing_record",
        "world_state",
        # Response items
        "additional_tools",
        "compaction",
        "compaction_summary",
        "compaction_trigger",
        "configuration_update",
        "context_compaction",
        "ghost_snapshot",
        "reasoning",
        # Events
        "agent_reasoning",
        "agent_reasoning_raw_content",
        "collab_agent_interaction_end",
        "collab_agent_spawn_end",
        "collab_close_end",
        "collab_resume_end",
        "collab_waiting_end",
        "context_compacted",
        "dynamic_tool_call_request",
        "entered_review_mode",
        "error",
        "exited_review_mode",
        "guardian_assessment",
        "sub_agent_activity",
        "thread_rolled_back",
        "undo_completed",
        # Completed items
        "ContextCompaction",
        "EnteredReviewMode",
        "ExitedReviewMode",
        "FunctionCallOutput",
        "HookPrompt",
        "Plan",
        "Reasoning",
        "SubAgentActivity",
    }
)


class ResponseItem(Struct, gc=False):
    """What the model sent, or was sent: a message, a call or a result."""

    type: Any = None
    id: Any = None
    call_id: Any = None
    name: Any = None
    namespace: Any = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    status: Any = None
    role: Any = None
    output: Raw = NULL
    content: Raw = NULL


class Report(ResponseItem, gc=False):
    """Codex's own account of a finished call: a completed item, or a legacy `*_end` event."""

    command: Raw = NULL
    source: Any = None
    cwd: Any = None
    aggregated_output: Raw = NULL
    formatted_output: Raw = NULL
    exit_code: Any = None
    duration: Any = None
    changes: Raw = NULL
    stdout: Raw = NULL
    stderr: Raw = NULL
    success: Any = None
    server: Any = None
    tool: Any = None
    invocation: Any = None
    result: Raw = NULL
    error: Any = None
    path: Any = None
    query: Any = None
    kind: Any = None


class Payload(Report, gc=False, rename={"goal_turn_id": "turnId"}):
    thread_id: Any = None
    turn_id: Any = None
    item: Report | NotAnObject = None
    started_at: Any = None
    started_at_ms: Any = None
    message: Raw = NULL
    info: Raw = NULL
    response_id: Any = None
    usage: Raw = NULL
    model: Any = None
    timestamp: Any = None
    cli_version: Any = None
    forked_from_id: Any = None
    parent_thread_id: Any = None
    history_base: Any = None
    git: Any = None
    thread_name: Any = None
    thread_settings: Raw = NULL
    goal: Any = None
    goal_turn_id: Any = None


class Line(ResponseItem, gc=False):
    """An envelope around a payload or, in the oldest files, a bare response item or header."""

    timestamp: Any = None
    payload: Payload | None = None
    record_type: Any = None
    git: Any = None


class _Part(Struct, gc=False):
    text: Raw = NULL


_PARTS: Decoder[list[_Part | NotAnObject]] = Decoder(list[_Part | NotAnObject])


def text_parts(content: Raw) -> list[Raw]:
    """The texts in a list of parts, still undecoded. Images are passed over."""
    try:
        parts = decode(_PARTS, content)
    except SHAPE_ERRORS:
        return []
    return [part.text for part in parts if isinstance(part, _Part) and part.text != NULL]


def whole(value: Raw) -> str:
    """A JSON string, or "" for any other value."""
    return str(loads(value)) if bytes(memoryview(value)[:1]) == b'"' else ""


def head(value: Raw) -> str:
    """The beginning of a JSON string, or "" for any other value."""
    data = bytes(memoryview(value)[:HEAD_BYTES])
    if not data.startswith(b'"'):
        return ""
    if len(value) > HEAD_BYTES:
        # The cut may fall inside an escape.
        whole, doubtful = data[:-LONGEST_ESCAPE], data[-LONGEST_ESCAPE:]
        data = (whole + doubtful.partition(b"\\")[0]).rstrip(b"\\") + b'"'
    return text(loads(data)) or ""
