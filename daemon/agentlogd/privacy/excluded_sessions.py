"""`excluded.db`: which sessions have been in an excluded folder, and which descend from those.

It holds times and hashes, and names no session, folder or file.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.damage import EXCLUDED_NAME, name_for_damaged
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.locks import locked
from agentlogd.core.storage import private_opener, write_file
from agentlogd.sources import checkpoints

LOCK_WAIT_SECONDS = 600.0
# As the time since which a session is out.
ALWAYS, NEVER = "", "~"

SCHEMA = f"""
CREATE TABLE marks (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE sessions (
    session INTEGER PRIMARY KEY, first_ts TEXT NOT NULL, out_since TEXT NOT NULL,
    copies_are_out INTEGER NOT NULL, waits INTEGER NOT NULL
);
CREATE TABLE parents (
    child INTEGER, parent INTEGER, is_subagent INTEGER, PRIMARY KEY (child, parent, is_subagent)
) WITHOUT ROWID;
-- The calls and messages that are out, by which a copy is known whose origin does not say.
CREATE TABLE steps (step INTEGER PRIMARY KEY, session INTEGER NOT NULL);
{checkpoints.SCHEMA}
"""
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
# The rows that are taken over from a damaged file. All sources are then read again.
SALVAGED = {
    "marks": "name GLOB 'entry *'",
    "sessions": "typeof(first_ts) = 'text' AND typeof(out_since) = 'text' AND NOT waits",
    "parents": "true",
    "steps": "true",
}


class SessionSighting(Struct):
    """What one slice of a source shows of a session."""

    first_ts: str = NEVER
    out_since: str = NEVER
    copies_are_out: bool = False
    waits: bool = False  # Access to a folder of its own is denied.
    parents: set[tuple[str, bool]] = set()  # Each with whether this is its sub-agent, or a fork.
    steps: list[tuple[int, str, bool, bool]] = []  # Key, time, whether copied, whether a call.


class ExcludedSessions(Struct):
    """By `session_key`."""

    out_since: dict[int, str] = {}
    with_copies_out: set[int] = set()
    waiting: set[int] = set()


def session_key(session_id: str) -> int:
    digest = blake2b(session_id.encode(errors="replace"), digest_size=8, person=b"session")
    return int.from_bytes(digest.digest(), signed=True)


class SetAsideError(AgentlogdError):
    """The file was damaged and has been begun anew, so the work can be done again."""


def _file() -> Path:
    return paths.data_folder() / EXCLUDED_NAME


def _note_file() -> Path:
    """It names a file that has had verdicts, and is in another folder so that it outlasts one."""
    return paths.state_folder() / "has-exclusions"


def load() -> ExcludedSessions:
    """What was last learnt. Whoever stores anything learns anew first."""
    uri = f"{_file().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        return load_from(database)
    return ExcludedSessions()


def load_from(database: sqlite3.Connection) -> ExcludedSessions:
    found = ExcludedSessions()
    is_out = f"out_since != '{NEVER}' OR copies_are_out"
    for session, first_ts, out_since, copies_are_out in database.execute(
        f"SELECT session, first_ts, out_since, copies_are_out FROM sessions WHERE {is_out}"
    ):
        if out_since != NEVER:
            found.out_since[session] = ALWAYS if out_since <= first_ts else out_since
        if copies_are_out:
            found.with_copies_out.add(session)
    found.waiting = _column(
        database,
        "WITH RECURSIVE waiting (session) AS (SELECT session FROM sessions WHERE waits"
        " UNION SELECT child FROM parents JOIN waiting ON parent = session) SELECT * FROM waiting",
    )
    return found


def seen(database: sqlite3.Connection) -> set[int]:
    return _column(database, "SELECT session FROM sessions")


@contextmanager
def editing(entries: list[str], dry_run: bool) -> Iterator[sqlite3.Connection]:
    """For these excluded `entries`. Commits on leaving; a `dry_run` works on a copy."""
    path = _file()
    with ExitStack() as stack:
        if not dry_run:
            lock = path.with_suffix(".lock")
            stack.enter_context(locked(lock, "another run", wait_seconds=LOCK_WAIT_SECONDS))
            _report_if_lost(path)
            os.close(private_opener(str(path), os.O_CREAT))
        try:
            database = stack.enter_context(closing(sqlite3.connect("" if dry_run else path)))
            if dry_run and path.exists():
                with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as original:
                    original.backup(database)
            _prepare(database, entries)
            yield database
            database.commit()
            if not (dry_run or _is_noted(path)) and _column(
                database, "SELECT 1 FROM steps LIMIT 1"
            ):
                write_file(_note_file(), os.fsencode(path))
        except sqlite3.Error as error:
            problem = f"cannot use {path} ({error}), so nothing that may be excluded is stored"
            if not getattr(error, "sqlite_errorname", "").startswith(DAMAGE):
                raise AgentlogdError(problem, "Check the free disk space.") from error
            advice = "Run `agentlogd --once`, which sets it aside and makes it again."
            if dry_run:
                raise AgentlogdError(problem, advice) from error
            database.close()
            _begin_anew(path)
            raise SetAsideError(problem, advice) from error


def _is_noted(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return _note_file().read_bytes() == os.fsencode(path)
    return False


def _report_if_lost(path: Path) -> None:
    """An empty file stands for the lost one, so that `status` tells of it as of a damaged one."""
    if not (path.exists() and path.stat().st_size) and _is_noted(path):
        write_file(name_for_damaged(path), b"")
        _note_file().unlink()


def _begin_anew(path: Path) -> None:
    """Keep the damaged file, and every verdict that can be read: its source may be gone."""
    kept = path.rename(name_for_damaged(path))
    os.close(private_opener(str(path), os.O_CREAT))
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(path)) as new,
        closing(sqlite3.connect(f"{kept.as_uri()}?mode=ro", uri=True)) as old,
    ):
        new.executescript(f"BEGIN; {SCHEMA} COMMIT;")
        old.execute("PRAGMA writable_schema = ON")  # It then opens a file that is cut short.
        for table, condition in SALVAGED.items():
            with suppress(sqlite3.Error, UnicodeDecodeError):
                for row in old.execute(f"SELECT * FROM {table} WHERE {condition}"):
                    new.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        new.commit()


def _prepare(database: sqlite3.Connection, entries: list[str]) -> None:
    database.execute("PRAGMA synchronous = NORMAL")
    if not _column(database, "SELECT 1 FROM sqlite_master"):
        database.executescript(f"BEGIN; {SCHEMA} COMMIT;")
    wanted = {f"entry {session_key(entry)}" for entry in entries}
    query = "SELECT name FROM marks WHERE name GLOB 'entry *'"
    if (before := {name for (name,) in database.execute(query)}) != wanted:
        # What is out stays out, even if its file is gone, until some entry is taken back.
        verdicts = ("sessions", "steps") if before - wanted else ()
        for table in ("marks", "checkpoints", *verdicts):
            database.execute(f"DELETE FROM {table}")
        database.executemany("INSERT INTO marks VALUES (?)", zip(wanted))


def has_mark(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("SELECT 1 FROM marks WHERE name = ?", (name,)).fetchone())


def set_mark(database: sqlite3.Connection, name: str) -> None:
    if not has_mark(database, name):
        database.execute("INSERT INTO marks VALUES (?)", (name,))


def add(database: sqlite3.Connection, session: int, seen: SessionSighting) -> bool:
    """Returns whether `pass_on_to_children` may have something to do."""
    query = "SELECT out_since FROM sessions WHERE session = ?"
    known_since = (database.execute(query, (session,)).fetchone() or [NEVER])[0]
    foreign = _column(
        database,
        "SELECT step FROM json_each(?) CROSS JOIN steps ON step = value WHERE session != ?",
        *(json.dumps([step[0] for step in seen.steps]), session),
    )
    for step, ts, copied, is_call in seen.steps if foreign else ():
        seen.copies_are_out |= step in foreign
        if step in foreign and is_call and not copied:  # Not every agent marks what it copies.
            seen.out_since = min(seen.out_since, ts)
    out_since = min(seen.out_since, known_since)
    database.executemany(
        "INSERT OR IGNORE INTO steps VALUES (?, ?)",
        [(step, session) for step, ts, copied, _ in seen.steps if ts >= out_since and not copied],
    )
    database.execute(
        "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (session) DO UPDATE SET"
        " first_ts = min(first_ts, ?2), out_since = ?3, copies_are_out = copies_are_out OR ?4,"
        " waits = ?5",
        (session, seen.first_ts, out_since, seen.copies_are_out, seen.waits),
    )
    links = [(session, session_key(parent), is_subagent) for parent, is_subagent in seen.parents]
    database.executemany("INSERT OR IGNORE INTO parents VALUES (?, ?, ?)", links)
    return bool(links) or seen.copies_are_out or out_since != known_since


def pass_on_to_children(database: sqlite3.Connection) -> None:
    """A sub-agent is out from when its parent is. Of a fork, what it has copied is."""
    while rows := database.execute(
        "SELECT iif(is_subagent, above.out_since, below.out_since), child FROM parents"
        " JOIN sessions AS above ON above.session = parent"
        " JOIN sessions AS below ON below.session = child"
        f" WHERE (above.out_since != '{NEVER}' OR above.copies_are_out)"
        " AND (NOT below.copies_are_out OR is_subagent AND above.out_since < below.out_since)"
    ).fetchall():
        statement = "UPDATE sessions SET out_since = min(out_since, ?), copies_are_out = 1"
        database.executemany(f"{statement} WHERE session = ?", rows)


def _column(database: sqlite3.Connection, query: str, *values: object) -> set[int]:
    return {value for (value,) in database.execute(query, values)}
