"""`--fleet` on `usage` and `calls`: the same questions, answered by ClickHouse."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from agentlogd.cli import options
from agentlogd.cli.querying import F
from agentlogd.history import Filter

if TYPE_CHECKING:
    from agentlogd.fleet import Fleet

ONLY_FLEET = ("user", "remote", "label:NAME")


class Grouping(click.Choice[str]):
    def __init__(self, local: Iterable[str], only_fleet: Iterable[str] = ()) -> None:
        self._local, others = [*local], [*only_fleet, *ONLY_FLEET]
        self.in_words = f"{', '.join(self._local)}; with --fleet also {', '.join(others)}"
        super().__init__([*self._local, *others])

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        is_label = value.startswith("label:") and value != "label:"
        by: str = value if is_label else super().convert(value, param, ctx)
        if by not in self._local and not (ctx and ctx.params.get("fleet")):
            self.fail(f"{by} needs --fleet.", param, ctx)
        return by


def fleet_options(function: F) -> F:
    """Adds the arguments that `take_fleet` takes."""
    ask = "Ask ClickHouse about every machine that ships to it."
    for option in (
        options.destination_option,
        options.label_option,
        options.user_option,
        click.option("--fleet", is_flag=True, is_eager=True, help=ask),
    ):
        function = option(function)
    return function


def take_fleet(given: dict[str, Any]) -> "tuple[Fleet, Filter] | None":
    """None without `--fleet`. Either way its arguments are taken out of `given`."""
    user, labels, destination = (given.pop(name) for name in ("user", "labels", "destination"))
    if not given.pop("fleet"):
        if user or labels or destination:
            raise click.UsageError("--user, --label and --destination need --fleet.")
        return None
    from agentlogd import fleet

    server = fleet.Server(*fleet.chosen_destination(options.current_config(), destination))
    del given["no_sync"]
    return fleet.Fleet(server, user, labels), Filter(**given).resolved()
