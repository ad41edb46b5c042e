"""The heartbeat: proof that a host's export works. It holds counts, and no path or text."""

from pathlib import Path

from msgspec import Struct

from agentlogd import __version__
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import JsonFormat
from agentlogd.core.tasks import TaskResult, read_tasks
from agentlogd.core.units import format_count, format_time
from agentlogd.health.stats import AgentStats, read_stats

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


_HEARTBEAT = JsonFormat(Heartbeat, version=1, durable=False)


def heartbeat_file(host: str) -> Path:
    return paths.data_folder() / "health" / f"{host}.json"


def read_heartbeat(path: Path) -> Heartbeat | None:
    return _HEARTBEAT.load(path)


def write_heartbeat(heartbeat: Heartbeat) -> None:
    _HEARTBEAT.save(heartbeat_file(heartbeat.host), heartbeat)


MAX_WARNINGS = 20


def enabled_stats(config: Config) -> dict[str, AgentStats]:
    facts = read_stats(config.output)
    return {name: facts[name] for name in config.enabled_providers() if name in facts}


def export_result(facts: dict[str, AgentStats]) -> TaskResult:
    """An unreadable source makes the exit code 1, but the export has done all that it can."""
    unreadable = [
        f"{path}: {reason}" for known in facts.values() for path, reason in known.unreadable.items()
    ]
    if not unreadable:
        return TaskResult()
    return TaskResult(
        exit_code=EXIT_FAILED,
        problem=f"{format_count(len(unreadable), 'source')} cannot be read",
        next_step="Repair each one, fix its permissions, or move it away.",
        warnings=unreadable[:MAX_WARNINGS],
    )


def current_heartbeat(config: Config) -> Heartbeat | None:
    """Dated by the last export that succeeded; None before the first."""
    facts = enabled_stats(config)
    successes = [known.last_success for known in facts.values() if known.last_success]
    if not successes:
        return None
    changed_formats = (
        len(known.recent_unknown_types(config.provider(name).ignore_types))
        + bool(known.recent_unrecognized_results())
        for name, known in facts.items()
    )
    return Heartbeat(
        host=host_name(config),
        updated_at=format_time(max(successes)),
        version=__version__,
        providers={name: _health(known) for name, known in facts.items() if known.installed},
        problems={
            "unreadable_sources": sum(len(known.unreadable) for known in facts.values()),
            "unknown_types": sum(changed_formats),
            "failing_tasks": sum(
                result.failed for name, result in read_tasks().items() if config.schedules(name)
            ),
        },
    )


def renew_heartbeat(config: Config) -> None:
    heartbeat = current_heartbeat(config)
    if heartbeat and heartbeat != read_heartbeat(heartbeat_file(heartbeat.host)):
        write_heartbeat(heartbeat)


def _health(facts: AgentStats) -> ProviderHealth:
    return ProviderHealth(
        last_success=format_time(facts.last_success) if facts.last_success else None,
        calls=facts.total_calls,
        held_calls=facts.held_calls,
        backlog_files=facts.backlog_files,
        backlog_bytes=facts.backlog_bytes,
    )
