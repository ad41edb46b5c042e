"""Turning the loosely typed values of a transcript into the fields of an event."""

import re
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Of each end of an error. It is cut much shorter after redaction, and the margin keeps a secret
# whole until then.
MAX_ERROR_CHARACTERS = 8192
# Agents write seconds or milliseconds; this many seconds is the year 5138.
SMALLEST_EPOCH_MS = 1e11
LARGEST_INTEGER = 1 << 53

_PATCH_PATH = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *+(.*\S)", re.M)


def text(value: object) -> str | None:
    """`value` if it is a string with something in it."""
    return value if isinstance(value, str) and value else None


def integer(value: object) -> int | None:
    """`value` if it is a whole number that every JSON consumer can hold."""
    return value if type(value) is int and abs(value) < LARGEST_INTEGER else None


def count(value: object) -> int:
    """A number of tokens: 0 unless `value` is a positive whole number."""
    return value if type(value) is int and 0 < value < LARGEST_INTEGER else 0


def objects(value: object) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def error_text(value: object) -> str | None:
    """A failure's whole output, less its middle if it is long. The cause is mostly at the end."""
    if not isinstance(value, str):
        return None
    if len(value) > 2 * MAX_ERROR_CHARACTERS:
        value = f"{value[:MAX_ERROR_CHARACTERS]}\n{value[-MAX_ERROR_CHARACTERS:]}"
    return value.strip() or None


def dollars(value: object) -> float | None:
    """A cost that an agent reports. Agents write 0 where they know no price, so that is none."""
    if (type(value) is float or type(value) is int) and 0 < value < LARGEST_INTEGER:
        return float(value)
    return None


def subject_of(*parts: object) -> str | None:
    """The parts that are text, such as a sub-agent's kind and task, as a call's `subject`."""
    return ": ".join(filter(None, map(text, parts))) or None


def questions_in(listed: object, other_key: str = "") -> str | None:
    """What a list of objects asks under `question`, or else the other key, as a `subject`."""
    asked = (text(each.get("question") or each.get(other_key)) for each in objects(listed))
    return " ".join(filter(None, asked)) or None


def common_names(**native_names: str) -> dict[str, str]:
    """The common tool of each native name, from lists such as `Grep="grep glob"`."""
    return {name: tool for tool, names in native_names.items() for name in names.split()}


def server_in(tool_name: str) -> str | None:
    """The MCP server of a tool that is named `mcp__SERVER__TOOL`."""
    return tool_name.split("__")[1] or None if tool_name.startswith("mcp__") else None


def timestamp(value: object) -> str | None:
    """The `ts` for ISO 8601 text (local time if it has no zone), epoch seconds or epoch ms."""
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            if value[4:20:3] == "--T::." and value[23:] == "Z":  # As in 2026-03-01T10:00:00.000Z.
                return value
        elif isinstance(value, int | float) and not isinstance(value, bool):
            seconds = value / 1000 if value >= SMALLEST_EPOCH_MS else value
            moment = datetime.fromtimestamp(seconds, UTC)
        else:
            return None
        # Several times quicker than `isoformat`. It gives six decimals or none.
        exact: str = msgspec.to_builtins(moment.astimezone(UTC))
        return f"{exact[:-1]}.000"[:23] + "Z"
    except (ValueError, OverflowError, OSError):
        return None


def modified_time(modified_at: float) -> str:
    """The `ts` of last resort, from a source's modification time."""
    return timestamp(modified_at) or "1970-01-01T00:00:00.000Z"


def patch_paths(patch: str) -> list[str]:
    """The paths of a `*** Begin Patch` text in its own order; a move gives the old name first."""
    return list(dict.fromkeys(_PATCH_PATH.findall(patch)))


def restore(checkpoint: bytes, state_type: type[T]) -> T:
    """A reader's state from its checkpoint. A missing or garbled one means starting afresh."""
    try:
        return msgspec.msgpack.decode(checkpoint, type=state_type)
    except (msgspec.DecodeError, UnicodeError):
        return state_type()


def save(state: object) -> bytes:
    return msgspec.msgpack.encode(state)
