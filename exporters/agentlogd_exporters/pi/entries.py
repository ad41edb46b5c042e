"""The fields of a session file that are read. Whatever stands beside them is never built.

Every field takes any JSON value, and is checked where it is used.
"""

from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from agentlogd_exporters.decoding import loads
from agentlogd_exporters.values import text

Other = list[Raw] | str | float | bool | None
NULL = Raw(b"null")

IRRELEVANT_TYPES = frozenset(
    {
        "context_edit",
        "custom",
        "custom_message",
        "label",
        "thinking_level_change",
        # Written by the Oh My Pi fork.
        "credential_pin",
        "mcp_tool_selection",
        "mode_change",
        "reset_boundary",
        "service_tier_change",
        "session_init",
        "ttsr_injection",
    }
)
IRRELEVANT_ROLES = frozenset(
    {
        "branchSummary",
        "compactionSummary",
        "custom",
        "hookMessage",
        "system",
        # Written by the Oh My Pi fork.
        "developer",
        "fileMention",
        "pythonExecution",
    }
)


class Arguments(Struct, rename="camel", gc=False):
    command: Any = None
    path: Any = None
    pattern: Any = None
    query: Any = None
    # Of a write or an edit.
    content: Raw = NULL
    old_text: Raw = NULL
    new_text: Raw = NULL
    edits: Raw = NULL
    # Of a sub-agent or a question.
    agent: Any = None
    task: Any = None
    description: Any = None
    tasks: Any = None
    chain: Any = None
    question: Any = None
    questions: Any = None


class Block(Struct, gc=False):
    type: Any = None
    text: Raw = NULL
    id: Any = None
    name: Any = None
    arguments: Arguments | Other = None


class NestedCall(Struct, rename="camel", gc=False):
    id: Any = None
    name: Any = None
    arguments: Arguments | Other = None
    args: Any = None  # In `details`, the arguments are JSON text.
    status: Any = None
    duration_ms: Any = None
    error: Any = None


class NestedCalls(Struct, gc=False):
    calls: list[NestedCall | Other] | dict[str, Raw] | str | float | bool | None = None
    complete: Any = None


class Cost(Struct, gc=False):
    total: Any = None


class Tokens(Struct, rename="camel", gc=False):
    input: Any = None
    cache_read: Any = None
    cache_write: Any = None
    output: Any = None
    reasoning: Any = None
    reasoning_tokens: Any = None  # Oh My Pi's name for it.
    cache_write_1h: Any = field(default=None, name="cacheWrite1h")
    cost: Cost | Other = None


class StoredMessage(Struct, rename="camel", gc=False):
    role: Any = None
    content: list[Block | Other] | dict[str, Raw] | str | float | bool | None = None
    timestamp: Any = None
    usage: Tokens | Other = None
    # Of an assistant.
    model: Any = None
    response_id: Any = None
    stop_reason: Any = None
    # Of a tool's result.
    tool_call_id: Any = None
    tool_name: Any = None
    is_error: Any = None
    duration_ms: Any = None
    nested_calls: NestedCalls | Other = None
    details: Raw = NULL
    # Of a prompt that Oh My Pi may have written itself.
    synthetic: Any = None
    attribution: Any = None
    # Of the user's own shell command.
    command: Any = None

    def text(self) -> str:
        if not isinstance(self.content, list):
            return text(self.content) or ""
        raw = [b.text for b in self.content if isinstance(b, Block) and b.type == "text"]
        return "\n".join(filter(None, map(text, map(loads, raw))))


class Entry(Struct, rename="camel", gc=False):
    type: Any = None
    timestamp: Any = None
    message: StoredMessage | Other = None
    # Of the header.
    id: Any = None
    cwd: Any = None
    parent_session: Any = None
    branched_from: Any = None
    # Of the rest.
    model: Any = None
    model_id: Any = None
    name: Any = None
    title: Any = None
    usage: Tokens | Other = None


ENTRY = Decoder(Entry)
ARGUMENTS = Decoder(Arguments)
NESTED_CALLS = Decoder(NestedCalls)
