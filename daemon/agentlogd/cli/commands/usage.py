"""`agentlogd usage`: add up tokens, and what they cost."""

from typing import Any

import click
from msgspec.structs import astuple

from agentlogd.cli.fleet_options import Grouping, fleet_options, take_fleet
from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import query_options, querying, say_what_costs_mean
from agentlogd.cli.styled import is_narrow, print_table, shortened
from agentlogd.core.tables import Figure, Rough
from agentlogd.core.units import format_dollars
from agentlogd.history import GROUPINGS, UsageRow, UsageTable, usage_table

KINDS = ("INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "REASONING")
STYLES = {"NAME": "cyan", "REASONING": "dim", "COST": "green"}
NARROW_NAME_CELLS = 26
BY = Grouping(GROUPINGS)
# A title, and the folder of a record that names none, come from the transcript.
NEED_TEXT = ("session", "project", "repo")


@click.command()
@click.option(
    "--by",
    type=BY,
    default="day",
    show_default=True,
    metavar="KEY",
    help=f"Add up by {BY.in_words}.",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only the N dearest rows, or the N latest periods. The total is of all.",
)
@fleet_options
@query_options
def command(by: str, limit: int | None, as_json: bool, **given: Any) -> None:
    """Add up the tokens that were spent, and their cost at list prices.

    For every agent, input leaves out what was cached, and output includes reasoning.
    """
    if asked := take_fleet(given):
        fleet, wanted = asked
        table = fleet.usage_table(by, wanted, limit)
        names = [row.key or "(unknown)" for row in table.rows]
    else:
        with querying(need="text" if by in NEED_TEXT else "tokens", **given) as (history, wanted):
            table = usage_table(history, by, wanted, limit)
            names = [row.key or "(unknown)" for row in table.rows]
            if by == "session" and not as_json:
                names = [*map(history.short_id, names)]
    if as_json:
        print_json(table.as_json())
    elif table.rows:
        _print_usage(table, names)
        say_what_costs_mean(table.unpriced_models)
    else:
        say("No token usage found.")


def _print_usage(table: UsageTable, names: list[str]) -> None:
    by_session, narrow = table.by == "session", is_narrow()
    headings = ["NAME", *KINDS, "COST"]
    if narrow:
        headings = ["NAME", *(["TOKENS"] if by_session else KINDS[:-1]), "COST"]
        names = names if by_session else [shortened(name, NARROW_NAME_CELLS) for name in names]
    headings += ["TITLE"] * by_session
    total = UsageRow(None, table.totals, table.cost_usd, table.unpriced_models)
    rows = []
    for name, row in [*zip(names, table.rows, strict=True), ("total", total)]:
        counts = dict(zip(KINDS, astuple(row.tokens), strict=True)) | {"TOKENS": row.tokens.total}
        cells: dict[str, str | int] = {
            "NAME": name,
            **{heading: Rough(count) if narrow else count for heading, count in counts.items()},
            "COST": Figure(format_dollars(row.cost_usd, bool(row.unpriced_models))),
            "TITLE": row.title or "",
        }
        rows.append([cells[heading] for heading in headings])
    columns = {table.by.upper() if h == "NAME" else h: STYLES.get(h, "") for h in headings}
    print_table(columns, rows, cut_last=by_session, ends_in_total=True)
