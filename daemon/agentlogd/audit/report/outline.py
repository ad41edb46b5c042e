"""What the Markdown and the HTML report both say: sections of notes and tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import nlargest
from operator import itemgetter

from agentlogd.audit.report.figures import Json
from agentlogd.audit.report.unmapped import describe_fate
from agentlogd.core.tables import Code, Figure
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count

MAX_FINDINGS_OF_A_KIND = 3
# A command family that fails this often is worth a look.
MIN_FAILURES = 3
HIGH_FAILURE_RATE_PCT = 25
SUMMARY_ROWS = 10


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str | list[Code]]]
    note: str = ""


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    totals: dict[str, Figure] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)


# Each column's heading, by the key of the report that fills it.
HEADINGS = {
    "provider": "Provider",
    "tool": "Tool",
    "repo": "Repository",
    "path": "Path",
    "name": "Name",
    "prefix": "Family",
    "count": "Count",
    "share_of_bash_calls": "Share",
    "example_command": "Example",
    "rule_id": "Rule",
    "total_count": "Uses",
    "matched_paths": "Stale paths",
    "canonical_targets": "Use instead",
    "guidance": "Guidance",
    "reference_doc": "Reference",
    "calls_with_outcome": "With outcome",
    "failed_calls": "Failed",
    "failure_rate_pct": "Failure rate",
    "command": "Command",
    "failures": "Failures",
    "error": "Error",
    "session_id": "Session",
    "migration_debt_rank": "Debt rank",
    "known_migration_debt_reads": "Migration debt",
    "rank": "Rank",
    "stale_path_uses": "All uses",
    "stale_path_uses_per_1k_records": "Per 1,000 records",
    "stale_tool_reads": "Read tool",
    "stale_path_shell_reads": "Shell reads",
    "stale_script_runs": "Script runs",
    "missing_repo_script_runs": "Missing script runs",
    "missing_path_uses": "Missing path uses",
    "cause": "Cause",
    "example": "Example",
    "in_sessions": "Sessions",
    "providers": "Providers",
    "fate": "In git",
    "named_in": "Still named in",
    "figure": "Figure",
    "previous": "Before",
    "current": "Now",
    "change": "Change",
    "post_records": "Records",
    "unique_runtime_sessions": "Sessions",
    "sessions": "Day files",
    "missing_repo_reads": "Missing repo reads",
    "missing_repo_shell_reads": "Missing shell reads",
    "stale_path_reads": "Stale path reads",
    "shell_reads": "Shell reads",
    "blank_reads": "Blank reads",
    "failed_reads": "Failed reads",
    "retry_loops": "Retry loops",
    "python3_bash_calls": "python3 calls",
    "uv_python_bash_calls": "uv run python calls",
    "bad_lines": "Bad log lines",
}
PROSE_KEYS = ("provider", "providers", "guidance", "fate", "figure")
NEWS_KEYS = ("failed_calls", "failure_rate_pct", "known_migration_debt_reads")
PERCENT_KEYS = ("share_of_bash_calls", "failure_rate_pct")
TOTALS = """
    post_records unique_runtime_sessions sessions failure_rate_pct retry_loops failed_reads
    missing_repo_reads shell_reads blank_reads python3_bash_calls uv_python_bash_calls bad_lines
"""
OVERVIEW_COLUMNS = """
    provider post_records unique_runtime_sessions failed_calls failure_rate_pct missing_path_uses
    retry_loops
"""
RANKING_COLUMNS = """
    rank provider stale_path_uses stale_path_uses_per_1k_records stale_tool_reads
    stale_path_shell_reads stale_script_runs known_migration_debt_reads migration_debt_rank
