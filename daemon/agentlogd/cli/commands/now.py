"""`agentlogd now`: the sessions that are running, and which of them wait for the user."""

import shutil
import time
from typing import Any

import click

from agentlogd.cli import options
from agentlogd.cli.call_line import call_subject
from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import filter_options, subagents_option
from agentlogd.cli.styled import Paragraph, on_terminal, print_paragraphs, shortened
from agentlogd.core.tables import terminal_cells
from agentlogd.core.units import format_duration, time_or_zero
from agentlogd.history import Filter, live_sessions
from agentlogd.live import LiveSession
from agentlogd_exporters.session_ids import short_id

HEADINGS = ("STATE", "FOR", "ID", "AGENT", "REPO")
STATE_STYLES = {"waiting": "bold red", "working": "green", "idle": "dim"}
REPO_WIDTH = 14
PIPE_WIDTH = 2000


@click.command()
@subagents_option
@click.option("--no-sync", is_flag=True, hidden=True, expose_value=False)  # It never syncs.
@filter_options
def command(as_json: bool, **given: Any) -> None:
    """Show which sessions are working, waiting for you, or idle.

    It looks at the agents' processes and files, so it needs neither the daemon nor the index.
    """
    sessions = live_sessions(options.current_config(), Filter(**given).resolved())
    if as_json:
        print_json(sessions)
    elif sessions:
        print_paragraphs(_table(sessions))
    else:
        say("No agent is running a session. `agentlogd sessions` lists the past ones.")


def _table(sessions: list[LiveSession]) -> list[Paragraph]:
    """A line for each session, and one below it for its call."""
    from rich.cells import cell_len

    ids = [session.session_id for session in sessions]
    rows = [
        (
            session.state,
            format_duration(time.time() - time_or_zero(session.since)),
            short_id(session.session_id, ids),
            session.provider,
            shortened(session.repo or "", REPO_WIDTH),
        )
        for session in sessions
    ]
    header, *grid = (
        [f"{cell}  " for cell in row] for row in terminal_cells(HEADINGS, rows, cell_len)
    )
    width = shutil.get_terminal_size().columns if on_terminal() else PIPE_WIDTH
    lines = [Paragraph([("".join(header) + "TITLE", "bold")], wrap=False)]
    for session, cells in zip(sessions, grid, strict=True):
        styles = (STATE_STYLES[session.state], "", "yellow", "", "cyan")
        title = shortened(session.title, width - len("".join(header)))
        lines.append(Paragraph([*zip(cells, styles, strict=True), (title, "")], wrap=False))
        if doing := _doing(session, width - len(header[0])):
            lines.append(Paragraph([(doing, "dim")], indent=len(header[0]), wrap=False))
    return lines


def _doing(session: LiveSession, room: int) -> str:
    tool = session.call["tool"] if session.call else None
    start = shortened(": ".join(filter(None, (session.waiting_for, tool))), room)
    subject = call_subject(session.call or {}, room - len(start) - 1)
    return f"{start} {subject}".strip()
