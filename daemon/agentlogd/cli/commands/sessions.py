"""`agentlogd sessions`: list past sessions."""

import shutil
from typing import Any

import click

from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import query_options, querying, subagents_option
from agentlogd.cli.styled import local_time, on_terminal, print_table
from agentlogd.core.text import one_line
from agentlogd.history import Session

SCREENFUL = 25
NAME_WIDTH = 20
# Below this many columns, the title needs the room of the least useful ones.
ROOMY_WIDTH = 110
STYLES = {"ID": "yellow", "LAST ACTIVE": "dim", "PROJECT": "cyan", "FAILED": "red", "TOKENS": "dim"}


@click.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"At most N sessions. The default is {SCREENFUL} on a terminal, and otherwise all.",
)
@subagents_option
@query_options
def command(limit: int | None, as_json: bool, **given: Any) -> None:
    """List past sessions of every agent, newest first."""
    most = limit or (SCREENFUL if on_terminal() and not as_json else None)
    with querying(**given) as (history, wanted):
        sessions = history.sessions(wanted, most)
        ids = [] if as_json else [history.short_id(session.session_id) for session in sessions]
    if as_json:
        print_json(sessions)
    elif sessions:
        _print_sessions(sessions, ids)
        if len(sessions) == most and not limit:
            say(f"These are the newest {most}; -n lists more.")
    else:
        say("No sessions found. `agentlogd status` shows which agents were found.")


def _print_sessions(sessions: list[Session], ids: list[str]) -> None:
    is_narrow = on_terminal() and shutil.get_terminal_size().columns < ROOMY_WIDTH
    rows = [_cells(session, name, is_narrow) for session, name in zip(sessions, ids, strict=True)]
    columns = {heading: STYLES.get(heading, "") for heading in rows[0]}
    if len({session.host for session in sessions}) == 1:
        del columns["HOST"]
    print_table(columns, [[row[heading] for heading in columns] for row in rows], flexible="TITLE")


def _cells(session: Session, short_id: str, is_narrow: bool) -> dict[str, str | int]:
    return {
        "ID": short_id,
        "LAST ACTIVE": local_time(session.ended_at, "%Y-%m-%d" + " %H:%M" * (not is_narrow)),
        "HOST": session.host,
        "AGENT": session.provider,
        "PROJECT": one_line(session.project or "", NAME_WIDTH),
        "CALLS": session.calls,
        "FAILED": session.failures or "",
        "TOKENS": session.tokens.total or "",
        "TITLE": "↳ " * session.subagent + session.title,
    }
