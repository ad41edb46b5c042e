"""Why a provider is absent from the report, or thin."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from agentlogd.audit.counting import Count
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.units import format_count, parse_time
from agentlogd.export.extraction import Extractor
from agentlogd.health.stats import AgentStats, read_stats
from agentlogd.log.record import CallRecord
from agentlogd.privacy.verdict import Selection
from agentlogd.sources.listing import list_sources
from agentlogd.sources.slices import Failure, read_source
from agentlogd_exporters import load_agent
from agentlogd_exporters.discovery import Source

# How much of an agent's newest files is read to see if they hold calls that the log lacks.
MAX_PROBED_BYTES = 64 << 20
# Old lines give their time to the second.
CLOCK_SLACK_SECONDS = 1

Reason = Literal[
    "not_installed", "disabled", "no_sessions", "unreadable", "behind", "not_in_period"
]


class Gap(NamedTuple):
    reason: Reason
    text: str


def find_gaps(
    config: Config, provider: str, count: Count, log: Path, selection: Selection
) -> list[Gap]:
    """`log` is the folder that this machine exports to for the repository."""
    gaps = [
        Gap("unreadable", f"The log {paths.abbreviated(path)} cannot be read: {reason}.")
        for path, reason in count.damage.unreadable.items()
    ]
    if count.last_time and not count.current.records:
        gaps.append(Gap("not_in_period", "None of its calls falls in this period."))
    gaps += _gaps_at_source(config, provider, count, log, selection)
    if not gaps and not count.current.records:
        gaps.append(Gap("no_sessions", "It is installed, but has no sessions in this repository."))
    return gaps


def _gaps_at_source(
    config: Config, provider: str, count: Count, log: Path, selection: Selection
) -> list[Gap]:
    agent = load_agent(provider)
    roots = config.roots(agent)
    if not config.provider(provider).enabled:
        return [Gap("disabled", "It is disabled in the config, so nothing new is exported.")]
    if not any(map(os.path.exists, roots)):
        where = ", ".join(map(paths.abbreviated, roots))
        return [Gap("not_installed", f"{agent.title} is not installed here: there is no {where}.")]
    facts = read_stats(log).get(provider, AgentStats())
    listing = list_sources(agent, roots)
    unreadable = facts.unreadable | listing.unreadable
    exported_at = facts.last_success or count.last_time
    changed = [source for source in listing.sources if source.modified_at > exported_at]
    extractor = Extractor(provider, "", selection)
    gaps = []
    if facts.backlog_files or _has_later_call(extractor, changed, count.last_time, unreadable):
        advice = "Run `agentlogd --once --repo .` in the repository."
        gaps.append(Gap("behind", f"The log is behind {agent.title}'s own files. {advice}"))
    if unreadable:
        path, reason = min(unreadable.items())
        sources = format_count(len(unreadable), "source")
        example = f"{paths.abbreviated(path)}: {reason}"
        gaps.append(Gap("unreadable", f"{sources} cannot be read, such as {example}."))
    return gaps


def _has_later_call(
    extractor: Extractor, sources: list[Source], last_time: float, unreadable: dict[str, str]
) -> bool:
    """Whether a call of this repository is newer than the log. Adds to `unreadable` on the way."""
    budget = MAX_PROBED_BYTES
    for source in sorted(sources, key=lambda source: (-source.modified_at, source.path)):
        unread = source.size
        for result in read_source(extractor, source):
            if isinstance(result, Failure):
                unreadable |= {} if result.passing else {source.path: result.reason}
                break
            for record in result.found.all_entries():
                has_ended = isinstance(record, CallRecord) and record.tool_status != "pending"
                if has_ended and parse_time(record.ts) > last_time + CLOCK_SLACK_SECONDS:
                    return True
            budget -= max(unread - result.remaining_bytes, 1)
            unread = result.remaining_bytes
            if budget <= 0:
                return False
    return False
