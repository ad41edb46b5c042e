"""What `sessions`, `search`, `show` and `usage` share: their filters, and catching up first."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from agentlogd.cli import options
from agentlogd.cli.output import progress_bar, warn
from agentlogd.core import paths
from agentlogd.core.config import Config, load_config
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.tasks import run_task
from agentlogd.history import Filter, History, open_history, update_index

F = TypeVar("F", bound=Callable[..., Any])

# A query would rather answer from what is indexed than wait for a long import.
PATIENCE_SECONDS = 3.0


def _parse_project(text: str) -> str:
    return str(paths.absolute(text)) if paths.is_path(text) else text


subagents_option = click.option("--subagents", is_flag=True, help="Include sub-agents.")
_QUERY_OPTIONS = (
    options.provider_option,
    click.option("--host", metavar="HOST", help="Only this machine of the archive."),
    click.option(
        "--project",
        type=options.Parsed("name|path", _parse_project),
        help="Only this project or repository: its name, or a path such as ./app.",
    ),
    options.since_option,
    options.until_option,
    click.option("--no-sync", is_flag=True, help="Answer from the index as it is."),
    options.json_option,
    options.config_option,
)


def query_options(function: F) -> F:
    """Adds `as_json`, and the arguments of `querying`."""
    for option in reversed(_QUERY_OPTIONS):
        function = option(function)
    return function


@contextmanager
def querying(no_sync: bool, **wanted: Any) -> Iterator[tuple[History, Filter]]:
    config = options.current_config()
    if not no_sync:
        catch_up(config)
    with open_history(config) as history:
        yield history, Filter(**wanted)


def catch_up(config: Config) -> None:
    export_first(config)
    try:
        with progress_bar("Indexing") as progress:
            result = run_task(
                "index",
                lambda: update_index(config, wait_seconds=PATIENCE_SECONDS, progress=progress),
            )
    except LockedError:
        warn("the index is being updated by another run, so some sessions may be missing.")
        return
    except (AgentlogdError, OSError) as error:  # On a full disk, say, the index can still be read.
        warn(f"the newest sessions may be missing: {explain(error)}")
        return
    if result.problem:
        warn(f"{result.problem}; run `agentlogd index` to see which.")


def export_first(config: Config) -> None:
    """The index takes calls from the log. If that cannot be written, the rest is still of use."""
    from agentlogd.export.exporter import ExportOptions
    from agentlogd.export.once import export_once

    gc.set_threshold(100_000)  # Reading makes millions of objects and next to no cycles.
    try:
        with progress_bar("Exporting") as progress:
            patient = ExportOptions(lock_wait_seconds=PATIENCE_SECONDS, progress=progress)
            export_once(load_config(options.config_path()), patient, output=config.output)
    except (AgentlogdError, OSError) as error:
        warn(f"the newest calls may be missing: {explain(error)}")
