"""What no single record shows: where its session has been, and the rest of its running total.

This is a cache of the log, with a cursor of its own. It holds hashes, times, counts, and the names
of models and remotes.
"""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd.core.storage import private_opener
from agentlogd.fleet.remotes import remote_of
from agentlogd.log.files import FileKind
from agentlogd.log.reader import LogBatch, LogCursor, LogReader
from agentlogd.log.record import CallRecord, UsageRecord, parse_id, tokens_in_series
from agentlogd.privacy.excluded_sessions import ALWAYS, NEVER, session_key
from agentlogd.privacy.verdict import Privacy

VERSION = 1
SERIES_PER_QUERY = 500  # A query for each would make shipping a twentieth slower.
SCHEMA = f"""
CREATE TABLE cursors (kind TEXT PRIMARY KEY, rules TEXT NOT NULL, cursor TEXT NOT NULL);
CREATE TABLE sessions (
    session INTEGER PRIMARY KEY, first_ts TEXT NOT NULL, out_since TEXT NOT NULL,
    is_placed INTEGER NOT NULL, spawned_by INTEGER, repo INTEGER NOT NULL, remote TEXT
);
CREATE INDEX sessions_of_repo ON sessions (repo, remote);
-- `day` is null once the log no longer has the record.
CREATE TABLE parts (
    series BLOB, id BLOB, day INTEGER, part BLOB NOT NULL, PRIMARY KEY (series, id)
) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
"""


class _Part(Struct, array_like=True, gc=False):
    """The keys in which the records of one running total differ."""

    ts: str
    model: str | None
    tier: str | None
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int
    reasoning: int
    reported_cost_usd: float | None
    series_before: int


_Stored = tuple[bytes, int | None, bytes]  # A row of `parts`, without its series.

_keys_of_part = attrgetter(*_Part.__struct_fields__)
_decode_part = msgspec.msgpack.Decoder(_Part).decode


class LogFacts:
    def __init__(self, database: sqlite3.Connection, output: Path) -> None:
        self._database = database
        self._output = output

    def learn_sessions(self, privacy: Privacy, rules: str) -> None:
        """`rules` changes with what is excluded or forgotten."""
        if (cursor := self._cursor("session", rules)) is None:
            self._database.execute("DELETE FROM sessions")
        remote = cache(lambda folder: (url := remote_of(folder)) and privacy.redact(url))
        is_out = cache(privacy.excludes_folder)
        for batch in self._read("session", rules, cursor):
            firsts: dict[tuple[object, ...], CallRecord] = {}
            for call in batch.records():
                assert isinstance(call, CallRecord)
                place = (call.session_id, call.cwd, call.project_hash, call.parent_session_id)
                if place not in firsts or call.ts < firsts[place].ts:
                    firsts[place] = call
            for call in firsts.values():
                is_barred = is_out(call.cwd) if call.cwd else privacy.excludes(call.origin, call.ts)
                self._add_session(call, is_barred, call.cwd and remote(call.cwd))
        self._database.commit()

    def _add_session(self, call: CallRecord, is_barred: bool, remote: str | None) -> None:
        parent = call.parent_session_id if call.subagent else None
        self._database.execute(
            "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (session) DO"
            " UPDATE SET first_ts = min(first_ts, ?2), out_since = min(out_since, ?3),"
            " is_placed = is_placed OR ?4, spawned_by = ifnull(spawned_by, ?5), repo = ?6,"
            " remote = ?7",
            (
                session_key(call.session_id),
                call.ts,
                call.ts if is_barred else NEVER,
                bool(call.cwd),
                session_key(parent) if parent else None,
                session_key(call.repo or ""),
                None if is_barred else remote or None,
            ),
        )

    def out_since(self, known: dict[int, str]) -> dict[int, str]:
        """What is `known` from the sources, and what the log shows of those that are gone."""
        out = dict(known)
        query = "SELECT session, first_ts, out_since FROM sessions WHERE out_since != ?"
        for session, first_ts, since in self._database.execute(query, (NEVER,)):
            out.setdefault(session, ALWAYS if since <= first_ts else since)
            out[session] = min(out[session], since)
        children = defaultdict(list)
        query = "SELECT session, spawned_by FROM sessions WHERE spawned_by IS NOT NULL"
        for child, parent in self._database.execute(query):
            children[parent].append(child)
        waiting = [*out]
        while waiting:
            for child in children[parent := waiting.pop()]:
                if out[parent] < out.get(child, NEVER):
                    out[child] = out[parent]
                    waiting.append(child)
        return out

    def is_placed(self, session_id: str) -> bool:
        query = "SELECT 1 FROM sessions WHERE session = ? AND is_placed"
        return bool(self._database.execute(query, (session_key(session_id),)).fetchone())

    def remote(self, session_id: str, repo: str | None) -> str | None:
        """Before a session's first call, that of the only repository of this name."""
        query = "SELECT remote FROM sessions WHERE repo = ?1 AND session = ?2"
        keys = (session_key(repo or ""), session_key(session_id))
        rows = self._database.execute(query, keys).fetchall()
        query = "SELECT DISTINCT remote FROM sessions WHERE repo = ?1 LIMIT 2"
        rows = rows or self._database.execute(query, keys[:1]).fetchall()
        return rows[0][0] if repo and len(rows) == 1 else None

    def learn_totals(self) -> None:
        """Reads until no day was rewritten meanwhile, so that old and new records never add up."""
        was_rewritten = True
        while was_rewritten:
            was_rewritten = False
            for batch in self._read("usage", "", self._cursor("usage", "")):
                day = session_key(batch.day) >> 16
                if batch.starts_over or batch.day not in batch.cursor.days:
                    self._database.execute("UPDATE parts SET day = NULL WHERE day = ?", (day,))
                    was_rewritten = True
                rows = [
                    (series, identity, day, msgspec.msgpack.encode(_keys_of_part(record)))
                    for record in batch.records()
                    if isinstance(record, UsageRecord)
                    and (series := parse_id(record.series))
                    and (identity := parse_id(record.id))
                ]
                self._database.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?)", rows)
        self._database.commit()

    def whole_series(self, records: list[UsageRecord]) -> list[list[UsageRecord]]:
        """For each of these, every record of its running total, the oldest first."""
        stored: dict[str | None, list[_Stored]] = defaultdict(list)
        names = [parse_id(record.series) for record in records]
        for start in range(0, len(names), SERIES_PER_QUERY):
            some = names[start : start + SERIES_PER_QUERY]
            query = f"SELECT * FROM parts WHERE series IN ({', '.join('?' * len(some))})"
            for series, identity, day, part in self._database.execute(query, some):
                stored[series.hex()].append((identity, day, part))
        return [_counted_parts(record, stored[record.series]) for record in records]

    def forget(self, series: Iterable[str]) -> None:
        """Drop these running totals, and all that is quickly learnt again."""
        self._database.executemany("DELETE FROM parts WHERE series = ?", zip(map(parse_id, series)))
        self._database.execute("DELETE FROM sessions")
        self._database.execute("DELETE FROM cursors WHERE kind = 'session'")
        self._database.commit()

    def _cursor(self, kind: FileKind, rules: str) -> LogCursor | None:
        query = "SELECT cursor FROM cursors WHERE kind = ? AND rules = ?"
        row = self._database.execute(query, (kind, rules)).fetchone()
        return LogCursor.from_json(row[0]) if row else None

    def _read(self, kind: FileKind, rules: str, cursor: LogCursor | None) -> Iterator[LogBatch]:
        """A day that cannot be read is reported by whoever ships it."""
        batch = None
        for batch in LogReader(self._output, cursor, kind=kind, on_error=id):
            yield batch
        if batch:
            row = (kind, rules, batch.cursor.to_json())
            self._database.execute("REPLACE INTO cursors VALUES (?, ?, ?)", row)


