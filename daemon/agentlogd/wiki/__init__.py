"""The wiki: linked Markdown pages on the archive's sessions. `docs/guides/wiki.md` describes it."""

from agentlogd.wiki.backlog import sync_archive
from agentlogd.wiki.ingestion import Ingestion, IngestOptions, ingest, scheduled_ingest

__all__ = ["IngestOptions", "Ingestion", "ingest", "scheduled_ingest", "sync_archive"]
