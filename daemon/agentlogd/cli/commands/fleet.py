"""`agentlogd fleet`: the tables in ClickHouse, and the hosts that ship to them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from agentlogd import fleet
from agentlogd.cli import options
from agentlogd.cli.output import format_table, print_json, print_text, say
from agentlogd.core.config import DestinationConfig, parse_sql_name
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.text import one_line
from agentlogd.core.units import format_duration, format_size

MAX_NAMED_HOSTS = 5


@click.group()
def command() -> None:
    """Set up ClickHouse for shipping, and see which hosts report to it."""


def _server_options(function: Callable[..., Any]) -> Callable[..., Any]:
    headers = "Other credentials than the destination's."
    for option in (
        click.option("--headers-file", type=options.PATH, metavar="FILE", help=headers),
        options.destination_option,
        options.config_option,
    ):
        function = option(function)
    return function


def _server(destination: str | None, headers_file: Path | None) -> fleet.Server:
    name, settings = fleet.chosen_destination(options.current_config(), destination)
    return fleet.Server(name, replace(settings, headers_file=headers_file or settings.headers_file))


@command.command()
@click.option(
    "--cluster", type=options.Parsed("name", parse_sql_name), help="Shard across this cluster."
)
@click.option("--replicated", is_flag=True, help="For a cluster whose shards have replicas.")
@click.option("--print", "only_print", is_flag=True, help="Print the SQL, and run nothing.")
@_server_options
def init(
    cluster: str | None,
    replicated: bool,
    only_print: bool,
    destination: str | None,
    headers_file: Path | None,
) -> None:
    """Create or upgrade the database, its tables and its views."""
    if replicated and not cluster:
        raise click.UsageError("--replicated needs --cluster.")
    if only_print:
        config, settings = options.current_config(), DestinationConfig("clickhouse")
        if destination or any(each.kind == "clickhouse" for each in config.ship.values()):
            _, settings = fleet.chosen_destination(config, destination)
        every = fleet.statements(settings.database, cluster, replicated)
        print_text("\n\n".join(f"{statement};" for statement in every))
        return
    (server := _server(destination, headers_file)).create_tables(cluster, replicated)
    print_text(f"The views calls, usage and hosts are ready at {server.address}.")


@command.command()
@click.option("--all", "everyone", is_flag=True, help="Also past CI jobs and retired hosts.")
@click.option("--retire", multiple=True, metavar="HOST", help="Stop expecting this host.")
@options.label_option
@options.user_option
@options.json_option
@_server_options
def hosts(
    everyone: bool,
    retire: tuple[str, ...],
    labels: tuple[tuple[str, str], ...],
    user: str | None,
    as_json: bool,
    destination: str | None,
    headers_file: Path | None,
) -> None:
    """List the hosts, those in trouble first. Exits 1 if an expected one is silent."""
    whole = fleet.Fleet(_server(destination, headers_file), user, labels)
    for name in retire:
        whole.retire(name)
    found = whole.hosts(everyone=everyone)
    if as_json:
        print_json(found)
    elif found:
        header = ("HOST", "USER", "STATE", "HEARTBEAT", "VERSION", "BACKLOG", "PROBLEMS", "LABELS")
        print_text(format_table(header, [*map(_cells, found)]))
    else:
        say("No host has reported.")
    if (silent := [one_line(host.host) for host in found if host.state == "silent"]) and not retire:
        who = ", ".join(silent) if len(silent) <= MAX_NAMED_HOSTS else f"{len(silent):,} hosts"
        raise AgentlogdError(
            f"no recent heartbeat from {who}",
            "Run `agentlogd status` there, or add --retire HOST.",
        )


def _cells(host: fleet.FleetHost) -> list[str]:
    problems = (f"{kind.replace('_', ' ')}: {n}" for kind, n in host.problems.items() if n)
    cells = [
        *(host.host, host.user, host.state, f"{format_duration(host.age_seconds)} ago"),
        host.version,
        format_size(host.backlog_bytes) if host.backlog_files else "none",
        ", ".join(problems),
        " ".join(f"{name}={value}" for name, value in host.labels.items()),
    ]
    return [*map(one_line, cells)]
