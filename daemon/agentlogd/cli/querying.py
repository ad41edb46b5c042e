"""What the commands that ask the history share: their filters, and catching up first."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from agentlogd.cli import options
from agentlogd.cli.output import progress_bar, say, warn
from agentlogd.core.config import load_config
from agentlogd.core.damage import lost_index
from agentlogd.core.text import one_line
from agentlogd.history import LAST, Filter, History, Need, Session, catch_up, open_history

F = TypeVar("F", bound=Callable[..., Any])

# A query would rather answer from what is indexed than wait for a long import.
PATIENCE_SECONDS = 3.0
COST_NOTE = "Costs are list prices, and not what a subscription bills."


subagents_option = click.option("--subagents", is_flag=True, help="Include sub-agents.")
_FILTER_OPTIONS = (
    options.provider_option,
    click.option("--host", metavar="HOST", help="Only this machine of the archive."),
    click.option(
        "--project",
        metavar="NAME|PATH",
        help="Only this project or repository: its name, or a path such as ./app.",
    ),
    options.since_option,
    options.until_option,
    options.json_option,
    options.config_option,
)


def filter_options(function: F) -> F:
    """Adds `as_json`, and the arguments of a `Filter`."""
    for option in reversed(_FILTER_OPTIONS):
        function = option(function)
    return function


def query_options(function: F) -> F:
    """Adds `as_json`, and the arguments of `querying`."""
    no_sync = click.option("--no-sync", is_flag=True, help="Answer from the index as it is.")
    return filter_options(no_sync(function))


@contextmanager
def querying(
    no_sync: bool, *, need: Need = "text", **wanted: Any
) -> Iterator[tuple[History, Filter]]:
    need = "text" if wanted.get("project") else need  # A transcript may name more folders.
    if not no_sync:
        sync_first(need=need)
    elif lost := lost_index():
        warn(str(lost))
    with open_history(options.current_config()) as history:
        if history.lacks_text and (no_sync or need == "text"):
            warn("text, and perhaps more, is still to be indexed; run `agentlogd index`.")
        yield history, Filter(**wanted).resolved()


def named_session(word: str, no_sync: bool = False, **wanted: Any) -> str:
    """For a command that finds a session by itself: the id that `last` stands for."""
    if word != LAST:
        return word
    with querying(no_sync, **wanted) as (history, chosen):
        return history.find(word, chosen).session_id


def sync_first(*, index: bool = True, need: Need = "text") -> None:
    gc.set_threshold(100_000)  # Reading makes millions of objects and next to no cycles.
    for warning in catch_up(
        load_config(options.config_path()),
        output=options.output_override(),
        index=index,
        need=need,
        wait_seconds=PATIENCE_SECONDS,
        progress_bar=progress_bar,
    ):
        warn(warning)


def needs_host(sessions: list[Session]) -> bool:
    """Whether a list must name the hosts. It need not if all are this machine's."""
    return any(session.elsewhere or session.host != sessions[0].host for session in sessions)


def say_what_costs_mean(unpriced_models: Sequence[str]) -> None:
    say(COST_NOTE)
    if unpriced_models:
        say(f"No price for: {one_line(', '.join(unpriced_models))}")
        say('The cost leaves that out. Set one in the config, under [prices."MODEL"].')
