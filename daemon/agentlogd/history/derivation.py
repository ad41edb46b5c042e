"""Working out one session's title, counts, sums and pages, for `derived.py` to store.

A long session gets a bookmark. If it has then only grown at its end, just the new rows are read.
"""

import sqlite3
from operator import add

from msgspec import Struct

from agentlogd.core.text import as_title
from agentlogd.history.bookmarks import Bookmark, LastRows, OpenPage, Overview, load_bookmark
from agentlogd.history.pages import Page, digest_of, paginate
from agentlogd.history.queries import StoredStep, load_steps, load_summary
from agentlogd.history.sums import Summer, Sums

# It decides how a fingerprint is made, so changing it has the wiki write those sessions again.
LONG_SESSION_STEPS = 4000
# Each addition makes a new part, which every question has to read.
MAX_ADDITIONS = 100


class Given(Struct):
    """All that a derivation rests on, besides steps and usage."""

    title: str
    start: str | None
    subagent: int | None
    names: list[str | None]  # Of its first folder, project and repository.
    summary: str


class Derived(Struct, array_like=True):
    overview: Overview
    sums: Sums
    pages: list[Page] | None = None
    bookmark: Bookmark | None = None
    # Set if this is an addition: then the old sums stay, and all pages but these.
    outdated_pages: list[bytes] | None = None


def derive(database: sqlite3.Connection, summer: Summer, session: int, with_pages: bool) -> Derived:
    title, start, subagent, *names = database.execute(
        "SELECT given_title, given_start, given_subagent, cwd, project, repo FROM sessions"
        " WHERE id = ?",
        (session,),
    ).fetchone()
    given = Given(title or "", start, subagent, names, load_summary(database, session))
    bookmark = load_bookmark(database, session) if with_pages else None
    addition = bookmark and _derive_addition(database, summer, session, given, bookmark)
    return addition or _derive_whole(database, summer, session, given, with_pages)


def _derive_whole(
    database: sqlite3.Connection, summer: Summer, session: int, given: Given, with_pages: bool
) -> Derived:
    steps = load_steps(database, [session])
    own, delegated = _by_subagent(steps)
    subagent = bool(given.subagent or (steps and not own))
    prompt = next((step for step in own or steps if step.role == "user"), None)
    title = as_title(given.title or (prompt.text if prompt else ""))
    spent_between, tokens, last_usage = _spent(database, session, 0)
    ends = [steps[0].ts, steps[-1].ts] if steps else spent_between
    times = sorted(filter(None, [given.start, *ends])) or [None]
    is_long = len(steps) > LONG_SESSION_STEPS
    content = _content_sum(steps) if is_long else 0
    fingerprint = digest_of((title, content if is_long else sorted(map(_content, steps)))).hex()
    overview = Overview(
        *(title, subagent, bool(steps) and steps[0].role == "memory", times[0], times[-1]),
        *(*_counts(steps), fingerprint, tokens),
    )
    derived = Derived(overview, summer.work_out(session, steps))
    if not with_pages:
        return derived
    first = paginate(own, subagent, given.title, given.summary) if own or given.title else []
    others = paginate(delegated, True, "", "" if first else given.summary) if delegated else []
    derived.pages = first + others
    # In the other cases, a step at the end could change the title or the order.
    is_settled = title and own and not subagent and not any(step.approximate for step in steps)
    if is_long and is_settled and not derived.sums.related:
        after_prompt = OpenPage(closed_until=prompt.ts if prompt else "")
        derived.bookmark = Bookmark(
            *(_digest_of_given(database, session, given), overview, content),
            LastRows(max(step.id for step in steps), last_usage),
            derived.sums.series,
            (_open_page(after_prompt, own, first), _open_page(OpenPage(), delegated, others)),
        )
    return derived


