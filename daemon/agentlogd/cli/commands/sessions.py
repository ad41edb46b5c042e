"""`agentlogd sessions`: list past sessions."""

from typing import Any

import click

from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import needs_host, query_options, querying, subagents_option
from agentlogd.cli.styled import (
    brief_time,
    is_narrow,
    local_time,
    on_terminal,
    print_table,
    shortened,
)
from agentlogd.core.tables import Figure, Rough
from agentlogd.core.units import format_dollars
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
    elif any((wanted.providers, wanted.host, wanted.project, wanted.since, wanted.until)):
        say("No sessions found with these filters.")
    else:
        say("No sessions found. `agentlogd status` shows which agents were found.")


def _print_sessions(sessions: list[Session], ids: list[str]) -> None:
    rows = [_cells(session, name) for session, name in zip(sessions, ids, strict=True)]
    columns = {heading: STYLES.get(heading, "") for heading in rows[0]}
    if is_narrow():
        columns = {heading: style for heading, style in columns.items() if heading not in COUNTS}
    if not needs_host(sessions):
        del columns["HOST"]
    print_table(columns, [[row[heading] for heading in columns] for row in rows], cut_last=True)


def _cells(session: Session, short_id: str) -> dict[str, str | int]:
    tokens = session.tokens.total
    return {
        "ID": short_id,
        "ACTIVE": (brief_time if is_narrow() else local_time)(session.ended_at),
        "HOST": session.host,
        "AGENT": session.provider,
        "PROJECT": shortened(session.repo or "", 12 if is_narrow() else 24),
        "CALLS": session.calls,
        "FAILED": session.failures or "",
        "TOKENS": (Rough(tokens) if on_terminal() else tokens) or "",
        "COST": Figure(format_dollars(session.cost_usd, bool(session.unpriced_models))),
        "TITLE": "↳ " * session.subagent + session.title,
    }
