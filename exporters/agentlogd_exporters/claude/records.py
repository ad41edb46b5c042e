"""The parts of a transcript's lines that matter. The decoder steps over everything else.

No field insists on its type, so that one odd value cannot cost the call beside it.
"""

from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

Scalar = str | float | bool | None
NotAnObject = list[Raw] | Scalar
NULL = Raw(b"null")

# The model of a message that Claude Code made up itself, such as an API error.
SYNTHETIC_MODEL = "<synthetic>"

# Bookkeeping, and lines that only repeat a call or a result.
IRRELEVANT_TYPES = frozenset(
    {
        "agent-color",
        "agent-name",
        "agent-setting",
        "api-request",
        "api-request-blob",
        "api-request-route",
        "api-request-shape",
        "artifact-autoreact-ledger",
        "artifact-comment-monitor",
        "atis-latch",
        "attribution-snapshot",
        "bridge-session",
        "content-replacement",
        "continued-in",
        "cost-state",
        "declined-call",
        "file-history-delta",
        "file-history-snapshot",
        "fork-context-ref",
        "frame-link",
        "history-suppression",
        "last-prompt",
        "marble-origami-commit",
        "marble-origami-snapshot",
        "mode",
        "permission-mode",
        "pr-link",
        "progress",
        "relocated",
        "saved_hook_context",
        "session-owner",
        "speculation-accept",
        "tag",
        "task-summary",
        "teleport-skipped-branch",
        "teleported-from",
        "tools-used",
        "worktree-state",
    }
)


class Arguments(Struct, gc=False):
    command: Any = None
    file_path: Any = None
    notebook_path: Any = None
    path: Any = None
    pattern: Any = None
    query: Any = None
    url: Any = None
    todos: Any = None


class Block(Struct, gc=False):
    type: Any = None
    text: Raw = NULL
    # Of a `tool_use`.
    id: Any = None
    name: Any = None
    input: Arguments | NotAnObject = None
    # Of a `tool_result`.
    tool_use_id: Any = None
    is_error: Any = None
    content: Raw = NULL


Content = list[Block | NotAnObject] | dict[str, Raw] | Scalar


class OutputDetails(Struct, gc=False):
    thinking_tokens: Any = None


class Tokens(Struct, gc=False):
    input_tokens: Any = None
    cache_read_input_tokens: Any = None
    cache_creation_input_tokens: Any = None
    output_tokens: Any = None
    output_tokens_details: OutputDetails | NotAnObject = None


class Body(Struct, gc=False):
    id: Any = None
    model: Any = None
    content: Content = None
    usage: Tokens | NotAnObject = None


class Record(Struct, rename="camel", gc=False):
    """A line of any type."""

    type: Any = None
    message: Body | NotAnObject = None
    uuid: Any = None
    timestamp: Any = None
    cwd: Any = None
    session_id: Any = None
    version: Any = None
    is_sidechain: Any = None
    # Signs of a copy.
    request_id: Any = None
    request_session_id: Any = None
    forked_from: Any = None
    # Signs of a call that the user stopped.
    tool_denial_kind: Any = None
    tool_denial_by_person: Any = None
    tool_call_ended: Any = None
    # Signs of text that nobody typed.
    is_meta: Any = None
    is_compact_summary: Any = None
    sender: Any = field(name="origin", default=None)
    attachment: Raw = NULL
    # Of `call-started`.
    tool_use_id: Any = None
    name: Any = None
    input: Arguments | NotAnObject = None
    # Of titles.
    custom_title: Any = None
    ai_title: Any = None
    summary: Any = None
    leaf_uuid: Any = None


class Attachment(Struct, rename="camel", gc=False):
    type: Any = None
    command_mode: Any = None
    prompt: Content = None
    is_meta: Any = None
    sender: Any = field(name="origin", default=None)


RECORD = Decoder(Record)
ATTACHMENT = Decoder(Attachment)
CONTENT: Decoder[Content] = Decoder(Content)
