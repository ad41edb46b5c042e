"""`state.db` as text: for each session, the tables' definitions and then its rows.

Only the tables that hold sessions are taken. The search tables are derived from those, and the
rest is the gateway's routing and locks.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from agentlogd_exporters.agent import BusyError
from agentlogd_exporters.archiving import CAPTURE_VERSION, StoredSession, captured_records
from agentlogd_exporters.database import columns, read_database
from agentlogd_exporters.decoding import SHAPE_ERRORS
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.hermes.rows import digest
from agentlogd_exporters.hermes.store import Store
from agentlogd_exporters.values import text

# How to find a session's rows. The messages come last, so that a text mostly grows at its end.
TABLES = {
    "sessions": "id = ?",
    "system_prompts": "hash = (SELECT system_prompt_hash FROM sessions WHERE id = ?)",
    "session_model_usage": "session_id = ?",
    "messages": "session_id = ? ORDER BY rowid",
}
# Without WAL, a long transaction would make Hermes's own writes fail.
SESSIONS_PER_TRANSACTION = 500
# All that a definition from someone else's archive may do: no SELECT, ATTACH or trigger.
ALLOWED_ACTIONS = frozenset(
    {
        *(sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_CREATE_INDEX),
        *(sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_READ),
    }
)


def sessions(source: Source) -> list[StoredSession]:
    found: list[StoredSession] = []
    cursor = 0
    while True:
        with read_database(source.path) as connection:
            store = Store(connection)
            following = () if store.is_empty else store.session_ids_after(cursor)
            rows = list(islice(following, SESSIONS_PER_TRANSACTION))
            stamping = _stamp_queries(connection)
            for _, name in rows:
                if text(name) and (session := store.session(name)):
                    state = [connection.execute(q, (name,)).fetchall() for q in stamping]
                    found.append(StoredSession(name, str(digest(state)), session.origin))
        if len(rows) < SESSIONS_PER_TRANSACTION:
            return found
        cursor = rows[-1][0]


def _stamp_queries(connection: sqlite3.Connection) -> list[str]:
    """Messages are added, deleted or made inactive, and an index shows all three."""
    active = "total(active)" if "active" in columns(connection, "messages") else "0"
    return [
        f"SELECT count(*), max(rowid), {active} FROM messages WHERE session_id = ?",
        *(
            f"SELECT * FROM {table} WHERE {TABLES[table]}"
            for table in ("sessions", "session_model_usage")
            if columns(connection, table)
        ),
    ]


def dump(source: Source, name: str) -> Iterator[bytes]:
    with read_database(source.path) as connection:
        if not connection.execute("SELECT 1 FROM sessions WHERE id = ?", (name,)).fetchone():
            raise BusyError("the session has just been deleted")
        defined = dict(connection.execute("SELECT name, sql FROM sqlite_master"))
        if "system_prompt_hash" not in columns(connection, "sessions"):
            defined.pop("system_prompts", None)
        tables = {table: defined[table] for table in TABLES if table in defined}
        yield _line({"v": CAPTURE_VERSION, "tables": tables})
        for table in tables:
            rows = connection.execute(f"SELECT * FROM {table} WHERE {TABLES[table]}", (name,))
            names = [column[0] for column in rows.description]
            for row in rows:
                pairs = zip(names, row, strict=True)
                values = {column: _written(value) for column, value in pairs if value is not None}
                yield _line({"table": table, "row": values})


def rebuild(texts: Iterable[Iterable[bytes]], path: Path) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
        loader = _Loader(connection)
        for lines in texts:
            loader.load(captured_records(lines))
        with suppress(sqlite3.OperationalError):
            connection.execute(
                "CREATE INDEX idx_messages_session ON messages(session_id, timestamp)"
            )
        connection.execute("COMMIT")


class _Loader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._columns: dict[str, set[str]] = {}
        self._keeps_row_ids = True

    def load(self, records: Iterable[dict[str, Any]]) -> None:
        self._keeps_row_ids = True
        for record in records:
            # A damaged line costs its own row, and no other.
            with suppress(sqlite3.IntegrityError, sqlite3.ProgrammingError, *SHAPE_ERRORS):
                if "tables" in record:
                    self._define(record["tables"])
                elif record["table"] in self._columns:
                    self._insert(record["table"], record["row"])

    def _define(self, definitions: dict[str, str]) -> None:
        for table in (TABLES.keys() & definitions.keys()) - self._columns.keys():
            self._connection.set_authorizer(_authorize)
            with suppress(sqlite3.DatabaseError):
                self._connection.execute(definitions[table])
            self._connection.set_authorizer(None)
            if found := columns(self._connection, table):
                self._columns[table] = found

    def _insert(self, table: str, row: dict[str, Any]) -> None:
        # A session that was captured after an upgrade has more columns than the first one.
        for column in sorted(filter(str.isidentifier, row.keys() - self._columns[table])):
            self._connection.execute(f'ALTER TABLE {table} ADD COLUMN "{column}"')
            self._columns[table].add(column)
        if table == "messages":
            # A database that was made anew counts from 1 again. Only the order matters.
            taken = self._connection.execute("SELECT 1 FROM messages WHERE rowid = ?", (row["id"],))
            self._keeps_row_ids &= not taken.fetchone()
            row["id"] = row["id"] if self._keeps_row_ids else None
        row = {column: row[column] for column in row if column.isidentifier()}
        names, slots = ", ".join(f'"{column}"' for column in row), ", ".join("?" * len(row))
        values = [*map(_read, row.values())]
        self._connection.execute(f"INSERT INTO {table} ({names}) VALUES ({slots})", values)


def _authorize(action: int, *details: object) -> int:
    return sqlite3.SQLITE_OK if action in ALLOWED_ACTIONS else sqlite3.SQLITE_DENY


def _written(value: object) -> object:
    """Bytes are kept readable, so that redaction sees into them."""
    return {"latin1": value.decode("latin-1")} if isinstance(value, bytes) else value


def _read(value: Any) -> object:
    return value["latin1"].encode("latin-1") if isinstance(value, dict) else value


def _line(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"
