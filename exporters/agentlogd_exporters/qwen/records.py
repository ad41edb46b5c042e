"""The fields of a record that are read. Each takes any JSON value, and is checked where used."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

Other = str | float | bool | None
NULL = Raw(b"null")

IRRELEVANT_SUBTYPES = frozenset(
    {
        *("agent_launch_prompt", "agent_retry", "agent_session_ready", "at_command"),
        *("attribution_snapshot", "background_task_completed", "branch_checkpoint"),
        *("file_history_snapshot", "goal_state", "goal_turn_end", "omni_recall", "rewind"),
        *("managed_session_commit_v1", "managed_session_event_v1", "managed_session_header_v1"),
        *("session_artifact_event", "session_artifact_snapshot", "session_model"),
        *("session_source", "session_sources_snapshot", "slash_command", "turn_result"),
        "user_text_elements",
        # These two hold copies of the history.
        *("agent_bootstrap", "chat_compression"),
    }
)


class Part(Struct, rename="camel", gc=False):
    text: Any = None
    thought: Any = None
    function_call: Any = None
    function_response: Any = None


class Body(Struct, gc=False):
    parts: list[Part | Other] | Other = None


class Display(Struct, rename="camel", gc=False):
    """What the user was shown of a result. Whole files stand beside these fields."""

    exit_code: Any = None
    diff_stat: Any = None
    file_diff: Raw = NULL
    status: Any = None
    execution_mode: Any = None
    terminate_reason: Any = None
    answers: Any = None


class CallResult(Struct, rename="camel", gc=False):
    status: Any = None
    execution_status: Any = None
    error_type: Any = None
    duration_ms: Any = None
    result_display: Display | list[Raw] | Other = None


class Stamp(Struct, rename="camel", gc=False):
    """When and where a record was written."""

    timestamp: Any = None
    cwd: Any = None
    forked_from: Any = None


class Record(Stamp, rename="camel", gc=False):
    type: Any = None
    subtype: Any = None
    uuid: Any = None
    session_id: Any = None
    git_branch: Any = None
    version: Any = None
    model: Any = None
    message: Body | Other = None
    tool_call_result: CallResult | Other = None
    system_payload: Raw = NULL

    def parts(self) -> list[Part]:
        listed = self.message.parts if isinstance(self.message, Body) else None
        return [p for p in listed if isinstance(p, Part)] if isinstance(listed, list) else []


RECORD = Decoder(Record)
STAMP = Decoder(Stamp)
