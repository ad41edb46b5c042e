"""A session as the summarizer takes it, whichever agent recorded it.

`seq` is the number by which a summary refers to an entry. It defaults to the position, from 0.
"""

from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.decoding import SHAPE_ERRORS, loads
from agentlogd_exporters.events import Status

Redact = Callable[[str], str]


class Said(Struct, frozen=True):
    role: Literal["user", "assistant", "system"]
    text: str
    seq: int | None = None


class Call(Struct, frozen=True):
    tool: str
    input: str = ""  # The command, the path, or all arguments as JSON.
    output: str = ""  # What the tool answered, or its error.
    status: Status = "unknown"
    seq: int | None = None


Entry = Said | Call


def size_of(entry: Entry) -> int:
    texts = [entry.text] if isinstance(entry, Said) else [entry.tool, entry.input, entry.output]
    return sum(len(text.encode(errors="replace")) for text in texts)


def with_texts(entry: Entry, change: Callable[[str], str]) -> Entry:
    if isinstance(entry, Said):
        return replace(entry, text=change(entry.text))
    return replace(
        entry, tool=change(entry.tool), input=change(entry.input), output=change(entry.output)
    )


def redact_text(redact: Redact, text: str) -> str:
    """Redact inside JSON too, where an escape such as `\\n` hides the start of a secret."""
    text = text.encode(errors="replace").decode()
    if text.startswith(("{", "[")) and "\\" in text:
        try:
            value = loads(text)
            if (clean := redact_value(redact, value)) != value:
                text = msgspec.json.encode(clean).decode()
        except SHAPE_ERRORS:
            pass  # It only looked like JSON.
    return redact(text)


def redact_value(redact: Redact, value: Any) -> Any:
    """A JSON value with every string in it redacted."""
    if isinstance(value, str):
        return redact_text(redact, value)
    if isinstance(value, list):
        return [redact_value(redact, item) for item in value]
    if isinstance(value, dict):
        return {redact(key): redact_value(redact, item) for key, item in value.items()}
    return value
