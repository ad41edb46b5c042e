"""`agentlogd sessions`: list past sessions."""

import shutil
import time
from typing import Any

import click

from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import needs_host, query_options, querying, subagents_option
from agentlogd.cli.styled import ROOMY_WIDTH, local_time, on_terminal, print_table, shortened
from agentlogd.history import Session

SCREENFUL = 25
COUNTS = ("CALLS", "FAILED", "TOKENS")
STYLES = {"ID": "yellow", "ACTIVE": "dim", "PROJECT": "cyan", "FAILED": "red", "TOKENS": "dim"}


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
    if is_narrow:
        columns = {heading: style for heading, style in columns.items() if heading not in COUNTS}
    if not needs_host(sessions):
        del columns["HOST"]
    print_table(columns, [[row[heading] for heading in columns] for row in rows], cut_last=True)


class _Rough(int):
    """A number that a table shows as 1.2M."""

    def __format__(self, spec: str) -> str:
        for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
            if self >= size:
                return f"{self / size:.1f}{unit}"
        return str(int(self))


def _cells(session: Session, short_id: str, is_narrow: bool) -> dict[str, str | int]:
    when, tokens = local_time(session.ended_at), session.tokens.total
    if is_narrow:
        today = time.strftime("%Y-%m-%d")
        day = "%b %d" if when[:4] == today[:4] else "%Y-%m"
        when = local_time(session.ended_at, "%H:%M" if when.startswith(today) else day)
    return {
        "ID": short_id,
        "ACTIVE": when,
        "HOST": session.host,
        "AGENT": session.provider,
        "PROJECT": shortened(session.repo or "", 12 if is_narrow else 24),
        "CALLS": session.calls,
        "FAILED": session.failures or "",
        "TOKENS": (_Rough(tokens) if on_terminal() else tokens) or "",
        "TITLE": "↳ " * session.subagent + session.title,
    }