def _derive_addition(
    database: sqlite3.Connection, summer: Summer, session: int, given: Given, before: Bookmark
) -> Derived | None:
    """None if the new rows, or anything else, may have changed what was derived before."""
    added = load_steps(database, [session], f"id > {before.last_rows.step}")
    if (
        before.additions >= MAX_ADDITIONS
        or before.given != _digest_of_given(database, session, given)
        or any(step.approximate for step in added)
        or any(step.ts <= before.open_pages[bool(step.subagent)].closed_until for step in added)
    ):
        return None
    sums = summer.work_out(session, added, before.last_rows)
    if sums.related or not sums.series.isdisjoint(before.series):
        return None  # The price of a request goes by all of its records.

    pages, outdated, open_pages = [], [], [*before.open_pages]
    for subagent, steps in enumerate(_by_subagent(added)):
        if steps:
            page = open_pages[subagent]
            ids = ", ".join(map(str, [*page.steps, *(step.id for step in steps)]))
            steps = load_steps(database, [session], f"id IN ({ids})")
            heading = (given.title, given.summary) if page.is_first and not subagent else ()
            pages += (new := paginate(steps, bool(subagent), *heading))
            outdated.append(page.digest)
            open_pages[subagent] = _open_page(page, steps, new)

    old, content = before.overview, _content_sum(added, before.content)
    _, tokens, last_usage = _spent(database, session, before.last_rows.usage)
    times = sorted(filter(None, [old.started_at, old.ended_at, *(step.ts for step in added)]))
    messages, calls, failures = _counts(added)
    overview = Overview(
        *(old.title, old.subagent, old.is_memory, times[0], times[-1]),
        *(old.messages + messages, old.calls + calls, old.failures + failures),
        *(digest_of((old.title, content)).hex(), [*map(add, old.tokens, tokens)]),
    )
    last_step = max((step.id for step in added), default=before.last_rows.step)
    bookmark = Bookmark(
        *(before.given, overview, content, LastRows(last_step, last_usage)),
        *(before.series | sums.series, (open_pages[0], open_pages[1]), before.additions + 1),
    )
    return Derived(overview, sums, pages, bookmark, outdated)


def _digest_of_given(database: sqlite3.Connection, session: int, given: Given) -> bytes:
    places = database.execute("SELECT cwd FROM places WHERE session = ?", (session,))
    return digest_of((given, places.fetchall()))


def _by_subagent(steps: list[StoredStep]) -> tuple[list[StoredStep], list[StoredStep]]:
    return [step for step in steps if not step.subagent], [step for step in steps if step.subagent]


def _open_page(before: OpenPage, steps: list[StoredStep], pages: list[Page]) -> OpenPage:
    if not steps:
        return before
    on_it = steps[pages[-1].start :]
    closed_until = max(before.closed_until, on_it[0].ts)
    is_first = before.is_first and len(pages) == 1
    return OpenPage(pages[-1].digest, [step.id for step in on_it], is_first, closed_until)


def _spent(
    database: sqlite3.Connection, session: int, after: int
) -> tuple[list[str | None], list[float], int]:
    """Of the usage in later rows: its first and last time, its tokens and its last row."""
    first, last, last_row, *tokens = database.execute(
        "SELECT min(ts), max(ts), max(id), total(input), total(cache_read), total(cache_write),"
        " total(output), total(reasoning) FROM usage WHERE session = ? AND id > ?",
        (session, after),
    ).fetchone()
    return [first, last], tokens, last_row or after


def _counts(steps: list[StoredStep]) -> tuple[int, int, int]:
    """Messages, calls and failures."""
    statuses = [step.status for step in steps if step.role == "call"]
    return len(steps) - len(statuses), len(statuses), statuses.count("error")


def _content(step: StoredStep) -> tuple[object, ...]:
    return step.key, step.status, step.text, step.query, step.files, step.error


def _content_sum(steps: list[StoredStep], before: int = 0) -> int:
    """A digest that more steps can be added to, in any order."""
    return sum((int.from_bytes(digest_of(_content(step))) for step in steps), before) % (1 << 64)
