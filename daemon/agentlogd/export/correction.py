"""Reading all of an agent's calls afresh, without regard to what the log has."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from agentlogd.core.progress import Progress
from agentlogd.export.blocks import Entry, entry_of
from agentlogd.export.extraction import Extract, Extractor
from agentlogd.export.held import Waitlist
from agentlogd.export.log_writer import LogWriter
from agentlogd.export.report import PassReport
from agentlogd.export.totals import (
    Total,
    has_same_extras,
    largest,
    total_of,
    with_share_of_extras,
    with_total,
)
from agentlogd.log.files import parse_line, read_lines, rewrite_file
from agentlogd.log.old_lines import OldLine, is_old_line, match_old_lines
from agentlogd.log.record import OUTCOME_KEYS, RawRecord, outcome_of, record_id, to_line
from agentlogd.sources.backlog import Backlog, PoolOnDemand
from agentlogd.sources.listing import list_sources
from agentlogd.sources.slices import Slice
from agentlogd_exporters import load_agent
from agentlogd_exporters.discovery import Source


class Rereading:
    """The best sighting of each record, in a temporary database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._waitlist = Waitlist()
        database.execute("CREATE TABLE found (id BLOB UNIQUE, line BLOB, copied INTEGER)")
        database.execute("CREATE TABLE totals (series BLOB UNIQUE, line BLOB, logged BLOB)")

    def find(self, identity: bytes) -> tuple[RawRecord, bool] | None:
        """The record with this id, and whether only a copy of it was seen."""
        query = "SELECT line, copied FROM found WHERE id = ?"
        row = self._database.execute(query, (identity,)).fetchone()
        return (orjson.loads(row[0]), bool(row[1])) if row else None

    def find_growth(self, old: RawRecord, series: bytes) -> RawRecord | None:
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

    def calls(self) -> Iterator[RawRecord]:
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
def rereading(extractor: Extractor, roots: list[Path], progress: Progress) -> Iterator[Rereading]:
    """Sources that cannot be read are passed over; the pass that follows reports them."""
    agent = load_agent(extractor.provider)
    with closing(sqlite3.connect("")) as database:
        survey = Rereading(database)
        with closing(PoolOnDemand()) as helpers:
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


# A copy that has outlived its original would give other values for these.
PINNED_KEYS = ("ts", "ts_approximate", "model", "session_id", "host")


def correct_log(ledger: LogWriter, survey: Rereading) -> None:
    """Bring each record up to date, and put one record in place of each call's old lines.

    No record moves to another file, and none is dropped before its replacement is on disk, so a
    crash at any point leaves a sound log.
    """
    covered = match_old_lines(ledger.days.path, survey.calls())
    for identity in dict.fromkeys(covered.values()):
        if found := survey.find(identity):
            ledger.write_if_new(entry_of(found[0]))
    ledger.commit()
    survey.note_logged_totals(ledger.counts.total)
    ledger.drop_cache()
    for name in ledger.days.on_disk():
        _correct_file(path := ledger.days.path / name, survey, covered, ledger.report)
        if not any(read_lines(path)):
            path.unlink()


def _correct_file(
    path: Path, survey: Rereading, covered: dict[OldLine, bytes], report: PassReport
) -> None:
    seen: set[bytes] = set()
    number = -1

    def revise(line: bytes) -> bytes:
        nonlocal number
        number += 1
        record = parse_line(line, path)
        if record and is_old_line(record) and OldLine(path.name, number) in covered:
            report.replaced_old_lines += 1
            return b""
        if record is None or (identity := record_id(record)) is None:
            return line
        if identity in seen:
            return b""
        seen.add(identity)
        if (new := _corrected(record, identity, survey)) == record:
            return line
        report.corrected += 1
        return to_line(new)

    rewrite_file(path, revise)


def _corrected(old: RawRecord, identity: bytes, survey: Rereading) -> RawRecord:
    if series := record_id({"id": old.get("series")}):
        growth = survey.find_growth(old, series)
        return _merged(old, growth) if growth else old
    if (found := survey.find(identity)) is None:
        return old
    new, is_copy = found
    # A copy may have made up an outcome for a call that was still open, but never a refusal.
    is_trusted = (
        not is_copy
        or old.get("native_session_file") == new.get("native_session_file")
        or new.get("reason") in ("blocked", "timeout", "declined")
    )
    # An agent may have erased a result since, which leaves no `unclear` behind.
    has_result = new.get("tool_status") not in ("pending", "unknown") or "unclear" in new
    is_better = old.get("tool_status") == "pending" or (is_trusted and has_result)
    outcome = outcome_of(new if is_better else old)
    record = new | old if is_copy else _merged(old, new)
    stale = {*OUTCOME_KEYS} - outcome.keys()
    return {key: value for key, value in (record | outcome).items() if key not in stale}


def _merged(old: RawRecord, new: RawRecord) -> RawRecord:
    """What is no longer found stays, such as the folder of a project whose marker is gone."""
    record = old | new
    was_pending = old.get("tool_status") == "pending"
    for key in ("ts", "ts_approximate", "host") if was_pending else PINNED_KEYS:
        if key in old:
            record[key] = old[key]
        elif key != "model":
            record.pop(key, None)
    if old.get("repo") != old.get("project") and new.get("repo") == new.get("project"):
        record["repo"] = old["repo"]  # The checkout has been removed since.
    return record
