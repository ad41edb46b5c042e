"""The Prometheus metrics, made at each scrape from stored stats."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from agentlogd import __version__, doctor
from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import write_file
from agentlogd.core.tasks import TaskResult, scheduled_results
from agentlogd.core.units import time_or_zero
from agentlogd.export.counters import LAG_BUCKETS
from agentlogd.health.heartbeat import PROBLEM_KINDS, heartbeat_file, read_heartbeat
from agentlogd.health.hosts import host_health
from agentlogd.health.stats import AgentStats, enabled_stats
from agentlogd.log.record import STATUSES
from agentlogd_exporters.events import COMMON_TOOLS, STATUS_OF_REASON

PREFIX = "agentlogd_"
SKIP_REASONS = ("malformed", "oversize", "unknown_type", "unknown_file")
# node_exporter usually runs as another user.
TEXTFILE_MODE = 0o644

Samples = Mapping[tuple[str, ...], float]


class Collector:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._host = host_name(config)
        self._started_at = time.time()
        self._extractor_backlogs: dict[tuple[str, ...], float] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def refresh_extractor_backlogs(self) -> None:
        self._extractor_backlogs = {
            key: float(turns) for key, turns in doctor.extractor_backlogs(self._config).items()
        }

    def collect(self) -> Iterator[Metric]:
        config = self._config
        # An agent that is not installed, or a task that is off, has no series to raise an alarm.
        stats = enabled_stats(config)
        stats = {name: known for name, known in stats.items() if known.installed or known.calls}
        tasks = scheduled_results(config)
        yield _gauge("build_info", "The version that is running.", "version", {(__version__,): 1})
        yield from self._freshness(stats, tasks)
        yield from _export_metrics(stats)
        yield from _task_metrics(tasks)
        yield from self._host_metrics()
        yield _gauge(
            "extractor_backlog_turns",
            "Turns waiting for an agent's memory extractor.",
            "store profile",
            self._extractor_backlogs,
        )

    def _freshness(
        self, stats: dict[str, AgentStats], tasks: dict[str, TaskResult]
    ) -> Iterator[Metric]:
        """Before a first success the time is 0, and the age counts from when the work began."""
        succeeded: dict[tuple[str, ...], float] = {}
        began: dict[tuple[str, ...], float] = {}
        for provider, known in stats.items():
            succeeded["export", provider] = known.last_success or 0
            began["export", provider] = known.first_seen or self._started_at
        for name in tasks.keys() - {"export"}:
            succeeded[name, ""] = time_or_zero(tasks[name].last_success_at)
        now = time.time()
        ages = {
            key: max(now - (moment or began.get(key, self._started_at)), 0)
            for key, moment in succeeded.items()
        }
        labels = "task provider"
        yield _gauge(
            "last_success_timestamp_seconds",
            "When a task last left nothing undone.",
            labels,
            succeeded,
        )
        yield _gauge("sync_staleness_seconds", "Age of a task's last success.", labels, ages)

    def _host_metrics(self) -> Iterator[Metric]:
        hosts = host_health(self._config)
        beats = {host.host: host.heartbeat for host in hosts}
        if own := read_heartbeat(heartbeat_file(self._host)):
            beats[self._host] = own
        yield _gauge(
            "host_heartbeat_timestamp_seconds",
            "When a host's export last worked; 0 for an expected host that was never seen.",
            "host",
            {
                (alias,): time_or_zero(beat.updated_at if beat else None)
                for alias, beat in beats.items()
            },
        )
        yield _gauge(
            "host_max_silence_seconds",
            "The longest silence allowed to a host that the archive expects.",
            "host",
            {(host.host,): host.longest_silence for host in hosts if host.expected},
        )
        yield _gauge(
            "host_problems",
            "Problems that a host's heartbeat reports.",
            "host kind",
            {
                (alias, kind): beat.problems.get(kind, 0)
                for alias, beat in beats.items()
                if beat
                for kind in PROBLEM_KINDS
            },
        )


def _export_metrics(stats: dict[str, AgentStats]) -> Iterator[Metric]:
    for name, meaning, value_of in (
        (
            "extractor_backlog_files",
            "Sources seen and not yet exported.",
            lambda f: f.backlog_files,
        ),
        ("extractor_backlog_bytes", "Bytes seen and not yet exported.", lambda f: f.backlog_bytes),
        ("held_calls", "Calls that wait for their result.", lambda f: f.held_calls),
        ("unreadable_sources", "Sources that cannot be read.", lambda f: len(f.unreadable)),
    ):
        yield _gauge(name, meaning, "provider", {(key,): value_of(stats[key]) for key in stats})
    calls: Samples = {
        (provider, tool, status): known.calls.get(tool, {}).get(status, 0)
        for provider, known in stats.items()
        for tool in (*COMMON_TOOLS, "other")
        for status in STATUSES
    }
    yield _counter("tool_calls", "Tool calls in the log.", "provider tool status", calls)
    stopped: Samples = {
        (provider, reason): known.remarks.get(reason, 0)
        for provider, known in stats.items()
        for reason in STATUS_OF_REASON
    }
    yield _counter(
        "stopped_calls", "Calls that did not run to the end.", "provider reason", stopped
    )
    yield _counter(
        "unrecognized_results",
        "Results that fit no known shape.",
        "provider",
        {(provider,): known.remarks.get("unrecognized", 0) for provider, known in stats.items()},
    )
    tokens: Samples = {
        (provider, model, kind): number
        for provider, known in stats.items()
        for model, by_kind in known.tokens.items()
        for kind, number in by_kind.items()
    }
    yield _counter("tokens", "Tokens in the log.", "provider model kind", tokens)
    skipped: Samples = {
        (provider, reason): known.skipped.get(reason, 0)
        for provider, known in stats.items()
        for reason in SKIP_REASONS
    }
    yield _counter("skipped_records", "What the readers passed over.", "provider reason", skipped)
    yield _lag_histogram(stats.values())


def _lag_histogram(stats: Iterable[AgentStats]) -> Metric:
    counts: Counter[str] = Counter()
    total_seconds = 0.0
    for known in stats:
        counts.update(known.lag_buckets)
        total_seconds += known.lag_seconds
    cumulative = accumulate(counts[str(limit)] for limit in LAG_BUCKETS)
    return HistogramMetricFamily(
        f"{PREFIX}export_lag_seconds",
        "Time from an agent's write until it was read, for writes made while agentlogd ran.",
        [*zip(map(floatToGoString, LAG_BUCKETS), cumulative, strict=True)],
        total_seconds,
    )


def _task_metrics(tasks: dict[str, TaskResult]) -> Iterator[Metric]:
    failures: Samples = {(name,): result.failures for name, result in tasks.items()}
    yield _counter("task_failures", "Runs of a task that failed.", "task", failures)
    failing: Samples = {(name,): result.failed for name, result in tasks.items()}
    yield _gauge("task_failing", "Whether a task's last run failed.", "task", failing)
    findings = tasks.get("doctor", TaskResult()).figures
    by_store: Samples = {
        tuple(key.split("/")): findings[key] for key in findings if key.count("/") == 1
    }
    yield _gauge("doctor_findings", "Findings of the last doctor run.", "store severity", by_store)
    # Both a sync and an ingest count the sessions that wait; the later of the two is right.
    runs = [tasks[name] for name in ("archive", "wiki") if name in tasks and tasks[name].figures]
    wiki = max(runs, key=lambda result: result.last_success_at or "").figures if runs else {}
    for name, meaning in (
        ("wiki_backlog_sessions", "Archived sessions that are not yet in the wiki."),
        ("wiki_backlog_oldest_timestamp_seconds", "Since when the first of them has waited, or 0."),
    ):
        yield _gauge(name, meaning, "", {(): wiki[name]} if name in wiki else {})


def _gauge(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, meaning, labels=labels.split()), samples)


def _counter(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, meaning, labels=labels.split()), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels in sorted(samples):
        # One lone surrogate, as from a folder's name, would spoil the whole scrape.
        family.add_metric(
            [label.encode(errors="replace").decode() for label in labels], samples[labels]
        )
    return family


def write_textfile(config: Config, path: Path) -> None:
    collector = Collector(config)
    collector.refresh_extractor_backlogs()
    write_file(path, collector.exposition(), durable=False, mode=TEXTFILE_MODE)
