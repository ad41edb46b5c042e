"""Options and argument types that several commands share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from agentlogd.core import paths
from agentlogd.core.config import Config, Overrides
from agentlogd.core.units import parse_duration, parse_since, parse_until
from agentlogd_exporters import PROVIDERS


class Parsed(click.ParamType[Any]):
    """An argument that a function parses, raising ValueError with the message to show."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


MOMENT = Parsed("when", parse_since)
DURATION = Parsed("duration", parse_duration)
PATH = Parsed("path", paths.absolute)


def _remember(context: click.Context, option: click.Parameter, value: Path | None) -> None:
    if value is not None:
        context.meta[f"agentlogd.{option.name}"] = value


# These two are taken before or after the subcommand, and read back by `current_config`.
_remembered = partial(click.option, type=PATH, callback=_remember, expose_value=False)
config_option = _remembered(
    "--config", metavar="FILE", help="Config file, in place of ~/.config/agentlogd/config.toml."
)
output_option = _remembered(
    "--output", metavar="DIR", help="Folder of the log, in place of the configured one."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
provider_option = click.option(
    "--provider",
    "providers",
    multiple=True,
    type=click.Choice(PROVIDERS),
    metavar="AGENT",
    help=f"Only this agent: {', '.join(PROVIDERS)}. May be repeated.",
)
# Both give a `ts`. A period runs from `since` up to, but not including, `until`.
since_option = click.option(
    "--since",
    type=MOMENT,
    help="From a local date or time, this long ago (7d), or today, yesterday, week, month.",
)
until_option = click.option(
    "--until", type=Parsed("when", parse_until), help="Up to this time, or to the end of this date."
)


def _parse_label(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


destination_option = click.option(
    "--destination", metavar="NAME", help="Which ClickHouse of the config, if not the first."
)
user_option = click.option("--user", metavar="USER", help="Only this user of the fleet.")
label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    type=Parsed("name=value", _parse_label),
    help="Only what the fleet has with this label. May be repeated.",
)


def config_path() -> Path | None:
    """The file named by `--config`, if any."""
    return click.get_current_context().meta.get("agentlogd.config")


def output_override() -> Path | None:
    return click.get_current_context().meta.get("agentlogd.output")


def current_config() -> Config:
    """The config, with `--output` applied."""
    return given_overrides().load()


def given_overrides() -> Overrides:
    return Overrides(config_path(), output_override())


def overrides_in_force() -> Overrides:
    """Those of this run, or if it has none, those with which the service was installed."""
    from agentlogd.service import service_state

    given = given_overrides()
    if not given.words and (service := service_state()):
        return service.overrides
    return given
