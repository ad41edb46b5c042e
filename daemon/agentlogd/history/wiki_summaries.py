"""The wiki's summaries, which the index holds so that a search finds a session by them."""

import sqlite3
from collections import deque
from collections.abc import Mapping

from agentlogd.core.config import Config
from agentlogd.history.database import reading_index, writing_index
from agentlogd.history.derived import summarise_stale
from agentlogd.history.queries import origins
from agentlogd.history.update import WAIT_SECONDS
from agentlogd.privacy.verdict import load_privacy

Summaries = Mapping[tuple[str, str], str]  # By provider and session id.


def index_summaries(config: Config, summaries: Summaries) -> None:
    """Have these in place of all others, for the sessions that it knows. Raises AgentlogdError."""
    with reading_index() as database:
        if not _changes(config, database, summaries):
            return
    with writing_index(WAIT_SECONDS) as database:
        # Again under the lock, since the user may just have had something forgotten.
        for row, text in _changes(config, database, summaries).items():
            database.execute("DELETE FROM summaries WHERE session = ?", (row,))
            if text:
                database.execute("INSERT INTO summaries VALUES (?, ?)", (row, text))
            database.execute("INSERT OR IGNORE INTO stale VALUES (?)", (row,))
        deque(summarise_stale(database), maxlen=0)


def _changes(config: Config, database: sqlite3.Connection, summaries: Summaries) -> dict[int, str]:
    """By row. The text is empty where a summary is to go."""
    stored = dict(database.execute("SELECT session, text FROM summaries"))
    wanted = dict.fromkeys(stored, "")
    if summaries:
        privacy = load_privacy(config)
        rows = database.execute("SELECT id, provider, session_id FROM sessions")
        known = {row: summaries[p, name] for row, p, name in rows if (p, name) in summaries}
        hidden = {row for row, _, at in origins(database) if row in known and privacy.excludes(at)}
        for row in known.keys() - hidden:
            text = known[row]
            wanted[row] = text if text == stored.get(row) else privacy.redact(text)
    return {row: text for row, text in wanted.items() if text != stored.get(row, "")}
