"""Telling the rest of the world how the export is doing: `latest.json` and the heartbeat."""

from agentlogd import __version__
from agentlogd.core.config import Config
from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.heartbeat import (
    Heartbeat,
    ProviderHealth,
    heartbeat_file,
    read_heartbeat,
    write_heartbeat,
)
from agentlogd.core.host import host_name
from agentlogd.core.tasks import TaskResult, read_tasks
from agentlogd.core.units import format_count, format_time
from agentlogd.export.facts import ProviderFacts, read_facts

MAX_WARNINGS = 20


def enabled_facts(config: Config) -> dict[str, ProviderFacts]:
    facts = read_facts(config.output)
    return {name: facts[name] for name in config.enabled_providers() if name in facts}


def export_result(facts: dict[str, ProviderFacts]) -> TaskResult:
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
    facts = enabled_facts(config)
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


def _health(facts: ProviderFacts) -> ProviderHealth:
    return ProviderHealth(
        last_success=format_time(facts.last_success) if facts.last_success else None,
        calls=facts.total_calls,
        held_calls=facts.held_calls,
        backlog_files=facts.backlog_files,
        backlog_bytes=facts.backlog_bytes,
    )
