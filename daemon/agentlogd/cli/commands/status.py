"""`agentlogd status`: one screen that says whether all is well."""

from collections.abc import Iterator

import click
import msgspec

from agentlogd.cli import options
from agentlogd.cli.options import overrides_in_force
from agentlogd.cli.output import format_table, print_json
from agentlogd.cli.styled import Paragraph, Span, print_paragraphs
from agentlogd.core import paths
from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.text import one_line
from agentlogd.health.status import (
    AgentStatus,
    Concern,
    Status,
    all_clear,
    config_of_daemon,
    find_concerns,
    find_notes,
    read_status,
)

MAX_DETAILS = 3
DAEMON_STATES = {
    "running": ("running", "green"),
    "stuck": ("stuck", "bold red"),
    "silent": ("not answering", "bold red"),
    "stopped": ("not running", "bold red"),
}
TASK_STYLES = {"ok": "green", "findings": "yellow", "incomplete": "red", "failed": "bold red"}


@click.command("status")
@options.config_option
@options.output_option
@options.json_option
def command(as_json: bool) -> None:
    """Show the daemon, each agent and each task. Exits 1 if something needs attention."""
    status = read_status(config_of_daemon(overrides_in_force()))
    concerns, notes = find_concerns(status), find_notes(status)
    if as_json:
        verdict = {"ok": not concerns, "concerns": concerns, "notes": notes}
        print_json(verdict | msgspec.structs.asdict(status))
    else:
        parts = [_daemon(status), _agents(status), _tasks(status)]
        parts += [_listed(("Worth doing", "bold yellow"), notes)] if notes else []
        title = ("Needs attention", "bold red") if concerns else (f"{all_clear(status)}.", "green")
        parts.append(_listed(title, concerns))
        print_paragraphs([line for part in parts for line in (Paragraph(), *part)][1:])
    click.get_current_context().exit(EXIT_FAILED if concerns else 0)


def _daemon(status: Status) -> Iterator[Paragraph]:
    about = ""
    if daemon := status.daemon:
        started = status.ago(daemon.started_at)
        about = f", version {daemon.version}, pid {daemon.pid}, started {started}"
        about += f" by {daemon.manager}" if daemon.manager else ""
    yield Paragraph([("Daemon   ", "bold"), DAEMON_STATES[status.state], (about, "")])
    places = {
        "Service": paths.abbreviated(status.service.path) if status.service else "not installed",
        "Page": daemon and daemon.address and f"http://{daemon.address}/",
        "Log": paths.abbreviated(status.output),
        "Ships to": ", ".join(
            name + (f" ({each.backlog_records:,} records behind)" if each.backlog_records else "")
            for name, each in status.destinations.items()
        ),
        "Hosts": ", ".join(
            f"{name} {status.ago(host.last_heartbeat)}" for name, host in status.hosts.items()
        ),
    }
    for label, value in places.items():
        if value:
            yield Paragraph([(f"{label:<9}", "bold"), (value, "")], wrap=False)


def _agents(status: Status) -> Iterator[Paragraph]:
    header = ("Agent", "Calls", "Last success", "Backlog", "Held", "Skipped", "Looks in")
    # One that has calls in the log has gone missing, and keeps its row.
    absent = [n for n, a in status.providers.items() if a.state == "not found" and not a.calls]
    listed = {name: agent for name, agent in status.providers.items() if name not in absent}
    rows = [(name, *_cells(status, agent)) for name, agent in listed.items()]
    styles = ["" if agent.state == "found" else "dim" for agent in listed.values()]
    if rows:
        lines = format_table(header, rows).split("\n")
        for line, style in zip(lines, ["bold", *styles], strict=True):
            yield Paragraph([(line, style)], wrap=False)
    if absent:
        yield Paragraph([(f"Not found: {', '.join(absent)}", "dim")])


def _cells(status: Status, agent: AgentStatus) -> tuple[str | int, ...]:
    roots = ", ".join(map(paths.abbreviated, agent.roots[:MAX_DETAILS]))
    if (more := len(agent.roots) - MAX_DETAILS) > 0:
        roots += f" and {more:,} more"
    if agent.state != "found":
        return (agent.calls or "", agent.state, "", "", "", roots)
    skipped = sum(agent.skipped_records.values())
    success = status.ago(agent.last_success)
    return (agent.calls, success, agent.backlog, agent.held_calls, skipped, roots)


def _tasks(status: Status) -> Iterator[Paragraph]:
    yield Paragraph([("Task     Last result", "bold")])
    for name, task in status.tasks.items():
        when = f", {status.ago(task.finished_at)}" if task.finished_at else ""
        style = TASK_STYLES.get(task.state, "dim")
        yield Paragraph([(f"{name:<9}", ""), (task.state, style), (when, "")])
        if advice := ". ".join(filter(None, (task.problem, task.next_step))):
            yield Paragraph([(one_line(advice), "")], indent=9)


def _listed(title: Span, concerns: list[Concern]) -> Iterator[Paragraph]:
    yield Paragraph([title])
    for concern in concerns:
        yield Paragraph([(f"{concern.problem}.", "bold")], indent=2)
        details = concern.details[:MAX_DETAILS]
        if more := len(concern.details) - len(details):
            details.append(f"and {more:,} more; --json lists them all")
        for detail in details:
            yield Paragraph([(one_line(detail), "dim")], indent=4, wrap=False)
        yield Paragraph([(concern.next_step, "")], indent=4)
