"""What the Markdown and the HTML report both say: sections of notes and tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from agentlogd.audit.report.figures import Json
from agentlogd.audit.report.unmapped import describe_fate
from agentlogd.core.tables import Code, Figure
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count

MAX_FINDINGS_OF_A_KIND = 3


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
    "total_count": "Reads",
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
    "migration_debt_rank": "Rank",
    "known_migration_debt_reads": "Debt reads",
    "known_migration_debt_per_1k_records": "Per 1,000 records",
    "top_migration_rule_id": "Top rule",
    "top_migration_rule_share_pct": "Its share",
    "migration_debt_status": "Status",
    "providers": "Read by",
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
PROSE_KEYS = ("provider", "providers", "guidance", "migration_debt_status", "fate", "figure")
PERCENT_KEYS = ("share_of_bash_calls", "failure_rate_pct", "top_migration_rule_share_pct")
TOTALS = """
    post_records unique_runtime_sessions sessions failure_rate_pct retry_loops failed_reads
    missing_repo_reads shell_reads blank_reads python3_bash_calls uv_python_bash_calls bad_lines
"""
OVERVIEW_COLUMNS = """
    provider post_records unique_runtime_sessions failure_rate_pct missing_repo_reads
    missing_repo_shell_reads retry_loops
"""
DEBT_COLUMNS = """
    migration_debt_rank provider known_migration_debt_reads known_migration_debt_per_1k_records
    top_migration_rule_id top_migration_rule_share_pct migration_debt_status
"""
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
    ("top_missing_external_reads", "top missing external reads", "path count"),
    ("top_missing_external_shell_reads", "top missing external shell reads", "path count"),
    ("top_failed_reads", "reads that failed when they were made", "path count"),
    ("top_deleted_since_reads", "reads that worked, of files deleted since", "path count"),
    (HINT_KEYS[0], "remediation hints for stale repo reads", HINT_COLUMNS),
    (HINT_KEYS[1], "remediation hints for stale shell reads", HINT_COLUMNS),
    ("top_bash_command_families", "top Bash command families", FAMILY_COLUMNS),
    ("failure_rates_by_tool", "failures by tool", f"tool {RATE_COLUMNS}"),
    ("failure_rates_by_command_family", "failures by command family", f"prefix {RATE_COLUMNS}"),
    ("top_retry_loops", "commands that kept failing", "command failures error session_id"),
    ("changes", "change from the period before", "figure previous current change"),
    ("top_files_with_bad_lines", "log files with bad lines", "path count"),
)


def summary(report: Json) -> Section:
    debt = report["executive_summary"]["migration_debt"]
    overview = [figures | {"provider": name} for name, figures in report["providers"].items()]
    unmapped = [row | {"fate": describe_fate(row)} for row in report["unmapped_missing_paths"]]
    tables = [
        _table("Providers", overview, OVERVIEW_COLUMNS),
        _table("Migration debt", debt["ranked_providers"], DEBT_COLUMNS, debt["scope_note"]),
        _table(
            "Missing paths with no rule",
            unmapped,
            "path count providers fate named_in",
            "To get rules for these, run: agentlogd audit --suggest-rules",
        ),
    ]
    findings = list(_findings(report)) or ["Nothing needs fixing, as far as the logs show."]
    return Section("Executive summary", findings, {}, [table for table in tables if table.rows])


def provider_section(name: str, figures: Json) -> Section:
    lists = figures | {"changes": list(_changes(figures))}
    has_lines = figures["post_records"] or figures["bad_lines"]
    return Section(
        name,
        figures["limitations"],
        {HEADINGS[key]: _figure(key, figures[key]) for key in TOTALS.split() if has_lines},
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
    providers = report["providers"]
    yield from _stale_path_findings(providers)
    for row in report["unmapped_missing_paths"][:MAX_FINDINGS_OF_A_KIND]:
        if row["named_in"] or row["history"] != "unknown":
            named = f" {row['named_in'][0]} still names it." if row["named_in"] else ""
            reads = format_count(row["count"], "read")
            yield f"{reads} went to the missing {row['path']}. {describe_fate(row)}{named}"
    for name, figures in providers.items():
        for loop in figures["top_retry_loops"][:1]:
            command = one_line(loop["command"], 80)
            yield f"{name} ran a failing command {loop['failures']} times in a session: {command}"
        for reason, text in zip(figures["coverage"], figures["limitations"], strict=True):
            if reason in ("behind", "unreadable"):
                yield f"The figures of {name} are incomplete. {text}"
    if not any(figures["post_records"] for figures in providers.values()):
        yield "There are no calls to audit. Each provider's section says why."


def _stale_path_findings(providers: Json) -> Iterator[str]:
    hints = [hint for figures in providers.values() for key in HINT_KEYS for hint in figures[key]]
    reads: Counter[str] = Counter()
    for hint in hints:
        reads[hint["rule_id"]] += hint["total_count"]
    for rule_id, count in reads.most_common(MAX_FINDINGS_OF_A_KIND):
        hint = next(hint for hint in hints if hint["rule_id"] == rule_id)
        example = hint["matched_paths"][0]["path"]
        went = f"{format_count(count, 'read')} went to stale paths such as {example}."
        yield f"{went} {hint['guidance']}".strip()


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
    keys = columns.split()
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
