"""What the archive takes of each file, a session at a time, and how the file is made again.

The ids of chats and users stay behind, and so does all that Gormes has extracted from the turns.
"""

import sqlite3
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.json import Decoder

from agentlogd_exporters.agent import BusyError, Reading
from agentlogd_exporters.archiving import CAPTURE_VERSION, StoredSession, captured_records
from agentlogd_exporters.database import read_database
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import Position, open_tail
from agentlogd_exporters.gormes import METADATA_BUCKET, NO_SESSION, SESSIONS
from agentlogd_exporters.gormes.bolt import file_of_bucket
from agentlogd_exporters.gormes.calls import origin_of
from agentlogd_exporters.gormes.reader import origin_in, read_metadata, turns_table
from agentlogd_exporters.table_capture import captured_line, new_database
from agentlogd_exporters.values import integer, text, timestamp

FACTS = (
    *("parent_session_id", "lineage_kind", "title", "created_at", "updated_at"),
    *("tokens_in_total", "tokens_out_total"),
)
# The columns of the first schema. The later ones hold chats, and the extractor's progress.
COLUMNS = ("id", "session_id", "role", "content", "ts_unix", "meta_json")
TURNS = """turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL, role TEXT NOT NULL,
    content TEXT NOT NULL, ts_unix INTEGER NOT NULL, meta_json TEXT)"""

_OBJECT = Decoder(dict[str, Any])


def sessions(source: Source) -> list[StoredSession]:
    if not source.is_database:
        return [
            StoredSession(name, f"{len(lines)}:{zlib.crc32(lines)}", origin)
            for name, (origin, lines) in _split(source).items()
        ]
    query = "SELECT session_id, count(*), max(rowid), max(ts_unix) FROM turns GROUP BY 1"
    with read_database(source.path) as connection:
        found = connection.execute(query).fetchall() if turns_table(connection) else []
    return [
        StoredSession(name or NO_SESSION, str(stamp), Origin(name or NO_SESSION))
        for name, *stamp in found
        if isinstance(name, str)
    ]


def dump(source: Source, name: str) -> Iterator[bytes]:
    yield captured_line({"v": CAPTURE_VERSION})
    if source.is_database:
        lines = _turns(source, name)
    else:
        lines = bytes(part[1]) if (part := _split(source).get(name)) else b""
    if not lines:
        raise BusyError("the session has just been deleted")
    yield lines


def _turns(source: Source, name: str) -> bytes:
    with read_database(source.path) as connection:
        if not (turns := turns_table(connection)):
            return b""
        selected = turns.select_list(COLUMNS[1:])
        query = f"SELECT rowid, {selected} FROM turns WHERE session_id = ? ORDER BY rowid"
        rows = connection.execute(query, ("" if name == NO_SESSION else name,)).fetchall()
    plain = ((None if isinstance(value, bytes) else value for value in row) for row in rows)
    return b"".join(captured_line({"turn": dict(zip(COLUMNS, row, strict=True))}) for row in plain)


@lru_cache(maxsize=8)
def _split(source: Source) -> dict[str, tuple[Origin, bytearray]]:
    """The lines of each session in a file that has no index of them."""
    parts: dict[str, tuple[Origin, bytearray]] = {}

    def add(origin: Origin, record: object) -> None:
        parts.setdefault(origin.session_id, (origin, bytearray()))[1].extend(captured_line(record))

    def add_call(line: dict[str, Any]) -> None:
        add(origin_of(line.get("session_id"), line.get("agent_id")), {"call": line})

    if source.path.endswith(SESSIONS):
        for name, record in read_metadata(source.path).items():
            facts = {key: record[key] for key in FACTS if key in record}
            add(origin_in(name, record), {"session": {"session_id": name, **facts}})
    else:
        with open_tail(source, Position(), Reading()) as tail:
            tail.feed(_OBJECT, add_call, sys.maxsize)
    return parts


def rebuild(texts: Iterable[Iterable[bytes]], path: Path) -> None:
    """The records tell which file this is, since `path` may be a draft of any name."""
    stored: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for record in (record for lines in texts for record in captured_records(lines)):
        for kind, value in record.items():
            if isinstance(value, dict):
                stored[kind].append(value)
    if stored["turn"]:
        _rebuild_turns(stored["turn"], path)
    elif stored["session"]:
        named = {text(each.get("session_id")): each for each in stored["session"]}
        entries = {name.encode(): msgspec.json.encode(named[name]) for name in named if name}
        path.write_bytes(file_of_bucket(METADATA_BUCKET, entries))
    else:
        calls = sorted(stored["call"], key=lambda call: timestamp(call.get("timestamp")) or "")
        path.write_bytes(b"".join(map(captured_line, calls)))


def _rebuild_turns(turns: list[dict[str, Any]], path: Path) -> None:
    """A database that was made anew counts from 1 again, so the ids only give the order."""
    with new_database(path) as connection:
        connection.execute(f"CREATE TABLE {TURNS}")
        connection.execute("CREATE INDEX idx_turns_session_ts ON turns(session_id, ts_unix)")
        for turn in sorted(turns, key=lambda turn: integer(turn.get("id")) or 0):
            # A damaged line costs its own row, and no other.
            with suppress(sqlite3.IntegrityError, sqlite3.ProgrammingError, OverflowError):
                values = [*map(turn.get, COLUMNS[1:])]
                connection.execute("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, ?)", values)
