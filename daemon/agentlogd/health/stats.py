"""The figures behind `status`, the metrics and the heartbeat.

A pass publishes them as one small file, so that nobody who asks has to wait for the cache.
"""

import time
from pathlib import Path

from msgspec import Struct

from agentlogd.core.config import Config
from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.storage import JsonFormat
from agentlogd.core.tasks import TaskResult
from agentlogd.core.units import format_count, format_time
from agentlogd.log.folder import LogFolder

UNKNOWN_TYPE_MEMORY_SECONDS = 86_400
MAX_UNKNOWN_TYPES = 50
MAX_WARNINGS = 20

# A counter's name and its two labels.
CounterKey = tuple[str, str, str]


class AgentStats(Struct):
    roots: list[str] = []
    installed: bool = False  # Whether any of the roots exists.
    sources: int = 0
    first_seen: float | None = None
    last_success: float | None = None
    backlog_files: int = 0
    backlog_bytes: int = 0
    held_calls: int = 0
    unreadable: dict[str, str] = {}  # Path to reason.
    unknown_types: dict[str, float] = {}  # Name to the time when it was last seen.
    calls: dict[str, dict[str, int]] = {}  # By tool and status.
    hours: dict[str, dict[str, int]] = {}  # Calls of the last week, by `ts[:13]` and status.
    tokens: dict[str, dict[str, int]] = {}  # By model and kind.
    remarks: dict[str, int] = {}  # Calls by their `reason` or `unclear`.
    unrecognized_hours: dict[str, int] = {}  # Such calls of the last week, by `ts[:13]`.
    empty_roots: list[str] = []  # Those of the config that hold none of the agent's files.
    skipped: dict[str, int] = {}
    lag_buckets: dict[str, int] = {}  # By upper limit in seconds; not cumulative.
    lag_seconds: float = 0

    @property
    def total_calls(self) -> int:
        return sum(sum(by_status.values()) for by_status in self.calls.values())

    def recent_unknown_types(self, ignored: list[str]) -> list[str]:
        start = time.time() - UNKNOWN_TYPE_MEMORY_SECONDS
        seen = self.unknown_types
        return sorted(name for name in seen if seen[name] > start and name not in ignored)

    def recent_unrecognized_results(self) -> int:
        start = format_time(time.time() - UNKNOWN_TYPE_MEMORY_SECONDS)[:13]
        return sum(number for hour, number in self.unrecognized_hours.items() if hour >= start)

    def note_unknown_types(self, seen: dict[str, float]) -> None:
        by_time = sorted((self.unknown_types | seen).items(), key=lambda item: item[1])
        self.unknown_types = dict(by_time[-MAX_UNKNOWN_TYPES:])

    def set_counters(self, counters: dict[CounterKey, float]) -> None:
        tables: dict[str, dict[str, dict[str, int]]] = {}
        for (name, first, second), value in counters.items():
            tables.setdefault(name, {}).setdefault(first, {})[second] = int(value)
        self.calls = tables.get("calls", {})
        self.hours = tables.get("hour", {})
        self.tokens = tables.get("tokens", {})
        self.remarks, self.unrecognized_hours, self.skipped, self.lag_buckets = (
            {label: row[""] for label, row in tables.get(name, {}).items()}
            for name in ("remarks", "hour_unrecognized", "skipped", "lag")
        )
        self.lag_seconds = counters.get(("lag_ms", "", ""), 0) / 1000


class _AllStats(Struct):
    providers: dict[str, AgentStats] = {}


_STATS = JsonFormat(_AllStats, version=1, durable=False, indented=False)


def _stats_file(output: Path) -> Path:
    return LogFolder(output).cache / "facts.json"


def read_stats(output: Path) -> dict[str, AgentStats]:
    """By provider. One that no pass has looked at yet is absent."""
    return _STATS.load_or_empty(_stats_file(output)).providers


def write_stats(output: Path, providers: dict[str, AgentStats]) -> None:
    _STATS.save(_stats_file(output), _AllStats(providers))


def enabled_stats(config: Config) -> dict[str, AgentStats]:
    stats = read_stats(config.output)
    return {name: stats[name] for name in config.enabled_providers() if name in stats}


def export_result(stats: dict[str, AgentStats]) -> TaskResult:
    """An unreadable source makes the exit code 1, but the export has done all that it can."""
    unreadable = [
        f"{path}: {reason}" for known in stats.values() for path, reason in known.unreadable.items()
    ]
    if not unreadable:
        return TaskResult()
    return TaskResult(
        exit_code=EXIT_FAILED,
        problem=f"{format_count(len(unreadable), 'source')} cannot be read",
        next_step="Repair each one, fix its permissions, or move it away.",
        warnings=unreadable[:MAX_WARNINGS],
    )
