"""Bringing the index up to date, for this machine or for another host of the archive.

The machinery is imported on use, since a search with `--no-sync` must start fast.
"""

from collections.abc import Iterable
from pathlib import Path

from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.core.tasks import TaskResult
from agentlogd.history.database import THIS_MACHINE
from agentlogd.history.model import Transcripts

WAIT_SECONDS = 120.0


def update_index(
    config: Config, *, wait_seconds: float = WAIT_SECONDS, progress: Progress = ignore_progress
) -> TaskResult:
    """Index what is new in this machine's log and transcripts. It does not export."""
    from agentlogd.history.indexer import indexing

    host = host_name(config, remember=True)
    with indexing(config, THIS_MACHINE, host, wait_seconds, progress) as indexer:
        indexer.read(indexer.log_indexers(config.output), indexer.own_transcript_indexers())
        indexer.claim_unchosen_name()
        return indexer.finish()


def index_other_host(
    config: Config, host: str, log_folder: Path, transcripts: Iterable[Transcripts]
) -> TaskResult:
    """Index what is new of another host. `log_folder` holds `<provider>/session_*.jsonl`.

    Raises AgentlogdError if the index cannot be used. Unreadable files are warnings in the result.
    """
    from agentlogd.history.indexer import indexing

    with indexing(config, host, host, WAIT_SECONDS, ignore_progress) as indexer:
        indexer.read(indexer.log_indexers(log_folder), [])
        for some in transcripts:
            indexer.read_archived(some)
        return indexer.finish()
