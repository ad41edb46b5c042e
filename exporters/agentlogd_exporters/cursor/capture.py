"""`store.db` as text: its messages, then their order and the session's facts.

The other blobs are binary, in a format that is not known well enough to take secrets out of them.
They stay behind, and so does every fact not named here, `blobEncryptionKey` above all.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from agentlogd_exporters.agent import Request, UnreadableError
from agentlogd_exporters.archiving import CAPTURE_VERSION, StoredSession, captured_records
from agentlogd_exporters.cursor import session
from agentlogd_exporters.cursor.store import (
    IN_PROGRESS_FIELD,
    LENGTH_PREFIXED,
    MESSAGE_FIELD,
    META_QUERY,
    WORKSPACE_FIELD,
    protobuf_fields,
)
from agentlogd_exporters.database import columns, read_database
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, SessionFacts
from agentlogd_exporters.table_capture import captured_line, new_database
from agentlogd_exporters.tables import Table

FACTS = ("agentId", "name", "mode", "createdAt", "lastUsedModel")
SUBAGENT_FACTS = ("parentAgentId", "rootParentAgentId", "toolCallId", "typeName")


def sessions(source: Source) -> list[StoredSession]:
    events = session.read(source, b"", Request(Kind.SESSIONS)).events
    origins = (event.origin for event in events if isinstance(event, SessionFacts))
    return [StoredSession(origin.session_id, source.stamp, origin) for origin in origins]


def dump(source: Source, name: str) -> Iterator[bytes]:
    yield captured_line({"v": CAPTURE_VERSION})
    with read_database(source.path) as connection:
        if columns(connection, "blobs"):
            try:
                yield from map(captured_line, _records(connection))
            except SHAPE_ERRORS:
                raise UnreadableError("its list of messages is damaged") from None


def _records(connection: sqlite3.Connection) -> Iterator[dict[str, Any]]:
    # Messages that the root no longer reaches are history too, and the reader counts their calls.
    blobs = Table(connection, "blobs").rows_after(0, "CAST(id AS TEXT), CAST(data AS BLOB)")
    for _, blob_id, data in blobs:
        if "role" in (message := load_object(data)):
            yield {"id": blob_id, "message": message}
    if not (row := connection.execute(META_QUERY).fetchone()):
        return
    meta = loads(bytes.fromhex(row[0]))
    query = "SELECT CAST(data AS BLOB) FROM blobs WHERE id = ?"
    root = connection.execute(query, (meta.get("latestRootBlobId"),)).fetchone()
    for number, value in protobuf_fields(root[0] if root else b""):
        if number == MESSAGE_FIELD:
            yield {"id": value.hex()}
        elif number == IN_PROGRESS_FIELD:
            yield {"in_progress": load_object(value)}
        elif number == WORKSPACE_FIELD:
            yield {"workspace": value.decode(errors="replace")}
    facts = {key: meta[key] for key in FACTS if key in meta}
    if spawner := load_object(meta.get("subagentInfo")):
        facts["subagentInfo"] = {key: spawner[key] for key in SUBAGENT_FACTS if key in spawner}
    yield {"facts": facts}


def rebuild(texts: Iterable[Iterable[bytes]], path: Path) -> None:
    with new_database(path) as connection:
        connection.execute("CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB)")
        connection.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)")
        add = "INSERT OR IGNORE INTO blobs VALUES (?, ?)"
        root = bytearray()
        facts: dict[str, object] = {}
        for record in (record for lines in texts for record in captured_records(lines)):
            with suppress(*SHAPE_ERRORS):  # A damaged line costs only itself.
                if "message" in record:
                    data = msgspec.json.encode(record["message"])
                    connection.execute(add, (str(record["id"]), data))
                elif "id" in record:
                    root += _field(MESSAGE_FIELD, bytes.fromhex(record["id"]))
                elif "in_progress" in record:
                    root += _field(IN_PROGRESS_FIELD, msgspec.json.encode(record["in_progress"]))
                elif "workspace" in record:
                    root += _field(WORKSPACE_FIELD, record["workspace"].encode())
                else:
                    facts |= record["facts"]
        facts["latestRootBlobId"] = root_id = hashlib.sha256(root).hexdigest()
        connection.execute(add, (root_id, bytes(root)))
        connection.execute("INSERT INTO meta VALUES ('0', ?)", (msgspec.json.encode(facts).hex(),))


def _field(number: int, data: bytes) -> bytes:
    head, length = bytearray([number << 3 | LENGTH_PREFIXED]), len(data)
    while length > 0x7F:
        length, low = divmod(length, 0x80)
        head.append(0x80 | low)
    return bytes([*head, length]) + data
