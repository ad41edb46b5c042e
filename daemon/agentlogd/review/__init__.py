"""Scoring the sessions of ox ledgers, and repairing them through ox. See `docs/guides/review.md`.

The names here only read.
"""

from agentlogd.review.ledger import Raw, Session, read_sessions
from agentlogd.review.places import Ledger, find_ledgers
from agentlogd.review.scoring import systemic_empty_titles

__all__ = ["Ledger", "Raw", "Session", "find_ledgers", "read_sessions", "systemic_empty_titles"]
