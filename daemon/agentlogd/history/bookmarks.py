"""How far a long session has been derived.

A bookmark holds only while rows are added. Any other change to them removes it, by the triggers
in `schema.VERSION_3`.
"""

import sqlite3
import zlib
from typing import NamedTuple

import msgspec
from msgspec import Struct


class LastRows(NamedTuple):
    """The ids of a session's rows that have been added up."""

    step: int = 0
    usage: int = 0


class Overview(Struct, array_like=True):
    """The derived columns of `sessions`."""

    title: str
    subagent: bool
    is_memory: bool
    started_at: str | None
    ended_at: str | None
    messages: int
    calls: int
    failures: int
    fingerprint: str
    tokens: list[float]


class OpenPage(Struct, array_like=True):
    """The last page of a session's own steps, or of its sub-agents'."""

    digest: bytes = b""
    steps: list[int] = []
    is_first: bool = True
    closed_until: str = ""  # A step of this time or earlier may change more than this page.


class Bookmark(Struct, array_like=True):
    given: bytes  # A digest of what else the derivation rests on.
    overview: Overview
    content: int  # A sum of the steps' digests.
    last_rows: LastRows
    series: set[int]
    open_pages: tuple[OpenPage, OpenPage]  # By `subagent`.
    additions: int = 0


def load_bookmark(database: sqlite3.Connection, session: int) -> Bookmark | None:
    """A damaged one counts as none."""
    query = "SELECT CAST(state AS BLOB), checksum FROM bookmarks WHERE session = ?"
    found = database.execute(query, (session,)).fetchone()
    if found and zlib.crc32(found[0]) == found[1]:
        return msgspec.msgpack.decode(found[0], type=Bookmark)
    return None


def save_bookmark(database: sqlite3.Connection, session: int, bookmark: Bookmark | None) -> None:
    database.execute("DELETE FROM bookmarks WHERE session = ?", (session,))
    if bookmark:
        state = msgspec.msgpack.encode(bookmark)
        row = (session, state, zlib.crc32(state))
        database.execute("INSERT INTO bookmarks VALUES (?, ?, ?)", row)
