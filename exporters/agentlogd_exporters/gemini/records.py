"""The shapes in Gemini's files, and decoding them so that one bad value costs only itself."""

import re
import zlib
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field
from msgspec.json import Decoder

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, load_object, loads, salvage
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import BLANK, open_file, read_document
from agentlogd_exporters.values import LARGEST_INTEGER, objects, text

# Far below the parsers' limits, and far above anything that is exported.
MAX_DEPTH = 64
ABSENT = Raw()

# A quarter, so that sums of counts stay in range too.
Count = Annotated[int, Meta(ge=0, lt=LARGEST_INTEGER // 4)]
# The id and time of a message, and the id or index of a call in it.
CallPlace = tuple[str | None, str, str | int]


class Tokens(Struct, gc=False):
    input: Count = 0
    output: Count = 0
    cached: Count = 0
    thoughts: Count = 0
    tool: Count = 0


class KeyArguments(Struct, gc=False):
    """The arguments in the key of a call that has no id. No field may come, go or move."""

    command: Any = None
    file_path: Any = None
    absolute_path: Any = None
    dir_path: Any = None
    directory: Any = None
    path: Any = None
    paths: Any = None
    include: Any = None
    pattern: Any = None
    query: Any = None
    prompt: Any = None
    objective: Any = None
    question: Any = None
    todos: Any = None


class Arguments(KeyArguments, gc=False):
    """Stored as the model sent them, so any type is possible and none is damage."""

    name: Any = None
    agent_name: Any = None
    request: Any = None
    questions: Any = None
    title: Any = None
    content: Raw = ABSENT
    old_string: Raw = ABSENT
    new_string: Raw = ABSENT
    expected_replacements: Any = None
    wait_for_previous: Any = None


class Response(Struct, gc=False):
    output: Raw = ABSENT
    error: Raw = ABSENT


class FunctionResponse(Struct, gc=False):
    id: str | None = None
    response: Response | None = None


class ResultPart(Struct, rename="camel", gc=False):
    function_response: FunctionResponse | None = None


class StoredCall(Struct, rename="camel", gc=False):
    id: str | None = None
    name: str | None = None
    args: Arguments | None = None
    result: list[ResultPart | str] | ResultPart | str | None = None
    status: str | None = None
    timestamp: str | float | None = None
    display_name: Raw = ABSENT
    result_display: Raw = ABSENT

    def response(self) -> Response:
        """The call's own: after a resume, `result` holds the responses of its whole batch."""
        for part in self.result if isinstance(self.result, list) else [self.result]:
            answer = part.function_response if isinstance(part, ResultPart) else None
            if answer and (answer.id == self.id or not answer.id or not self.id):
                return answer.response or Response()
        return Response()

    def key(self, index: int) -> str:
        """What tells the call from the others of its message."""
        if self.id:
            return self.id
        args = self.args and {n: getattr(self.args, n) for n in KeyArguments.__struct_fields__}
        return f"{index}:{self.name}:{zlib.crc32(msgspec.json.encode(args)):x}"


class StoredMessage(Struct, rename="camel", gc=False):
    """A message of the conversation."""

    id: str | None = None
    timestamp: str | float | None = None
    type: str | None = None
    content: Raw = ABSENT
    tokens: Tokens | None = None
    model: str | None = None
    tool_calls: list[StoredCall] | None = None
    display_content: Raw = ABSENT


class Record(StoredMessage, rename="camel", gc=False):
    """A line of a JSONL file (a message, a header or a change), or all of a JSON file."""

    session_id: str | None = None
    project_hash: str | None = None
    start_time: str | float | None = None
    kind: str | None = None
    summary: str | None = None
    messages: list[StoredMessage] | None = None
    update: "Record | None" = field(default=None, name="$set")
    patch: Raw = field(default=ABSENT, name="$patch")
    rewind_to: Raw = field(default=ABSENT, name="$rewindTo")

    @property
    def is_message(self) -> bool:
        return bool(self.type or self.tool_calls)

    @property
    def is_header(self) -> bool:
        return bool(self.session_id or self.messages)


_RECORD = Decoder(Record)
_NESTED: dict[str, type[Struct]] = {
    "$set": Record,
    "messages": StoredMessage,
    "tokens": Tokens,
    "toolCalls": StoredCall,
}
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)


def read_whole(source: Source, reading: Reading) -> list[Record]:
    """The one record that a `.json` file is, unless it is half written or beyond repair."""
    attempt = Reading()
    record = read_document(source, _RECORD, attempt)
    reading.skipped.update(attempt.skipped)
    if attempt.skipped["malformed", ""]:
        return _mend(content(source.path))
    return [record] if record else []


def content(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


def read_line(line: bytes, reading: Reading) -> list[Record]:
    """The record in a line of a `.jsonl` file, or what can be saved of a damaged line."""
    try:
        return [decode(_RECORD, line)]
    except SHAPE_ERRORS:
        if not line.strip(BLANK):
            return []
    reading.skip("malformed")
    return _mend(line) or [record for piece in salvage(line) for record in _mend(piece)]


def arguments_in(data: bytes) -> dict[CallPlace, object]:
    """The whole arguments of each call in a record, of which `Arguments` names only some."""
    record = load_object(data)
    listed = record.get("messages") or load_object(record.get("$set")).get("messages")
    return {
        (text(message.get("id")), str(message.get("timestamp")), text(call.get("id")) or index): (
            call.get("args")
        )
        for message in (record, *objects(listed))
        for index, call in enumerate(objects(message.get("toolCalls")))
    }


def value_of(raw: Raw) -> object:
    return loads(raw) if raw else None


def text_of(raw: Raw) -> str:
    return text(value_of(raw)) or ""


def plain_value(data: bytes) -> Any:
    """All of a record as plain values, short of what is nested too deeply. None if damaged."""
    try:
        return loads(_cut_deep_values(data.strip(b"\0" + BLANK)))
    except SHAPE_ERRORS:
        return None


def _mend(data: bytes) -> list[Record]:
    value = plain_value(data)
    if not isinstance(value, dict):
        return []
    record = _RECORD.decode(msgspec.json.encode(_drop_misfits(value, Record)))
    # Anything else is a scrap of the damage, and no sign of a new type of record.
    is_known = record.is_message or record.is_header or record.update or record.patch
    return [record] if is_known else []


def _drop_misfits(value: Any, shape: type[Struct]) -> Any:
    """`value` without the fields and list items that do not fit `shape`."""
    if isinstance(value, list):
        return [_drop_misfits(item, shape) for item in value if isinstance(item, dict)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if name in _NESTED:
            item = _drop_misfits(item, _NESTED[name])
        try:
            msgspec.json.decode(msgspec.json.encode({name: item}), type=shape)
        except msgspec.ValidationError:
            continue
        kept[name] = item
    return kept


def _cut_deep_values(data: bytes) -> bytes:
    """Put null for every value nested deeper than MAX_DEPTH. No parser can even skip them."""
    pieces = []
    depth = kept_from = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                pieces.append(data[kept_from : token.start()] + b"null")
                kept_from = len(data)
        elif token[2]:
            depth -= 1
            if depth == MAX_DEPTH:
                kept_from = token.end()
    return b"".join(pieces) + data[kept_from:]
