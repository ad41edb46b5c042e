"""A database as text for the archive, and back. Only what is named here or by a reader is taken."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from agentlogd_exporters.agent import BusyError
from agentlogd_exporters.archiving import CAPTURE_VERSION, StoredSession, captured_records
from agentlogd_exporters.database import columns, read_database
from agentlogd_exporters.decoding import SHAPE_ERRORS
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.tables import Table, digest
from agentlogd_exporters.values import text

# Without WAL, a long transaction would make the agent's own writes fail.
SESSIONS_PER_TRANSACTION = 500
# All that a definition from someone else's archive may do: no SELECT, ATTACH or trigger.
ALLOWED_ACTIONS = frozenset(
    {
        *(sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_CREATE_INDEX, sqlite3.SQLITE_REINDEX),
        *(sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_READ),
    }
)


@dataclass(frozen=True)
class CapturedTable:
    # What follows WHERE to find a session's rows, with one `?` for its id.
    where: str
    # What to select of those rows that differs whenever they do. Empty if they never change.
    stamp: str = ""
    # The column that holds the row id, if there is one.
    row_id: str | None = None


@dataclass(frozen=True)
class TableCapture:
    """For each session, the definitions of these tables and then its rows in each."""

    # The first has a row for each session, under `id`. What grows should come last.
    tables: Mapping[str, CapturedTable]
    # For an open database, how to find a session's origins. None if it has no sessions yet.
    origins: Callable[[sqlite3.Connection], Callable[[str], list[Origin]] | None]
    # What the reader needs of a rebuilt database, as what follows CREATE INDEX.
    indexes: tuple[str, ...] = ()
    # For an open database, what differs from `tables` in its generation. None leaves a table out.
    exceptions: Callable[[sqlite3.Connection], Mapping[str, CapturedTable | None]] = lambda _: {}

    def sessions(self, source: Source) -> list[StoredSession]:
        found: list[StoredSession] = []
        row_id = 0
        while True:
            with read_database(source.path) as connection:
                if not (origins_of := self.origins(connection)):
                    return found
                following = Table(connection, next(iter(self.tables))).rows_after(row_id, "id")
                rows = list(islice(following, SESSIONS_PER_TRANSACTION))
                stamping = [
                    f"SELECT {table.stamp} FROM {name} WHERE {table.where}"
                    for name, table in self._present(connection).items()
                    if table.stamp
                ]
                for _, name in rows:
                    if text(name) and (origins := origins_of(name)):
                        state = [connection.execute(q, (name,)).fetchall() for q in stamping]
                        stamp = str(digest(state))
                        found.append(StoredSession(name, stamp, origins[0], origins[1:]))
            if len(rows) < SESSIONS_PER_TRANSACTION:
                return found
            row_id = rows[-1][0]

    def dump(self, source: Source, name: str) -> Iterator[bytes]:
        with read_database(source.path) as connection:
            query = f"SELECT 1 FROM {next(iter(self.tables))} WHERE id = ?"
            if not connection.execute(query, (name,)).fetchone():
                raise BusyError("the session has just been deleted")
            defined = dict(connection.execute("SELECT name, sql FROM sqlite_master"))
            present = self._present(connection)
            definitions = {table: defined[table] for table in present}
            yield captured_line({"v": CAPTURE_VERSION, "tables": definitions})
            for table, captured in present.items():
                rows = connection.execute(f"SELECT * FROM {table} WHERE {captured.where}", (name,))
                names = [column[0] for column in rows.description]
                for row in rows:
                    pairs = zip(names, row, strict=True)
                    values = {key: _written(value) for key, value in pairs if value is not None}
                    yield captured_line({"table": table, "row": values})

    def rebuild(self, texts: Iterable[Iterable[bytes]], path: Path) -> None:
        with new_database(path) as connection:
            loader = _Loader(connection, self.tables)
            for lines in texts:
                loader.load(captured_records(lines))
            for index in self.indexes:
                with suppress(sqlite3.OperationalError):  # No session had that table.
                    connection.execute(f"CREATE INDEX {index}")

    def _present(self, connection: sqlite3.Connection) -> dict[str, CapturedTable]:
        defined = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        tables = {**self.tables, **self.exceptions(connection)}
        return {name: table for name, table in tables.items() if table and name in defined}


def captured_line(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"


@contextmanager
def new_database(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, with no journal: the caller discards the file if anything fails."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
        yield connection
        connection.execute("COMMIT")


def define(connection: sqlite3.Connection, definition: Any) -> None:
    """Make a table or an index after a captured definition. Anything else does nothing."""
    connection.set_authorizer(_authorize)
    with suppress(sqlite3.DatabaseError, *SHAPE_ERRORS):
        if definition.startswith("CREATE "):
            connection.execute(definition)
    connection.set_authorizer(None)


class _Loader:
    def __init__(self, connection: sqlite3.Connection, tables: Mapping[str, CapturedTable]) -> None:
        self._connection = connection
        self._tables = tables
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
        for table in (self._tables.keys() & definitions.keys()) - self._columns.keys():
            define(self._connection, definitions[table])
            if found := columns(self._connection, table):
                self._columns[table] = found

    def _insert(self, table: str, row: dict[str, Any]) -> None:
        execute = self._connection.execute
        # A session that was captured after an upgrade has more columns than the first one.
        for column in sorted(filter(str.isidentifier, row.keys() - self._columns[table])):
            execute(f'ALTER TABLE {table} ADD COLUMN "{column}"')
            self._columns[table].add(column)
        if row_id := self._tables[table].row_id:
            # A database that was made anew counts from 1 again. Only the order matters.
            taken = execute(f"SELECT 1 FROM {table} WHERE rowid = ?", (row[row_id],))
            self._keeps_row_ids &= not taken.fetchone()
            row[row_id] = row[row_id] if self._keeps_row_ids else None
        row = {column: row[column] for column in row if column.isidentifier()}
        names, slots = ", ".join(f'"{column}"' for column in row), ", ".join("?" * len(row))
        execute(f"INSERT INTO {table} ({names}) VALUES ({slots})", [*map(_read, row.values())])


def _authorize(action: int, *details: object) -> int:
    return sqlite3.SQLITE_OK if action in ALLOWED_ACTIONS else sqlite3.SQLITE_DENY


def _written(value: object) -> object:
    """Bytes are kept readable, so that redaction sees into them."""
    return {"latin1": value.decode("latin-1")} if isinstance(value, bytes) else value


def _read(value: Any) -> object:
    return value["latin1"].encode("latin-1") if isinstance(value, dict) else value
