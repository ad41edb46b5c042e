"""The report's figures, as plain JSON values. The keys of the older audit keep their meaning."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import itemgetter
from typing import Any, TypeVar

from agentlogd.audit.calls.counting import CallCounts, CallGroup, Read
from agentlogd.audit.repository.paths import Repository, TargetKind
from agentlogd.audit.repository.rules import PathRules
from agentlogd.core.config import DAY
from agentlogd.core.units import format_time

Json = dict[str, Any]

K = TypeVar("K", bound=Hashable)
Groups = list[tuple[CallGroup, int]]
Reads = Mapping[Read, int]

TOP_NAMES = 8
TOP_PATHS = 10
FILES: tuple[TargetKind, ...] = ("repo", "external", "elsewhere")
KINDS: tuple[TargetKind, ...] = ("symbolic", *FILES)
COMPARED_KEYS = (
    "post_records",
    "unique_runtime_sessions",
    "failed_calls",
    "failure_rate_pct",
    "retry_loops",
    "missing_repo_reads",
    "missing_repo_shell_reads",
    "missing_repo_script_runs",
    "stale_path_reads",
    "python3_bash_calls",
    "uv_python_bash_calls",
)

CONCENTRATED_FROM_PCT = 40
SCOPE_NOTE = (
    "Debt counts only those of a provider's ten most read missing repository paths that a rule "
    "covers, read with a read tool. It is a lower bound; stale_path_reads counts every one, and "
    "reads through the shell too."
)


def ratio(part: float, whole: float, scale: int = 100) -> float:
    return round(part / whole * scale, 2) if whole else 0.0


def provider_figures(counts: CallCounts, repository: Repository) -> tuple[Json, Counter[str]]:
    """The figures, and how often each missing path of the repository was read or run."""
    groups, rules = counts.groups(), repository.rules
    lost, lost_in_shell, lost_scripts = (
        {key: count for key, count in reads.items() if repository.lacks(key[:2])}
        for reads in (counts.reads, counts.shell_reads, counts.script_runs)
    )
    missing, missing_in_shell = _by_path(lost, "repo"), _by_path(lost_in_shell, "repo")
    missing_scripts = _by_path(lost_scripts, "repo")
    wanted = missing + missing_in_shell + missing_scripts

    def stale(paths: Counter[str]) -> int:
        return sum(count for path, count in paths.items() if rules.rule_for(path))

    figures = {
        **_totals(counts, groups),
        "blank_reads": counts.blank_reads,
        "prompt_reads": sum(
            count for (_, name, _), count in counts.reads.items() if "prompt" in name.lower()
        ),
        "top_reads": _top_paths(_by_path(counts.reads, *FILES)),
        "top_symbolic_reads": _top_paths(_by_path(counts.reads, "symbolic"), "name"),
        "missing_repo_reads": missing.total(),
        "top_missing_repo_reads": _top_paths(missing),
        "top_missing_external_reads": _top_paths(_by_path(lost, "external")),
        "missing_repo_read_remediation_hints": remediation_hints(
            missing.most_common(TOP_PATHS), rules
        ),
        "shell_reads": sum(counts.shell_reads.values()),
        "top_shell_reads": _top_paths(_by_path(counts.shell_reads, *FILES)),
        "missing_repo_shell_reads": missing_in_shell.total(),
        "top_missing_repo_shell_reads": _top_paths(missing_in_shell),
        "top_missing_external_shell_reads": _top_paths(_by_path(lost_in_shell, "external")),
        "missing_repo_shell_read_remediation_hints": remediation_hints(
            missing_in_shell.most_common(TOP_PATHS), rules
        ),
        "missing_repo_script_runs": missing_scripts.total(),
        "top_missing_repo_script_runs": _top_paths(missing_scripts),
        "missing_path_uses": wanted.total(),
        "stale_path_reads": stale(missing) + stale(missing_in_shell),
        "stale_path_shell_reads": stale(missing_in_shell),
        "stale_script_runs": stale(missing_scripts),
        **_reads_with("error", "failed_reads", [counts.reads, counts.shell_reads], *KINDS),
        **_reads_with("success", "deleted_since_reads", [lost, lost_in_shell], "repo"),
        **_commands(counts, groups),
        **_failures(counts, groups),
    }
    return figures, wanted


def change(now: Json, before: Json) -> Json:
    def compare(key: str) -> Json:
        is_known = now[key] is not None and before[key] is not None
        difference = round(now[key] - before[key], 2) if is_known else None
        return {"previous": before[key], "current": now[key], "change": difference}

    return {key: compare(key) for key in COMPARED_KEYS}


def _totals(counts: CallCounts, groups: Groups) -> Json:
    special = _outcomes(groups, lambda group: group.special)
    days = _outcomes(groups, lambda group: group.day)
    return {
        "sessions": len(counts.day_files),
        "unique_runtime_sessions": len(counts.sessions - {""}),
        "post_records": counts.records,
        "old_records": sum(count for group, count in groups if group.is_old),
        "top_tools": _top_names("tool", _outcomes(groups, lambda group: group.tool or "unknown")),
        "top_repos": _top_names("repo", _outcomes(groups, lambda group: group.repo)),
        "special_counts": {
            counts.shown(row["name"]): row["count"]
            for row in _top_names("name", special, len(special))
        },
        "activity": [
            {"day": format_time(day * DAY)[:10], **_failure_rate(days[day])} for day in sorted(days)
        ],
    }


def _reads_with(status: str, key: str, tables: list[Reads], *kinds: TargetKind) -> Json:
    paths: Counter[str] = Counter()
    for reads in tables:
        paths += _by_path({read: n for read, n in reads.items() if read[2] == status}, *kinds)
    return {key: paths.total(), f"top_{key}": _top_paths(paths)}


def _commands(counts: CallCounts, groups: Groups) -> Json:
    bash_calls = sum(count for group, count in groups if group.tool == "Bash")
    python3_calls = sum(count for group, count in groups if group.runs_python3)
    uv_calls = sum(count for group, count in groups if group.runs_uv_python)
    return {
        "python3_bash_calls": python3_calls,
        "uv_python_bash_calls": uv_calls,
        "python3_per_1k_records": ratio(python3_calls, counts.records, 1000),
        "uv_python_per_1k_records": ratio(uv_calls, counts.records, 1000),
        "top_bash_command_families": [
            row
            | {
                "share_of_bash_calls": ratio(row["count"], bash_calls),
                "example_command": counts.examples[row["prefix"]],
            }
            for row in _top_names("prefix", _outcomes(groups, lambda group: group.family))
        ],
    }


def _failures(counts: CallCounts, groups: Groups) -> Json:
    def worst(key: str, name_of: Callable[[CallGroup], str]) -> list[Json]:
        by_name = _outcomes(groups, name_of)
        rows = [{key: name, **_failure_rate(outcomes)} for name, outcomes in by_name.items()]
        known = [row for row in rows if row["calls_with_outcome"]]
        return heapq.nlargest(TOP_NAMES, known, key=itemgetter("failed_calls", "calls"))

    overall = _failure_rate(_outcomes(groups, lambda group: "all")["all"])
    del overall["calls"]
    loops = heapq.nlargest(TOP_PATHS, counts.retries.loops, key=lambda loop: loop.failures)
    return {
        **overall,
        "failure_rates_by_tool": worst("tool", lambda group: group.tool),
        "failure_rates_by_command_family": worst("prefix", lambda group: group.family),
        "top_failure_causes": failure_causes({counts.provider: counts}),
        "retry_loops": len(counts.retries.loops),
        "top_retry_loops": [vars(loop) for loop in loops],
    }


def failure_causes(providers: Mapping[str, CallCounts]) -> list[Json]:
    """The commonest, over all these providers."""
    totals: Counter[str] = Counter()
    for counts in providers.values():
        totals.update({cause: group.count for cause, group in counts.failures.items()})
    rows = []
    for cause, count in totals.most_common(TOP_PATHS):
        groups = {name: c.failures[cause] for name, c in providers.items() if cause in c.failures}
        rows.append(
            {
                "cause": cause,
                "count": count,
                "sessions": sum(len(group.sessions) for group in groups.values()),
                "providers": list(groups),
                "example": next(iter(groups.values())).example,
            }
        )
    return rows


def _failure_rate(outcomes: Counter[str]) -> Json:
    """A call that was cancelled, or whose outcome is not known, is in neither side of the rate."""
    known = outcomes["success"] + outcomes["error"]
    return {
        "calls": outcomes.total(),
        "calls_with_outcome": known,
        "failed_calls": outcomes["error"],
        "failure_rate_pct": ratio(outcomes["error"], known) if known else None,
    }


def _outcomes(groups: Groups, name_of: Callable[[CallGroup], K | None]) -> dict[K, Counter[str]]:
    """The calls by a name and their status. Those that have no such name are left out."""
    outcomes: dict[K, Counter[str]] = defaultdict(Counter)
    for group, count in groups:
        if (name := name_of(group)) is not None and name != "":
            outcomes[name][group.status] += count
    return outcomes


def _by_path(reads: Reads, *kinds: TargetKind) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (kind, path, _), count in reads.items():
        if kind in kinds:
            counts[path] += count
    return counts


def _top_paths(counts: Counter[str], key: str = "path") -> list[Json]:
    return [{key: path, "count": count} for path, count in counts.most_common(TOP_PATHS)]


def _top_names(key: str, outcomes: dict[str, Counter[str]], limit: int = TOP_NAMES) -> list[Json]:
    counts = Counter({name: by_status.total() for name, by_status in outcomes.items()})
    return [{key: name, "count": count} for name, count in counts.most_common(limit)]


def remediation_hints(missing: Iterable[tuple[str, int]], rules: PathRules) -> list[Json]:
    hints: dict[str, Json] = {}
    for path, count in missing:
        if rule := rules.rule_for(path):
            hint = hints.setdefault(
                rule.id,
                {
                    "rule_id": rule.id,
                    "total_count": 0,
                    "matched_paths": [],
                    "canonical_targets": rule.canonical_targets,
                    "guidance": rule.guidance,
                    "reference_doc": rule.reference_doc,
                },
            )
            hint["total_count"] += count
            hint["matched_paths"].append({"path": path, "count": count})
    return sorted(hints.values(), key=itemgetter("total_count"), reverse=True)


def stale_paths(providers: Json, missing: Mapping[str, Counter[str]], rules: PathRules) -> Json:
    """Every use of a missing path that a rule covers: by a read tool, in the shell, as a script."""
    rows = []
    for name, figures in providers.items():
        uses = figures["stale_path_reads"] + figures["stale_script_runs"]
        rows.append(
            {
                "provider": name,
                "stale_path_uses": uses,
                "stale_path_uses_per_1k_records": ratio(uses, figures["post_records"], 1000),
                "stale_tool_reads": figures["stale_path_reads"] - figures["stale_path_shell_reads"],
                "stale_path_shell_reads": figures["stale_path_shell_reads"],
                "stale_script_runs": figures["stale_script_runs"],
            }
        )
    rows.sort(key=itemgetter("stale_path_uses", "stale_path_uses_per_1k_records"), reverse=True)
    hints = remediation_hints(sum(missing.values(), Counter()).most_common(), rules)
    return {
        "ranked_providers": [row | {"rank": n} for n, row in enumerate(rows, 1)],
        "by_rule": [hint | {"matched_paths": hint["matched_paths"][:TOP_PATHS]} for hint in hints],
    }


def migration_debt(providers: dict[str, Json]) -> Json:
    reads, density = "known_migration_debt_reads", "known_migration_debt_per_1k_records"
    rows = [_debt_of(name, providers[name]) for name in sorted(providers)]
    rows.sort(key=itemgetter(density, reads, "top_migration_rule_reads"), reverse=True)
    indebted = [row for row in rows if row[reads]]
    largest = max(indebted, key=itemgetter(reads), default=None)
    return {
        "highest_density_provider": indebted[0]["provider"] if indebted else None,
        "highest_volume_provider": largest["provider"] if largest else None,
        "scope_note": SCOPE_NOTE,
        "ranked_providers": [row | {"migration_debt_rank": n} for n, row in enumerate(rows, 1)],
    }


def _debt_of(provider: str, figures: Json) -> Json:
    hints = figures["missing_repo_read_remediation_hints"]
    reads = sum(hint["total_count"] for hint in hints)
    top_reads = hints[0]["total_count"] if hints else 0
    share = ratio(top_reads, reads)
    status = "concentrated" if share >= CONCENTRATED_FROM_PCT else "mixed"
    return {
        "provider": provider,
        "known_migration_debt_reads": reads,
        "known_migration_debt_per_1k_records": ratio(reads, figures["post_records"], 1000),
        "known_migration_debt_rule_count": len(hints),
        "top_migration_rule_id": hints[0]["rule_id"] if hints else None,
        "top_migration_rule_reads": top_reads,
        "top_migration_rule_share_pct": share,
        "migration_debt_status": status if reads else "none",
        "scope_note": SCOPE_NOTE,
    }
