"""Finding sessions by their words, and the best place in each."""

import re
from collections.abc import Iterator

import msgspec

from agentlogd.core.text import one_line
from agentlogd.history.model import Filter, Hit, Session
from agentlogd.history.queries import IN_PERIOD, History, selecting
from agentlogd.history.summaries import SEPARATOR
from agentlogd.history.words import MARK_END, MARK_START, queries, readable

WEIGHTS = "6, 2, 1"  # Of a word in the title, in a message, and in a command or path.
SNIPPET_CHARACTERS = 200
LEAD_CHARACTERS = 50
MAX_MARKS = 200

_MARKED = re.compile(f"{MARK_START}([^{MARK_END}]*){MARK_END}")


def find_sessions(
    history: History, typed: str, wanted: Filter, limit: int, within: Session | None = None
) -> list[Hit]:
    """The best sessions first: by how close together the words stand, and then by BM25."""
    hits: dict[tuple[str, str], Hit] = {}
    for query in queries(typed):
        for page, row, provider, session_id in _ranked_pages(history, query, wanted, within):
            if (key := (provider, session_id)) in hits:
                continue
            if hit := _best_hit(history, query, page, history.session([row]), wanted):
                hits[key] = hit
            if len(hits) >= limit:
                return list(hits.values())
    return list(hits.values())


def _ranked_pages(
    history: History, query: str, wanted: Filter, within: Session | None
) -> Iterator[tuple[int, int, str, str]]:
    condition, values = selecting(wanted)
    if not wanted.subagents:
        condition += " AND NOT pages.subagent"
    if within:
        condition += " AND provider = :provider AND session_id = :session_id"
        values |= {"provider": within.provider, "session_id": within.session_id}
    return history.database.execute(
        "SELECT pages.id, sessions.id, provider, session_id FROM words"
        " CROSS JOIN pages ON pages.id = words.rowid CROSS JOIN sessions ON sessions.id = session"
        f" WHERE words MATCH :query AND {condition} AND {IN_PERIOD}"
        f" ORDER BY bm25(words, {WEIGHTS}), ended_at DESC, host",
        values | {"query": query},
    )


def _best_hit(
    history: History, query: str, page: int, session: Session, wanted: Filter
) -> Hit | None:
    """The step with the most different words of the query; at a tie, the first that was said."""
    marked = ", ".join(f"highlight(words, {column}, :start, :end)" for column in range(3))
    title, said, done, keys = history.database.execute(
        f"SELECT {marked}, steps FROM words WHERE words MATCH :query AND rowid = :page",
        {"query": query, "page": page, "start": MARK_START, "end": MARK_END},
    ).fetchone()
    found: list[tuple[int | None, str]] = []
    for texts, their_keys in zip((said, done), msgspec.msgpack.decode(keys), strict=True):
        found += zip(their_keys, texts.split(SEPARATOR), strict=False)
    found = [(key, text) for key, text in [*found, (None, title)] if MARK_START in text]
    steps = {step.key: (number, step) for number, step in enumerate(history.steps(session), 1)}
    for key, text in sorted(found, key=lambda item: -_variety(item[1])):
        if key is None:
            return Hit(session, session.started_at, "title", 1, session.subagent, *_snippet(text))
        if key not in steps:
            continue  # An update has moved it, and has not reached this page yet.
        number, step = steps[key]
        if wanted.covers(step.ts):
            where = step.tool or step.role
            return Hit(session, step.ts, where, number, bool(step.subagent), *_snippet(text))
    return None


def _variety(marked: str) -> int:
    return len({word for match in _MARKED.findall(marked) for word in match.lower().split()})


def _snippet(marked: str) -> tuple[str, list[tuple[int, int]]]:
    """The stretch of a text with the most different matches, on one line, and where they are."""
    parts = re.split(f"[{MARK_START}{MARK_END}]", one_line(readable(marked)))
    text = "".join(parts)
    spans, end = [], 0
    for before, match in zip(parts[::2], parts[1 : 2 * MAX_MARKS : 2], strict=False):
        spans.append((start := end + len(before), end := start + len(match)))

    def variety_from(first: tuple[int, int]) -> int:
        reach = first[0] + SNIPPET_CHARACTERS - LEAD_CHARACTERS
        return len({text[a:b].lower() for a, b in spans if first[0] <= a and b <= reach})

    first_match = max(spans, key=variety_from)[0]
    start = max(first_match - LEAD_CHARACTERS, 0)
    if start:
        start = text.find(" ", start, first_match) + 1 or start
    end = start + SNIPPET_CHARACTERS
    lead = "…" if start else ""
    shift = len(lead) - start
    return (
        lead + text[start:end] + "…" * (end < len(text)),
        [(a + shift, min(b, end) + shift) for a, b in spans if start <= a < end],
    )
