"""Exporting and auditing the configured repositories, each at its own interval."""

import os
import time
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentlogd.audit.report.building import Audit, run_audit
from agentlogd.audit.report.pages import output_files, render_all, write_outputs
from agentlogd.audit.repository.paths import Repository
from agentlogd.audit.repository.rules import load_rules, rules_file
from agentlogd.core import paths
from agentlogd.core.config import Config, RepoConfig
from agentlogd.core.errors import EXIT_FAILED, AgentlogdError, explain
from agentlogd.core.storage import JsonFormat
from agentlogd.core.tasks import TaskResult, failure
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once
from agentlogd.health.stats import MAX_WARNINGS

# A tick that comes a moment early must not put a run off by a whole further tick.
DUE_AFTER_SHARE = 0.95


class _LastRun(Struct):
    started_at: float
    result: TaskResult
    sizes: list[int]  # Of its outputs.


class _Schedule(Struct):
    repos: dict[str, _LastRun] = {}


_SCHEDULE = JsonFormat(_Schedule, version=1, durable=False)


def audit_due(config: Config) -> TaskResult:
    before = _last_runs()
    runs = {str(repo.path): run for repo in config.repos if (run := before.get(str(repo.path)))}
    for repo in config.repos:
        if _is_due(repo, runs.get(str(repo.path))):
            runs[str(repo.path)] = _LastRun(time.time(), _run(config, repo), _sizes(repo))
            _SCHEDULE.save(_schedule_file(), _Schedule(repos=runs))
    return _combined([run.result for run in runs.values()])


def result_of(audit: Audit) -> TaskResult:
    """Like an export, an audit that has read all that can be read has not failed."""
    result = TaskResult(warnings=audit.warnings[:MAX_WARNINGS])
    if not audit.is_complete:
        result.exit_code = EXIT_FAILED
        result.problem = f"the audit of {audit.report['repo_root']} lacks some calls"
        result.next_step = "See the warnings."
    return result


def with_other_repositories(config: Config, root: Path, result: TaskResult) -> TaskResult:
    """An audit by hand must not hide that a scheduled one is failing."""
    runs = _last_runs()
    others = (runs.get(str(repo.path)) for repo in config.repos if repo.path != root)
    return _combined([result, *(run.result for run in others if run)])


def _is_due(repo: RepoConfig, last: _LastRun | None) -> bool:
    if last is None or last.result.failed or last.sizes != _sizes(repo):
        return True
    return not 0 <= time.time() - last.started_at < repo.interval * DUE_AFTER_SHARE


def _run(config: Config, repo: RepoConfig) -> TaskResult:
    phase = "export"
    try:
        if not repo.path.is_dir():
            next_step = "Correct its [[repos]] entry in the config, or remove it."
            raise AgentlogdError(f"{repo.path} is not a folder", next_step)
        run = export_once(config, ExportOptions(repository=repo.path))
        phase = "audit"
        repository = Repository(repo.path, load_rules(rules_file(repo.path, repo.rules)))
        audit = run_audit(config, repository)
        phase = "write"
        write_outputs(repo.path, repo.out, render_all(audit.report))
    except Exception as error:  # Not even a bug may keep the other repositories waiting.
        return failure(explain(error, repo.path), phase)
    notices = (str(notice) for report in run.reports.values() for notice in report.notices)
    audit.warnings += dict.fromkeys(notices)
    return result_of(audit)


def _combined(results: list[TaskResult]) -> TaskResult:
    """The worst of them, with the others' problems as warnings."""
    by_gravity = sorted(results, key=lambda result: (not result.failed, not result.exit_code))
    worst, *others = by_gravity or [TaskResult()]
    warnings = [f"{other.problem}. {other.next_step}" for other in others if other.problem]
    warnings += [warning for result in results for warning in result.warnings]
    figures = {"repositories": len(results), "failed_repositories": sum(r.failed for r in results)}
    return replace(worst, warnings=warnings[:MAX_WARNINGS], figures=figures)


def _sizes(repo: RepoConfig) -> list[int]:
    files = output_files(repo.path, repo.out)
    return [path.stat().st_size for path in files if os.path.isfile(path)]


def _schedule_file() -> Path:
    return paths.state_folder() / "audits.json"


def _last_runs() -> dict[str, _LastRun]:
    return (_SCHEDULE.load_or_empty(_schedule_file())).repos
