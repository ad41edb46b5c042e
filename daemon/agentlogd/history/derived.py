"""Keeping up to date what is derived from each session's rows."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from agentlogd.core.grouping import in_chunks
from agentlogd.history.bookmarks import save_bookmark
from agentlogd.history.database import reading_index, save_setting, setting
from agentlogd.history.pages import replace_pages
from agentlogd.history.prices import price_list_checksum
from agentlogd.history.schema import LACKS_SUMS, drop_sums

if TYPE_CHECKING:  # They import a shell parser, which no query needs.
    from agentlogd.history.derivation import Derived
    from agentlogd.history.sums import Summer

PREVIEWED_SESSIONS = 20
# In rows of steps and usage. Starting the helpers costs about as much as deriving this many.
HELPER_THRESHOLD_ROWS = 40_000
JOB_ROWS = 5000
COST_OF_A_SESSION_ROWS = 20


def summarise_stale(
    database: sqlite3.Connection, *, with_pages: bool = True
) -> Iterator[tuple[int, int]]:
    """Bring every stale session up to date. Gives how many are done, and of how many.

    If there is much to do, it first commits.
    """
    price_list = price_list_checksum()
    has_new_prices = setting(database, "price_list") != price_list
    if has_new_prices or database.execute("SELECT 1 FROM stale").fetchone():
        yield from _summarise_each(database, has_new_prices, with_pages)
    save_setting(database, "price_list", price_list)
    database.execute("DELETE FROM settings WHERE name = ?", (LACKS_SUMS,))


def _summarise_each(
    database: sqlite3.Connection, has_new_prices: bool, with_pages: bool
) -> Iterator[tuple[int, int]]:
    from agentlogd.history.derivation import derive
    from agentlogd.history.sums import Summer

    summer = Summer(database)
    if has_new_prices:
        summer.follow_price_list()
    query = "SELECT session FROM stale WHERE session {} (SELECT session FROM bookmarks)"
    grown = [session for (session,) in database.execute(query.format("IN"))]
    whole = {session: None for (session,) in database.execute(query.format("NOT IN"))}
    # The grown come last and from no helper, since a twin may take their bookmark away.
    each = chain(_from_helpers(database, summer, whole, with_pages), dict.fromkeys(grown).items())
    for done, (session, derived) in enumerate(each, 1):
        derived = derived or derive(database, summer, session, with_pages)
        _store(database, summer, session, derived)
        for twin in derived.sums.related.difference(whole):
            summer.add_up(twin)
            save_bookmark(database, twin, None)
        database.execute("DELETE FROM stale WHERE session = ?", (session,))
        yield done, len(whole) + len(grown)


def _from_helpers(
    database: sqlite3.Connection, summer: "Summer", sessions: Iterable[int], with_pages: bool
) -> Iterator[tuple[int, "Derived | None"]]:
    """Each session in order, with what a helper has derived. None leaves it to the caller."""
    from agentlogd.sources.process_pool import ProcessPool

    costs = {session: _rows_of(database, session) + COST_OF_A_SESSION_ROWS for session in sessions}
    jobs = [*in_chunks(costs, JOB_ROWS, costs.__getitem__)]
    # A fork cannot open a database that its parent has open.
    with closing(ProcessPool(forks=False)) as pool:
        if pool.count < 2 or len(jobs) < 2 or sum(costs.values()) <= HELPER_THRESHOLD_ROWS:
            yield from dict.fromkeys(costs).items()
            return
        summer.learn_rates()
        database.commit()
        for job, found in pool.map(_derive_each, jobs, with_pages):
            yield from (dict.fromkeys(job) | (found or {})).items()


def _rows_of(database: sqlite3.Connection, session: int) -> int:
    counts = (f"(SELECT count(*) FROM {table} WHERE session = ?1)" for table in ("steps", "usage"))
    return int(database.execute(f"SELECT {' + '.join(counts)}", (session,)).fetchone()[0])


def _derive_each(sessions: list[int], with_pages: bool) -> dict[int, "Derived"]:
    """In a helper. The caller's lock keeps the rows as they were committed."""
    from agentlogd.history.derivation import derive
    from agentlogd.history.sums import Summer

    found = {}
    with suppress(Exception), reading_index() as database:
        summer = Summer(database)
        for session in sessions:
            found[session] = derive(database, summer, session, with_pages)
    return found


def preview_new(database: sqlite3.Connection) -> None:
    """Give a long import something to show: a few new sessions, as far as they are read.

    They stay stale, so all this is derived again at the end.
    """
    from agentlogd.history.derivation import derive
    from agentlogd.history.sums import Summer

    summer = Summer(database)
    for (session,) in database.execute(
        "SELECT id FROM sessions WHERE id IN stale AND fingerprint IS NULL AND given_start NOT NULL"
        f" ORDER BY given_start DESC LIMIT {PREVIEWED_SESSIONS}"
    ).fetchall():
        _store(database, summer, session, derive(database, summer, session, with_pages=True))


def _store(
    database: sqlite3.Connection, summer: "Summer", session: int, derived: "Derived"
) -> None:
    *columns, tokens = astuple(derived.overview)
    database.execute(
        "UPDATE sessions SET (title, subagent, is_memory, started_at, ended_at, messages, calls,"
        " failures, fingerprint, input, cache_read, cache_write, output, reasoning)"
        f" = ({'?, ' * 13}?) WHERE id = ?",
        (*columns, *tokens, session),
    )
    if derived.outdated_pages is None:
        drop_sums(database, [session])
    summer.store(session, derived.sums)
    if derived.pages is not None:
        replace_pages(database, session, derived.pages, derived.outdated_pages)
    save_bookmark(database, session, derived.bookmark)
