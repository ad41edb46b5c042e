"""`agentlogd --once`: export what is new, and sum it up."""

import shutil
import sys
import textwrap
from pathlib import Path

import msgspec

from agentlogd.cli import options
from agentlogd.cli.output import format_table, print_json, print_text, progress_bar, warn
from agentlogd.core import paths
from agentlogd.core.config import load_config
from agentlogd.core.errors import EXIT_FAILED, UsageError
from agentlogd.core.units import format_count
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import Run, export_once
from agentlogd.export.report import PassReport
from agentlogd.health.stats import AgentStats, export_result
from agentlogd.log.folder import LogFolder
from agentlogd.privacy.folders import entries_without_folder

MAX_WARNINGS_PER_AGENT = 10


def run_once(
    providers: tuple[str, ...],
    dry_run: bool,
    everything: bool,
    repo: Path | None,
    settle_after: float | None,
    textfile: Path | None,
    as_json: bool,
    ship: bool = False,
) -> int:
    config = load_config(options.config_path())
    if ship:
        from agentlogd.cli.commands import ship as shipping

        settle_after = _prepare_last_run(settle_after, repo, dry_run)
    if settle_after is not None:
        config = msgspec.structs.replace(config, settle_after=settle_after)
    try:
        with progress_bar("Exporting") as progress:
            repository = paths.absolute(repo) if repo else None
            export_options = ExportOptions(providers, repository, dry_run, progress=progress)
            run = export_once(
                config, export_options, output=options.output_override(), revise=everything
            )
    finally:
        if textfile and not dry_run:
            from agentlogd.runtime.metrics import write_textfile

            write_textfile(options.current_config(), textfile)
    for entry in entries_without_folder(config.exclude_projects):
        warn(f"exclude_projects: {paths.abbreviated(entry)} matches no folder. Check its spelling.")
    for report in run.reports.values():
        warnings = _warnings(report)
        for warning in warnings[:MAX_WARNINGS_PER_AGENT]:
            warn(warning)
        if (more := len(warnings) - MAX_WARNINGS_PER_AGENT) > 0:
            warn(f"and {more} more; --json lists them all.")
    shipped = shipping.ship_for_the_last_time(options.current_config()) if ship else {}
    if as_json:
        print_json(_as_json(run, dry_run) | ({"destinations": shipped} if ship else {}))
    else:
        print_text(_summary(run, dry_run) + (f"\n{shipping.summary(shipped)}" if ship else ""))
    if everything and not (dry_run or repo or options.output_override()):
        from agentlogd.history import redact_index

        with progress_bar("Redacting the index") as progress:
            redact_index(config, providers, progress)
    if ship:
        shipping.raise_any_failure(shipped)
    events = {notice.event for report in run.reports.values() for notice in report.notices}
    return EXIT_FAILED if "uncorrected_day" in events else export_result(run.facts).exit_code


def _prepare_last_run(settle_after: float | None, repo: Path | None, dry_run: bool) -> float | None:
    """Held calls are settled, unless a daemon stays behind that may yet see their results."""
    from agentlogd.cli.commands.ship import require_destination

    if repo or dry_run:
        problem = f"--ship does not go with {'--repo' if repo else '--dry-run'}"
        raise UsageError(problem, "Export first, then run `agentlogd ship` with its options.")
    require_destination(config := options.current_config())
    is_last = settle_after is None and not LogFolder(config.output).daemon_is_running()
    return 0 if is_last else settle_after


def _warnings(report: PassReport) -> list[str]:
    return [*map(str, dict.fromkeys(report.notices))]


def _as_json(run: Run, dry_run: bool) -> dict[str, object]:
    providers = {}
    for name, report in run.reports.items():
        stats = run.facts[name]
        providers[name] = {
            "installed": stats.installed,
            "roots": stats.roots,
            "sources": stats.sources,
            "calls": report.calls,
            "pending": report.pending,
            "usage_records": report.usage_records,
            "corrected": report.corrected,
            "replaced_old_lines": report.replaced_old_lines,
            "held_calls": stats.held_calls,
            "skipped_records": dict(report.skipped),
            "unreadable_sources": stats.unreadable,
            "warnings": _warnings(report),
        }
    return {"output": run.output, "dry_run": dry_run, "providers": providers}


def _summary(run: Run, dry_run: bool) -> str:
    found = {name: stats for name, stats in run.facts.items() if stats.installed}
    width = max(map(len, found), default=0) + 2
    lines = [
        f"{name:<{width}}{_describe(report, found[name])}"
        for name, report in run.reports.items()
        if name in found
    ]
    if absent := [name for name in run.reports if name not in found]:
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        lines.append(textwrap.fill(f"Not found: {', '.join(absent)}", columns))
    where = paths.abbreviated(run.output)
    calls = format_count(sum(report.calls for report in run.reports.values()), "call")
    if not found:
        # Where each was looked for matters only to someone whose agents are all missed.
        roots = [(name, _roots(stats)) for name, stats in run.facts.items()]
        advice = "No agent was found. If one keeps its files elsewhere, set `roots` in the config."
        lines += ["", format_table(("Agent", "Looked in"), roots), "", advice]
    elif dry_run:
        lines.append(f"Would write {calls} to {where}; nothing was written.")
    else:
        lines.append(f"Wrote {calls} to {where}")
    return "\n".join(lines)


def _roots(stats: AgentStats) -> str:
    return ", ".join(map(paths.abbreviated, stats.roots))


def _describe(report: PassReport, stats: AgentStats) -> str:
    asides = {
        "written as pending": report.pending,
        "held for a result": stats.held_calls,
        "corrected": report.corrected,
        "old lines replaced": report.replaced_old_lines,
        "skipped": report.skipped.total(),
        "unreadable": len(stats.unreadable),
    }
    found = f"{format_count(report.calls, 'new call')} in {format_count(stats.sources, 'file')}"
    return ", ".join([found, *(f"{number:,} {what}" for what, number in asides.items() if number)])
