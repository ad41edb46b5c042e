"""One whole export, as `--once`, the queries and the scheduled audit run it."""

import os
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.tasks import failure, record_task
from agentlogd.export.exporter import Exporter, ExportOptions
from agentlogd.export.report import PassReport
from agentlogd.health.heartbeat import renew_heartbeat
from agentlogd.health.stats import AgentStats, enabled_stats, export_result, read_stats
from agentlogd.log.folder import REPOSITORY_LOGS, LogFolder
from agentlogd.log.old_lines import find_old_writer
from agentlogd.privacy.verdict import request_redacting_again
from agentlogd.sources.listing import AgentFiles


@dataclass
class Run:
    output: Path
    reports: dict[str, PassReport]
    facts: dict[str, AgentStats]
    files: dict[str, AgentFiles] = field(default_factory=dict)


def export_once(
    config: Config, options: ExportOptions, *, output: Path | None = None, revise: bool = False
) -> Run:
    """Export all that is new. Raises AgentlogdError.

    Only a run of all sessions into the configured output counts as the `export` task.
    """
    if output is None and options.repository:
        output = options.repository / REPOSITORY_LOGS
    output = output or config.output
    counts = os.path.realpath(output) == os.path.realpath(config.output) and not options.dry_run
    try:
        run = _export(msgspec.structs.replace(config, output=output), options, revise)
    except (AgentlogdError, OSError) as error:
        problem = explain(error, output)
        if counts and not isinstance(error, LockedError):
            with suppress(OSError):  # The disk may be full.
                record_task("export", failure(problem, "export"))
        raise problem from None
    if counts and not options.repository:
        record_task("export", export_result(enabled_stats(config)))
        renew_heartbeat(config)
        if revise and config.archive.remote:
            request_redacting_again()
    return run


def _export(config: Config, options: ExportOptions, revise: bool) -> Run:
    if options.repository and not options.dry_run:
        LogFolder(config.output).prepare_in_repository(options.repository)
    before = read_stats(config.output) if options.repository else {}
    with closing(Exporter(config, options)) as exporter:
        exporter.run_to_end(revise=revise)
    reports = exporter.take_reports()
    if options.repository:
        for name, report in reports.items():
            last_run = before.get(name, AgentStats()).last_success
            _warn_of_old_writer(report, options.repository, config.output / name, last_run)
    files = {queue.agent.name: queue.files for queue in exporter.queues}
    return Run(config.output, reports, {name: exporter.facts[name] for name in reports}, files)


def _warn_of_old_writer(
    report: PassReport, repository: Path, folder: Path, last_run: float | None
) -> None:
    has_warned = any(notice.event == "old_writer" for notice in report.notices)
    if not has_warned and (notice := find_old_writer(repository, folder, last_run)):
        report.notices.append(notice)
