"""A session as the summarizer takes it, whichever agent recorded it.

`seq` is the number by which a summary refers to an entry. It defaults to the position, from 0.
Entries reach the model as lines of JSON, in chunks that fit its context. Inside a JSON string, no
text of a transcript can pass for a part of the prompt.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core.config import SummarizerConfig
from agentlogd_exporters.decoding import SHAPE_ERRORS, loads
from agentlogd_exporters.events import Status

Redact = Callable[[str], str]

CHUNK_BYTES = SummarizerConfig().chunk_size
# A character takes at most 6 bytes in JSON, so a line stays under a quarter of a chunk.
PIECES_IN_A_CHUNK = 25

# Agent CLIs attach the file that `@path` names to the prompt, even with their tools off.
_MENTION = re.compile(rb"(?<![A-Za-z0-9])@")


class InputMessage(Struct, frozen=True):
    role: Literal["user", "assistant", "system"]
    text: str
    seq: int | None = None


class InputCall(Struct, frozen=True):
    tool: str
    input: str = ""  # The command, the path, or all arguments as JSON.
    output: str = ""  # What the tool answered, or its error.
    status: Status = "unknown"
    seq: int | None = None


InputStep = InputMessage | InputCall


def size_of(entry: InputStep) -> int:
    texts = (
        [entry.text] if isinstance(entry, InputMessage) else [entry.tool, entry.input, entry.output]
    )
    return sum(len(text.encode(errors="replace")) for text in texts)


def with_texts(entry: InputStep, change: Callable[[str], str]) -> InputStep:
    if isinstance(entry, InputMessage):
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


def json_line(value: object) -> bytes:
    return _MENTION.sub(rb"\\u0040", msgspec.json.encode(value)) + b"\n"


def entry_lines(entry: InputStep, chunk_bytes: int) -> Iterator[bytes]:
    """One line, or for a long entry several with the same `seq`."""
    piece = chunk_bytes // PIECES_IN_A_CHUNK
    head: dict[str, object]
    if isinstance(entry, InputMessage):
        head, texts = {"seq": entry.seq, "role": entry.role}, {"text": entry.text}
    else:
        head = {"seq": entry.seq, "tool": entry.tool[:200], "status": entry.status}
        texts = {"input": entry.input, "output": entry.output}
    if sum(map(len, texts.values())) <= piece:
        yield json_line(head | {key: text for key, text in texts.items() if text})
        return
    for key, text in texts.items():
        for start in range(0, len(text), piece):
            yield json_line(head | {key: text[start : start + piece]})
