"""`--all`: reading an agent's sources afresh, and correcting the log from what they say now."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import orjson

from agentlogd.core.errors import Notice
from agentlogd.core.progress import Progress
from agentlogd.export.blocks import Total, tokens_of, total_of
from agentlogd.export.extraction import Extract, Extractor
from agentlogd.export.held import Waitlist, is_pending
from agentlogd.export.log_writer import LogWriter
from agentlogd.export.report import PassReport
from agentlogd.export.running_totals import (
    NO_TOTAL,
    has_same_extras,
    largest,
    minus,
    tokens_in,
    with_share_of_extras,
    with_total,
)
from agentlogd.log.files import DamagedGzipError, parse_line, read_lines, rewrite_file
from agentlogd.log.old_lines import OldLine, is_old_line, match_old_lines
from agentlogd.log.record import (
    OUTCOME_KEYS,
    CallRecord,
    RawRecord,
    Record,
    UsageRecord,
    from_raw,
    outcome_of,
    parse_id,
    record_id,
    to_line,
    to_raw,
)
from agentlogd.privacy.verdict import Privacy
from agentlogd.sources.backlog import Backlog
from agentlogd.sources.listing import list_sources
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.slices import Slice
from agentlogd_exporters import load_agent
from agentlogd_exporters.discovery import Source

# A copy that has outlived its original would give other values for these.
PINNED_KEYS = ("ts", "ts_approximate", "model", "session_id", "host")


class Rereading:
    """The best sighting of each record, in a temporary database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._waitlist = Waitlist()
        # From which session to which the calls were moved that an older reader had misplaced.
        self.moves: set[tuple[object, object]] = set()
        database.execute("CREATE TABLE found (id BLOB UNIQUE, line BLOB, is_call INT, copied INT)")
        database.execute("CREATE TABLE totals (series BLOB UNIQUE, line BLOB, logged BLOB)")
        database.execute("CREATE TABLE steps (id TEXT UNIQUE, growth BLOB)")

    def find(self, identity: bytes) -> tuple[RawRecord, bool] | None:
        """The record with this id, and whether only a copy of it was seen."""
        query = "SELECT line, copied FROM found WHERE id = ?"
        row = self._database.execute(query, (identity,)).fetchone()
        return (orjson.loads(row[0]), bool(row[1])) if row else None

    def find_growth(self, old: RawRecord, series: bytes) -> RawRecord | None:
        """A record of a running total as it would be made now, with the tokens that it has.

        Those depend on when the total was read, so that no rereading can tell them again.
        """
        query = "SELECT line, logged FROM totals WHERE series = ?"
        if (row := self._database.execute(query, (series,)).fetchone()) is None:
            return None
        new, logged = from_raw(orjson.loads(row[0])), from_raw(old)
        if not (isinstance(new, UsageRecord) and isinstance(logged, UsageRecord)):
            return None
        total = total_of(logged)
        if not has_same_extras(total_of(new), orjson.loads(row[1])):
            total = self._growth_like(logged) or with_share_of_extras(total, total_of(new))
        return to_raw(with_total(new, total)) | {"id": logged.id}

    def _growth_like(self, logged: UsageRecord) -> Total | None:
        """If this reading has made the very same step, that knows its own cost."""
        query = "SELECT growth FROM steps WHERE id = ?"
        row = self._database.execute(query, (logged.id,)).fetchone()
        growth = tuple(orjson.loads(row[0])) if row else ()
        return growth if tokens_in(growth) == tokens_of(logged) else None

    def note_logged_totals(self, logged: Callable[[bytes], Total]) -> None:
        every = self._database.execute("SELECT series FROM totals").fetchall()
        rows = ((orjson.dumps(logged(series)), series) for (series,) in every)
        self._database.executemany("UPDATE totals SET logged = ? WHERE series = ?", rows)

    def calls(self) -> Iterator[RawRecord]:
        """In the order in which they were first seen."""
        for (line,) in self._database.execute(
            "SELECT line FROM found WHERE is_call ORDER BY rowid"
        ):
            yield orjson.loads(line)

    def add(self, extract: Extract, source: Source) -> None:
        for records, copied in ((extract.all_entries(), False), (extract.copies, True)):
            for record in records:
                if isinstance(record, UsageRecord) and record.series:
                    self._add_total(bytes.fromhex(record.series), record)
                    continue
                row = (bytes.fromhex(record.id), _line(record), isinstance(record, CallRecord))
                added = self._database.execute("INSERT OR IGNORE INTO found VALUES (?,?,?,0)", row)
                must_wait = added.rowcount and (copied or is_pending(record))
                if must_wait or record.id in self._waitlist.held:
                    self._set(self._waitlist.offer(record, copied, source))
        for outcome in extract.outcomes:
            self._set(self._waitlist.complete(outcome))

    def finish(self) -> None:
        for held in self._waitlist.held.values():
            self._set(held.settled(), held.copied)

    def _add_total(self, series: bytes, record: UsageRecord) -> None:
        query = "SELECT line FROM totals WHERE series = ?"
        row = self._database.execute(query, (series,)).fetchone()
        first = msgspec.json.decode(row[0], type=UsageRecord) if row else record
        before, now = total_of(first) if row else NO_TOTAL, total_of(record)
        step = (record.id, orjson.dumps(minus(now, before)))
        self._database.execute("INSERT OR IGNORE INTO steps VALUES (?, ?)", step)
        record = with_total(first, largest(before, now))
        statement = "INSERT OR REPLACE INTO totals VALUES (?, ?, NULL)"
        self._database.execute(statement, (series, _line(record)))

    def _set(self, record: Record | None, copied: bool = False) -> None:
        if record:
            statement = "UPDATE found SET line = ?, copied = ? WHERE id = ?"
            self._database.execute(statement, (_line(record), copied, bytes.fromhex(record.id)))