def _counted_parts(record: UsageRecord, stored: list[_Stored]) -> list[UsageRecord]:
    """One that has left the log counts only while the later ones leave room for it: after a
    rebuild, they include its tokens.
    """
    logged: list[UsageRecord] = []
    gone: list[UsageRecord] = []
    for identity, day, encoded in stored:
        keys = msgspec.structs.asdict(_decode_part(encoded))
        (gone if day is None else logged).append(replace(record, id=identity.hex(), **keys))
    if gone and logged:
        total = max(part.series_before + tokens_in_series(part) for part in logged)
        room = total - sum(map(tokens_in_series, logged))
        for part in sorted(gone, key=_order, reverse=True):
            if tokens_in_series(part) <= room:
                room -= tokens_in_series(part)
                logged.append(part)
    return sorted(logged, key=_order)


def _order(part: UsageRecord) -> tuple[str, int]:
    return part.ts, part.series_before


@contextmanager
def log_facts(path: Path, output: Path, *, dry_run: bool = False) -> Iterator[LogFacts]:
    """A `dry_run` works on a copy. A damaged file is deleted, and the next run makes it again."""
    if not dry_run:
        os.close(private_opener(str(path), os.O_CREAT))
    try:
        with closing(sqlite3.connect("" if dry_run else path)) as database:
            if dry_run:
                uri = f"{path.as_uri()}?mode=ro"
                with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as original:
                    original.backup(database)
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA cache_size = -20000")
            if (found := database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise NewerFormatError(path, found, VERSION)
            if not found:
                database.executescript(f"BEGIN; {SCHEMA} COMMIT;")
            yield LogFacts(database, output)
    except sqlite3.Error as error:
        if type(error) is sqlite3.DatabaseError and not dry_run:
            path.unlink()
        next_step = "Check the free disk space, and try again; if damaged, it is made anew."
        raise AgentlogdError(f"cannot use {path} ({error})", next_step) from error
