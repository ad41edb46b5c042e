"""What in a status needs the user's attention."""

from collections.abc import Iterator

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.config import HOUR, MINUTE
from agentlogd.core.units import format_count, format_duration
from agentlogd.health.status import AgentStatus, HostStatus, Status, TaskStatus
from agentlogd.service.managers import MANAGERS

STALE_SECONDS = 15 * MINUTE
STALE_SWEEPS = 3
# A first import of years of history takes minutes.
IMPORT_SECONDS = HOUR
# The last heartbeat of a retired host must not be a concern for ever.
NEWS_SECONDS = 26 * HOUR
TASK_COMMANDS = {
    "export": "agentlogd --once",
    "index": "agentlogd index",
    "audit": "agentlogd audit",
    "archive": "agentlogd archive sync",
    "wiki": "agentlogd wiki ingest",
    "doctor": "agentlogd doctor",
}


class Concern(Struct):
    """`problem` and `next_step` go on the page, so they hold no path and nothing from a file."""

    problem: str
    next_step: str
    details: list[str] = []


def find_concerns(status: Status) -> list[Concern]:
    concerns = [*_of_daemon(status)]
    for name, agent in status.providers.items():
        if agent.state != "off":
            concerns += _of_agent(status, name, agent)
    for name, task in status.tasks.items():
        concerns += _of_task(name, task)
    for name, host in status.hosts.items():
        concerns += _of_host(status, name, host)
    return concerns


def find_notes(status: Status) -> list[Concern]:
    """What is worth doing, though nothing is failing."""
    agents = {name: agent for name, agent in status.providers.items() if agent.state != "off"}
    notes = [
        Concern(
            f"{name}: {format_count(len(agent.empty_roots), 'configured root')} with no session",
            f"Check providers.{name}.roots in the config.",
            [*map(paths.abbreviated, agent.empty_roots)],
        )
        for name, agent in agents.items()
        if agent.empty_roots
    ]
    if older := [name for name, agent in agents.items() if agent.needs_correction]:
        problem = f"An older release wrote records of {', '.join(older)}; some may be wrong"
        notes.append(Concern(problem, "`agentlogd --once --all` will correct older records."))
    return notes


def all_clear(status: Status) -> str:
    """What to say when there is no concern."""
    checks = [name for name, task in status.tasks.items() if task.state == "findings"]
    if checks:
        return f"All is working, and there are findings from {' and '.join(checks)}"
    return "Nothing needs attention"


def _of_daemon(status: Status) -> Iterator[Concern]:
    manager = status.service and MANAGERS[status.service.kind]
    restart = f"run `{manager.restart_command}`" if manager else "restart the daemon"
    if status.state == "stuck":
        next_step = f"Check for a hung disk or network mount, then {restart}."
        yield Concern("The export makes no progress", next_step)
    elif status.state == "silent":
        next_step = f"If that lasts, check the free disk space, then {restart}."
        yield Concern("The daemon does not answer", next_step)
    elif status.state == "stopped" and status.service:
        overrides = status.service.overrides
        again = "again, with the same options" if overrides.words else "again"
        yield Concern(
            "The service is installed, but no daemon is running",
            f"Run `agentlogd service install` {again}; it says why if the daemon cannot start.",
            [overrides.install_command] if overrides.words else [],
        )
    elif status.state == "stopped":
        yield Concern("No daemon is running", "Run `agentlogd service install`.")


def _of_agent(status: Status, name: str, agent: AgentStatus) -> Iterator[Concern]:
    if unreadable := agent.unreadable_sources:
        yield Concern(
            f"{name}: {format_count(len(unreadable), 'source')} cannot be read",
            "Repair each one, fix its permissions, or move it away.",
            [f"{paths.abbreviated(path)}: {reason}" for path, reason in unreadable.items()],
        )
    if agent.state != "found":
        return
    if unknown := agent.unknown_types:
        yield Concern(
            f"{name}: {format_count(len(unknown), 'unknown record type')} in the last day,"
            " so its format may have changed",
            f"Upgrade agentlogd. List any that hold no calls in providers.{name}.ignore_types.",
            unknown,
        )
    if unrecognized := agent.unrecognized_results:
        yield Concern(
            f"{name}: {format_count(unrecognized, 'result')} of no known shape in the last day,"
            " so its format may have changed",
            "Upgrade agentlogd, then run `agentlogd --once --all`. Until then they are `unknown`.",
        )
    if status.daemon and status.state == "running":
        waited = min(map(status.age, filter(None, (status.daemon.started_at, agent.last_success))))
        patience = IMPORT_SECONDS if agent.backlog_files else STALE_SECONDS
        if waited > max(patience, STALE_SWEEPS * status.sweep_interval):
            yield Concern(
                f"{name}: no export has finished for {format_duration(waited)}",
                "Check the free disk space, and read the daemon's log.",
                [paths.abbreviated(paths.daemon_log())],
            )


def _of_task(name: str, task: TaskStatus) -> Iterator[Concern]:
    # What an export leaves undone is told for each agent.
    if task.state == "failed" or (task.state == "incomplete" and name != "export"):
        yield Concern(
            f"The {name} task {'failed' if task.state == 'failed' else 'left work undone'}",
            f"Follow the task's next step, then run `{TASK_COMMANDS[name]}`.",
        )


def _of_host(status: Status, name: str, host: HostStatus) -> Iterator[Concern]:
    if host.overdue:
        yield Concern(
            f"Host {name} is silent (last heartbeat: {status.ago(host.last_heartbeat)})",
            f"Run `agentlogd status` there, or `agentlogd archive hosts --retire {name}` here.",
        )
    elif host.problems and host.last_heartbeat and status.age(host.last_heartbeat) < NEWS_SECONDS:
        kinds = ", ".join(kind.replace("_", " ") for kind in host.problems)
        yield Concern(f"Host {name} reports {kinds}", "Run `agentlogd status` there.")