"""
RANKING_NOTE = (
    "Migration debt is the older audit's figure. It counts only reads with a read tool, of a "
    "provider's ten most read missing paths, and ranks by their share of its records."
)
HINT_COLUMNS = "rule_id total_count matched_paths canonical_targets guidance reference_doc"
RATE_COLUMNS = "calls_with_outcome failed_calls failure_rate_pct"
FAMILY_COLUMNS = "prefix count share_of_bash_calls example_command"
HINT_KEYS = ("missing_repo_read_remediation_hints", "missing_repo_shell_read_remediation_hints")
# A provider's tables: the key of the report, the title, and the columns.
PROVIDER_TABLES = (
    ("top_tools", "top tools", "tool count"),
    ("top_repos", "top repos", "repo count"),
    ("top_reads", "top reads", "path count"),
    ("top_shell_reads", "top shell reads", "path count"),
    ("top_symbolic_reads", "top symbolic reads", "name count"),
    ("top_missing_repo_reads", "top missing repo reads", "path count"),
    ("top_missing_repo_shell_reads", "top missing repo reads through the shell", "path count"),
    ("top_missing_repo_script_runs", "top missing scripts", "path count"),
    ("top_missing_external_reads", "top missing external reads", "path count"),
    ("top_missing_external_shell_reads", "top missing external shell reads", "path count"),
    ("top_failed_reads", "reads that failed when they were made", "path count"),
    ("top_deleted_since_reads", "reads that worked, of files deleted since", "path count"),
    (HINT_KEYS[0], "remediation hints for stale repo reads", HINT_COLUMNS),
    (HINT_KEYS[1], "remediation hints for stale shell reads", HINT_COLUMNS),
    ("top_bash_command_families", "top Bash command families", FAMILY_COLUMNS),
    ("failure_rates_by_tool", "failures by tool", f"tool {RATE_COLUMNS}"),
    ("failure_rates_by_command_family", "failures by command family", f"prefix {RATE_COLUMNS}"),
    ("top_failure_causes", "failures by cause", "cause count example"),
    ("top_retry_loops", "commands that kept failing", "command failures error session_id"),
    ("changes", "change from the period before", "figure previous current change"),
    ("top_files_with_bad_lines", "log files with bad lines", "path count"),
)


def summary(report: Json) -> Section:
    findings = list(_findings(report)) or ["Nothing needs fixing, as far as the logs show."]
    executive = report["executive_summary"]
    debts = {row["provider"]: row for row in executive["migration_debt"]["ranked_providers"]}
    ranked = executive["stale_paths"]["ranked_providers"]
    ranking = [debts[row["provider"]] | row for row in ranked if row["stale_path_uses"]]
    causes = [row | {"in_sessions": row["sessions"]} for row in executive["failure_causes"]]
    unmapped = [
        row | {"fate": describe_fate(row) if row["history"] != "unknown" else ""}
        for row in report["unmapped_missing_paths"]
    ]
    advice = "To get rules for these, run: agentlogd audit --suggest-rules"
    if (more := len(unmapped) - SUMMARY_ROWS) > 0:
        advice = f"The JSON has {more:,} more. {advice}"
    tables = [
        _table("Providers", overview(report), OVERVIEW_COLUMNS),
        _table("Failures by cause", causes, "cause count in_sessions providers example"),
        _table("Stale paths by provider", ranking, RANKING_COLUMNS, RANKING_NOTE),
        _table("Stale paths by rule", executive["stale_paths"]["by_rule"], HINT_COLUMNS),
        _table(
            "Missing paths with no rule",
            unmapped[:SUMMARY_ROWS],
            "path count providers fate named_in",
            advice,
        ),
    ]
    return Section("Executive summary", findings, {}, [table for table in tables if table.rows])


def overview(report: Json) -> list[Json]:
    """The figures of each provider that has calls."""
    providers = report["providers"].items()
    return [figures | {"provider": name} for name, figures in providers if figures["post_records"]]


def provider_sections(report: Json) -> list[Section]:
    providers = report["providers"].items()
    return [_provider_section(name, figures) for name, figures in providers if _has_lines(figures)]


def absences(report: Json) -> list[str]:
    """Why each of the other providers has no section."""
    return [
        f"{name}: {' '.join(figures['limitations'])}"
        for name, figures in report["providers"].items()
        if not _has_lines(figures)
    ]


def _has_lines(figures: Json) -> bool:
    return bool(figures["post_records"] or figures["bad_lines"] or any(_changes(figures)))


def _provider_section(name: str, figures: Json) -> Section:
    lists = figures | {"changes": list(_changes(figures))}
    for key in ("failure_rates_by_tool", "failure_rates_by_command_family"):
        lists[key] = [row for row in figures[key] if row["failed_calls"]]
    if len(figures["top_repos"]) == 1:
        lists["top_repos"] = []
    return Section(
        name,
        figures["limitations"],
        {HEADINGS[key]: _figure(key, figures[key]) for key in TOTALS.split() if figures[key]},
        [_table(title, lists[key], keys) for key, title, keys in PROVIDER_TABLES if lists[key]],
    )


def scope(report: Json) -> str:
    """One sentence on which calls were looked at."""
    records = sum(figures["post_records"] for figures in report["providers"].values())
    sentence = f"{format_count(records, 'record')} from {report['logs_root']}"
    if hosts := report["archived_hosts"]:
        sentence += f" and the archived logs of {', '.join(hosts)}"
    for key in ("since", "until"):
        if ts := report["period"][key]:
            sentence += f", {key} {ts[:10]} {ts[11:16]} UTC"
    return f"{sentence}."


def _findings(report: Json) -> Iterator[str]:
    """What to fix first, in plain sentences."""
    yield from _path_findings(report)
    yield from _failure_findings(report)
    for name, figures in report["providers"].items():
        for reason, text in zip(figures["coverage"], figures["limitations"], strict=True):
            if reason in ("behind", "unreadable"):
                yield f"The figures of {name} are incomplete. {text}"
    if not overview(report):
        yield "There are no calls to audit."


def _path_findings(report: Json) -> Iterator[str]:
    stale = report["executive_summary"]["stale_paths"]
    for hint in stale["by_rule"][:MAX_FINDINGS_OF_A_KIND]:
        first, *others = (row["path"] for row in hint["matched_paths"])
        times = _times(hint["total_count"])
        what = f"stale paths {times}, such as {first}" if others else f"the stale {first} {times}"
        targets = ", ".join(hint["canonical_targets"])
        advice = hint["guidance"] or (targets and f"Point them to {targets}.")
        yield f"Agents used {what}. {advice}".strip()
    if stale["by_rule"] and len(overview(report)) > 1:
        worst = stale["ranked_providers"][0]
        yield f"{worst['provider']} used stale paths most: {_times(worst['stale_path_uses'])}."
    unmapped = report["unmapped_missing_paths"]
    traced = [row for row in unmapped if row["named_in"] or row["history"] != "unknown"]
    for row in traced[:MAX_FINDINGS_OF_A_KIND]:
        named = f" {row['named_in'][0]} still names it." if row["named_in"] else ""
        used = f"Agents used the missing {row['path']} {_times(row['count'])}."
        yield f"{used} {describe_fate(row)}{named}"


def _failure_findings(report: Json) -> Iterator[str]:
    failing = [figures for figures in overview(report) if figures["failed_calls"]]
    failing.sort(key=itemgetter("failure_rate_pct"), reverse=True)
    if failing:
        rates = ", ".join(f"{figures['provider']} {_rate(figures)}" for figures in failing)
        yield f"Failure rates: {rates}."
    for row in report["executive_summary"]["failure_causes"][:MAX_FINDINGS_OF_A_KIND]:
        if row["count"] > 1:
            sessions = format_count(row["sessions"], "session")
            calls = f"{row['count']:,} calls in {sessions}, such as {one_line(row['example'], 60)},"
            yield f"{calls} failed with: {row['cause']}"
    families = [
        row | {"provider": figures["provider"]}
        for figures in failing
        for row in figures["failure_rates_by_command_family"]
        if row["failed_calls"] >= MIN_FAILURES and row["failure_rate_pct"] >= HIGH_FAILURE_RATE_PCT
    ]
    for row in nlargest(MAX_FINDINGS_OF_A_KIND, families, key=itemgetter("failed_calls")):
        yield f"In {row['provider']}, {row['prefix']} has a failure rate of {_rate(row)}."
    loops = [loop | {"provider": f["provider"]} for f in failing for loop in f["top_retry_loops"]]
    for loop in nlargest(MAX_FINDINGS_OF_A_KIND, loops, key=itemgetter("failures")):
        times, command = _times(loop["failures"]), one_line(loop["command"], 80)
        yield f"{loop['provider']} ran a failing command {times} in a session: {command}"


def _rate(row: Json) -> str:
    share = _figure("failure_rate_pct", row["failure_rate_pct"])
    return f"{share} ({row['failed_calls']:,} of {row['calls_with_outcome']:,})"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _changes(figures: Json) -> Iterator[Json]:
    for key, values in figures.get("change_from_previous_period", {}).items():
        if values["previous"] or values["current"]:
            step = values["change"]
            yield {
                "figure": HEADINGS[key],
                "previous": _figure(key, values["previous"]),
                "current": _figure(key, values["current"]),
                "change": Figure(f"{round(step, 1):+,}") if step else _figure("change", step),
            }


def _table(title: str, rows: list[Json], columns: str, note: str = "") -> Table:
    """A column that is empty or zero in every row is left out, unless that is news."""
    keys = [key for key in columns.split() if key in NEWS_KEYS or any(row[key] for row in rows)]
    cells = [[_cell(key, row[key]) for key in keys] for row in rows]
    return Table(title, [HEADINGS[key] for key in keys], cells, note)


def _cell(key: str, value: object) -> str | list[Code]:
    match value:
        case Figure():
            return value
        case str():
            return value if key in PROSE_KEYS else Code(value)
        case list() if key in PROSE_KEYS:
            return ", ".join(value)
        case list():
            return [Code(item["path"] if isinstance(item, dict) else item) for item in value]
        case int() | float():
            return _figure(key, value)
    return _figure(key, None) if key in PERCENT_KEYS else ""


def _figure(key: str, value: float | None) -> Figure:
    if value is None:
        return Figure("n/a")
    if key in PERCENT_KEYS:
        return Figure(f"{value:.1f}%")
    return Figure(f"{value:,.1f}" if isinstance(value, float) else f"{value:,}")
