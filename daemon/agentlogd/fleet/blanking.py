"""What `forget` does at the destinations."""

from collections.abc import Iterable
from pathlib import Path

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.fleet.clickhouse.rows import blank_rows
from agentlogd.fleet.log_facts import log_facts
from agentlogd.fleet.shipping import PATIENCE_SECONDS, ShipOptions, is_shippable, ship
from agentlogd.fleet.state import BLANKS, Blanks, ShipFolder
from agentlogd.log.folder import REPOSITORY_LOGS
from agentlogd.log.record import Record, UsageRecord


def _names_of_clickhouse(config: Config) -> list[str]:
    return [name for name, settings in config.ship.items() if settings.kind == "clickhouse"]


def queue_blanks(config: Config, records: Iterable[Record]) -> set[str]:
    """Call before the records leave the log: nothing tells their keys afterwards.

    Returns the running totals among them.
    """
    folder = ShipFolder(config.output)
    if not (config.ship or folder.facts_file.exists()):
        return set()
    going = [*filter(is_shippable, records)]
    rows = {kind: [*map(bytes.decode, lines)] for kind, lines in blank_rows(going).items()}
    for name in _names_of_clickhouse(config) if going else ():
        BLANKS.save(folder.new_blanks_file(name), Blanks(rows))
    return {each.series for each in going if isinstance(each, UsageRecord) and each.series}


def clean_destinations(
    config: Config, series: set[str], *, was_redacted: bool
) -> dict[Path, AgentlogdError]:
    """Send the blank rows, and the records that a secret was taken out of. Returns what failed."""
    folder = ShipFolder(config.output)
    if folder.facts_file.exists():
        with folder.lock(PATIENCE_SECONDS), log_facts(folder.facts_file, config.output) as facts:
            facts.forget(series)
    names = [name for name in _names_of_clickhouse(config) if config.ship[name].enabled]
    # `--output` may name a repository's log, which is not to be shipped for the first time here.
    is_followed = folder.names() or not config.output.match(REPOSITORY_LOGS)
    options = ShipOptions(names, only_blanks=not (was_redacted and is_followed))
    return {
        folder.progress_file(name): AgentlogdError(
            f"the destination {name} is not clean yet: {result.problem}", result.next_step
        )
        for name, result in (ship(config, options) if names else {}).items()
        if result.problem
    }


def what_stays(config: Config) -> list[tuple[str, list[str], list[str]]]:
    """What `forget` cannot clean: its description, the destinations, and what to do."""
    of_clickhouse = _names_of_clickhouse(config)
    cleaned = [name for name in of_clickhouse if config.ship[name].enabled]
    others = sorted({*config.ship, *ShipFolder(config.output).names()} - {*cleaned})
    found = []
    if cleaned:
        what = "in ClickHouse, the rows that this machine's log no longer has, or never had."
        steps = [
            "The others are replaced at once, but stay on its disks until it next merges them.",
            "docs/reference/clickhouse.md#forgetting has the statements for both.",
        ]
        found.append((what, cleaned, steps))
    if others:
        what = "destinations that are OTLP, switched off, or no longer in the config."
        found.append((what, others, ["Delete the records there, by their session's id."]))
    return found
