"""`agentlogd usage`: add up tokens."""

from typing import Any

import click
from msgspec.structs import astuple

from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import query_options, querying
from agentlogd.cli.styled import print_table
from agentlogd.history import GROUPINGS, UsageTable, sum_usage

COLUMNS = {"INPUT": "", "CACHE READ": "", "CACHE WRITE": "", "OUTPUT": "", "REASONING": "dim"}


@click.command()
@click.option("--by", type=click.Choice(list(GROUPINGS)), default="day", show_default=True)
@query_options
def command(by: str, as_json: bool, **given: Any) -> None:
    """Add up the tokens that were spent.

    For every agent, input leaves out what was cached, and output includes reasoning.
    """
    with querying(**given) as (history, wanted):
        table = UsageTable(by, sum_usage(history, by, wanted))
        names = [row.key or "(unknown)" for row in table.rows]
        if by == "session" and not as_json:
            names = [*map(history.short_id, names)]
    if as_json:
        print_json(table.as_json())
    elif table.rows:
        named = zip(names, (row.tokens for row in table.rows), strict=True)
        print_table(
            {by.upper(): "cyan"} | COLUMNS,
            [[name, *astuple(tokens)] for name, tokens in [*named, ("total", table.totals)]],
            ends_in_total=True,
        )
    else:
        say("No token usage found.")
