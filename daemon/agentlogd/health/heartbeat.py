"""The heartbeat: proof that a host's export works. It holds counts, and no path or text."""

from pathlib import Path

from msgspec import Struct

from agentlogd import __version__
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import JsonFormat
from agentlogd.core.tasks import scheduled_results
from agentlogd.core.units import format_time
from agentlogd.health.stats import AgentStats, enabled_stats

PROBLEM_KINDS = ("unreadable_sources", "unknown_types", "failing_tasks")


class ProviderHealth(Struct):
    last_success: str | None = None
    calls: int = 0
    held_calls: int = 0
    backlog_files: int = 0
    backlog_bytes: int = 0


class Heartbeat(Struct, kw_only=True):
    v: int = 1
    host: str
    updated_at: str
    version: str
    providers: dict[str, ProviderHealth] = {}
    problems: dict[str, int] = {}
    # Set in the archive's copy: the installation that owns the alias, and its role.
    installation: str | None = None
    ingest: bool = False
    last_ingest: str | None = None


_HEARTBEAT = JsonFormat(Heartbeat, version=1, durable=False)


def heartbeat_file(host: str) -> Path:
    return paths.data_folder() / "health" / f"{host}.json"


def read_heartbeat(path: Path) -> Heartbeat | None:
    return _HEARTBEAT.load(path)


def current_heartbeat(config: Config) -> Heartbeat | None:
    """Dated by the last export that succeeded; None before the first."""
    stats = enabled_stats(config)
    successes = [known.last_success for known in stats.values() if known.last_success]
    if not successes:
        return None
    changed_formats = (
        len(known.recent_unknown_types(config.provider(name).ignore_types))
        + bool(known.recent_unrecognized_results())
        for name, known in stats.items()
    )
    return Heartbeat(
        host=host_name(config),
        updated_at=format_time(max(successes)),
        version=__version__,
        providers={name: _health(known) for name, known in stats.items() if known.installed},
        problems={
            "unreadable_sources": sum(len(known.unreadable) for known in stats.values()),
            "unknown_types": sum(changed_formats),
            "failing_tasks": sum(result.failed for result in scheduled_results(config).values()),
        },
    )


def renew_heartbeat(config: Config) -> None:
    heartbeat = current_heartbeat(config)
    if heartbeat and heartbeat != read_heartbeat(heartbeat_file(heartbeat.host)):
        _HEARTBEAT.save(heartbeat_file(heartbeat.host), heartbeat)


def _health(stats: AgentStats) -> ProviderHealth:
    return ProviderHealth(
        last_success=format_time(stats.last_success) if stats.last_success else None,
        calls=stats.total_calls,
        held_calls=stats.held_calls,
        backlog_files=stats.backlog_files,
        backlog_bytes=stats.backlog_bytes,
    )
