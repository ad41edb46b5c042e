"""One message, in the shape that all three stores share, and what identifies it."""

import re
from typing import Any

from msgspec import Struct

from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.tables import digest
from agentlogd_exporters.values import text

# Compaction cuts the strings in a copy's arguments to this length, and marks the cut.
KEPT_CHARACTERS = 200
CUT_MARK = "...[truncated]"
CUT_LENGTH = KEPT_CHARACTERS + len(CUT_MARK)
MAX_ARGUMENT_DEPTH = 32
# The tool through which the model calls those whose definitions it was not sent.
BRIDGE = "tool_call"
MULTI_PART_PREFIX = "\0json:"
SUMMARY_PREFIXES = (
    "[CONTEXT COMPACTION",
    "[CONTEXT SUMMARY",
    "[PRIOR CONTEXT",
    "[Your active task list was preserved",
)
MACHINE_PREFIXES = (
    *SUMMARY_PREFIXES,
    "[ASYNC DELEGATION",
    "[IMPORTANT: Background process",
    "[IMPORTANT: MCP servers",
    "[IMPORTANT: The user has invoked",
    "[SYSTEM: ",
    "[System: ",
)

_RANDOM_ID = re.compile(r"[A-Za-z0-9]{16}")
_LEADING_NOTES = re.compile(r"\A(?:\[System note: [^\]]*\]\s*)+")


class Row(Struct, gc=False):
    """The fields are as they were stored, so each may have any type."""

    role: Any = None
    timestamp: Any = None
    content: Any = None
    tool_calls: Any = None
    tool_call_id: Any = None


class StoredCall(Struct, gc=False):
    id: str
    name: str
    arguments: dict[str, Any]
    # The same in every copy and every store. Real repeats share it too.
    signature: int
    # If so, the name and arguments are the real tool's, while the signature is the bridge's.
    is_bridged: bool = False

    @property
    def has_random_id(self) -> bool:
        return _RANDOM_ID.search(self.id) is not None

    @property
    def was_cut(self) -> bool:
        for value in self.arguments.values():
            if isinstance(value, str) and len(value) == CUT_LENGTH and value.endswith(CUT_MARK):
                return True
        return False


def calls_of(row: Row) -> list[StoredCall | None]:
    """The calls of a row. None keeps the place of a malformed one, as results go by position."""
    entries = row.tool_calls
    if row.role != "assistant" or not entries:
        return []
    try:
        if isinstance(entries, (str, bytes)):
            entries = loads(entries) or []
    except SHAPE_ERRORS:
        return [None]
    return [_call(entry) for entry in entries] if isinstance(entries, list) else [None]


def _call(entry: Any) -> StoredCall | None:
    try:
        function = entry.get("function") or entry
        name, stored = text(function["name"]), function.get("arguments")
    except SHAPE_ERRORS:
        return None
    if not name:
        return None
    call_id = text(entry.get("id")) or text(entry.get("call_id")) or ""
    arguments = load_object(stored)
    # Hermes leaves arguments that are not JSON as they are.
    signed = arguments if arguments or stored in (None, "", "{}") else stored
    signature = digest(call_id, name, _cut(signed, MAX_ARGUMENT_DEPTH))
    call = StoredCall(call_id, name, arguments, signature)
    if name == BRIDGE and not call.was_cut and (inner := _bridged_call(arguments)):
        return StoredCall(call_id, *inner, signature, is_bridged=True)
    return call


def _bridged_call(arguments: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Later releases take a list of `calls`. Several share one result, and so stay one call."""
    inner = arguments.get("calls") or arguments
    if isinstance(inner, str):
        inner = load_object(inner.strip().removeprefix("[").removesuffix("]"))
    match inner:
        case {"name": str(name)} as call if name.strip():
            return name.strip(), load_object(call.get("arguments"))
        case [dict() as call] if "calls" not in call:
            return _bridged_call(call)
    return None


def _cut(value: object, depth: int) -> object:
    if isinstance(value, str):
        return value[:KEPT_CHARACTERS]
    if isinstance(value, dict):
        return {name: _cut(item, depth - 1) for name, item in value.items()} if depth else None
    if isinstance(value, list):
        return [_cut(item, depth - 1) for item in value] if depth else None
    return value


def content_of(row: Row) -> str:
    """A row's text, without any images."""
    content = row.content
    if isinstance(content, bytes):
        content = content.decode(errors="replace")
    if isinstance(content, str):
        if not content.startswith(MULTI_PART_PREFIX):
            return content
        try:
            content = loads(content.removeprefix(MULTI_PART_PREFIX))
        except SHAPE_ERRORS:
            return ""
    if isinstance(content, dict):
        content = content.get("content")
    parts = content if isinstance(content, list) else [content]
    texts = (text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    return "\n".join(filter(None, texts))


def words_of(row: Row) -> str:
    """A message's text. Empty for most rows that Hermes made up.

    Copies are told by this, and the keys of calls depend on that, so it must not change.
    """
    content = _LEADING_NOTES.sub("", content_of(row).strip())
    return "" if content.startswith(MACHINE_PREFIXES) else content


def is_summary(row: Row) -> bool:
    return row.role != "tool" and content_of(row).startswith(SUMMARY_PREFIXES)


def mark_of(row: Row, calls: list[StoredCall | None]) -> int | None:
    """What a row shares with its copies: its calls, or else its words. None if it has neither."""
    if calls:
        return hash(tuple(call.signature if call else 0 for call in calls))
    words = words_of(row) if row.role in ("user", "assistant") else ""
    return digest(row.role, words) if words else None


def seconds(value: object) -> float | None:
    return float(value) if isinstance(value, (float, int)) and -1e15 < value < 1e15 else None
