"""The list of sessions, which words in the search box turn into a list of hits."""

from collections.abc import Iterator

from agentlogd.history import Hit, find_sessions
from agentlogd.web.visit import Page, Visit

SESSIONS_ON_A_PAGE = 40
HITS_ON_A_PAGE = 10


def sessions(visit: Visit) -> Page:
    page, words = visit.number("page", 1), visit.text("q")
    size = HITS_ON_A_PAGE if words else SESSIONS_ON_A_PAGE
    offset = (page - 1) * size
    rows: list[object]
    if words:
        hits = find_sessions(visit.history, words, visit.wanted, size + 1, offset=offset)
        rows = [(hit, [*_pieces(hit)]) for hit in hits]
    else:
        rows = [*visit.history.sessions(visit.wanted, size + 1, offset)]
    values = {"rows": rows[:size], "page": page, "has_more": len(rows) > size, "words": words}
    return Page("sessions.html", values)


def _pieces(hit: Hit) -> Iterator[tuple[str, str]]:
    """The snippet, as pairs of plain text and the match that follows it."""
    end = 0
    for start, stop in hit.highlights:
        yield hit.snippet[end:start], hit.snippet[start:stop]
        end = stop
    yield hit.snippet[end:], ""
