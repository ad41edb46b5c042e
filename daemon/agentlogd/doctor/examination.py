"""Examining every store, and the result as text, as JSON and as the result of a task."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.paths import abbreviated
from agentlogd.core.tasks import TaskResult
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count
from agentlogd.doctor.findings import Area, Finding, Fix, Severity, StoreReport
from agentlogd.doctor.scope import Scope
from agentlogd.doctor.stores import agents, ox
from agentlogd.doctor.stores.gormes import checks as gormes
from agentlogd.doctor.stores.leashd import checks as leashd
from agentlogd.doctor.stores.own import checks as own
from agentlogd.privacy.redaction import Redactor
from agentlogd_exporters import PROVIDERS

# Each gives one StoreReport for every place in which it finds its store.
STORES: dict[str, Callable[[Scope], Iterable[StoreReport]]] = {
    "gormes": gormes.check_store,
    "leashd": leashd.check_store,
    "ox": ox.check_store,
    **{provider: partial(agents.check_store, provider) for provider in PROVIDERS},
    "agentlogd": own.check_store,
}

AUDIT_FAILED = Area.RUNTIME.error(
    "audit_failed",
    "the audit of this store stopped early",
    Fix.CODE,
    "This is a fault of agentlogd. Please report it, with the name of the store and of the error.",
)

FINDING_KEYS = ("store", "code", "severity", "concern", "path", "count", "message")
PLAN_HEADINGS = {
    Fix.CODE: "Code and settings",
    Fix.DATA: "Data",
    Fix.APPROVAL: "Needs your approval",
}
MAX_PATHS_PER_STEP = 3
WIDTH = 100


@dataclass(frozen=True)
class Examination:
    stores: list[str]  # Those that were looked for.
    reports: list[StoreReport]

    @property
    def findings(self) -> list[Finding]:
        """The worst first."""
        return sorted(
            (finding for report in self.reports for finding in report.findings),
            key=lambda found: ([*Severity].index(found.severity), [*Area].index(found.concern)),
        )

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != Severity.INFO]


def examine(scope: Scope, only: Sequence[str] = ()) -> Examination:
    stores = [store for store in STORES if store in only or not only]
    examination = Examination(
        stores, [report for name in stores for report in _reports(name, scope)]
    )
    redact = Redactor(scope.config.redact_patterns, []).redact
    for finding in examination.findings:
        finding.message = redact(finding.message)
    return examination


def _reports(store: str, scope: Scope) -> Iterable[StoreReport]:
    try:
        yield from STORES[store](scope)
    except Exception as error:  # One store must not cost the operator the others.
        report = StoreReport(store, Path.home())
        # Only the type, as the text of an error can quote what was being read.
        report.flag(AUDIT_FAILED, report.home, detail=type(error).__name__)
        yield report


def as_json(examination: Examination) -> dict[str, object]:
    findings = examination.findings
    return {
        "stores": [
            {key: getattr(report, key) for key in ("store", "home", "summary", "counts", "checks")}
            for report in examination.reports
        ],
        "findings": [{key: getattr(found, key) for key in FINDING_KEYS} for found in findings],
        "repair_plan": {fix.value: _steps(findings, fix) for fix in Fix},
    }


def _steps(findings: list[Finding], fix: Fix) -> list[dict[str, object]]:
    return [
        {
            "store": group[0].store,
            "finding": group[0].code,
            "paths": [finding.path for finding in group],
            "action": group[0].advice,
            "commands": _commands(group),
        }
        for group in _alike(findings, fix)
    ]


def _alike(findings: list[Finding], fix: Fix) -> list[list[Finding]]:
    """Findings that one step of the plan deals with."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        if finding.fix == fix and finding.advice:
            groups.setdefault((finding.store, finding.code, finding.advice), []).append(finding)
    return list(groups.values())


def _commands(group: list[Finding]) -> list[str]:
    return list(dict.fromkeys(command for finding in group for command in finding.commands))


def as_text(examination: Examination) -> str:
    sections = [
        *map(_opening, examination.reports),
        _absent(examination),
        _issues(examination.findings),
        _plan(examination.findings),
        _checks(examination.reports),
        iter([verdict(examination)]),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _wrapped(start: str, text: str, hanging: int = 0) -> str:
    return textwrap.fill(
        one_line(text),
        WIDTH,
        initial_indent=start,
        subsequent_indent=" " * (len(start) + hanging),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _opening(report: StoreReport) -> Iterator[str]:
    yield f"{report.store}  {one_line(abbreviated(report.home))}"
    for heading, text in report.summary.items():
        yield _wrapped(f"  {heading:<11} ", text)


def _absent(examination: Examination) -> Iterator[str]:
    found = {report.store for report in examination.reports}
    if absent := [store for store in examination.stores if store not in found]:
        yield f"Not found: {', '.join(absent)}"


def _issues(findings: list[Finding]) -> Iterator[str]:
    if findings:
        yield "Issues"
    heading = ""
    for finding in findings:
        is_problem = finding.severity != Severity.INFO
        group = f"{finding.severity}: {finding.concern}" if is_problem else "information"
        if group != heading:
            yield f"  {(heading := group).capitalize()}"
        times = f" ({finding.count:,})" if finding.count > 1 else ""
        yield f"    {finding.code}{times}  {one_line(abbreviated(finding.path))}"
        yield _wrapped("      ", finding.message)


def _plan(findings: list[Finding]) -> Iterator[str]:
    if any(finding.advice for finding in findings):
        yield "Repair plan (doctor has changed nothing)"
    for fix, heading in PLAN_HEADINGS.items():
        if groups := _alike(findings, fix):
            yield f"  {heading}"
        for group in groups:
            first = group[0]
            yield _wrapped("    ", f"{first.store} {first.code}: {first.advice}", hanging=2)
            for command in _commands(group[:MAX_PATHS_PER_STEP]):
                yield f"      $ {command}"
            if _commands(group) != _commands(group[:MAX_PATHS_PER_STEP]):
                yield "      --json has the commands for the other paths."


def _checks(reports: list[StoreReport]) -> Iterator[str]:
    by_store: dict[str, dict[str, None]] = {}
    for report in reports:
        by_store.setdefault(report.store, {}).update(dict.fromkeys(report.checks))
    if by_store:
        yield "Read-only checks"
    for store, checks in by_store.items():
        yield _wrapped(f"  {store:<11} ", "; ".join(checks))


def verdict(examination: Examination) -> str:
    counts = Counter(finding.severity for finding in examination.problems)
    found = " and ".join(format_count(number, severity) for severity, number in counts.items())
    return f"Found {found or 'no problems'} in {format_count(len(examination.reports), 'store')}."


def as_task_result(examination: Examination) -> TaskResult:
    counts = Counter((finding.store, finding.severity) for finding in examination.findings)
    figures: dict[str, float] = {
        f"{store}/{severity}": counts[store, severity]
        for store in examination.stores
        for severity in Severity
    }
    if not (problems := examination.problems):
        return TaskResult(figures=figures)
    kinds = dict.fromkeys(f"{found.store}: {found.code}" for found in problems)
    return TaskResult(
        exit_code=EXIT_FAILED,
        problem=verdict(examination).removesuffix("."),
        next_step="Run `agentlogd doctor` for the findings and a repair plan.",
        warnings=list(kinds),
        figures=figures,
    )
