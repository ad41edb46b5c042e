"""What the archive takes of a database: the rows of sessions, and never those of its accounts.

OpenCode opens only a database that has all its tables, and a record of the migrations that made
them. So each session's text ends with those, and a database is made again after the newest.
"""

import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from agentlogd_exporters.database import columns, read_database
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.opencode.store import Store
from agentlogd_exporters.table_capture import (
    CapturedTable,
    TableCapture,
    captured_line,
    define,
    new_database,
)
from agentlogd_exporters.values import objects

_ROWS = "count(*), total(time_updated), total(length(CAST(data AS BLOB)))"
TABLES = {
    "session": CapturedTable("id = ?", "*"),
    "project": CapturedTable("id = (SELECT project_id FROM session WHERE id = ?)"),
    "message": CapturedTable("session_id = ? ORDER BY rowid", _ROWS),
    "part": CapturedTable("session_id = ? ORDER BY rowid", _ROWS),
    "session_message": CapturedTable("session_id = ? ORDER BY rowid", _ROWS),
}
MIGRATION_TABLES = ("__drizzle_migrations", "migration", "data_migration")
SCHEMA_LINE = b'{"schema":'
INDEXES = (
    "IF NOT EXISTS message_session_time_created_id_idx ON message (session_id, time_created, id)",
    "IF NOT EXISTS part_message_id_id_idx ON part (message_id, id)",
)


def _origins(connection: sqlite3.Connection) -> Callable[[str], list[Origin]] | None:
    store = Store(connection)

    def origins_of(name: str) -> list[Origin]:
        """An import moves a session, which must not take it out of an excluded project."""
        own = store.session(name).origin
        return [own, *(Origin(name, cwd) for cwd in store.folders(name) if cwd != own.cwd)]

    return None if store.is_empty else origins_of


_CAPTURE = TableCapture(TABLES, _origins, INDEXES)
_REBUILT = TableCapture(
    TABLES | dict.fromkeys(MIGRATION_TABLES, CapturedTable("")), _origins, INDEXES
)
sessions = _CAPTURE.sessions


def dump(source: Source, name: str) -> Iterator[bytes]:
    yield from _CAPTURE.dump(source, name)
    with read_database(source.path) as connection:
        query = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'index') AND sql NOTNULL"
        schema = [definition for (definition,) in connection.execute(query)]
        connection.row_factory = sqlite3.Row
        migrations = [
            {"table": table, "row": dict(row)}
            for table in MIGRATION_TABLES
            if columns(connection, table)
            for row in connection.execute(f"SELECT * FROM {table}")
        ]
        yield captured_line({"schema": schema, "migrations": migrations})


def rebuild(texts: Iterable[Iterable[bytes]], path: Path) -> None:
    newest, most, last = {}, -1, b""
    with tempfile.TemporaryFile(dir=path.parent) as rows:
        for line in (line for lines in texts for line in lines):
            if not line.startswith(SCHEMA_LINE):
                rows.write(line)
            elif line != last:
                last, record = line, load_object(line)
                if (number := len(objects(record.get("migrations")))) > most:
                    newest, most = record, number
        with new_database(path) as connection:
            for definition in schema if isinstance(schema := newest.get("schema"), list) else ():
                define(connection, definition)
        rows.seek(0)
        header = {"tables": dict.fromkeys(MIGRATION_TABLES, "")}
        migrations = map(captured_line, [header, *objects(newest.get("migrations"))])
        _REBUILT.rebuild([migrations, rows], path)
