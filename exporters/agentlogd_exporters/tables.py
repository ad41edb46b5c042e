"""Following a table of another program's database, at a cost that goes by what is new in it."""

import sqlite3
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from agentlogd_exporters.database import columns

# A row's id, and then the values of its table's `identity`.
Landmark = tuple[Any, ...]

_CANONICAL = msgspec.json.Encoder(order="sorted")


class Table:
    """A table of an open database. Upgrades add columns in place, so it is asked which it has.

    `identity` names columns that never change, tell one row from another, and lead an index.
    """

    def __init__(
        self, connection: sqlite3.Connection, name: str, identity: tuple[str, ...] = ("id",)
    ) -> None:
        self.name = name
        self.columns = columns(connection, name)  # Empty if there is no such table.
        self._execute = connection.execute
        self._identity = identity

    def select_list(self, wanted: Iterable[str]) -> str:
        return ", ".join(name if name in self.columns else "NULL" for name in wanted)

    def last_row_id(self) -> int:
        return int(self._execute(f"SELECT max(rowid) FROM {self.name}").fetchone()[0] or 0)

    def last_row_id_before(self, column: str, value: float) -> int:
        """Searches from the end, so it costs only as much as there are later rows."""
        query = f"SELECT rowid FROM {self.name} WHERE {column} < ? ORDER BY rowid DESC LIMIT 1"
        row = self._execute(query, (value,)).fetchone() if column in self.columns else None
        return int(row[0]) if row else 0

    def rows_after(self, row_id: int, selected: str) -> sqlite3.Cursor:
        """The row id and the selected values of each later row, in order."""
        query = f"SELECT rowid, {selected} FROM {self.name} WHERE rowid > ? ORDER BY rowid"
        return self._execute(query, (row_id,))

    def has(self, landmark: Landmark) -> bool:
        # The plus leaves the lookup to the index: in the table, a large value may lie in the way.
        tests = " AND ".join(f"{name} = ?" for name in ("+rowid", *self._identity))
        try:
            found = self._execute(f"SELECT 1 FROM {self.name} WHERE {tests}", landmark)
        except (sqlite3.ProgrammingError, OverflowError):  # A garbled checkpoint.
            return False
        return found.fetchone() is not None


class RowCursor(Struct):
    """How far a table was read. It belongs in a checkpoint.

    Row ids are used again after the last rows are deleted, and in a database that was restored or
    made anew. So some rows are remembered: while one stands, so does all that was read before it.
    A cursor sees no change in place. A reader keeps the ids of the rows that are still to change.
    """

    row_id: int = field(default=0, name="cursor")  # The last row taken.
    landmarks: list[Landmark] = []  # Oldest first, and ever closer together.

    def verified(self, table: Table) -> Self:
        """This cursor, or a new one at the last landmark that stands. Reading twice is harmless."""
        standing = list(self.landmarks)
        while standing and not table.has(standing[-1]):
            standing.pop()
        if standing == self.landmarks and self.row_id <= table.last_row_id():
            return self
        return type(self)(standing[-1][0], standing) if standing else type(self)()

    def advance(self, row_id: int, passed: Iterable[Landmark]) -> None:
        """Move on to a row. A landmark is kept for each doubling of the distance from the last."""
        landmarks = [*self.landmarks, *passed]
        kept: dict[int, Landmark] = {}
        for landmark in landmarks:
            kept.setdefault((landmarks[-1][0] - landmark[0]).bit_length(), landmark)
        self.row_id, self.landmarks = row_id, list(kept.values())


def digest(*parts: object) -> int:
    """The same for equal values, in every run and release. Keys are made of it."""
    return int.from_bytes(blake2b(_CANONICAL.encode(parts), digest_size=8).digest())
