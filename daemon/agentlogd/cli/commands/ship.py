"""`agentlogd ship`: send what is new in the log to each destination."""

import click

from agentlogd import fleet
from agentlogd.cli import options
from agentlogd.cli.output import print_json, print_text, say, warn
from agentlogd.cli.querying import sync_first
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.tasks import TaskResult, run_task
from agentlogd.core.units import format_count


@click.command()
@click.option("--dry-run", is_flag=True, help="Print what would leave, as JSON lines, and stop.")
@click.option("--again", is_flag=True, help="Send the whole log once more.")
@click.option("--no-sync", is_flag=True, help="Send the log as it is, without exporting first.")
@options.json_option
@options.config_option
@options.output_option
def command(dry_run: bool, again: bool, no_sync: bool, as_json: bool) -> None:
    """Send what is new in the log to each destination. The daemon does this by itself."""
    config = options.current_config()
    require_destination(config)
    # Another log may be one repository's, and must not be given every session.
    if not (dry_run or no_sync or options.output_override()):
        sync_first(index=False)
    show = print_text if dry_run else None
    results = ship_as_task(config, fleet.ShipOptions(again=again, show=show))
    if as_json and not dry_run:
        print_json({"destinations": results})
    else:
        (say if dry_run else print_text)(summary(results, dry_run))
    raise_any_failure(results)


def require_destination(config: Config) -> None:
    if not config.destinations():
        problem = "the config has no destination, so nothing was sent"
        raise UsageError(problem, "Add a [ship.NAME] table: see docs/guides/fleet.md.")


def ship_as_task(config: Config, wanted: fleet.ShipOptions) -> dict[str, fleet.Shipped]:
    if wanted.show:
        return fleet.ship(config, wanted)
    results: dict[str, fleet.Shipped] = {}

    def work() -> TaskResult:
        results.update(fleet.ship(config, wanted))
        return fleet.task_result(results)

    for warning in run_task("ship", work).warnings:
        warn(warning)
    return results


def ship_for_the_last_time(config: Config) -> dict[str, fleet.Shipped]:
    return ship_as_task(config, fleet.ShipOptions(is_last_run=True))


def summary(results: dict[str, fleet.Shipped], dry_run: bool = False) -> str:
    lines = []
    for name, result in results.items():
        asides = {
            "blanked": result.blanked,
            "left out": result.left_out,
            "refused": result.refused,
            "still to send": result.backlog_records,
        }
        calls = format_count(result.calls, "call")
        sent = f"{calls} and {format_count(result.usage_rows, 'usage row')}"
        line = f"{name}: {'would send' if dry_run else 'sent'} {sent} to {result.address or 'it'}"
        lines.append(line + "".join(f"; {n:,} {what}" for what, n in asides.items() if n))
    return "\n".join(lines)


def raise_any_failure(results: dict[str, fleet.Shipped]) -> None:
    if (result := fleet.task_result(results)).failed:
        raise AgentlogdError(result.problem, result.next_step)
