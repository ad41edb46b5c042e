"""`agentlogd doctor`: say what is wrong with the agents' state, and what to do."""

from pathlib import Path

import click
import msgspec

from agentlogd.cli import options
from agentlogd.cli.output import print_json, print_text
from agentlogd.core.config import Config
from agentlogd.core.errors import EXIT_FAILED, UsageError
from agentlogd.core.paths import absolute
from agentlogd.doctor import report
from agentlogd.doctor.examination import STORES, examine
from agentlogd.doctor.scope import Scope


@click.command("doctor")
@click.argument(
    "paths", nargs=-1, metavar="[PATH]...", type=click.Path(exists=True, file_okay=False)
)
@click.option(
    "--store",
    "stores",
    multiple=True,
    type=click.Choice(list(STORES)),
    help="Only this store. May be repeated.",
)
@options.config_option
@options.output_option
@options.json_option
def command(paths: tuple[str, ...], stores: tuple[str, ...], as_json: bool) -> None:
    """Audit the agents' live state, changing nothing.

    Stores are looked for in their default places and under each PATH: a Gormes home, a leashd
    checkout or a project. Exits 1 if there is a warning or worse.
    """
    examination = examine(_scope([*map(absolute, paths)]), stores)
    if as_json:
        print_json(report.as_json(examination))
    else:
        print_text(report.as_text(examination))
    click.get_current_context().exit(EXIT_FAILED if examination.problems else 0)


def _scope(paths: list[Path]) -> Scope:
    """A bad config must not stand between the operator and the audit."""
    try:
        config, error = options.current_config(), None
    except UsageError as refusal:
        config, error = Config(), refusal
        config = msgspec.structs.replace(config, output=options.output_override() or config.output)
    return Scope(config, (*paths, *config.doctor.paths), error, options.config_path())
