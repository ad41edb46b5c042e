"""The index of past sessions: keeping it current, asking it, and removing things from it.

The command line and `agentlogd.api` only present what these functions return:

    warnings = catch_up(config)
    with open_history(config) as history:
        for hit in find_sessions(history, "retry loop", Filter(since="7d").resolved(), limit=10):
            excerpt = load_excerpt(history, hit.session.session_id, around=str(hit.number))
"""

from agentlogd import keep_moved_names
from agentlogd.core.damage import index_file
from agentlogd.history.browsing import Choices, find_relatives, index_revision, list_choices
from agentlogd.history.calls import CALL_GROUPINGS, count_calls, count_calls_by_day, find_calls
from agentlogd.history.erasure import Eraser, drop_host, erasing, indexed_hosts
from agentlogd.history.excerpt import all_steps, load_excerpt
from agentlogd.history.model import (
    ArchivedFile,
    CallFilter,
    CallGroup,
    CallStep,
    Excerpt,
    Filter,
    FoundCall,
    Hit,
    MessageStep,
    Report,
    RepositoryReport,
    Session,
    Step,
    Tokens,
    Transcripts,
    UsageRow,
    UsageTable,
)
from agentlogd.history.now import live_sessions
from agentlogd.history.prices import Prices, price_list_version, prompt_size
from agentlogd.history.queries import LAST, History, StoredStep, match_session_id, open_history
from agentlogd.history.repair import back_up_index, check_index, repair_index
from agentlogd.history.report import make_report
from agentlogd.history.search import find_sessions
from agentlogd.history.spending import UNKNOWN_MODEL
from agentlogd.history.update import (
    Need,
    catch_up,
    index_other_host,
    index_own_archive,
    redact_index,
    update_index,
)
from agentlogd.history.usage import GROUPINGS, PERIODS, sum_usage, usage_table
from agentlogd.history.wiki_summaries import index_summaries
from agentlogd.history.writer import short_key

__all__ = [
    "CALL_GROUPINGS",
    "GROUPINGS",
    "LAST",
    "PERIODS",
    "UNKNOWN_MODEL",
    "ArchivedFile",
    "CallFilter",
    "CallGroup",
    "CallStep",
    "Choices",
    "Eraser",
    "Excerpt",
    "Filter",
    "FoundCall",
    "History",
    "Hit",
    "MessageStep",
    "Need",
    "Prices",
    "Report",
    "RepositoryReport",
    "Session",
    "Step",
    "StoredStep",
    "Tokens",
    "Transcripts",
    "UsageRow",
    "UsageTable",
    "all_steps",
    "back_up_index",
    "catch_up",
    "check_index",
    "count_calls",
    "count_calls_by_day",
    "drop_host",
    "erasing",
    "find_calls",
    "find_relatives",
    "find_sessions",
    "index_file",
    "index_other_host",
    "index_own_archive",
    "index_revision",
    "index_summaries",
    "indexed_hosts",
    "list_choices",
    "live_sessions",
    "load_excerpt",
    "make_report",
    "match_session_id",
    "open_history",
    "price_list_version",
    "prompt_size",
    "redact_index",
    "repair_index",
    "short_key",
    "sum_usage",
    "update_index",
    "usage_table",
]

keep_moved_names(__name__)
