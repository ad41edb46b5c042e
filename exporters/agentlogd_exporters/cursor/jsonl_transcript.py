"""Reading a JSONL transcript. Cursor rewrites its end, so it is read whole."""

import sys
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.cursor.conversation import Conversation, parts_of, text_of
from agentlogd_exporters.cursor.tools import describe
from agentlogd_exporters.decoding import SHAPE_ERRORS
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import Position, open_tail

IRRELEVANT = frozenset({"turn_ended", "system", "tool"})


class _Body(Struct, gc=False):
    content: str | list[Any] | None = None


class _Line(Struct, gc=False):
    role: str | None = None
    type: str | None = None
    message: _Body | None = None


_LINE = Decoder(_Line)


def read_jsonl(source: Source, conversation: Conversation, reading: Reading) -> None:
    with open_tail(source, Position(), reading) as tail:
        tail.feed(_LINE, partial(_take_line, conversation, reading), sys.maxsize)


def _take_line(conversation: Conversation, reading: Reading, line: _Line) -> None:
    content = line.message.content if line.message else None
    if line.role == "user":
        conversation.add_prompt(text_of(content))
    elif line.role == "assistant":
        conversation.add_reply(text_of(content))
        for part in parts_of(content, "tool_use") if conversation.wants_calls else []:
            try:
                conversation.add_call(describe(part.get("name"), part.get("input")), part.get("id"))
            except SHAPE_ERRORS:
                reading.skip("malformed")
    elif (kind := line.role or line.type) not in IRRELEVANT:
        reading.skip("unknown_type", kind or "")