def _line(record: Record) -> bytes:
    return to_line(to_raw(record))


@contextmanager
def rereading(extractor: Extractor, roots: list[Path], progress: Progress) -> Iterator[Rereading]:
    """Sources that cannot be read are passed over; the pass that follows reports them."""
    agent = load_agent(extractor.provider)
    with closing(sqlite3.connect("")) as database:
        reread = Rereading(database)
        with closing(ProcessPool()) as pool:
            backlog = Backlog(extractor, pool)
            for source in agent.order(list_sources(agent, roots).sources):
                backlog.add(source, source.size)
            total = backlog.bytes
            for result in backlog.read(lambda source: b""):
                if isinstance(result, Slice):
                    reread.add(result.found, result.source)
                progress(total - backlog.bytes, total)
        reread.finish()
        yield reread


def correct_log(writer: LogWriter, reread: Rereading, privacy: Privacy) -> None:
    """Bring each record up to date, and put one record in place of each call's old lines.

    No record moves to another file, and none is dropped before its replacement is on disk, so a
    crash at any point leaves a sound log.
    """
    covered = match_old_lines(writer.days.path, reread.calls())
    for identity in dict.fromkeys(covered.values()):
        if found := reread.find(identity):
            writer.write_if_new(from_raw(found[0]))
    for held in writer.waitlist.held.values():
        if (clean := privacy.redact_record(raw := to_raw(held.record))) != raw:
            held.record = from_raw(clean)
            writer.waitlist.serial += 1
    writer.commit()
    reread.note_logged_totals(writer.counts.total)
    writer.drop_cache()
    for name in writer.days.on_disk():
        path, report = writer.days.path / name, writer.report
        counts = report.corrected, report.replaced_old_lines
        try:
            _correct_file(path, reread, covered, report, privacy)
        except DamagedGzipError as error:
            report.corrected, report.replaced_old_lines = counts
            problem = f"{error.strerror}, so it was neither corrected nor redacted anew"
            next_step = f"{error.next_step} Then run this again."
            report.notices.append(Notice("uncorrected_day", str(path), problem, next_step))
            continue
        if not any(read_lines(path)):
            path.unlink()


def _correct_file(
    path: Path,
    reread: Rereading,
    covered: dict[OldLine, bytes],
    report: PassReport,
    privacy: Privacy,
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
        if record is None:
            return line
        new = privacy.redact_record(record)  # Its source may be gone.
        if identity := record_id(record):
            if identity in seen:
                return b""
            seen.add(identity)
            new = _corrected(new, identity, reread)
        if new == record:
            return line
        report.corrected += 1
        return to_line(new)

    rewrite_file(path, revise)


def _corrected(old: RawRecord, identity: bytes, reread: Rereading) -> RawRecord:
    if series := parse_id(old.get("series")):
        growth = reread.find_growth(old, series)
        return _merged(old, growth) if growth else old
    if (found := reread.find(identity)) is None:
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
    if not is_copy and _was_misplaced(old, new, reread.moves):
        record["session_id"] = new["session_id"]
    stale = {*OUTCOME_KEYS} - outcome.keys()
    return {key: value for key, value in (record | outcome).items() if key not in stale}


def _was_misplaced(old: RawRecord, new: RawRecord, moves: set[tuple[object, object]]) -> bool:
    """Whether the log gave a session's own call to another. Its tokens then move with it."""
    move = (old.get("session_id"), new.get("session_id"))
    if move[0] == move[1]:
        return False
    path = new.get("native_session_file")
    if path and path == old.get("native_session_file") and move[1] in os.path.basename(path):
        moves.add(move)
        return True
    return not path and move in moves and old.get("ts") == new.get("ts")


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
