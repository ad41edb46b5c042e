"""Which archived sessions wait for the wiki, and since when. Every host keeps watch."""

import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from agentlogd import archive
from agentlogd.core import paths
from agentlogd.core.config import HOUR, Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.git import run_git
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.core.storage import JsonFormat
from agentlogd.core.tasks import TaskResult
from agentlogd.core.units import format_count, time_or_zero
from agentlogd.health.hosts import host_health
from agentlogd.history import index_summaries, open_history
from agentlogd.wiki.manifest import WikiManifest, read_manifest
from agentlogd.wiki.topics import Topic, archived_hosts, find_topics

PATIENCE_HOURS = 48


class _Waiting(Struct):
    """A session's own times will not do: one from last year may have been archived today."""

    head: str = ""  # The commit of the archive for which this was counted.
    # When this host first saw it wait. The name has its key, and what the wiki then held of it.
    since: dict[str, float] = {}


_WAITING = JsonFormat(_Waiting, version=1, durable=False)


def sync_archive(config: Config, progress: Progress = ignore_progress) -> TaskResult:
    """`archive.sync`, which also reports the wiki's backlog."""
    return archive.sync(config, check_backlog, progress)


def check_backlog(config: Config) -> tuple[list[str], dict[str, float]]:
    """The warnings and the figures."""
    ingest_hosts = {
        each.host: time_or_zero(each.heartbeat.last_ingest or "")
        for each in host_health(config)
        if each.heartbeat and each.heartbeat.ingest
    }
    advice = f"Run `agentlogd wiki ingest` on {' or '.join(ingest_hosts)}, and check its daemon."
    if not ingest_hosts or config.archive.sparse:
        is_stale = ingest_hosts and _commits_have_waited(config, max(ingest_hosts.values()))
        warning = f"sessions have waited {PATIENCE_HOURS} h or more for the wiki. {advice}"
        return [warning] if is_stale else [], figures(note_waiting(WikiManifest(), {}))
    try:
        since = _waiting_since(config)
    except AgentlogdError as error:
        return [f"the wiki's backlog is unknown, since {error}"], {}
    overdue = sum(time.time() - at >= PATIENCE_HOURS * HOUR for at in since)
    warning = (
        f"{format_count(overdue, 'session')} {'has' if overdue == 1 else 'have'} waited"
        f" {PATIENCE_HOURS} h or more for the wiki. {advice}"
    )
    return [warning] if overdue else [], figures(since)


def _commits_have_waited(config: Config, last_ingest: float) -> bool:
    """A sparse clone has no wiki to look at, but it knows which folder each commit has changed.

    An ingest that changes no page commits nothing, so the heartbeat's `last_ingest` counts too.
    """

    def latest(folder: str, *selecting: str) -> int:
        words = ("rev-list", "-1", "--timestamp", *selecting, "HEAD", "--", folder)
        return int(run_git(config.archive.path, *words).stdout.partition(b" ")[0] or 0)

    deadline = int(time.time() - PATIENCE_HOURS * HOUR)
    return latest("sessions", f"--min-age={deadline}") > max(latest("wiki"), last_ingest)


def note_waiting(
    manifest: WikiManifest, topics: Mapping[str, Topic | None], head: str = ""
) -> list[float]:
    """Since when each session has waited. A topic is None if only its key is known."""
    before = _WAITING.load_or_empty(_waiting_file())
    now, since = time.time(), {}
    for key, topic in topics.items():
        is_waiting = key not in manifest.passed_over
        if entry := manifest.entries.get(key):
            # Not by content, which a host's own `redact_patterns` make different for good.
            is_waiting = topic is not None and topic.has_gone_on(entry)
        if is_waiting:
            name = f"{key} {entry.content}" if entry else key
            since[name] = min(before.since.get(name, now), now)
    if (waiting := _Waiting(head=head, since=since)) != before:
        _WAITING.save(_waiting_file(), waiting)
    return list(since.values())


def figures(since: list[float]) -> dict[str, float]:
    return {
        "wiki_backlog_sessions": len(since),
        "wiki_backlog_oldest_timestamp_seconds": min(since, default=0),
    }


def _waiting_since(config: Config) -> list[float]:
    """A sync with nothing new must stay quick, so the same commit is not counted twice.

    A new commit may also bring summaries, which go to the index.
    """
    head = run_git(config.archive.path, "rev-parse", "HEAD").stdout.decode().strip()
    if (known := _WAITING.load_or_empty(_waiting_file())).head == head:
        return list(known.since.values())
    manifest, hosts = read_manifest(config.archive.path / "wiki"), archived_hosts(config)
    if not config.index.enabled:
        return note_waiting(manifest, dict.fromkeys(hosts), head)
    index_summaries(config, manifest.summaries())
    with open_history(config) as history:
        return note_waiting(manifest, find_topics(config, history, hosts), head)


def _waiting_file() -> Path:
    return paths.state_folder() / "wiki-backlog.json"
