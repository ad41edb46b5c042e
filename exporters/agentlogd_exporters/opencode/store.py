"""The queries on a database. Each goes through an index, or else through the sessions alone."""

import sqlite3
from typing import Any

from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.opencode.records import Session
from agentlogd_exporters.tables import Table
from agentlogd_exporters.values import count, text

MAX_GENERATIONS = 32
SESSION_COLUMNS = ("directory", "title", "parent_id", "time_created")


class Store:
    """An open database."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute
        self.sessions = Table(connection, "session")
        self.parts = Table(connection, "part")
        self.next_messages = Table(connection, "session_message")
        # The file is created before its tables.
        self.is_empty = not self.sessions.columns
        tables = self._one("SELECT count(*) FROM sqlite_master WHERE type = 'table'")
        if tables > 2 and (self.is_empty or not (self.parts.columns or self.next_messages.columns)):
            raise UnreadableError("it has no tables of sessions and their messages")
        self._session_list = self.sessions.select_list(SESSION_COLUMNS)
        self._has_messages = bool(Table(connection, "message").columns)
        self._known: dict[str, Session] = {}

    def session(self, session_id: str, depth: int = 0) -> Session:
        if session_id in self._known:
            return self._known[session_id]
        query = f"SELECT rowid, {self._session_list} FROM session WHERE id = ?"
        row_id, *row = self.execute(query, (session_id,)).fetchone() or (0, None, None, None, 0)
        session = self._known[session_id] = Session.of(session_id, *row)
        if depth < MAX_GENERATIONS and (original := self._original_id(session, row_id)):
            session.original = self.session(original, depth + 1)
        return session

    def folders(self, session_id: str) -> list[str]:
        """Those that a session's responses were made in."""
        query = """
            SELECT DISTINCT json_extract(data, '$.path.cwd') FROM message
            WHERE session_id = ? AND json_valid(data)
        """
        found = self.execute(query, (session_id,)) if self._has_messages else ()
        return [folder for (folder,) in found if text(folder)]

    def _original_id(self, session: Session, row_id: int) -> str | None:
        query = "SELECT max(time_created) FROM message WHERE session_id = ? AND time_created < ?"
        last = self._one(query, session.id, session.created) if self._has_messages else None
        if not count(last):
            return None
        # It is mostly one of the sessions just before, and a later one only after an import.
        for test, order in (("<", "DESC"), (">", "ASC")):
            query = f"""
                SELECT id FROM session WHERE rowid {test} ? AND time_created <= ? AND EXISTS (
                    SELECT 1 FROM message WHERE session_id = session.id AND time_created = ?)
                ORDER BY rowid {order} LIMIT 1
            """
            if found := text(self._one(query, row_id, last, last)):
                return found
        return None

    def _one(self, query: str, *parameters: object) -> Any:
        found = self.execute(query, parameters).fetchone()
        return found[0] if found else None
