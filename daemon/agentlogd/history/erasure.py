"""Removing sessions and text from the index so that no byte of them stays in its files."""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from agentlogd.core.damage import index_file
from agentlogd.core.errors import LockedError
from agentlogd.history.database import (
    THIS_MACHINE,
    reading_index,
    save_setting,
    setting,
    writing_index,
)
from agentlogd.history.derived import summarise_stale
from agentlogd.history.queries import origins, sessions_changed_by
from agentlogd.history.schema import LACKS_SUMS, SUM_TABLES, TEXTS, drop_sums
from agentlogd.history.writer import id_of_key
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.events import Origin

WAIT_SECONDS = 600.0


class Eraser:
    """Looks through the index and, if it came from `erasing`, removes things from it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def remove(self, is_unwanted: Callable[[str, Origin], bool]) -> None:
        """Remove each session for which this holds of its host and any of its origins."""
        found = origins(self._database)
        self._remove_rows({row for row, host, origin in found if is_unwanted(host, origin)})

    def message_ids(self, is_unwanted: Callable[[Origin], bool]) -> Iterator[bytes]:
        """Of what was first said in such sessions."""
        query = "SELECT key FROM steps WHERE session = ? AND role != 'call' AND NOT copied"
        for row in {row for row, _, origin in origins(self._database) if is_unwanted(origin)}:
            yield from (id_of_key(key) for (key,) in self._database.execute(query, (row,)))

    def would_leave_gaps(self, forgotten: Forgotten) -> bool:
        """Whether removing what is forgotten takes anything that the sources must give again.

        A copy with no original may be in another fork too. And a session that goes only for its
        folder or its parent may have a part that is allowed.
        """
        excludes = Privacy([], [], forgotten).excludes
        query = "SELECT 1 FROM steps WHERE session = ? AND copied"
        return any(
            not forgotten.has_session(origin.session_id)
            or self._database.execute(query, (row,)).fetchone()
            for row, _, origin in origins(self._database)
            if excludes(origin)
        )

    def remove_host(self, name: str) -> None:
        execute = self._database.execute
        for (machine,) in execute("SELECT id FROM feeds WHERE name = ?", (name,)).fetchall():
            sessions = execute("SELECT id FROM sessions WHERE feed = ?", (machine,))
            self._remove_rows({row for (row,) in sessions})
            execute("DELETE FROM checkpoints WHERE provider GLOB ?", (f"{machine}/*",))
            execute("DELETE FROM feeds WHERE id = ?", (machine,))
            self._note_traces()

    remove_feed = remove_host  # Its name in the first release.

    def redact(self, redact: Callable[[str], str], providers: Sequence[str] = ()) -> None:
        """In the sessions of these agents, or of all."""
        database = self._database
        database.create_function("redact", 1, redact)
        sessions = database.execute("SELECT id, provider FROM sessions")
        spared = {row for row, provider in sessions if providers and provider not in providers}
        for table, (session, *columns) in TEXTS.items():
            for column in columns:
                changed = set(sessions_changed_by(redact, database, table, column)) - spared
                for statement in (
                    f"UPDATE OR REPLACE {table} SET {column} = redact({column})"
                    f" WHERE {session} = ? AND {column} > ''",
                    "INSERT OR IGNORE INTO stale VALUES (?)",
                ):
                    database.executemany(statement, [(row,) for row in changed])
                if changed:
                    self._note_traces()

    def forget_again(self, forgotten: Forgotten) -> None:
        """For an index that is older than the last `forget`."""
        excludes = Privacy([], [], forgotten).excludes
        self.remove(lambda host, origin: excludes(origin))
        ends = self._database.execute("SELECT id, host, ended_at FROM sessions WHERE ended_at > ''")
        self._remove_rows({row for row, host, end in ends if end <= forgotten.host_until(host)})
        if forgotten.secrets:
            self.redact(forgotten.redact)

    def drop_derived(self) -> None:
        """Have all made anew that can be, since no check finds every damage to it."""
        for table in ("words", "pages", "settings", "bookmarks", *SUM_TABLES):
            self._database.execute(f"DELETE FROM {table}")
        save_setting(self._database, LACKS_SUMS, "yes")
        self._database.execute("INSERT OR IGNORE INTO stale SELECT id FROM sessions")
        self.drop_checkpoints()

    def drop_checkpoints(self) -> None:
        """They are masked, but can hold a folder or a title. Everything is then read again."""
        self._database.execute("DELETE FROM checkpoints")
        self._note_traces()

    def blank_checkpoints(self) -> None:
        """Leave only the stamps: a source is read again, from its start, once it has changed.

        The log's cursors stay whole, since they hold only lengths and checksums.
        """
        self._database.execute(
            "UPDATE checkpoints SET checkpoint = x'', bytes_read = 0"
            " WHERE provider NOT GLOB '*/log'"
        )
        self._note_traces()

    def finish(self) -> None:
        """Wipe what was removed, by this run or by one that was cut short."""
        database = self._database
        if setting(database, "has_traces") != "yes":
            return
        deque(summarise_stale(database), maxlen=0)
        database.execute("DELETE FROM names WHERE id NOT IN (SELECT name FROM tallies)")
        # FTS5 only notes a deletion, and SQLite only marks a page as free.
        database.execute("INSERT INTO words (words) VALUES ('rebuild')")
        database.commit()
        database.execute("VACUUM")
        if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            problem = f"another program is reading {index_file()}, so it cannot be wiped yet"
            raise LockedError(problem, "Close that program, and run this command again.")
        save_setting(database, "has_traces", "no")

    def _remove_rows(self, sessions: set[int]) -> None:
        drop_sums(self._database, sessions)
        for statement in (
            "DELETE FROM words WHERE rowid IN (SELECT id FROM pages WHERE session = ?)",
            *(f"DELETE FROM {table} WHERE session = ?" for table in ("pages", "stale")),
            *(f"DELETE FROM {table} WHERE {names[0]} = ?" for table, names in TEXTS.items()),
        ):
            self._database.executemany(statement, [(row,) for row in sessions])
        if sessions:
            # Their rows may be named as twins, and will be given to other sessions.
            statement = "INSERT OR IGNORE INTO stale SELECT session FROM parts WHERE twins > ''"
            self._database.execute(statement)
            self._note_traces()

    def _note_traces(self) -> None:
        save_setting(self._database, "has_traces", "yes")


@contextmanager
def erasing() -> Iterator[Eraser]:
    with writing_index(WAIT_SECONDS) as database:
        yield (eraser := Eraser(database))
        eraser.finish()


def indexed_hosts() -> list[str]:
    """The other hosts that the index holds."""
    with reading_index() as database:
        query = "SELECT name FROM feeds WHERE name != ? ORDER BY name"
        return [name for (name,) in database.execute(query, (THIS_MACHINE,))]


def drop_host(host: str) -> None:
    """Take out all that `index_other_host` has added for `host`, leaving no trace."""
    if host != THIS_MACHINE and index_file().exists():
        with erasing() as eraser:
            eraser.remove_host(host)
