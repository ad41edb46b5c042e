"""Telling a session's own lines from those that a fork copied. Each generation differs."""

from datetime import datetime, timedelta

from msgspec import Struct

from agentlogd_exporters.claude.records import Block, Body, Record
from agentlogd_exporters.values import text

# Version 1 stamps all copies with the time of copying, which takes a few milliseconds.
COPYING_TIME = timedelta(seconds=1)


class Lineage(Struct, array_like=True):
    # The session that the file is named after. A sub-agent's file has none.
    file_session: str | None = None
    # When the first prompt was queued, if the file says so ahead of the conversation.
    queued_at: str = ""
    first_at: str = ""
    # Copies come first, so after a reply of the session's own a line's time says nothing more.
    has_own_reply: bool = False
    # The session of the latest prompt, while that is a copy.
    prompt_session: str | None = None
    # The session that this one was forked from.
    parent: str | None = None

    def note_queued(self, ts: str) -> None:
        if not self.queued_at and not self.first_at:
            self.queued_at = ts

    def copied_from(self, record: Record, session_id: str, ts: str) -> str | None:
        """None for an original. For a copy, the session in which it ran, as far as it shows."""
        if not self.first_at and record.type != "call-started":  # That one jumps the queue.
            self.first_at = ts
        owner = self._owner(record, session_id, ts)
        if owner is None:
            self.has_own_reply |= record.type == "assistant"
        elif owner != (self.file_session or session_id):
            self.parent = owner
        return owner

    def _owner(self, record: Record, session_id: str, ts: str) -> str | None:
        if record.request_session_id and record.request_session_id != session_id:
            return text(record.request_session_id)
        if record.forked_from and isinstance(record.forked_from, dict):
            return text(record.forked_from.get("sessionId")) or session_id
        version = record.version if type(record.version) is str else ""
        if version.startswith(("0.", "1.")):
            # Another session's id proves nothing here: after /compact, new lines have one too.
            return None if self.has_own_reply or not self._is_restamped(record, ts) else session_id
        foreign = self.file_session is not None and session_id != self.file_session
        if version.startswith("2.0."):
            if _is_prompt(record):
                self.prompt_session = session_id if foreign else None
            if self.prompt_session:
                return self.prompt_session
        inherited = not self.has_own_reply and ts < self.queued_at
        return session_id if foreign or inherited else None

    def _is_restamped(self, record: Record, ts: str) -> bool:
        """A copy made by version 1 has lost its request id, and a prompt has become blocks."""
        body = record.message
        if record.request_id or not isinstance(body, Body) or not isinstance(body.content, list):
            return False
        return datetime.fromisoformat(ts) - datetime.fromisoformat(self.first_at) < COPYING_TIME


def _is_prompt(record: Record) -> bool:
    if record.type != "user" or not isinstance(record.message, Body):
        return False
    content = record.message.content
    blocks = content if isinstance(content, list) else ()
    return not any(isinstance(block, Block) and block.type == "tool_result" for block in blocks)
