"""`agentlogd doctor`: say what is wrong with the agents' state, and what to do."""

from pathlib import Path

import click

from agentlogd.cli import options
from agentlogd.cli.options import overrides_in_force
from agentlogd.cli.output import format_table, print_json, print_text, warn
from agentlogd.core.config import Config
from agentlogd.core.errors import EXIT_FAILED, UsageError
from agentlogd.core.paths import abbreviated, absolute
from agentlogd.doctor import examination as report
from agentlogd.doctor.examination import STORES, examine
from agentlogd.doctor.scope import Scope
from agentlogd.doctor.stores.leashd.timeline import timeline


@click.command("doctor")
@click.argument(
    "paths", nargs=-1, metavar="[PATH]...", type=click.Path(exists=True, file_okay=False)
)
@click.option(
    "--store",
    "stores",
    multiple=True,
    type=click.Choice(list(STORES)),
    metavar="STORE",
    help=f"Only this store: {', '.join(STORES)}. May be repeated.",
)
@click.option("--session", metavar="ID", help="Show the timeline of one leashd session instead.")
@click.option(
    "--since",
    type=options.MOMENT,
    help="Leave out events, such as denied calls, before this local date or time, or age (7d).",
)
@options.config_option
@options.output_option
@options.json_option
def command(
    paths: tuple[str, ...],
    stores: tuple[str, ...],
    session: str | None,
    since: str | None,
    as_json: bool,
) -> None:
    """Check the health of the agents' stores, changing nothing.

    Stores are looked for in their default places and under each PATH: a Gormes home, a leashd
    checkout or a project. Exits 1 if there is a warning or worse.
    """
    scope = _scope([*map(absolute, paths)], since)
    if session is not None:
        if set(stores) - {"leashd"}:
            raise click.UsageError("--session works only for --store leashd.")
        _show_timeline(scope, session, as_json)
        return
    examination = examine(scope, stores)
    if as_json:
        print_json(report.as_json(examination))
    else:
        print_text(report.as_text(examination))
    click.get_current_context().exit(EXIT_FAILED if examination.problems else 0)


def _scope(paths: list[Path], since: str | None) -> Scope:
    """A bad config must not stand between the operator and the audit."""
    overrides = overrides_in_force()
    try:
        config, error = overrides.load(), None
    except UsageError as refusal:
        config, error = overrides.apply(Config()), refusal
    return Scope(
        config,
        (*paths, *config.doctor.paths),
        error,
        overrides.config_file,
        overrides.output,
        since,
    )


def _show_timeline(scope: Scope, session: str, as_json: bool) -> None:
    found, unread = timeline(scope, session)
    for finding in unread:
        warn(f"{abbreviated(finding.path)}: {finding.message}")
    if as_json:
        print_json(found)
        return
    where = f" in {abbreviated(found.directory)}" if found.directory else ""
    print_text(f"leashd session {found.session}{where}, ${found.cost_usd:.4f}\n")
    rows = [(step.ts, step.source, step.event, step.detail) for step in found.steps]
    print_text(format_table(("TIME", "FROM", "EVENT", "DETAIL"), rows))
