"""The archive: every host's sessions in one git repository. `docs/guides/archive.md` describes it.

Each name is imported on first use, so that a scrape never loads what a sync needs.
"""

from typing import TYPE_CHECKING

from agentlogd import import_on_first_use

if TYPE_CHECKING:
    from agentlogd.archive.errors import NotIngestHostError as NotIngestHostError
    from agentlogd.archive.exchange import WikiFolder as WikiFolder
    from agentlogd.archive.exchange import editing_wiki as editing_wiki
    from agentlogd.archive.git.remote import check_remote as check_remote
    from agentlogd.archive.layout import ArchivedSession as ArchivedSession
    from agentlogd.archive.layout import archived_logs as archived_logs
    from agentlogd.archive.layout import archived_sessions as archived_sessions
    from agentlogd.archive.layout import is_archived as is_archived
    from agentlogd.archive.reading.indexing import index_other_hosts as index_other_hosts
    from agentlogd.archive.reading.indexing import index_own_host as index_own_host
    from agentlogd.archive.reading.session_sources import archived_sources as archived_sources
    from agentlogd.archive.syncing import sync as sync

_MODULES = {
    "ArchivedSession": "layout",
    "NotIngestHostError": "errors",
    "WikiFolder": "exchange",
    "archived_logs": "layout",
    "archived_sessions": "layout",
    "archived_sources": "reading.session_sources",
    "check_remote": "git.remote",
    "editing_wiki": "exchange",
    "index_other_hosts": "reading.indexing",
    "index_own_host": "reading.indexing",
    "is_archived": "layout",
    "sync": "syncing",
}

import_on_first_use(__name__, _MODULES)
