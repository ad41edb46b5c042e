"""The index of past sessions: keeping it current, asking it, and removing things from it.

with open_history(config) as history:
    for session in history.sessions(Filter(host="laptop")):
        steps = history.conversation(session)
"""

from agentlogd import keep_moved_names
from agentlogd.history.database import index_file
from agentlogd.history.erasure import Eraser, drop_host, erasing, indexed_hosts
from agentlogd.history.model import (
    ArchivedFile,
    CallStep,
    Filter,
    Hit,
    MessageStep,
    Session,
    Step,
    Tokens,
    Transcripts,
    UsageRow,
)
from agentlogd.history.queries import GROUPINGS, History, match_session_id, open_history, sum_usage
from agentlogd.history.search import find_sessions
from agentlogd.history.update import index_other_host, update_index

__all__ = [
    "GROUPINGS",
    "ArchivedFile",
    "CallStep",
    "Eraser",
    "Filter",
    "History",
    "Hit",
    "MessageStep",
    "Session",
    "Step",
    "Tokens",
    "Transcripts",
    "UsageRow",
    "drop_host",
    "erasing",
    "find_sessions",
    "index_file",
    "index_other_host",
    "indexed_hosts",
    "match_session_id",
    "open_history",
    "sum_usage",
    "update_index",
]

keep_moved_names(__name__)
