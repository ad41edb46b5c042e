"""How agentlogd is doing, from stored facts. `status` and the daemon's page both show this."""

import os
import time
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct

from agentlogd.core.config import HOUR, Config
from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.host_identity import host_name
from agentlogd.core.tasks import TaskName, TaskResult, read_tasks
from agentlogd.core.units import format_duration, format_size, format_time, parse_time
from agentlogd.health.heartbeat import PROBLEM_KINDS
from agentlogd.health.hosts import HostHealth, host_health
from agentlogd.health.stats import AgentStats, read_stats
from agentlogd.log.daemon import Answer, RunningDaemon, ask_daemon, running_daemon
from agentlogd.log.folder import LogFolder
from agentlogd.log.reader_versions import needs_correction
from agentlogd.service.managers import ServiceState, service_state
from agentlogd_exporters import PROVIDERS, load_agent

ACTIVITY_HOURS = 48
# For these, exit code 1 is their report, and no fault of their own.
CHECKS = ("audit", "doctor")

TaskState = Literal["off", "not run yet", "ok", "findings", "incomplete", "failed"]


class AgentStatus(Struct):
    state: Literal["found", "not found", "off"]
    roots: list[str]
    calls: int
    last_success: str | None
    backlog_files: int
    backlog_bytes: int
    held_calls: int
    skipped_records: dict[str, int]
    unreadable_sources: dict[str, str]
    unknown_types: list[str]
    unrecognized_results: int = 0  # In the last day.
    empty_roots: list[str] = []
    needs_correction: bool = False  # An older reader has written some of its records.

    @property
    def backlog(self) -> str:
        return format_size(self.backlog_bytes) if self.backlog_files else "none"


class TaskStatus(Struct):
    state: TaskState
    finished_at: str | None = None
    problem: str = ""
    next_step: str = ""


class HostStatus(Struct):
    last_heartbeat: str | None
    overdue: bool
    problems: dict[str, int]


class Hour(Struct):
    start: str
    calls: int
    failed: int


class Status(Struct):
    host: str
    checked_at: str
    output: Path
    state: Answer | Literal["stopped"]
    daemon: RunningDaemon | None
    service: ServiceState | None
    sweep_interval: float
    providers: dict[str, AgentStatus]
    tasks: dict[str, TaskStatus]
    hosts: dict[str, HostStatus]  # The archive's other hosts.
    activity: list[Hour]

    def age(self, moment: str) -> float:
        return parse_time(self.checked_at) - parse_time(moment)

    def ago(self, moment: str | None) -> str:
        return f"{format_duration(self.age(moment))} ago" if moment else "never"


def read_status(config: Config) -> Status:
    daemon, facts, results = running_daemon(config.output), read_stats(config.output), read_tasks()
    host = host_name(config)
    return Status(
        host=host,
        checked_at=format_time(time.time()),
        output=config.output,
        state=_state(daemon, config.output),
        daemon=daemon,
        service=service_state(),
        sweep_interval=config.sweep_interval,
        providers={name: _agent(config, name, facts.get(name)) for name in PROVIDERS},
        tasks={name: _task(config, name, results.get(name)) for name in get_args(TaskName)},
        hosts={other.host: _host(other) for other in host_health(config) if other.host != host},
        activity=_activity([facts[name] for name in config.enabled_providers() if name in facts]),
    )


def _state(daemon: RunningDaemon | None, output: Path) -> Answer | Literal["stopped"]:
    if daemon:
        return ask_daemon(daemon)
    # One that started on a full disk holds its lock, but could leave no note of its address.
    return "silent" if LogFolder(output).daemon_is_running() else "stopped"


def _agent(config: Config, name: str, facts: AgentStats | None) -> AgentStatus:
    settings, agent = config.provider(name), load_agent(name)
    if facts is None:
        roots = [str(root) for root in config.roots(agent)]
        facts = AgentStats(roots, installed=any(map(os.path.exists, roots)))
    return AgentStatus(
        state="off" if not settings.enabled else "found" if facts.installed else "not found",
        roots=facts.roots,
        calls=facts.total_calls,
        last_success=format_time(facts.last_success) if facts.last_success else None,
        backlog_files=facts.backlog_files,
        backlog_bytes=facts.backlog_bytes,
        held_calls=facts.held_calls,
        skipped_records=facts.skipped,
        unreadable_sources=facts.unreadable,
        unknown_types=facts.recent_unknown_types(settings.ignore_types),
        unrecognized_results=facts.recent_unrecognized_results(),
        empty_roots=facts.empty_roots,
        needs_correction=needs_correction(LogFolder(config.output), agent),
    )


def _task(config: Config, name: str, result: TaskResult | None) -> TaskStatus:
    if not config.schedules(name):
        return TaskStatus("off")
    if result is None:
        return TaskStatus("not run yet")
    state: TaskState
    if result.failed:
        state = "failed"
    elif result.exit_code == EXIT_FAILED and name in CHECKS:
        state = "findings"
    else:
        state = "incomplete" if result.exit_code else "ok"
    return TaskStatus(state, result.finished_at or None, result.problem, result.next_step)


def _host(health: HostHealth) -> HostStatus:
    problems = health.heartbeat.problems if health.heartbeat else {}
    return HostStatus(
        format_time(health.seen_at) if health.seen_at else None,
        health.is_overdue,
        {kind: problems[kind] for kind in PROBLEM_KINDS if problems.get(kind)},
    )


def _activity(facts: list[AgentStats]) -> list[Hour]:
    this_hour = time.time() // HOUR * HOUR
    hours = []
    for hours_ago in reversed(range(ACTIVITY_HOURS)):
        start = format_time(this_hour - hours_ago * HOUR)
        tallies = [known.hours.get(start[:13], {}) for known in facts]
        calls = sum(sum(by_status.values()) for by_status in tallies)
        hours.append(Hour(start, calls, sum(by_status.get("error", 0) for by_status in tallies)))
    return hours
