"""One provider's part of the report. The keys of the older audit keep their meaning."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from operator import itemgetter
from typing import TypeVar

from agentlogd.audit.debt import Json, ratio, remediation_hints
from agentlogd.audit.places import Repository, Target
from agentlogd.audit.tally import Reads, Tally
from agentlogd.core.config import DAY
from agentlogd.core.units import format_time

K = TypeVar("K", bound=Hashable)

TOP_NAMES = 8
TOP_PATHS = 10
COMPARED_KEYS = (
    "post_records",
    "unique_runtime_sessions",
    "failed_calls",
    "failure_rate_pct",
    "retry_loops",
    "missing_repo_reads",
    "missing_repo_shell_reads",
    "stale_path_reads",
    "python3_bash_calls",
    "uv_python_bash_calls",
)


def top(counts: Iterable[tuple[K, int]], limit: int) -> list[tuple[K, int]]:
    """By falling count. Equal counts stay in their order."""
    return heapq.nlargest(limit, counts, key=itemgetter(1))


def provider_figures(tally: Tally, repository: Repository) -> tuple[Json, Counter[str]]:
    """The figures, and how often each missing path of the repository was read in any way."""
    targets = (target for reads in (tally.reads, tally.shell_reads) for target in reads.all)
    missing = {target for target in targets if repository.lacks(target)}
    by_tool, by_shell = (_missing_in_repo(r.all, missing) for r in (tally.reads, tally.shell_reads))
    wanted = Counter(by_tool) + Counter(by_shell)
    rules = repository.rules
    top_missing, top_missing_in_shell = (top(x.items(), TOP_PATHS) for x in (by_tool, by_shell))
    figures = {
        **_totals(tally),
        **_reads(tally, missing),
        "missing_repo_reads": sum(by_tool.values()),
        "top_missing_repo_reads": _rows("path", top_missing),
        "missing_repo_read_remediation_hints": remediation_hints(top_missing, rules),
        "missing_repo_shell_reads": sum(by_shell.values()),
        "top_missing_repo_shell_reads": _rows("path", top_missing_in_shell),
        "missing_repo_shell_read_remediation_hints": remediation_hints(top_missing_in_shell, rules),
        "stale_path_reads": sum(count for path, count in wanted.items() if rules.rule_for(path)),
        **_read_outcomes((tally.reads, tally.shell_reads), missing),
        **_commands(tally),
        **_failures(tally),
    }
    return figures, wanted


def change(now: Json, before: Json) -> Json:
    def compare(key: str) -> Json:
        is_known = now[key] is not None and before[key] is not None
        difference = round(now[key] - before[key], 2) if is_known else None
        return {"previous": before[key], "current": now[key], "change": difference}

    return {key: compare(key) for key in COMPARED_KEYS}


def _totals(tally: Tally) -> Json:
    tools = ((tool or "unknown", outcomes.total()) for tool, outcomes in _by_name(tally.tools))
    repos = ((name, count) for name, count in tally.repos.items() if name)
    return {
        "sessions": len(tally.day_files),
        "unique_runtime_sessions": len(tally.sessions - {""}),
        "post_records": tally.records,
        "old_records": tally.old_records,
        "top_tools": _rows("tool", top(tools, TOP_NAMES)),
        "top_repos": _rows("repo", top(repos, TOP_NAMES)),
        "special_counts": tally.special_counts(),
        "activity": [
            {"day": format_time(day * DAY)[:10], **_failure_rate(outcomes)}
            for day, outcomes in sorted(_by_name(tally.days), key=itemgetter(0))
        ],
    }


def _reads(tally: Tally, missing: set[Target]) -> Json:
    def top_of(
        reads: Reads, kinds: tuple[str, ...], among: set[Target] | None = None
    ) -> list[tuple[str, int]]:
        counts = (
            (target[1], count)
            for target, count in reads.all.items()
            if target[0] in kinds and (among is None or target in among)
        )
        return top(counts, TOP_PATHS)

    files = ("repo", "external", "elsewhere")
    reads, shell = tally.reads, tally.shell_reads
    return {
        "blank_reads": tally.blank_reads,
        "prompt_reads": sum(n for (_, name), n in reads.all.items() if "prompt" in name.lower()),
        "top_reads": _rows("path", top_of(reads, files)),
        "top_symbolic_reads": _rows("name", top_of(reads, ("symbolic",))),
        "top_missing_external_reads": _rows("path", top_of(reads, ("external",), missing)),
        "shell_reads": sum(shell.all.values()),
        "top_shell_reads": _rows("path", top_of(shell, files)),
        "top_missing_external_shell_reads": _rows("path", top_of(shell, ("external",), missing)),
    }


def _read_outcomes(all_reads: Iterable[Reads], missing: set[Target]) -> Json:
    failed: Counter[str] = Counter()
    deleted: Counter[str] = Counter()
    for reads in all_reads:
        for (_, path), count in reads.failed.items():
            failed[path] += count
        deleted.update(_missing_in_repo(reads.succeeded, missing))
    return {
        "failed_reads": failed.total(),
        "top_failed_reads": _rows("path", top(failed.items(), TOP_PATHS)),
        "deleted_since_reads": deleted.total(),
        "top_deleted_since_reads": _rows("path", top(deleted.items(), TOP_PATHS)),
    }


def _commands(tally: Tally) -> Json:
    bash_calls = sum(count for (tool, _), count in tally.tools.items() if tool == "Bash")
    families = ((family, outcomes.total()) for family, outcomes in _by_name(tally.families))
    return {
        "python3_bash_calls": tally.python3_calls,
        "uv_python_bash_calls": tally.uv_python_calls,
        "python3_per_1k_records": ratio(tally.python3_calls, tally.records, 1000),
        "uv_python_per_1k_records": ratio(tally.uv_python_calls, tally.records, 1000),
        "top_bash_command_families": [
            {
                "prefix": family,
                "count": count,
                "share_of_bash_calls": ratio(count, bash_calls),
                "example_command": tally.examples[family],
            }
            for family, count in top(families, TOP_NAMES)
        ],
    }


def _failures(tally: Tally) -> Json:
    def worst(key: str, table: Mapping[tuple[str, str], int]) -> list[Json]:
        rows = [{key: name, **_failure_rate(outcomes)} for name, outcomes in _by_name(table)]
        known = [row for row in rows if row["calls_with_outcome"]]
        return heapq.nlargest(TOP_NAMES, known, key=itemgetter("failed_calls", "calls"))

    overall = _failure_rate(sum((outcomes for _, outcomes in _by_name(tally.tools)), Counter()))
    del overall["calls"]
    loops = heapq.nlargest(TOP_PATHS, tally.loops, key=lambda loop: loop.failures)
    return {
        **overall,
        "failure_rates_by_tool": worst("tool", tally.tools),
        "failure_rates_by_command_family": worst("prefix", tally.families),
        "retry_loops": len(tally.loops),
        "top_retry_loops": [vars(loop) for loop in loops],
    }


def _failure_rate(outcomes: Counter[str]) -> Json:
    """A call that was cancelled, or whose outcome is not known, is in neither side of the rate."""
    known = outcomes["success"] + outcomes["error"]
    return {
        "calls": outcomes.total(),
        "calls_with_outcome": known,
        "failed_calls": outcomes["error"],
        "failure_rate_pct": ratio(outcomes["error"], known) if known else None,
    }


def _by_name(table: Mapping[tuple[K, str], int]) -> Iterable[tuple[K, Counter[str]]]:
    outcomes: dict[K, Counter[str]] = defaultdict(Counter)
    for (name, status), count in table.items():
        outcomes[name][status] += count
    return outcomes.items()


def _missing_in_repo(counts: Mapping[Target, int], missing: set[Target]) -> dict[str, int]:
    return {key[1]: count for key, count in counts.items() if key[0] == "repo" and key in missing}


def _rows(key: str, counts: Iterable[tuple[str, int]]) -> list[Json]:
    return [{key: name, "count": count} for name, count in counts]
