"""Scoring the sessions of ox ledgers, and repairing them through ox. See `docs/guides/review.md`.

The names here only read.
"""

from agentlogd import keep_moved_names
from agentlogd.review.ledger import OxLedger, OxSession, Raw, find_ledgers, read_sessions
from agentlogd.review.scoring import systemic_empty_titles

__all__ = ["OxLedger", "OxSession", "Raw", "find_ledgers", "read_sessions", "systemic_empty_titles"]

keep_moved_names(__name__)
