"""Finding sessions by their words, and the best place in each.

FTS5 ends a word only at a space or a sign, and drops the signs. So text and query are both given a
gap around each character of a script without spaces, and a stand-in for the signs of C++ and C#.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Iterator

import msgspec

from agentlogd.core.text import one_line
from agentlogd.history.model import Filter, Hit, Session
from agentlogd.history.queries import IN_PERIOD, History, selecting
from agentlogd.history.schema import WORDS_TABLE

WEIGHTS = "6, 2, 1"  # Of a word in the title, in a message, and in a command, path or error.
# Ranking costs ten times as much as matching, and says little about words that are everywhere.
PAGES_RANKED_TOGETHER = 2000
MATCHING = (
    "FROM words CROSS JOIN pages ON pages.id = words.rowid"
    " CROSS JOIN sessions ON sessions.id = session WHERE words MATCH :query"
)
SNIPPET_CHARACTERS = 200
LEAD_CHARACTERS = 50
MAX_MARKS = 64
MAX_SUBAGENT_DEPTH = 8
SUMMARY_KEY = -1  # A summary is searched as if it were a message. No step has this key.

GAP = "\u200b"
# To FTS5, a character for private use is a word. BOUNDARY keeps a phrase within one step.
BOUNDARY, PLUSES, SHARP, MARK_START, MARK_END = "\uf8f0\uf8f1\uf8f2\uf8f3\uf8f4"
SEPARATOR = f" {BOUNDARY} "
STAND_INS = {"++": PLUSES, "#": SHARP}
NEAR_WORDS = 20
MAX_TERMS = 64
FILLERS = frozenset({"a", "an", "the", "that", "this", "with", "about", "of", "in", "to", "for"})

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. It is compiled on use, as that takes long.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]+)"
)
_RESERVED = re.compile("[\uf8f0-\uf8f4\ud800-\udfff]")
_SIGNS = re.compile(r"\+\+(?<=[A-Za-z]\+\+)|#(?<=\b[CFcf]#)(?!\w)")
_TERM = re.compile(r'["“”]([^"“”]*)["“”]|([^\s"“”]+)')
_HAS_WORD = re.compile(r"[^\W_]")
_MARKED = re.compile(f"{MARK_START}([^{MARK_END}]*){MARK_END}")


def find_sessions(
    history: History,
    typed: str,
    wanted: Filter,
    limit: int,
    within: Session | None = None,
    offset: int = 0,
) -> list[Hit]:
    """The best sessions first: by how close together the words stand, and then by BM25.

    A session and its sub-agents give one hit between them, unless `wanted.subagents` is set.
    """
    hits: dict[tuple[str, str], Hit] = {}
    for query in _queries(typed):
        for page, row, provider, session_id in _ranked_pages(history, query, wanted, within):
            top_row, top_id = _top_session(history, row, session_id)
            if (key := (provider, session_id if wanted.subagents else top_id)) in hits:
                continue
            if hit := _best_hit(history, query, page, row, wanted):
                parent = history.session([top_row]) if top_row != row else None
                hits[key] = msgspec.structs.replace(hit, parent=parent)
            if len(hits) >= offset + limit:
                return list(hits.values())[offset : offset + limit]
    return list(hits.values())[offset:]


def _top_session(history: History, row: int, session_id: str) -> tuple[int, str]:
    """The row and id of the session that a sub-agent worked for, or else its own."""
    for _ in range(MAX_SUBAGENT_DEPTH):
        parent = history.database.execute(
            "SELECT parent.id, parent.session_id FROM sessions AS own JOIN sessions AS parent"
            " ON parent.session_id = own.parent_session_id AND parent.provider = own.provider"
            " WHERE own.id = ? AND own.subagent AND parent.id NOT IN hidden",
            (row,),
        ).fetchone()
        if not parent:
            break
        row, session_id = parent
    return row, session_id


def _ranked_pages(
    history: History, query: str, wanted: Filter, within: Session | None
) -> Iterator[tuple[int, int, str, str]]:
    condition, values = selecting(wanted)
    if within:
        condition += " AND provider = :provider AND session_id = :session_id"
        values |= {"provider": within.provider, "session_id": within.session_id}
    values["query"] = query
    newest_first = history.database.execute(
        f"SELECT pages.id {MATCHING} AND {condition} AND {IN_PERIOD} ORDER BY ended_at DESC", values
    )
    while some := newest_first.fetchmany(PAGES_RANKED_TOGETHER):
        yield from history.database.execute(
            f"SELECT pages.id, sessions.id, provider, session_id {MATCHING}"
            f" AND +words.rowid IN ({','.join(str(page) for (page,) in some)})"
            f" ORDER BY bm25(words, {WEIGHTS}), ended_at DESC, host",
            values,
        )


def _best_hit(history: History, query: str, page: int, row: int, wanted: Filter) -> Hit | None:
    """The step with the most different words of the query; at a tie, the first that was said."""
    session = history.session([row])
    steps = {step.key: (number, step) for number, step in enumerate(history.steps(session), 1)}
    stored = history.database.execute("SELECT * FROM words WHERE rowid = ?", (page,))
    title, said, done, packed_keys = stored.fetchone()
    try:
        keys = msgspec.msgpack.decode(packed_keys, type=tuple[list[int], list[int]])
    except msgspec.DecodeError:
        raise sqlite3.DatabaseError("a searched page is garbled") from None
    if history.mask:  # What is hidden is not found either.
        title = title and searchable(history.given_title(row))
        masked = {key: step.searched_text for key, (_, step) in steps.items()}
        masked[SUMMARY_KEY] = history.summary(row)
        said, done = (SEPARATOR.join(searchable(masked.get(k, "")) for k in some) for some in keys)
    title, said, done = _marked(history.database, query, title, said, done)
    found: list[tuple[int | None, str]] = []
    for texts, their_keys in zip((said, done), keys, strict=True):
        found += zip(their_keys, texts.split(SEPARATOR), strict=False)
    found = [(key, text) for key, text in [*found, (None, title)] if MARK_START in text]
    for key, text in sorted(found, key=lambda item: -_variety(item[1])):
        if key in (None, SUMMARY_KEY):
            where = "title" if key is None else "summary"
            return Hit(session, session.started_at, where, 1, session.subagent, *_snippet(text))
        if key not in steps:
            continue  # An update has moved it, and has not reached this page yet.
        number, step = steps[key]
        if wanted.covers(step.ts):
            where = step.tool or step.role
            return Hit(session, step.ts, where, number, bool(step.subagent), *_snippet(text))
    return None


def _marked(database: sqlite3.Connection, query: str, *texts: str) -> tuple[str, ...]:
    """In a table of its own, since FTS5 would look up a prefix in the whole index again."""
    database.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.hit USING {WORDS_TABLE}")
    row = database.execute("INSERT INTO hit VALUES (?, ?, ?, NULL)", texts).lastrowid
    marked = ", ".join(f"highlight(hit, {column}, :start, :end)" for column in range(3))
    found = database.execute(
        f"SELECT {marked} FROM hit WHERE hit MATCH :query AND rowid = :row",
        {"query": query, "row": row, "start": MARK_START, "end": MARK_END},
    )
    return found.fetchone() or texts


def _variety(marked: str) -> int:
    return len({word for match in _MARKED.findall(marked) for word in match.lower().split()})


def _snippet(marked: str) -> tuple[str, list[tuple[int, int]]]:
    """The stretch of a text with the most different matches, on one line, and where they are."""
    parts = re.split(f"[{MARK_START}{MARK_END}]", one_line(_readable(marked)))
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


def searchable(text: str) -> str:
    if not text.isascii():
        text = _RESERVED.sub("\ufffd", unicodedata.normalize("NFC", text))
        text = re.sub(_UNSPACED, lambda run: GAP + GAP.join(run[0]) + GAP, text)
    if "++" in text or "#" in text:
        text = _SIGNS.sub(lambda sign: GAP + STAND_INS[sign[0]] + GAP, text)
    return text.replace("\0", " ")


def _readable(text: str) -> str:
    """The reverse of `searchable`."""
    for sign, stand_in in STAND_INS.items():
        text = text.replace(stand_in, sign)
    return text.replace(GAP, "")


def _queries(typed: str) -> list[str]:
    """FTS5 queries from strict to loose: the words in a row, near each other, and anywhere."""
    terms = [match for match in _TERM.finditer(typed) if _HAS_WORD.search(match[0])][:MAX_TERMS]
    phrases = [*map(_phrase, terms)]
    if len(phrases) < 2:
        return phrases
    telling = [_phrase(term) for term in terms if term[0].lower() not in FILLERS] or phrases
    needed = " ".join(dict.fromkeys(telling))
    return [" + ".join(phrases), f"NEAR({needed}, {NEAR_WORDS})", needed]


def _phrase(term: re.Match[str]) -> str:
    """In quotes, nothing is syntax to FTS5. A final star asks for words that begin like this."""
    return f'"{searchable(term[1] or term[2])}"' + "*" * term[0].endswith("*")
