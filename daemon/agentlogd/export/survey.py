"""Reading all of an agent's calls afresh, without regard to what the log has."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from agentlogd.core.progress import Progress
from agentlogd.export.backlog import Backlog, HelpersOnDemand
from agentlogd.export.census import list_sources
from agentlogd.export.entries import Entry
from agentlogd.export.extraction import Extract, Extractor
from agentlogd.export.held import Waitlist
from agentlogd.export.log import Record, to_line
from agentlogd.export.slices import Slice
from agentlogd.export.totals import (
    Total,
    has_same_extras,
    largest,
    total_of,
    with_share_of_extras,
    with_total,
)
from agentlogd_exporters import load_agent
from agentlogd_exporters.discovery import Source


class Survey:
    """The best sighting of each record, in a temporary database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._waitlist = Waitlist()
        database.execute("CREATE TABLE found (id BLOB UNIQUE, line BLOB, copied INTEGER)")
        database.execute("CREATE TABLE totals (series BLOB UNIQUE, line BLOB, logged BLOB)")

    def find(self, identity: bytes) -> tuple[Record, bool] | None:
        """The record with this id, and whether only a copy of it was seen."""
        query = "SELECT line, copied FROM found WHERE id = ?"
        row = self._database.execute(query, (identity,)).fetchone()
        return (orjson.loads(row[0]), bool(row[1])) if row else None

    def find_growth(self, old: Record, series: bytes) -> Record | None:
        """A record of a running total as it would be made now, with the tokens that it has.

        Those depend on when the total was read, so that no survey can tell them again.
        """
        query = "SELECT line, logged FROM totals WHERE series = ?"
        if (row := self._database.execute(query, (series,)).fetchone()) is None:
            return None
        new, total = orjson.loads(row[0]), total_of(old)
        if not has_same_extras(total_of(new), orjson.loads(row[1])):
            total = with_share_of_extras(total, total_of(new))
        return with_total(new, total) | {"id": old["id"]}

    def note_logged_totals(self, logged: Callable[[bytes], Total]) -> None:
        every = self._database.execute("SELECT series FROM totals").fetchall()
        rows = ((orjson.dumps(logged(series)), series) for (series,) in every)
        self._database.executemany("UPDATE totals SET logged = ? WHERE series = ?", rows)

    def calls(self) -> Iterator[Record]:
        """In the order in which they were first seen."""
        for (line,) in self._database.execute("SELECT line FROM found ORDER BY rowid"):
            if "hook" in (record := orjson.loads(line)):
                yield record

    def add(self, extract: Extract, source: Source) -> None:
        for entry in extract.all_entries():
            if entry.series:
                self._add_total(entry.series, entry)
                continue
            row = (entry.id, entry.line)
            added = self._database.execute("INSERT OR IGNORE INTO found VALUES (?, ?, 0)", row)
            is_held = entry.id.hex() in self._waitlist.held
            if is_held or (added.rowcount and (entry.pending or entry.copied)):
                self._update(self._waitlist.offer(entry, source))
        for outcome in extract.outcomes:
            self._update(self._waitlist.complete(outcome))

    def finish(self) -> None:
        for name, held in self._waitlist.held.items():
            self._set(bytes.fromhex(name), to_line(held.settled()), held.copied)

    def _add_total(self, series: bytes, entry: Entry) -> None:
        line, query = entry.line, "SELECT line FROM totals WHERE series = ?"
        if row := self._database.execute(query, (series,)).fetchone():
            first = orjson.loads(row[0])
            line = to_line(with_total(first, largest(total_of(first), entry.total)))
        self._database.execute("INSERT OR REPLACE INTO totals VALUES (?, ?, NULL)", (series, line))

    def _update(self, entry: Entry | None) -> None:
        if entry:
            self._set(entry.id, entry.line, copied=False)

    def _set(self, identity: bytes, line: bytes, copied: bool) -> None:
        statement = "UPDATE found SET line = ?, copied = ? WHERE id = ?"
        self._database.execute(statement, (line, copied, identity))


@contextmanager
def surveying(extractor: Extractor, roots: list[Path], progress: Progress) -> Iterator[Survey]:
    """Sources that cannot be read are passed over; the pass that follows reports them."""
    agent = load_agent(extractor.provider)
    with closing(sqlite3.connect("")) as database:
        survey = Survey(database)
        with closing(HelpersOnDemand()) as helpers:
            backlog = Backlog(extractor, helpers)
            for source in agent.order(list_sources(agent, roots).sources):
                backlog.add(source, source.size)
            total = backlog.bytes
            for result in backlog.read(lambda source: b""):
                if isinstance(result, Slice):
                    survey.add(result.found, result.source)
                progress(total - backlog.bytes, total)
        survey.finish()
        yield survey
