"""Where a fork's copies were first written.

A copy has the fork's id and folder, and names only the session that it was copied from. That may be
a fork too, or have worked in another folder, which only its own file tells.
"""

import os
import re
from collections.abc import Iterator
from glob import escape, iglob

from msgspec import Struct

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import first_records
from agentlogd_exporters.qwen import SESSION_ID
from agentlogd_exporters.qwen.records import STAMP, Stamp
from agentlogd_exporters.values import text, timestamp

MAX_GENERATIONS = 32


class Stay(Struct, array_like=True):
    """From this time on, a session worked in one folder."""

    since: str
    session_id: str
    cwd: str | None
    parent: str | None


def copied_from(record: Stamp) -> str | None:
    return text(load_object(record.forked_from).get("sessionId")) if record.forked_from else None


def stays_of(source: Source, session_id: str, generations: int = MAX_GENERATIONS) -> list[Stay]:
    """Those of a session and its ancestors, the oldest first. One that is gone has one, nowhere."""
    own: list[Stay] = []
    parent = None
    path = next(filter(os.path.isfile, _places(source, session_id)), None)
    for record in first_records(path, STAMP) if path else ():
        if record.forked_from:
            parent = parent or copied_from(record)
        elif (cwd := text(record.cwd)) and not (own and own[-1].cwd == cwd):
            own.append(Stay(timestamp(record.timestamp) or "", session_id, cwd, parent))
    inherited = stays_of(source, parent, generations - 1) if parent and generations else []
    return inherited + own or [Stay("", session_id, None, None)]


def stay_at(stays: list[Stay], ts: str) -> Stay:
    return next((stay for stay in reversed(stays) if stay.since <= ts), stays[0])


def originals_first(sources: list[Source]) -> list[Source]:
    """A fork's first record has the time of the original's."""

    def start(source: Source) -> tuple[str, bool, float, str]:
        first = next(first_records(source.path, STAMP), Stamp())
        ts = timestamp(first.timestamp) or ""
        return ts, bool(first.forked_from), source.modified_at, source.path

    return sorted(sources, key=start) if len(sources) > 1 else sources


def _places(source: Source, session_id: str) -> Iterator[str]:
    """A session's file moves when it is archived, and with `/cd`."""
    if re.fullmatch(SESSION_ID, session_id):
        yield f"{os.path.dirname(source.path)}/{session_id}.jsonl"
        for folder in ("chats", "chats/archive"):
            yield from iglob(f"{escape(source.root)}/projects/*/{folder}/{session_id}.jsonl")
