"""The index of past sessions: keeping it current, asking it, and removing things from it.

The command line and `agentlogd.api` only present what these functions return:

    warnings = catch_up(config)
    with open_history(config) as history:
        for hit in find_sessions(history, "retry loop", Filter(since="7d").resolved(), limit=10):
            excerpt = load_excerpt(history, hit.session.session_id, around=str(hit.number))
"""

from agentlogd import keep_moved_names
from agentlogd.core.damage import index_file
from agentlogd.history.erasure import Eraser, drop_host, erasing, indexed_hosts, own_sessions
from agentlogd.history.excerpt import load_excerpt
from agentlogd.history.model import (
    ArchivedFile,
    CallStep,
    Excerpt,
    Filter,
    Hit,
    MessageStep,
    Session,
    Step,
    Tokens,
    Transcripts,
    UsageRow,
    UsageTable,
)
from agentlogd.history.now import live_sessions
from agentlogd.history.queries import GROUPINGS, History, match_session_id, open_history, sum_usage
from agentlogd.history.repair import back_up_index, check_index, repair_index
from agentlogd.history.search import find_sessions
from agentlogd.history.update import (
    catch_up,
    index_other_host,
    index_own_archive,
    redact_index,
    update_index,
)

__all__ = [
    "GROUPINGS",
    "ArchivedFile",
    "CallStep",
    "Eraser",
    "Excerpt",
    "Filter",
    "History",
    "Hit",
    "MessageStep",
    "Session",
    "Step",
    "Tokens",
    "Transcripts",
    "UsageRow",
    "UsageTable",
    "back_up_index",
    "catch_up",
    "check_index",
    "drop_host",
    "erasing",
    "find_sessions",
    "index_file",
    "index_other_host",
    "index_own_archive",
    "indexed_hosts",
    "live_sessions",
    "load_excerpt",
    "match_session_id",
    "open_history",
    "own_sessions",
    "redact_index",
    "repair_index",
    "sum_usage",
    "update_index",
]

keep_moved_names(__name__)
