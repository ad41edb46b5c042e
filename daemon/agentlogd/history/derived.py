"""What is derived from a session's rows: its title, counts, sums and searchable pages."""

import sqlite3
from collections.abc import Iterator
from hashlib import blake2b

import msgspec
from msgspec import Struct

from agentlogd.core.text import as_title
from agentlogd.history.database import save_setting, setting
from agentlogd.history.prices import price_list_checksum
from agentlogd.history.queries import StoredStep, load_steps, load_summary
from agentlogd.history.schema import LACKS_SUMS
from agentlogd.history.search import SEPARATOR, SUMMARY_KEY, searchable

PAGE_CHARACTERS = 256 << 10
PREVIEWED_SESSIONS = 20


class SearchPage(Struct):
    subagent: bool
    title: str = ""
    said: list[str] = []
    done: list[str] = []
    # The keys of the steps in `said` and in `done`.
    keys: tuple[list[int], list[int]] = msgspec.field(default_factory=lambda: ([], []))


def summarise_stale(
    database: sqlite3.Connection, *, with_pages: bool = True
) -> Iterator[tuple[int, int]]:
    """Bring every stale session up to date. Gives how many are done, and of how many."""
    price_list = price_list_checksum()
    has_new_prices = setting(database, "price_list") != price_list
    if has_new_prices or database.execute("SELECT 1 FROM stale").fetchone():
        yield from _summarise_each(database, has_new_prices, with_pages)
    save_setting(database, "price_list", price_list)
    database.execute("DELETE FROM settings WHERE name = ?", (LACKS_SUMS,))


def _summarise_each(
    database: sqlite3.Connection, has_new_prices: bool, with_pages: bool
) -> Iterator[tuple[int, int]]:
    from agentlogd.history.sums import Summer  # With a shell parser, which no query needs.

    summer = Summer(database)
    if has_new_prices:
        summer.follow_price_list()
    stale = [session for (session,) in database.execute("SELECT session FROM stale")]
    all_stale = set(stale)
    for done, session in enumerate(stale, 1):
        steps = load_steps(database, [session])
        _summarise(database, session, steps, with_pages)
        for twin in summer.add_up(session, steps) - all_stale:
            summer.add_up(twin)
        database.execute("DELETE FROM stale WHERE session = ?", (session,))
        yield done, len(stale)


def preview_new(database: sqlite3.Connection) -> None:
    """Give a long import something to show: a few new sessions, as far as they are read.

    They stay stale, so all this is derived again at the end.
    """
    from agentlogd.history.sums import Summer

    summer = Summer(database)
    for (session,) in database.execute(
        "SELECT id FROM sessions WHERE id IN stale AND fingerprint IS NULL AND given_start NOT NULL"
        f" ORDER BY given_start DESC LIMIT {PREVIEWED_SESSIONS}"
    ).fetchall():
        steps = load_steps(database, [session])
        _summarise(database, session, steps, with_pages=True)
        summer.add_up(session, steps)


def _summarise(
    database: sqlite3.Connection, session: int, steps: list[StoredStep], with_pages: bool
) -> None:
    given_title, given_start, given_subagent = database.execute(
        "SELECT given_title, given_start, given_subagent FROM sessions WHERE id = ?", (session,)
    ).fetchone()
    first_spent, last_spent, *tokens = database.execute(
        "SELECT min(ts), max(ts), total(input), total(cache_read), total(cache_write),"
        " total(output), total(reasoning) FROM usage WHERE session = ?",
        (session,),
    ).fetchone()
    own = [step for step in steps if not step.subagent]
    subagent = bool(given_subagent or (steps and not own))
    prompt = next((step.text for step in own or steps if step.role == "user"), "")
    title = as_title(given_title or prompt)
    times = [steps[0].ts, steps[-1].ts] if steps else [first_spent, last_spent]
    times = sorted(filter(None, [given_start, *times])) or [None]
    statuses = [step.status for step in steps if step.role == "call"]
    content = sorted(
        (step.key, step.status, step.text, step.query, step.files, step.error) for step in steps
    )
    database.execute(
        "UPDATE sessions SET (title, subagent, is_memory, started_at, ended_at, messages, calls,"
        " failures, fingerprint, input, cache_read, cache_write, output, reasoning)"
        f" = ({'?, ' * 13}?) WHERE id = ?",
        (
            *(title, subagent, bool(steps) and steps[0].role == "memory", times[0], times[-1]),
            *(len(steps) - len(statuses), len(statuses), statuses.count("error")),
            *(_digest((title, content)).hex(), *tokens, session),
        ),
    )
    if not with_pages:
        return
    pages = _paginate(own, subagent, given_title) if own or given_title else []
    if len(own) < len(steps):
        pages += _paginate([step for step in steps if step.subagent], True, None)
    if pages and (summary := load_summary(database, session)):
        pages[0].said.append(searchable(summary))
        pages[0].keys[0].append(SUMMARY_KEY)
    _replace_pages(database, session, pages)


def _paginate(steps: list[StoredStep], subagent: bool, title: str | None) -> list[SearchPage]:
    pages = [page := SearchPage(subagent, searchable(title or ""))]
    size = 0
    for step in steps:
        if not (text := step.searched_text):
            continue
        if size > PAGE_CHARACTERS:
            pages.append(page := SearchPage(subagent))
            size = 0
        size += len(text)
        is_call = step.role == "call"
        (page.done if is_call else page.said).append(searchable(text))
        page.keys[is_call].append(step.key)
    return pages


def _replace_pages(database: sqlite3.Connection, session: int, pages: list[SearchPage]) -> None:
    """Only the pages that differ, which for a growing session is the last."""
    new = {_digest(page): page for page in pages}
    old = database.execute("SELECT id, digest FROM pages WHERE session = ?", (session,)).fetchall()
    for row, digest in old:
        if new.pop(digest, None) is None:
            database.execute("DELETE FROM pages WHERE id = ?", (row,))
            database.execute("DELETE FROM words WHERE rowid = ?", (row,))
    for digest, page in new.items():
        statement = "INSERT INTO pages (session, subagent, digest) VALUES (?, ?, ?)"
        row = database.execute(statement, (session, page.subagent, digest)).lastrowid
        said, done = SEPARATOR.join(page.said), SEPARATOR.join(page.done)
        database.execute(
            "INSERT INTO words (rowid, title, said, done, steps) VALUES (?, ?, ?, ?, ?)",
            (row, page.title, said, done, msgspec.msgpack.encode(page.keys)),
        )


def _digest(value: object) -> bytes:
    return blake2b(msgspec.msgpack.encode(value), digest_size=12).digest()
