"""Reading `store.db`: content-addressed messages, and a protobuf root that puts them in order."""

import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.cursor.conversation import (
    TOOLS,
    CallItem,
    Conversation,
    answers_in,
    describe,
    outcome_of,
    parts_of,
    text_of,
)
from agentlogd_exporters.database import columns, read_database
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.values import text, timestamp

MESSAGE_FIELD = 1
IN_PROGRESS_FIELD = 4
WORKSPACE_FIELD = 9
VARINT, LENGTH_PREFIXED = 0, 2
FIXED_WIDTHS = {1: 8, 5: 4}
UNTITLED = "New Agent"
META_QUERY = "SELECT CAST(value AS TEXT) FROM meta WHERE CAST(key AS TEXT) = '0'"


def read_store(source: Source, conversation: Conversation, reading: Reading) -> None:
    with read_database(source.path) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            return  # Just created.
        if not {"id", "data"} <= columns(connection, "blobs"):
            reading.skip("unknown_type", "store.db schema")
            return
        try:
            _StoreReader(connection, conversation, reading).read()
        except SHAPE_ERRORS:
            reading.skip("malformed")


class _StoreReader:
    def __init__(
        self, connection: sqlite3.Connection, conversation: Conversation, reading: Reading
    ) -> None:
        self.connection = connection
        self.conversation = conversation
        self.reading = reading
        self.calls: dict[str | None, CallItem] = {}  # The latest under each id.
        self.questions: dict[str | None, dict[str, Any]] = {}  # Their arguments, by id.
        self.rows: list[tuple[CallItem, int]] = []
        self.compacted = False

    def read(self) -> None:
        conversation = self.conversation
        if not (row := self.connection.execute(META_QUERY).fetchone()):
            return
        meta = loads(bytes.fromhex(row[0]))
        conversation.title = text(meta.get("name")) if meta.get("name") != UNTITLED else None
        conversation.model = text(meta.get("lastUsedModel"))
        conversation.created_at = timestamp(meta.get("createdAt"))
        spawner = load_object(meta.get("subagentInfo"))
        conversation.parent_session_id = text(spawner.get("parentAgentId"))
        conversation.parent_call_id = text(spawner.get("toolCallId"))
        if not (root_id := text(meta.get("latestRootBlobId"))):
            return
        fields = list(protobuf_fields(self.blob(root_id)[1]))
        folders = (_folder_of(uri) for number, uri in fields if number == WORKSPACE_FIELD)
        conversation.workspaces = tuple(filter(None, folders))
        if not (conversation.wants_calls or conversation.wants_messages):
            return
        for blob_id in (value.hex() for number, value in fields if number == MESSAGE_FIELD):
            try:
                row_id, data = self.blob(blob_id)
                self.take_message(loads(data), row_id)
            except SHAPE_ERRORS:
                self.reading.skip("malformed")
        for data in (value for number, value in fields if number == IN_PROGRESS_FIELD):
            self.take_calls(load_object(data).get("content"), None)
        self.count_dropped_calls()

    def blob(self, blob_id: str) -> tuple[int, bytes]:
        query = "SELECT rowid, CAST(data AS BLOB) FROM blobs WHERE id = ?"
        row_id, data = self.connection.execute(query, (blob_id,)).fetchone()
        return row_id, data

    def take_message(self, message: dict[str, Any], row_id: int) -> None:
        role, content = message.get("role"), message.get("content")
        options = load_object(load_object(message.get("providerOptions")).get("cursor"))
        if options.get("isSummary"):
            self.compacted = True
        elif role == "user":
            self.conversation.add_prompt(text_of(content))
        elif role == "assistant":
            self.conversation.add_reply(text_of(content))
            self.take_calls(content, row_id)
            self.note_questions(content)
        elif role == "tool":
            self.take_results(content, load_object(options.get("highLevelToolCallResult")))
        elif role != "system":
            self.reading.skip("unknown_type", role)

    def take_calls(self, content: object, row_id: int | None) -> None:
        """`row_id` is None for the message in progress, which may be in the list already."""
        for part in parts_of(content, "tool-call") if self.conversation.wants_calls else []:
            call_id = text(part.get("toolCallId"))
            if row_id is None and call_id in self.calls:
                continue
            try:
                call = describe(part.get("toolName"), part.get("args"))
            except SHAPE_ERRORS:
                self.reading.skip("malformed")
                continue
            self.conversation.add_call(call, call_id)
            # Only here can a call wait for a result: transcripts hold none.
            self.calls[call_id], call.event.status = call, "pending"
            self.rows.append((call, sys.maxsize if row_id is None else row_id))

    def note_questions(self, content: object) -> None:
        for part in parts_of(content, "tool-call") if self.conversation.wants_messages else []:
            name, args = part.get("toolName"), load_object(part.get("args"))
            if name == "CallDynamicTool":
                name, args = args.get("toolName"), load_object(args.get("arguments"))
            if TOOLS.get(text(name) or "") == "UserInput":
                self.questions[text(part.get("toolCallId"))] = args

    def take_results(self, content: object, verdict: dict[str, Any]) -> None:
        parts = parts_of(content, "tool-result")
        if len(parts) > 1:  # One verdict for several: only a clean one holds for each.
            verdict = {"isError": False} if verdict.get("isError") is False else {}
        for part in parts:
            call_id = text(part.get("toolCallId"))
            if (call := self.calls.get(call_id)) and call.event.status == "pending":
                said = text_of(part.get("result"))
                call.event.complete(outcome_of(call, said, verdict))
                call.said = said if self.conversation.wants_details else ""
            if call_id in self.questions:
                answers = answers_in(verdict, self.questions.pop(call_id))
                self.conversation.add_message("user", "answer", answers)

    def count_dropped_calls(self) -> None:
        """Number the calls again, counting the equal ones that a compaction or rewind dropped.

        A command that is run once more would otherwise get the key of its earlier run.
        """
        dropped = self.dropped_calls() if self.rows else {}
        self.conversation.counts.clear()
        for call, row_id in self.rows:
            signature = call.signature
            for call_id, dropped_row_id in list(dropped.get(signature, {}).items()):
                if self.compacted or dropped_row_id < row_id:
                    del dropped[signature][call_id]
                    self.conversation.next_key(signature)
            call.key = self.conversation.next_key(signature)

    def dropped_calls(self) -> dict[str, dict[str, int]]:
        """The row of each call that the root no longer reaches, by signature and id."""
        dropped: dict[str, dict[str, int]] = defaultdict(dict)
        query = """
            SELECT rowid, CAST(data AS BLOB) AS bytes FROM blobs
            WHERE substr(bytes, 1, 1) = CAST('{' AS BLOB) AND instr(bytes, CAST(? AS BLOB))
        """
        reached = {row_id for _, row_id in self.rows}
        for row_id, data in self.connection.execute(query, ('"tool-call"',)):
            if row_id in reached:
                continue
            for part in parts_of(load_object(data).get("content"), "tool-call"):
                call_id = text(part.get("toolCallId"))
                if call_id and call_id not in self.calls:
                    with suppress(*SHAPE_ERRORS):
                        description = describe(part.get("toolName"), part.get("args"))
                        dropped[description.signature].setdefault(call_id, row_id)
        return dropped


def _folder_of(uri: bytes) -> str | None:
    """The path of a `file:` URI, in which a Windows drive follows a slash."""
    if not uri.startswith(b"file:///"):
        return None
    path = unquote(uri.removeprefix(b"file://").decode(errors="replace"))
    return path[1:] if path[2:3] == ":" else path.rstrip("/") or "/"


def protobuf_fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and content of each length-prefixed field. Raises LookupError if damaged."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            _, position = _varint(data, position)
        elif wire_type == LENGTH_PREFIXED:
            length, position = _varint(data, position)
            yield number, data[position : position + length]
            position += length
        else:
            position += FIXED_WIDTHS[wire_type]


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise LookupError("a number has no end")
