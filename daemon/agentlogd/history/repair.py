"""Checking the index, backing it up, and saving what can be read of a damaged one."""

import os
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from agentlogd.core.config import Config
from agentlogd.core.damage import DAMAGED, index_file, name_for_damaged
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import FILE_MODE, private_opener, sync
from agentlogd.history.database import (
    THIS_MACHINE,
    DamagedIndexError,
    explaining,
    index_lock,
    index_version,
    is_environment_fault,
    reading_index,
    require_sound,
)
from agentlogd.history.erasure import WAIT_SECONDS, erasing
from agentlogd.history.patterns import unapplied_patterns
from agentlogd.history.schema import ADDED_IN_VERSION_2, SUM_TABLES, migrate
from agentlogd.history.sqlite_pages import rows_in_file
from agentlogd.privacy.forgotten import load_forgotten

# The rest is derived from these, or can be read again.
SALVAGED_TABLES = ("feeds", "sessions", "places", "steps", "usage")
# Mends what refers to a row that is lost, and has everything derived anew.
MENDING = (
    "INSERT OR IGNORE INTO feeds SELECT feed, iif(host = :host, :this, host) FROM sessions",
    "INSERT INTO places SELECT id, cwd, '' FROM sessions"
    " WHERE cwd > '' AND id NOT IN (SELECT session FROM places)",
    *(
        f"DELETE FROM {table} WHERE session NOT IN (SELECT id FROM sessions)"
        for table in ("places", "steps", "usage")
    ),
    "INSERT OR IGNORE INTO stale SELECT id FROM sessions",
)


def check_index(config: Config, database: sqlite3.Connection) -> int:
    """How many patterns are only hiding their matches. Raises sqlite3.Error if it is damaged."""
    if not index_version(database, index_file()):
        return 0
    require_sound(database)
    return len(unapplied_patterns(database, config.redact_patterns))


def back_up_index(target: Path) -> None:
    """A checked copy in one file, taken beside any writer. Raises AgentlogdError."""
    if os.path.lexists(target):
        raise UsageError(f"{target} exists, and could be the only good copy", "Name a new file.")
    if not target.parent.is_dir():
        raise UsageError(f"{target.parent} is not a folder", "Create it, or name another place.")
    if not index_file().exists():
        raise AgentlogdError(f"there is no index at {index_file()}", "Run `agentlogd index`.")
    with reading_index() as database, tempfile.TemporaryDirectory(dir=target.parent) as folder:
        require_sound(database)
        with explaining(target), closing(sqlite3.connect(f"{folder}/copy")) as copy:
            database.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        os.chmod(f"{folder}/copy", FILE_MODE)
        os.rename(f"{folder}/copy", target)
    sync(target.parent)


def repair_index(config: Config) -> Path | None:
    """Put all that can be read of a damaged index in its place, and return where that is kept.

    A sound one stays. Either may be a backup, so what was forgotten is taken out again.
    """
    path, kept = index_file().resolve(), None
    forgotten = load_forgotten()
    with index_lock(WAIT_SECONDS):
        if path.exists() and not _is_sound(path):
            kept = _replace_by_salvage(path, host_name(config))
    with erasing() as eraser:
        eraser.drop_derived()
        eraser.forget_again(forgotten)
    return kept


def _read_only(path: Path) -> "closing[sqlite3.Connection]":
    """So that closing it cannot fold the WAL into a damaged file."""
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True))


def _is_sound(path: Path) -> bool:
    try:
        with explaining(path), _read_only(path) as database:
            if not (version := index_version(database, path)):
                return True
            require_sound(database, "integrity_check")
            # That check passes over the content of a row, and of FTS5's index.
            derived = ("settings", "stale", "pages", "checkpoints", "words")
            for table in (*SALVAGED_TABLES, *derived, *(SUM_TABLES if version > 1 else ())):
                for _ in database.execute(f"SELECT * FROM {table}"):
                    pass
        with explaining(path), closing(sqlite3.connect(path)) as database:
            database.execute("INSERT INTO words (words) VALUES ('integrity-check')")
    except DamagedIndexError:
        return False
    return True


def _replace_by_salvage(path: Path, host: str) -> Path:
    """The damaged file stays in place until the new one is whole, so this can be run again."""
    # If a kill leaves the new one behind, its name has `forget` point it out.
    new, kept = Path(f"{path}{DAMAGED}salvage"), name_for_damaged(path)
    try:
        os.close(private_opener(str(new), os.O_CREAT | os.O_WRONLY | os.O_TRUNC))
        with explaining(new), closing(sqlite3.connect(new)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            migrate(database, 0)
            _salvage(path, database, host)
            database.commit()
        sync(new)
        os.link(path, kept)
        with suppress(FileNotFoundError):
            if os.path.getsize(wal := f"{path}-wal"):
                os.link(wal, f"{kept}-wal")
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        new.replace(path)
        sync(path.parent)
    finally:
        new.unlink(missing_ok=True)
    return kept


def _salvage(path: Path, new: sqlite3.Connection, host: str) -> None:
    """SQLite reads a table up to its first bad page. The rest is looked for page by page."""
    torn = []
    for table in SALVAGED_TABLES:
        try:
            _insert(new, [table], _select(path, f"SELECT * FROM {table} NOT INDEXED"))
        except _UnreadableError:
            torn.append(table)
    # In a page, a row of `places` has another form, so it would not be found.
    if torn := [table for table in torn if table != "places"]:
        _insert(new, torn, rows_in_file(path))
    # The ids of sessions stand a second time in an index, which can give lost rows' steps a home.
    query = (
        "SELECT id, feed, provider, session_id FROM sessions INDEXED BY sqlite_autoindex_sessions_1"
    )
    with suppress(_UnreadableError):
        new.executemany(
            "INSERT OR IGNORE INTO sessions (id, feed, provider, session_id, host) VALUES"
            " (?1, ?2, ?3, ?4, ifnull((SELECT nullif(name, '') FROM feeds WHERE id = ?2), ?5))",
            ((*row, host) for row in _select(path, query)),
        )
    for statement in MENDING:
        new.execute(statement, {"host": host, "this": THIS_MACHINE})


class _UnreadableError(Exception):
    """Sets a fault of the damaged file apart from one of the new."""


def _select(path: Path, query: str) -> Iterator[tuple[Any, ...]]:
    try:
        with _read_only(path) as database:
            database.text_factory = partial(str, encoding="utf-8", errors="replace")
            database.execute(
                "PRAGMA writable_schema = ON"
            )  # It then opens a file that is cut short.
            yield from database.execute(query)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if isinstance(error, sqlite3.Error) and is_environment_fault(error):
            raise
        raise _UnreadableError from error


def _insert(new: sqlite3.Connection, tables: list[str], rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row into the table that has as many columns, now or in version 1, of the same types."""
    shapes = defaultdict(list)
    for table in tables:
        columns = new.execute("SELECT name, type FROM pragma_table_info(?)", (table,)).fetchall()
        for count in (len(columns), len(columns) - len(ADDED_IN_VERSION_2.get(table, ()))):
            names = ", ".join(name for name, _ in columns[:count])
            statement = f"INSERT OR IGNORE INTO {table} ({names}) VALUES (?{', ?' * (count - 1)})"
            types = [str if kind == "TEXT" else (int, float) for _, kind in columns[:count]]
            shapes[count].append((statement, types))
    for row in rows:
        for statement, types in shapes[len(row)]:
            if all(v is None or isinstance(v, t) for v, t in zip(row, types, strict=True)):
                new.execute(statement, row)
                break
