"""Examining every store, and the result as text, as JSON and as the result of a task."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.paths import abbreviated
from agentlogd.core.tasks import TaskResult
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count
from agentlogd.doctor.findings import Area, Finding, Fix, PlanStep, Severity, StoreReport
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
}
# An agent that has no checks of its own gets the general ones.
STORES |= {name: partial(agents.check_store, name) for name in PROVIDERS if name not in STORES}
STORES["agentlogd"] = own.check_store

AUDIT_FAILED = Area.RUNTIME.error(
    "audit_failed",
    "the audit of this store stopped early",
    Fix.CODE,
    "This is a fault of agentlogd. Please report it, with the name of the store and of the error.",
)

STORE_NOT_FOUND = Area.RUNTIME.error(
    "store_not_found",
    "the store that was asked for is not here",
    Fix.CODE,
    "Give its folder as PATH. If it is an agent, see that the config enables it.",
)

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
    absent: list[StoreReport]  # Of the stores that were asked for by name, and not found.

    @property
    def findings(self) -> list[Finding]:
        """The worst first."""
        return sorted(
            (finding for report in (*self.reports, *self.absent) for finding in report.findings),
            key=lambda found: ([*Severity].index(found.severity), [*Area].index(found.concern)),
        )

    def plan(self, fix: Fix) -> list[PlanStep]:
        """What stops a program, then the repairs with the worst first, then what starts one."""
        merged: dict[tuple[str, str, str], PlanStep] = {}
        for step in (step for report in (*self.reports, *self.absent) for step in report.steps):
            if step.fix == fix:
                key = step.store, step.finding, step.action
                whole = merged.setdefault(key, replace(step, paths=[], commands=[]))
                whole.paths += step.paths
                whole.commands += step.commands
        rank = {(found.store, found.code): n for n, found in enumerate(self.findings)}
        return sorted(merged.values(), key=lambda x: (x.stage, rank.get((x.store, x.finding), 0)))

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != Severity.INFO]


def examine(scope: Scope, only: Sequence[str] = ()) -> Examination:
    stores = [store for store in STORES if store in only or not only]
    reports = [report for name in stores for report in _reports(name, scope)]
    found = {report.store for report in reports}
    absent = [StoreReport(name, Path.home()) for name in dict.fromkeys(only) if name not in found]
    for report in absent:
        report.flag(STORE_NOT_FOUND, report.home, detail=report.store)
    for report in reports:
        if report.older_events:
            events = format_count(report.older_events, "event")
            report.summary["left out"] = f"{events} from before {scope.since}"
    examination = Examination(stores, reports, absent)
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
    return {
        "stores": [
            {key: getattr(report, key) for key in ("store", "home", "summary", "counts", "checks")}
            for report in examination.reports
        ],
        "findings": examination.findings,
        "repair_plan": {fix.value: [*map(_step_as_json, examination.plan(fix))] for fix in Fix},
    }


def _step_as_json(step: PlanStep) -> dict[str, object]:
    fields = {key: getattr(step, key) for key in ("store", "finding", "paths", "action")}
    return fields | {"commands": _distinct(step.commands)}


def _distinct(commands: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(command for of_path in commands for command in of_path))


def as_text(examination: Examination) -> str:
    sections = [
        *map(_opening, examination.reports),
        _absent(examination),
        _issues(examination.findings),
        _plan(examination),
        _checks(examination.reports),
        _closing(examination),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _wrapped(start: str, text: str, hanging: int = 0) -> str:
    return textwrap.fill(
        one_line(text),
        min(shutil.get_terminal_size((WIDTH, 0)).columns, WIDTH),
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
        yield _wrapped("Not found: ", ", ".join(absent))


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


def _plan(examination: Examination) -> Iterator[str]:
    if any(map(examination.plan, Fix)):
        yield "Repair plan (doctor has changed nothing)"
    for fix, heading in PLAN_HEADINGS.items():
        if steps := examination.plan(fix):
            yield f"  {heading}"
        for step in steps:
            yield _wrapped("    ", f"{step.store} {step.finding}: {step.action}", hanging=2)
            shown = _distinct(step.commands[:MAX_PATHS_PER_STEP])
            yield from (f"      $ {command}" for command in shown)
            if shown != _distinct(step.commands):
                yield "      --json has the commands for the other paths."


def _closing(examination: Examination) -> Iterator[str]:
    yield verdict(examination)
    if any(report.events and not report.since for report in examination.reports):
        yield "Past events count however old they are. To leave out older ones, add --since 7d."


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
