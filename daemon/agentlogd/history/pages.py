"""The pages that a search matches: a session's steps, cut into stretches of bounded size."""

import sqlite3
from collections.abc import Container, Sequence
from hashlib import blake2b

import msgspec
from msgspec import Struct

from agentlogd.history.queries import StoredStep
from agentlogd.history.search import SEPARATOR, SUMMARY_KEY, searchable

PAGE_CHARACTERS = 256 << 10


class Page(Struct, array_like=True):
    """As it is stored."""

    subagent: bool
    digest: bytes
    title: str
    said: str
    done: str
    keys: bytes
    start: int  # The position of its first step, among those that were paginated.


class _Content(Struct):
    subagent: bool
    title: str = ""
    said: list[str] = []
    done: list[str] = []
    # The keys of the steps in `said` and in `done`.
    keys: tuple[list[int], list[int]] = msgspec.field(default_factory=lambda: ([], []))


def paginate(
    steps: Sequence[StoredStep], subagent: bool, title: str = "", summary: str = ""
) -> list[Page]:
    """The title and the summary go on the first page. From any page's start, it cuts the same."""
    first = page = _Content(subagent, searchable(title))
    by_start, size = {0: first}, 0
    for position, step in enumerate(steps):
        if not (text := step.searched_text):
            continue
        if size > PAGE_CHARACTERS:
            by_start[position] = page = _Content(subagent)
            size = 0
        size += len(text)
        is_call = step.role == "call"
        (page.done if is_call else page.said).append(searchable(text))
        page.keys[is_call].append(step.key)
    if summary:
        first.said.append(searchable(summary))
        first.keys[0].append(SUMMARY_KEY)
    return [_stored(content, start) for start, content in by_start.items()]


def _stored(content: _Content, start: int) -> Page:
    said, done = SEPARATOR.join(content.said), SEPARATOR.join(content.done)
    keys = msgspec.msgpack.encode(content.keys)
    return Page(content.subagent, digest_of(content), content.title, said, done, keys, start)


def replace_pages(
    database: sqlite3.Connection, session: int, pages: list[Page], only: Container[bytes] | None
) -> None:
    """In place of all the session's pages, or `only` of those with these digests."""
    new = {page.digest: page for page in pages}
    old = database.execute("SELECT id, digest FROM pages WHERE session = ?", (session,)).fetchall()
    for row, digest in old:
        if new.pop(digest, None) is None and (only is None or digest in only):
            database.execute("DELETE FROM pages WHERE id = ?", (row,))
            database.execute("DELETE FROM words WHERE rowid = ?", (row,))
    for digest, page in new.items():
        statement = "INSERT INTO pages (session, subagent, digest) VALUES (?, ?, ?)"
        row = database.execute(statement, (session, page.subagent, digest)).lastrowid
        database.execute(
            "INSERT INTO words (rowid, title, said, done, steps) VALUES (?, ?, ?, ?, ?)",
            (row, page.title, page.said, page.done, page.keys),
        )


def digest_of(value: object) -> bytes:
    return blake2b(msgspec.msgpack.encode(value), digest_size=12).digest()
