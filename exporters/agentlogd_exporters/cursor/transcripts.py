"""Reading a JSONL or text transcript. Cursor rewrites their ends, so each is read whole."""

import re
import sys
import textwrap
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.cursor.conversation import Conversation, parts_of, text_of
from agentlogd_exporters.cursor.tools import REMARKS, describe
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import MAX_DOCUMENT_BYTES, Position, open_file, open_tail

IRRELEVANT = frozenset({"turn_ended", "system", "tool"})
CALL_MARK = "[Tool call]"
SHELL_KEYS = REMARKS | {"command", "working_directory", "is_background", "timeout"}

_SPEAKER = re.compile(r"^(user|assistant):[ \t]*$", re.M)
# A marked line, and the indented or blank lines under it.
_BLOCK = re.compile(
    r"^(\[(?:Thinking|Tool call|Tool result)\])(.*)((?:\n(?:[ \t].*|\*\*\* .*|$))*+)", re.M
)
_ARGUMENT = re.compile(r"[\w-]++=")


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


def read_text(source: Source, conversation: Conversation, reading: Reading) -> None:
    if source.size > MAX_DOCUMENT_BYTES:
        reading.skip("oversize")
        return
    with open_file(source.path) as file:
        whole = file.read().decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\0", "")
    _, *pieces = _SPEAKER.split(whole)
    for index in range(0, len(pieces), 2):
        speaker, body = pieces[index : index + 2]
        if speaker == "user":
            conversation.add_prompt(body)
        else:
            _take_reply(conversation, reading, body, is_last=index + 2 == len(pieces))


def _take_reply(conversation: Conversation, reading: Reading, body: str, is_last: bool) -> None:
    said_from = 0
    for block in _BLOCK.finditer(body):
        conversation.add_reply(body[said_from : block.start()])
        said_from = block.end()
        if block[1] != CALL_MARK or not conversation.wants_calls:
            continue
        name, given = block[2].strip(), textwrap.dedent(block[3]).strip()
        if is_last and block.end() == len(body) and _is_cut_short(given):
            return
        try:
            conversation.add_call(describe(name, _arguments(name, given)))
        except SHAPE_ERRORS:
            reading.skip("malformed")
    conversation.add_reply(body[said_from:])


def _arguments(name: str, given: str) -> str | dict[str, str]:
    """A call's body is `key=value` lines, whose values may run on, or else JSON or a patch."""
    if not _ARGUMENT.match(given):
        return given
    values: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in given.split("\n"):
        key, _, value = line.partition("=")
        # A command or a file may well hold lines that look like an argument.
        is_key = key in SHELL_KEYS if name == "Shell" else _ARGUMENT.match(line)
        if is_key and key not in values:
            lines = values[key] = [value]
        else:
            lines.append(line)
    return {key: "\n".join(lines).strip() for key, lines in values.items()}


def _is_cut_short(given: str) -> bool:
    if given.startswith("{"):
        return not load_object(given)
    if given.startswith("*"):
        return not given.endswith("*** End Patch")
    return "=" not in given
