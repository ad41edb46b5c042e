"""The fields of an event that are read. Each takes any JSON value, and is checked where used."""

from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

Other = list[Raw] | str | float | bool | None

_IRRELEVANT = {
    "assistant": "reasoning turn_start turn_end fusion_phase_completed fusion_phase_failed",
    "external_tool": "requested",
    "hook": "start end",
    "human_response": "recorded",
    "mcp": "oauth_recovery_completed",
    # A compaction writes these. They repeat calls and tokens.
    "model": """turn_started model_call_started model_call_success model_call_failure message
        response turn_ended messages_snapshot""",
    "permission": """requested carriedForward messageAuthorization messageAuthorizationRead
        messageAuthorizationDegraded assentDetected contextualAuthorization""",
    "session": """usage_checkpoint context_cleared model_deselected info warning error
        compaction_start truncation handoff import_legacy mode_changed mode_notice_delivered
        permissions_changed permission_recovery plan_changed workspace_file_changed task_complete
        completion_receipt binary_asset remote_steerable_changed schedule_created schedule_cancelled
        schedule_rearmed autopilot_objective_changed session_limits_changed auto_mode_resolved
        request_body_compression_disabled canvas.recorded canvas.removed fusion_change_checkpoint
        fusion_route_failed fusion_resolved fusion_handoff fusion_commit_started
        fusion_completed""",
    "skill": "invoked invoked_ref context_delivered context_delivered_ref",
    "subagent": "configured failed selected deselected",
    "system": "message notification",
    "tool_search": "activated",
}
IRRELEVANT_TYPES = frozenset(
    f"{group}.{name}" for group, names in _IRRELEVANT.items() for name in names.split()
)


class Result(Struct, gc=False):
    """Of a call, or of a request for permission."""

    content: Raw = Raw(b"null")
    detailed_content: Raw = field(default=Raw(b"null"), name="detailedContent")
    kind: Any = None
    feedback: Any = None


class Data(Struct, rename="camel", gc=False):
    # Of the session.
    session_id: Any = None
    start_time: Any = None
    context: Any = None
    cwd: Any = None
    branch: Any = None
    selected_model: Any = None
    new_model: Any = None
    message: Any = None
    # Of a message.
    content: Any = None
    source: Any = None
    is_autopilot_continuation: Any = None
    # Of a call or a sub-agent.
    tool_call_id: Any = None
    parent_tool_call_id: Any = None
    tool_name: Any = None
    arguments: Any = None
    model: Any = None
    mcp_server_name: Any = None
    success: Any = None
    result: Result | Other = None
    error: Any = None
    shell_execution: Any = None
    tool_telemetry: Raw = Raw(b"null")
    execution_mode: Any = None
    cancelled: Any = None
    # Of tokens.
    usage: Any = None
    compaction_tokens_used: Any = None
    model_metrics: Any = None
    usage_accounting_watermarks: Any = None
    events_file_size_bytes: Any = None


class Record(Struct, rename="camel", gc=False):
    type: Any = None
    id: Any = None
    timestamp: Any = None
    agent_id: Any = None
    data: Raw = Raw(b"{}")  # Decoded only for the types that are read.


RECORD = Decoder(Record)
DATA = Decoder(Data)
