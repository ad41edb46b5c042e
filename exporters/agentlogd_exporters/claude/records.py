"""The parts of a transcript's lines that matter. The decoder steps over everything else.

No field insists on its type, so that one odd value cannot cost the call beside it.
"""

from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from agentlogd_exporters.decoding import loads
from agentlogd_exporters.values import text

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
        "dev-mods",
        "ended-by-model",
        "file-history-delta",
        "file-history-snapshot",
        "fork-context-ref",
        "frame-link",
        "history-suppression",
        "isolation-latch",
        "last-prompt",
        "marble-origami-commit",
        "marble-origami-snapshot",
        "memory-mode",
        "mode",
        "observer-ref",
        "permission-mode",
        "pr-link",
        "relocated",
        "repl-mode",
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
    skill: Any = None
    run_in_background: Any = None
    # What a call is about.
    subagent_type: Any = None
    description: Any = None
    questions: Any = None
    subject: Any = None
    task_id: Any = field(name="taskId", default=None)
    status: Any = None
    to: Any = None
    summary: Any = None
    plan: Any = None
    # Of edits.
    content: Any = None
    old_string: Any = None
    new_string: Any = None
    edits: Any = None
    new_source: Any = None


class Block(Struct, gc=False):
    type: Any = None
    text: Raw = NULL
    # Of a `tool_use`.
    id: Any = None
    name: Any = None
    input: Arguments | NotAnObject = None
    server_name: Any = None
    # Of a `tool_result`.
    tool_use_id: Any = None
    is_error: Any = None
    content: Raw = NULL


Content = list[Block | NotAnObject] | dict[str, Raw] | Scalar


class OutputDetails(Struct, gc=False):
    thinking_tokens: Any = None


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Any = None


class Tokens(Struct, gc=False):
    input_tokens: Any = None
    cache_read_input_tokens: Any = None
    cache_creation_input_tokens: Any = None
    output_tokens: Any = None
    output_tokens_details: OutputDetails | NotAnObject = None
    cache_creation: CacheWrites | NotAnObject = None
    service_tier: Any = None
    speed: Any = None
    iterations: Raw = NULL
    # Of an iteration.
    type: Any = None
    model: Any = None


class Body(Struct, gc=False):
    id: Any = None
    model: Any = None
    content: Content = None
    usage: Tokens | NotAnObject = None


class Hunk(Struct, gc=False):
    lines: Any = None


class ResultDetails(Struct, rename="camel", gc=False):
    """The `toolUseResult` beside a result. Each tool has its own keys."""

    type: Any = None
    status: Any = None
    interrupted: Any = None
    background_task_id: Any = None
    structured_patch: Raw = NULL
    # Of a question.
    answers: Raw = NULL
    annotations: Raw = NULL
    response: Raw = NULL


class Progress(Struct, rename="camel", gc=False):
    type: Any = None
    agent_id: Any = None
    message: Raw = NULL  # A line of the sub-agent's.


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
    git_branch: Any = None
    session_kind: Any = None
    cost_usd: Any = field(name="costUSD", default=None)
    # Signs of a copy.
    request_id: Any = None
    request_session_id: Any = None
    forked_from: Any = None
    # Beside a result.
    tool_use_result: ResultDetails | NotAnObject = None
    permission_decision: Raw = NULL
    user_feedback: Any = None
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
    # Of `progress`.
    data: Progress | NotAnObject = None
    parent_call_id: Any = field(name="parentToolUseID", default=None)
    # Of titles.
    plan_content: Any = None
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
RELAYED_RECORD: Decoder[object] = Decoder(Record | NotAnObject)
ATTACHMENT = Decoder(Attachment)
CONTENT: Decoder[Content] = Decoder(Content)
PATCH: Decoder[object] = Decoder(list[Hunk | NotAnObject] | dict[str, Raw] | Scalar)
ITERATIONS: Decoder[object] = Decoder(list[Tokens | NotAnObject] | dict[str, Raw] | Scalar)


def texts(content: Content) -> list[str]:
    if not isinstance(content, list):
        return [content] if isinstance(content, str) else []
    blocks = (block for block in content if isinstance(block, Block) and block.type == "text")
    return [found for block in blocks if (found := text(loads(block.text)))]


def blocks_of(body: Body, kind: str) -> list[Block]:
    content = body.content if type(body.content) is list else ()
    return [block for block in content if type(block) is Block and block.type == kind]


def line_key(record: Record, session_id: str, ts: str) -> str:
    return text(record.uuid) or f"{session_id}@{ts}/{record.type}"
