"""The user's redaction patterns, and whether text that was stored before them still matches.

A pattern can be a mistake, and the text its only copy. So a query only hides such matches, until
`--once --all` takes them out.
"""

import re
import sqlite3
from collections.abc import Callable, Sequence

import msgspec

from agentlogd.history.database import save_setting, setting
from agentlogd.history.schema import TEXTS
from agentlogd.log.record import make_id
from agentlogd.privacy.redaction import Redactor

SETTING = "patterns_with_matches"


def unapplied_patterns(database: sqlite3.Connection, patterns: Sequence[str]) -> list[str]:
    """Those that stored text matches, or that no update has looked for yet."""
    known = _load(database)
    return [pattern for pattern in patterns if known.get(_name(pattern), True)]


def masking(patterns: Sequence[str]) -> Callable[[str], str]:
    compiled, redact = [*map(re.compile, patterns)], Redactor(patterns).redact
    return lambda text: redact(text) if any(each.search(text) for each in compiled) else text


def note_patterns(
    database: sqlite3.Connection, patterns: Sequence[str], are_applied: bool = False
) -> None:
    """Call before anything is stored under these. A pattern that has gone is new if it returns."""
    known = dict.fromkeys(map(_name, patterns), False) if are_applied else _load(database)
    now = {
        name: known[name] if name in known else _matches(database, pattern)
        for name, pattern in zip(map(_name, patterns), patterns, strict=True)
    }
    save_setting(database, SETTING, msgspec.json.encode(now).decode())


def _matches(database: sqlite3.Connection, pattern: str) -> bool:
    mask = masking([pattern])
    return any(
        text and mask(text) != text
        for table, (_, *columns) in TEXTS.items()
        for row in database.execute(f"SELECT {', '.join(columns)} FROM {table}")
        for text in row
    )


def _load(database: sqlite3.Connection) -> dict[str, bool]:
    return msgspec.json.decode(setting(database, SETTING) or "{}", type=dict[str, bool])


def _name(pattern: str) -> str:
    return make_id("", "pattern", pattern).hex()
