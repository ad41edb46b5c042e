"""What the archive takes of `state.db`: only the tables that hold sessions.

The search tables are derived from those, and the rest is the gateway's routing and locks.
"""

import sqlite3
from collections.abc import Callable
from dataclasses import replace

from agentlogd_exporters.database import columns
from agentlogd_exporters.events import Origin
from agentlogd_exporters.hermes.store import Store
from agentlogd_exporters.table_capture import CapturedTable, TableCapture

TABLES = {
    "sessions": CapturedTable("id = ?", "*"),
    "system_prompts": CapturedTable(
        "hash = (SELECT system_prompt_hash FROM sessions WHERE id = ?)"
    ),
    "session_model_usage": CapturedTable("session_id = ?", "*"),
    # Messages are added, deleted or made inactive, and an index shows all three.
    "messages": CapturedTable(
        "session_id = ? ORDER BY rowid", "count(*), max(rowid), total(active)", row_id="id"
    ),
}


def _origins(connection: sqlite3.Connection) -> Callable[[str], list[Origin]] | None:
    store = Store(connection)

    def origins_of(name: str) -> list[Origin]:
        return [session.origin] if (session := store.session(name)) else []

    return None if store.is_empty else origins_of


def _older_tables(connection: sqlite3.Connection) -> dict[str, CapturedTable | None]:
    tables: dict[str, CapturedTable | None] = {}
    if "system_prompt_hash" not in columns(connection, "sessions"):
        tables["system_prompts"] = None
    if "active" not in columns(connection, "messages"):
        tables["messages"] = replace(TABLES["messages"], stamp="count(*), max(rowid)")
    return tables


_CAPTURE = TableCapture(
    TABLES, _origins, ("idx_messages_session ON messages(session_id, timestamp)",), _older_tables
)
sessions, dump, rebuild = _CAPTURE.sessions, _CAPTURE.dump, _CAPTURE.rebuild
