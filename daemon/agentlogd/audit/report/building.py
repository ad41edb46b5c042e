"""One whole audit: from the logs to the report, with why a provider is absent or thin."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agentlogd import archive
from agentlogd.audit.calls.counting import Period, ProviderCounts, count_providers
from agentlogd.audit.calls.logs import Damage, Log, Reader
from agentlogd.audit.report.figures import (
    TOP_PATHS,
    Json,
    change,
    failure_causes,
    migration_debt,
    provider_figures,
    stale_paths,
)
from agentlogd.audit.report.unmapped import unmapped_paths
from agentlogd.audit.repository.paths import Repository
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.host_identity import host_name
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.core.units import format_count, format_time, parse_time
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.extraction import Extractor
from agentlogd.export.once import export_once
from agentlogd.health.stats import AgentStats, read_stats
from agentlogd.log.files import day_files
from agentlogd.log.folder import REPOSITORY_LOGS
from agentlogd.log.old_lines import OLD_PROVIDERS
from agentlogd.log.record import CallRecord
from agentlogd.privacy.verdict import Selection, load_privacy
from agentlogd.sources.listing import list_sources
from agentlogd.sources.slices import Failure, read_source
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.discovery import Source

FORMAT_VERSION = 1
MAX_TEXT_CHARACTERS = 4096
# Their values are the audit's own words, which a user's pattern must not garble.
OWN_KEYS = ("generated_at", "period", "activity", "provider", "coverage", "history", "source")

# How much of an agent's newest files is read to see if they hold calls that the log lacks.
MAX_PROBED_BYTES = 64 << 20
# Old lines give their time to the second.
CLOCK_SLACK_SECONDS = 1


Reason = Literal[
    "not_installed", "disabled", "no_sessions", "unreadable", "behind", "not_in_period"
]


@dataclass
class Audit:
    report: Json = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Whether every log could be read.
    is_complete: bool = True


def run_audit(
    config: Config,
    repository: Repository,
    folder: Path | None = None,
    period: Period | None = None,
    progress: Progress = ignore_progress,
) -> Audit:
    """Audit the logs in `folder`, else the repository's own, else the main log."""
    audit, period = Audit(), period or Period()
    logs = _choose_logs(config, repository, folder, progress, audit)
    privacy = load_privacy(config)
    reader = Reader(repository, logs, privacy, host_name(config))
    selection = Selection(privacy, str(repository.root))
    providers: dict[str, Json] = {}
    missing: dict[str, Counter[str]] = {}
    names = list(dict.fromkeys((*OLD_PROVIDERS, *PROVIDERS)))
    counted = count_providers(reader, names, period, progress)
    for name, count in counted.items():
        _warn_of_damage(count.damage, audit)
        is_listed = name in OLD_PROVIDERS or count.last_time or count.current.records
        if not (is_listed or (count.has_files and not logs[0].is_shared)):
            continue
        gaps = find_gaps(config, name, count, logs[0].folder, selection)
        figures, missing[name] = provider_figures(count.current, repository)
        providers[name] = {
            **_about_logs(count, logs[0].folder / name),
            "coverage": [gap.reason for gap in gaps],
            "limitations": [gap.text for gap in gaps],
            **figures,
        }
        if period.since:
            before, _ = provider_figures(count.previous, repository)
            providers[name]["change_from_previous_period"] = change(figures, before)
    report = {
        "v": FORMAT_VERSION,
        "generated_at": format_time(time.time()),
        "repo_root": str(repository.root),
        "logs_root": str(logs[0].folder),
        "archived_hosts": [log.remote_host for log in logs if log.remote_host],
        "period": vars(period),
        "executive_summary": {
            "stale_paths": stale_paths(providers, missing, repository.rules),
            "failure_causes": failure_causes({name: counted[name].current for name in providers}),
            "migration_debt": migration_debt(providers),
        },
        "unmapped_missing_paths": unmapped_paths(repository, missing, audit.warnings),
        "providers": providers,
    }
    audit.report = _redacted(report, privacy.redact)
    return audit


def _choose_logs(
    config: Config, repository: Repository, folder: Path | None, progress: Progress, audit: Audit
) -> list[Log]:
    if folder:
        return [Log(folder, is_shared=folder.resolve() == config.output.resolve())]
    own = repository.root / REPOSITORY_LOGS
    if any(day_files(own, provider, "session") for provider in PROVIDERS):
        return [Log(own)]
    try:
        export_once(config, ExportOptions(progress=progress))
    except AgentlogdError as error:
        audit.warnings.append(f"The main log could not be brought up to date: {error}")
        audit.is_complete = False
    archived = sorted(archive.archived_logs(config).items())
    return [Log(config.output, True), *(Log(path, True, host) for host, path in archived)]


def _about_logs(count: ProviderCounts, folder: Path) -> Json:
    source = "empty_log_directory" if folder.is_dir() else "missing_log_directory"
    bad_lines = count.damage.bad_lines.most_common(TOP_PATHS)
    return {
        "source": "raw_logs" if count.has_files else source,
        "correction_sessions": len(list(folder.glob("corrections/session_*.jsonl"))),
        "bad_lines": count.damage.bad_lines.total(),
        "top_files_with_bad_lines": [{"path": path.name, "count": n} for path, n in bad_lines],
    }


def _warn_of_damage(damage: Damage, audit: Audit) -> None:
    for path, reason in damage.unreadable.items():
        audit.warnings.append(f"{path} cannot be read: {reason}. Repair it, or move it away.")
        audit.is_complete = False
    if bad_lines := damage.bad_lines.total():
        [(path, _)] = damage.bad_lines.most_common(1)
        lines = format_count(bad_lines, "bad line")
        audit.warnings.append(f"{path.parent}: {lines} left out, as in {path.name}.")


def _redacted(value: Any, redact: Callable[[str, int], str]) -> Any:
    """Old lines were never redacted, and any of their text can end up in the report."""
    if isinstance(value, str):
        return redact(value.encode(errors="replace").decode(), MAX_TEXT_CHARACTERS)
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    if isinstance(value, dict):
        return {k: item if k in OWN_KEYS else _redacted(item, redact) for k, item in value.items()}
    return value


class Gap(NamedTuple):
    reason: Reason
    text: str


def find_gaps(
    config: Config, provider: str, count: ProviderCounts, log: Path, selection: Selection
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
    config: Config, provider: str, count: ProviderCounts, log: Path, selection: Selection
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
