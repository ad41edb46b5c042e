"""How agentlogd is doing, and what needs attention. `status` and the daemon's page show this."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core import paths
from agentlogd.core.config import HOUR, MINUTE, Config, Overrides
from agentlogd.core.damage import EXCLUDED_NAME, kept_damaged_files, lost_index
from agentlogd.core.errors import EXIT_FAILED, UsageError
from agentlogd.core.host_identity import host_name
from agentlogd.core.tables import Figure, HtmlCell, Styled
from agentlogd.core.tasks import TASKS, TaskResult, read_tasks
from agentlogd.core.units import format_count, format_duration, format_size, format_time, parse_time
from agentlogd.health.config_note import KEEPS_OLD_CONFIG, ConfigNote, config_note
from agentlogd.health.heartbeat import PROBLEM_KINDS
from agentlogd.health.hosts import HostHealth, host_health, is_ingest_host
from agentlogd.health.stats import AgentStats, read_stats
from agentlogd.log.folder import LogFolder
from agentlogd.log.reader_versions import needs_correction
from agentlogd.log.running_daemon import Answer, RunningDaemon, ask_daemon, running_daemon
from agentlogd.privacy.folders import DENIED, entries_without_folder
from agentlogd.privacy.forgotten import load_unfinished
from agentlogd.service import MANAGERS, ServiceState, service_state
from agentlogd_exporters import PROVIDERS, load_agent

ACTIVITY_HOURS = 48
STALE_SECONDS = 15 * MINUTE
STALE_SWEEPS = 3
# A first import of years of history takes minutes.
IMPORT_SECONDS = HOUR
# The last heartbeat of a retired host must not be a concern for ever.
NEWS_SECONDS = 26 * HOUR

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
    errors_found: dict[str, int] = {}  # By store.


class HostStatus(Struct):
    last_heartbeat: str | None
    overdue: bool
    problems: dict[str, int]


class DestinationStatus(Struct):
    """As of the last run of the ship task."""

    kind: str
    backlog_records: int | None
    refused_records: int


class ForgetStatus(Struct):
    option: str
    output: str
    started_at: str
    not_cleaned: list[str]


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
    unfinished_forgets: list[ForgetStatus] = []
    exclusions_without_folder: list[str] = []
    refused_config: ConfigNote | None = None
    destinations: dict[str, DestinationStatus] = {}
    is_ingest_host: bool = False

    def age(self, moment: str) -> float:
        return parse_time(self.checked_at) - parse_time(moment)

    def ago(self, moment: str | None) -> str:
        return f"{format_duration(self.age(moment))} ago" if moment else "never"


def read_status(config: Config) -> Status:
    daemon, stats, results = running_daemon(config.output), read_stats(config.output), read_tasks()
    host, note = host_name(config), config_note()
    is_refused = note and note.problem and note.output == str(config.output)
    return Status(
        host=host,
        checked_at=format_time(time.time()),
        output=config.output,
        state=_state(daemon, config.output),
        daemon=daemon,
        service=service_state(),
        sweep_interval=config.sweep_interval,
        providers={name: _agent(config, name, stats.get(name)) for name in PROVIDERS},
        tasks={name: _task(config, name, results.get(name)) for name in TASKS},
        hosts={other.host: _host(other) for other in host_health(config) if other.host != host},
        activity=_activity([stats[name] for name in config.enabled_providers() if name in stats]),
        unfinished_forgets=[
            ForgetStatus(run.option, run.output, run.started_at, run.not_cleaned)
            for run in load_unfinished()
        ],
        exclusions_without_folder=entries_without_folder(config.exclude_projects),
        refused_config=note if is_refused else None,
        destinations=_destinations(config, results.get("ship", TaskResult())),
        is_ingest_host=is_ingest_host(config),
    )


def config_of_daemon(overrides: Overrides) -> Config:
    """The config, with the output of a daemon that has not taken it up. Raises UsageError."""
    note = config_note()
    if note is None or note.file != str(overrides.file):
        return overrides.load()
    try:
        config = overrides.load()
    except UsageError as error:
        raise UsageError(
            error.problem, f"{error.next_step} Until then {KEEPS_OLD_CONFIG}."
        ) from None
    return overrides.apply(replace(config, output=Path(note.output))) if note.problem else config


def _state(daemon: RunningDaemon | None, output: Path) -> Answer | Literal["stopped"]:
    if daemon:
        return ask_daemon(daemon)
    # One that started on a full disk holds its lock, but could leave no note of its address.
    return "silent" if LogFolder(output).daemon_is_running() else "stopped"


def _agent(config: Config, name: str, stats: AgentStats | None) -> AgentStatus:
    settings, agent = config.provider(name), load_agent(name)
    if stats is None:
        roots = [str(root) for root in config.roots(agent)]
        stats = AgentStats(roots, installed=any(map(os.path.exists, roots)))
    return AgentStatus(
        state="off" if not settings.enabled else "found" if stats.installed else "not found",
        roots=stats.roots,
        calls=stats.total_calls,
        last_success=format_time(stats.last_success) if stats.last_success else None,
        backlog_files=stats.backlog_files,
        backlog_bytes=stats.backlog_bytes,
        held_calls=stats.held_calls,
        skipped_records=stats.skipped,
        unreadable_sources=stats.unreadable,
        unknown_types=stats.recent_unknown_types(settings.ignore_types),
        unrecognized_results=stats.recent_unrecognized_results(),
        empty_roots=stats.empty_roots,
        needs_correction=needs_correction(LogFolder(config.output), agent),
    )


def _task(config: Config, name: str, result: TaskResult | None) -> TaskStatus:
    if not TASKS[name].is_on(config) or (name == "wiki" and not is_ingest_host(config)):
        return TaskStatus("off")
    if result is None:
        return TaskStatus("not run yet")
    state: TaskState
    if result.failed:
        state = "failed"
    elif result.exit_code == EXIT_FAILED and TASKS[name].is_check:
        state = "findings"
    else:
        state = "incomplete" if result.exit_code else "ok"
    finished_at = result.finished_at or None
    return TaskStatus(state, finished_at, result.problem, result.next_step, result.errors_found)


def _destinations(config: Config, result: TaskResult) -> dict[str, DestinationStatus]:
    backlogs, refused = map(result.by_destination, ("backlog", "refused"))
    return {
        name: DestinationStatus(settings.kind, backlogs.get(name), refused.get(name, 0))
        for name, settings in config.destinations().items()
    }


def _host(health: HostHealth) -> HostStatus:
    problems = health.heartbeat.problems if health.heartbeat else {}
    return HostStatus(
        format_time(health.seen_at) if health.seen_at else None,
        health.is_overdue,
        {kind: problems[kind] for kind in PROBLEM_KINDS if problems.get(kind)},
    )


def _activity(stats: list[AgentStats]) -> list[Hour]:
    this_hour = time.time() // HOUR * HOUR
    hours = []
    for hours_ago in reversed(range(ACTIVITY_HOURS)):
        start = format_time(this_hour - hours_ago * HOUR)
        tallies = [known.hours.get(start[:13], {}) for known in stats]
        calls = sum(sum(by_status.values()) for by_status in tallies)
        hours.append(Hour(start, calls, sum(by_status.get("error", 0) for by_status in tallies)))
    return hours


class Concern(Struct):
    """`problem` and `next_step` go on the page, so they hold no path and nothing from a file."""

    problem: str
    next_step: str
    details: list[str] = []


def find_concerns(status: Status) -> list[Concern]:
    concerns = [*_of_daemon(status), *_of_forgets(status), *_of_damage(status)]
    for name, agent in status.providers.items():
        if agent.state != "off":
            concerns += _of_agent(status, name, agent)
    for name, task in status.tasks.items():
        concerns += _of_task(name, task)
    for name, host in status.hosts.items():
        # A laptop that is off would otherwise make every other host fail.
        if status.is_ingest_host or not host.overdue:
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
    notes += (
        Concern(
            f"The destination {name} has refused {format_count(each.refused_records, 'record')}",
            "Its server's log says why. Once that is mended, run `agentlogd ship --again`.",
        )
        for name, each in status.destinations.items()
        if each.refused_records
    )
    if entries := status.exclusions_without_folder:
        problem = f"exclude_projects has {format_count(len(entries), 'item')} matching no folder"
        notes.append(Concern(problem, "Check the spelling.", [*map(paths.abbreviated, entries)]))
    for name, host in status.hosts.items():
        if host.overdue and not status.is_ingest_host:
            notes += _of_host(status, name, host)
    if older := [name for name, agent in agents.items() if agent.needs_correction]:
        problem = f"An older release wrote records of {', '.join(older)}; some may be wrong"
        notes.append(Concern(problem, "`agentlogd --once --all` will correct older records."))
    return notes


def all_clear(status: Status) -> str:
    """What to say when there is no concern."""
    if silent := [name for name, host in status.hosts.items() if host.overdue]:
        return f"All is working on this host, but there is no news of {', '.join(silent)}"
    checks = [name for name, task in status.tasks.items() if task.state == "findings"]
    if checks:
        return f"All is working, and there are findings from {' and '.join(checks)}"
    return "Nothing needs attention"


def _of_daemon(status: Status) -> Iterator[Concern]:
    manager = status.service and MANAGERS[status.service.kind]
    restart = f"run `{manager.restart_command}`" if manager else "restart the daemon"
    if note := status.refused_config:
        yield Concern(
            f"The config file cannot be used, so {KEEPS_OLD_CONFIG}",
            "Mend the file; the daemon then takes it up by itself.",
            [note.problem, note.next_step],
        )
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


def _of_forgets(status: Status) -> Iterator[Concern]:
    for run in status.unfinished_forgets:
        command = f"agentlogd forget --{run.option}" if run.option else "agentlogd forget"
        since = f", started {status.ago(run.started_at)}," if run.started_at else ""
        is_elsewhere = run.output and Path(run.output) != status.output
        yield Concern(
            f"`{command}`{since} has not finished, so what was to go may still be stored",
            "Unless it is still running, run it again in the same way; it says what stops it.",
            [f"--output {run.output}"] * bool(is_elsewhere)
            + [*map(paths.abbreviated, run.not_cleaned)],
        )


def _of_damage(status: Status) -> Iterator[Concern]:
    if lost := lost_index():
        problem = "The index was lost, and with it the sessions that agents have deleted"
        yield Concern(problem, lost.next_step, [paths.abbreviated(lost.path)])
    kept = kept_damaged_files(LogFolder(status.output).kept)
    if verdicts := [path for path in kept if path.name.startswith(EXCLUDED_NAME)]:
        yield Concern(
            "The list of excluded sessions was damaged or lost, and has been learnt again,"
            " so a fork or sub-agent of one that its agent has deleted may now be stored",
            "Look for such in `agentlogd sessions` and forget them, then delete this file.",
            [*map(paths.abbreviated, verdicts)],
        )
    if kept := [path for path in kept if path not in verdicts]:
        yield Concern(
            f"{format_count(len(kept), 'damaged file')} had to be set aside and begun anew",
            "Take from each what you miss, then delete it.",
            [*map(paths.abbreviated, kept)],
        )


def _of_agent(status: Status, name: str, agent: AgentStatus) -> Iterator[Concern]:
    unreadable = {path: why for path, why in agent.unreadable_sources.items() if why != DENIED}
    if waiting := [path for path in agent.unreadable_sources if path not in unreadable]:
        yield Concern(
            f"{name}: {format_count(len(waiting), 'source')} must wait, since {DENIED}",
            "Grant access to that folder. On a Mac, give the service's Python Full Disk Access, in"
            " System Settings under Privacy & Security. Then restart the daemon.",
            [*map(paths.abbreviated, waiting)],
        )
    if unreadable:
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
            f"Follow the task's next step, then run `{TASKS[name].command}`.",
        )
    for store, errors in task.errors_found.items():
        yield Concern(
            f"Doctor found {format_count(errors, 'error')} in {store}",
            f"Run `agentlogd doctor --store {store}` for the findings and a repair plan.",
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


def status_page(config: Config) -> str:
    """Anyone who can reach the port can read it, so it shows only counts."""
    from agentlogd.core.templates import render_page  # Most daemons are never asked for the page.

    status = read_status(config)
    return render_page(
        "agentlogd.health",
        "status.html",
        status=status,
        concerns=find_concerns(status),
        all_clear=all_clear(status),
        agents=[_agent_row(status, *item) for item in status.providers.items()],
        tasks=[_task_row(status, *item) for item in status.tasks.items()],
        hosts=[_host_row(status, *item) for item in status.hosts.items()],
    )


def _agent_row(status: Status, name: str, agent: AgentStatus) -> Sequence[HtmlCell]:
    if agent.state != "found":
        return [Styled(cell, "soft") for cell in (name, agent.state, agent.calls, "", "", "", "")]
    left_out = sum(agent.skipped_records.values()), len(agent.unreadable_sources)
    waiting = Figure(agent.backlog), agent.held_calls
    return [name, status.ago(agent.last_success), agent.calls, *waiting, *left_out]


def _task_row(status: Status, name: str, task: TaskStatus) -> Sequence[HtmlCell]:
    styles = {"ok": "good", "failed": "bad", "incomplete": "bad", "findings": ""}
    finished = status.ago(task.finished_at) if task.finished_at else ""
    return [name, Styled(task.state, styles.get(task.state, "soft")), finished]


def _host_row(status: Status, name: str, host: HostStatus) -> Sequence[HtmlCell]:
    seen = Styled(status.ago(host.last_heartbeat), "bad" if host.overdue else "")
    return [name, seen, sum(host.problems.values())]
