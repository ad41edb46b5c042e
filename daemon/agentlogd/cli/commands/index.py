"""`agentlogd index`: bring the search index up to date by hand."""

import click

from agentlogd import archive
from agentlogd.cli import options
from agentlogd.cli.output import print_json, print_text, progress_bar, say, warn
from agentlogd.cli.querying import sync_first
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.tasks import TaskResult, run_task
from agentlogd.core.units import format_count, format_size
from agentlogd.history import index_file, indexed_hosts, update_index


@click.command()
@options.json_option
@options.config_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Bring the search index up to date.

    The daemon does this by itself, and so do the commands that use the index.
    """
    config = options.current_config()
    sync_first(index=False)
    result = run_task("index", lambda: _index_every_host(config))
    for warning in result.warnings:
        warn(warning)
    counts = {name: int(result.figures[name]) for name in ("sessions", "messages", "calls")}
    path, others = index_file(), indexed_hosts()
    size = path.stat().st_size
    if as_json:
        facts = {"index": path, "bytes": size, "other_hosts": others, "warnings": result.warnings}
        print_json(counts | facts)
    else:
        sessions, messages, calls = (format_count(n, name[:-1]) for name, n in counts.items())
        print_text(f"{sessions} of this machine, with {messages} and {calls}")
        if others:
            print_text(f"Other hosts: {', '.join(others)}")
        print_text(f"The index is {paths.abbreviated(path)} ({format_size(size)})")
    if result.problem:
        say(f"agentlogd: {result.problem}. {result.next_step}")
    context.exit(result.exit_code)


def _index_every_host(config: Config) -> TaskResult:
    with progress_bar("Indexing") as progress:
        result = update_index(config, progress=progress)
    result.warnings += archive.index_other_hosts(config).warnings
    return result
