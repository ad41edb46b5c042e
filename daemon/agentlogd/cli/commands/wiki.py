"""`agentlogd wiki`: Markdown pages on the archive's sessions."""

from functools import partial
from typing import TYPE_CHECKING

import click
import msgspec

from agentlogd.cli import options
from agentlogd.cli.output import print_json, print_text, progress_bar, warn
from agentlogd.core import paths
from agentlogd.core.config import parse_host
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.tasks import TaskResult, run_task
from agentlogd.core.units import format_count

if TYPE_CHECKING:
    from agentlogd.wiki import Ingestion


@click.group()
def command() -> None:
    """Keep a wiki of the archive's sessions."""


@command.command()
@click.option("--host", type=options.Parsed("alias", parse_host), help="Only this host's sessions.")
@click.option(
    "--summaries",
    type=click.IntRange(min=0),
    metavar="N",
    help="Give the summarizer at most N sessions, in place of summarizer.daily_limit.",
)
@options.json_option
@options.config_option
def ingest(host: str | None, summaries: int | None, as_json: bool) -> None:
    """Write the pages of new and changed sessions, commit them and push.

    Exits 1, after doing so, if an expected host is missing or silent.
    """
    from agentlogd import wiki

    config = options.current_config()

    def work() -> TaskResult:
        # With no delay, since a summarizer may take minutes over its first step.
        bar = partial(progress_bar, delay=0)
        done = wiki.ingest(config, wiki.IngestOptions(host, summaries=summaries, progress_bar=bar))
        for warning in done.result.warnings:
            warn(warning)
        _print(done, as_json)
        return done.result

    result = run_task("wiki", work)
    if result.exit_code:
        raise AgentlogdError(result.problem, result.next_step, result.exit_code)


def _print(done: "Ingestion", as_json: bool) -> None:
    if as_json:
        counts = msgspec.structs.asdict(done)
        result = counts.pop("result")
        print_json(counts | result.figures | {"warnings": result.warnings})
        return
    counts = {name: getattr(done, name) for name in ("added", "updated", "removed", "summarised")}
    changes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    print_text(f"Sessions: {changes}." if changes else "No session is new.")
    print_text(
        f"The wiki has {format_count(done.in_wiki, 'session')}: {paths.abbreviated(done.index)}"
    )
    if done.without_summary:
        print_text(f"Still without a summary: {done.without_summary:,}.")
