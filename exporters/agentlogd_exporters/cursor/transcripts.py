"""Reading the JSONL and the text transcript. Cursor rewrites their ends, so they are read whole.

Nothing in a text transcript is quoted, so a value can look like a mark. A call's body is
`key: value` lines whose values run on unindented (the colon style), or else it is all indented:
`key=value` lines, JSON or a patch.
"""

import re
import sys
import textwrap
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.cursor.conversation import (
    FILE_KEYS,
    REMARKS,
    TOOLS,
    Conversation,
    describe,
    parts_of,
    text_of,
)
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import MAX_DOCUMENT_BYTES, Position, open_file, open_tail

IRRELEVANT = frozenset({"turn_ended", "system", "tool"})
CALL_MARK = "[Tool call]"
# These decide how a `key=value` body is split, and with that the call's key: never add to them.
SHELL_KEYS = REMARKS | {"command", "working_directory", "is_background", "timeout"}
KEYS_AFTER_COMMAND = SHELL_KEYS | {"required_permissions", "require_user_approval"}
ONE_LINE_KEYS = (KEYS_AFTER_COMMAND - {"command"}) | {*FILE_KEYS, "offset", "limit", "glob_pattern"}
# A file that has not changed for so long is not in the middle of a write.
AT_REST_SECONDS = 60

_SPEAKER = re.compile(r"^(user|assistant):[ \t]*$", re.M)
# In the colon style, `user:` above an indented line is YAML in some value.
_SPEAKER_AMONG_VALUES = re.compile(r"^(user(?!:[ \t]*+\n[ \t]++[^<\s])|assistant):[ \t]*$", re.M)
# A marked line, and the indented or blank lines under it.
_BLOCK = re.compile(
    r"^(\[(?:Thinking|Tool call|Tool result)\])(.*)((?:\n(?:[ \t].*|\*\*\* .*|$))*+)", re.M
)
_EQUALS_ARGUMENT = re.compile(r"[\w-]++=")
_COLON_ARGUMENT = re.compile(r"  ([\w-]++):(?: |$)", re.M)
_COLON_CALL = re.compile(r"\n\[Tool call\].*+\n  [\w-]++:")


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
    if time.time() - source.modified_at > AT_REST_SECONDS:
        whole += "\n"
    colons = bool(_COLON_CALL.search(whole))
    _take_messages(conversation, reading, whole, colons)
    if colons and conversation.wants_messages:
        # The reader's first version knew no colon style, and took what ran on for messages.
        earlier = Conversation(conversation.stem, wants_calls=False, wants_messages=True)
        _take_messages(earlier, reading, whole, colons=False)
        kept = {item.key for item in conversation.items}
        conversation.retracted += [item.key for item in earlier.items if item.key not in kept]


def _take_messages(conversation: Conversation, reading: Reading, whole: str, colons: bool) -> None:
    _, *pieces = (_SPEAKER_AMONG_VALUES if colons else _SPEAKER).split(whole)
    for index in range(0, len(pieces), 2):
        speaker, body = pieces[index : index + 2]
        if speaker == "user":
            conversation.add_prompt(body)
            continue
        for block, after in _blocks(body):
            if block and block[1] == CALL_MARK:
                ends_file = index + 2 == len(pieces) and block.end() + len(after) == len(body)
                after = _take_call(conversation, reading, block, after, colons, ends_file)
            conversation.add_reply(after)


def _blocks(body: str) -> Iterator[tuple[re.Match[str] | None, str]]:
    """Each block with the unindented text after it. The text before the first has no block."""
    previous, start = None, 0
    for block in _BLOCK.finditer(body):
        yield previous, body[start : block.start()]
        previous, start = block, block.end()
    yield previous, body[start:]


def _take_call(
    conversation: Conversation,
    reading: Reading,
    block: re.Match[str],
    after: str,
    colons: bool,
    ends_file: bool,
) -> str:
    """Gives back what of `after` is no part of the call."""
    written, reply = None, after
    if colons and _COLON_ARGUMENT.match(block[3], 1):
        written, reply = _colon_arguments(block[3][1:] + after)
    if not conversation.wants_calls:
        return reply
    # In either style the indented text identifies the call: ids in users' logs are made from it.
    name, indented = block[2].strip(), textwrap.dedent(block[3]).strip()
    has_whole_lines = written and (block[3] + after).endswith("\n")
    if ends_file and not after and not has_whole_lines and _is_cut_short(indented):
        return ""
    given: str | dict[str, str] = indented
    if _EQUALS_ARGUMENT.match(indented):
        # Keys were fixed while `Shell` was the only name known to run a command.
        given = _equals_arguments(indented, is_command=name == "Shell")
        if name != "Shell" and TOOLS.get(name) == "Bash":
            written = _equals_arguments(indented, is_command=True)
    try:
        conversation.add_call(describe(name, given, written))
    except SHAPE_ERRORS:
        reading.skip("malformed")
    return reply


def _colon_arguments(body: str) -> tuple[dict[str, str], str]:
    """The arguments, and any reply after them.

    A command or a file may well hold lines that look like an argument. So arguments are taken from
    the top and from the bottom, and what lies between is the rest of one value.
    """
    lines = body.rstrip().split("\n")
    values: dict[str, str] = {}

    def take(line: str) -> bool:
        if not (argument := _COLON_ARGUMENT.match(line)) or (key := argument[1]) in values:
            return False
        if "command" in values and key not in KEYS_AFTER_COMMAND:
            return False
        values[key] = line[argument.end() :]
        return True

    start, end = 0, len(lines)
    while start < end and take(lines[start]):
        start += 1
    last = next(reversed(values))
    if last in ONE_LINE_KEYS and values.keys() - ONE_LINE_KEYS <= {"command"}:
        reply = "\n".join(lines[start:])
        if not reply.startswith(" ") and not _COLON_ARGUMENT.match(lines[-1]):
            return values, reply
    while start < end and take(lines[end - 1]):
        end -= 1
    values[last] = "\n".join([values[last], *lines[start:end]]).strip()
    return values, ""


def _equals_arguments(body: str, is_command: bool) -> dict[str, str]:
    """The values of `key=value` lines, which may run on."""
    values: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in body.split("\n"):
        key, _, value = line.partition("=")
        is_key = key in SHELL_KEYS if is_command else _EQUALS_ARGUMENT.match(line)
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
