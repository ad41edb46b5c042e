"""`agentlogd index`: bring the search index up to date by hand, back it up, or repair it."""

from pathlib import Path

import click

from agentlogd import archive, history
from agentlogd.cli import options
from agentlogd.cli.output import print_json, print_text, progress_bar, say, warn
from agentlogd.cli.querying import sync_first
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.damage import lost_index, note_index_is_repaired
from agentlogd.core.tasks import TaskResult, run_task
from agentlogd.core.units import format_count, format_size


@click.command()
@click.option("--backup", type=options.PATH, metavar="FILE", help="Copy the index to a new FILE.")
@click.option(
    "--repair",
    is_flag=True,
    help="Keep a damaged index aside, save all that can be read of it, and add what the archive"
    " has of this machine.",
)
@options.json_option
@options.config_option
@click.pass_context
def command(context: click.Context, backup: Path | None, repair: bool, as_json: bool) -> None:
    """Bring the search index up to date, back it up, or repair it.

    The daemon updates it by itself, and so do the commands that use it.
    """
    if backup and repair:
        raise click.UsageError("Give --backup or --repair, not both.")
    config = options.current_config()
    if backup:
        _back_up(backup, as_json)
        return
    sync_first(index=False)
    kept = _repair(config) if repair else None
    if repair or lost_index():
        for warning in archive.index_own_host(config).warnings:
            warn(warning)
    result = run_task("index", lambda: _index_every_host(config))
    if repair:
        note_index_is_repaired()
    warnings = [*result.warnings, *_reminders(config)]
    for warning in warnings:
        warn(warning)
    counts = {name: int(result.figures[name]) for name in ("sessions", "messages", "calls")}
    path = history.index_file()
    others = [host for host in history.indexed_hosts() if host != config.host]
    size = path.stat().st_size
    if as_json:
        facts = {"index": path, "bytes": size, "other_hosts": others, "warnings": warnings}
        print_json(counts | facts | ({"damaged_file": kept} if repair else {}))
    else:
        sessions, messages, calls = (format_count(n, name[:-1]) for name, n in counts.items())
        print_text(f"{sessions} of this machine, with {messages} and {calls}")
        if others:
            print_text(f"Other hosts: {', '.join(others)}")
        print_text(f"The index is {paths.abbreviated(path)} ({format_size(size)})")
    if result.problem:
        say(f"agentlogd: {result.problem}. {result.next_step}")
    context.exit(result.exit_code)


def _back_up(target: Path, as_json: bool) -> None:
    sync_first()
    history.back_up_index(target)
    size = target.stat().st_size
    if as_json:
        print_json({"backup": target, "bytes": size})
    else:
        print_text(f"Copied the index to {paths.abbreviated(target)} ({format_size(size)})")


def _repair(config: Config) -> Path | None:
    if kept := history.repair_index(config):
        say(f"The damaged index is kept as {paths.abbreviated(kept)}.")
        say("What could not be read of it is lost, unless an agent, the log or the archive has it.")
    elif not lost_index():
        say("The index is not damaged.")
    return kept


def _index_every_host(config: Config) -> TaskResult:
    with progress_bar("Indexing") as progress:
        result = history.update_index(config, progress=progress)
    result.warnings += archive.index_other_hosts(config).warnings
    return result


def _reminders(config: Config) -> list[str]:
    reminders = [str(lost)] if (lost := lost_index()) else []
    with history.open_history(config) as index:
        if index.mask:
            reminders.append(
                "what redact_patterns match in older sessions is hidden, but still stored."
                " `agentlogd --once --all` takes it out for good."
            )
    return reminders
