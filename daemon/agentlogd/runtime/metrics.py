"""The Prometheus metrics, made at each scrape from stored stats."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, product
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
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import write_file
from agentlogd.core.tasks import TaskResult, scheduled_results
from agentlogd.core.text import one_line
from agentlogd.core.units import time_or_zero
from agentlogd.export.counters import LAG_BUCKETS
from agentlogd.health.heartbeat import PROBLEM_KINDS, heartbeat_file, read_heartbeat
from agentlogd.health.hosts import host_health, time_of
from agentlogd.health.stats import AgentStats, enabled_stats
from agentlogd.live import STATES, LiveView
from agentlogd.log.record import STATUSES
from agentlogd_exporters.events import COMMON_TOOLS, STATUS_OF_REASON

PREFIX = "agentlogd_"
SKIP_REASONS = ("malformed", "oversize", "unknown_type", "unknown_file")
# node_exporter usually runs as another user.
TEXTFILE_MODE = 0o644
MAX_LABEL_CHARACTERS = 200

# Each metric's labels and meaning. A name that ends in `_total` is a counter; the rest are gauges.
METRICS = {
    "build_info": ("version", "The version that is running."),
    "config_refused": ("", "Whether the config file cannot be used, so that nothing is sent."),
    "last_success_timestamp_seconds": ("task provider", "When a task last left nothing undone."),
    "sync_staleness_seconds": ("task provider", "Age of a task's last success."),
    "extractor_backlog_files": ("provider", "Sources seen and not yet exported."),
    "extractor_backlog_bytes": ("provider", "Bytes seen and not yet exported."),
    "held_calls": ("provider", "Calls that wait for their result."),
    "sessions": ("provider state", "Sessions that are running."),
    "longest_wait_seconds": ("", "How long a session has been waiting for the user, at most."),
    "unreadable_sources": ("provider", "Sources that cannot be read."),
    "tool_calls_total": ("provider tool status", "Tool calls in the log."),
    "stopped_calls_total": ("provider reason", "Calls that did not run to the end."),
    "unrecognized_results_total": ("provider", "Results that fit no known shape."),
    "tokens_total": ("provider model kind", "Tokens in the log."),
    "cost_usd": ("provider period", "What this machine's tokens cost, at list prices."),
    "unpriced_models": ("period", "Models that the cost leaves out, since they have no price."),
    "daily_budget_usd": ("", "The config's daily budget."),
    "skipped_records_total": ("provider reason", "What the readers passed over."),
    "task_failures_total": ("task", "Runs of a task that failed."),
    "task_failing": ("task", "Whether a task's last run failed."),
    "ship_backlog_records": ("destination", "Records logged and not yet acknowledged."),
    "ship_refused_records_total": ("destination", "Records that were refused for good."),
    "doctor_findings": ("store severity", "Findings of the last doctor run."),
    "wiki_backlog_sessions": ("", "Archived sessions that are not yet in the wiki."),
    "wiki_backlog_oldest_timestamp_seconds": ("", "Since when the first of them has waited, or 0."),
    "host_heartbeat_timestamp_seconds": (
        "host",
        "When a host's export last worked; 0 for an expected host that was never seen.",
    ),
    "host_max_silence_seconds": (
        "host",
        "The longest silence allowed to a host that the archive expects.",
    ),
    "host_problems": ("host kind", "Problems that a host's heartbeat reports."),
    "extractor_backlog_turns": ("store profile", "Turns waiting for an agent's memory extractor."),
}

Sample = tuple[str, Sequence[str], float]  # A metric's name, the values of its labels, and its own.


class Collector:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.is_config_refused = False
        self._started_at = time.time()
        self._extractor_backlogs: dict[tuple[str, str], int] = {}
        self._live = LiveView()
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def refresh_extractor_backlogs(self) -> set[tuple[str, str]]:
        """Returns the store and profile of each that could be read."""
        self._extractor_backlogs = doctor.extractor_backlogs(self.config)
        return set(self._extractor_backlogs)

    def collect(self) -> Iterator[Metric]:
        # An agent that is not installed, or a task that is off, has no series to raise an alarm.
        stats = enabled_stats(self.config)
        stats = {name: known for name, known in stats.items() if known.installed or known.calls}
        yield from _families(self._samples(stats, scheduled_results(self.config)))
        yield _lag_histogram(stats.values())

    def _samples(
        self, stats: dict[str, AgentStats], tasks: dict[str, TaskResult]
    ) -> Iterator[Sample]:
        yield "build_info", [__version__], 1
        yield "config_refused", [], self.is_config_refused
        for provider, known in stats.items():
            began_at = known.first_seen or self._started_at
            yield from _freshness(["export", provider], known.last_success or 0, began_at)
            yield from _agent_samples(provider, known)
        for name in tasks.keys() - {"export"}:
            succeeded_at = time_or_zero(tasks[name].last_success_at)
            yield from _freshness([name, ""], succeeded_at, self._started_at)
        yield from _task_samples(tasks)
        yield from _cost_samples(tasks.get("index", TaskResult()).figures, stats)
        if self.config.daily_budget_usd is not None:
            yield "daily_budget_usd", [], self.config.daily_budget_usd
        yield from self._live_samples(stats)
        yield from self._host_samples()
        for labels, turns in self._extractor_backlogs.items():
            yield "extractor_backlog_turns", labels, turns

    def _live_samples(self, providers: Iterable[str]) -> Iterator[Sample]:
        try:
            sessions = self._live.sessions(self.config)
        except (AgentlogdError, OSError):
            return  # What is forgotten cannot be told. The export fails on it too, and says so.
        yield from (("sessions", labels, 0) for labels in product(providers, STATES))
        yield from (("sessions", [each.provider, each.state], 1) for each in sessions)
        waits = [time_or_zero(each.since) for each in sessions if each.state == "waiting"]
        yield "longest_wait_seconds", [], max(time.time() - min(waits), 0) if waits else 0

    def _host_samples(self) -> Iterator[Sample]:
        beats = {}
        for host in host_health(self.config):
            beats[host.host] = host.heartbeat
            if host.expected:
                yield "host_max_silence_seconds", [host.host], host.longest_silence
        if own := read_heartbeat(heartbeat_file(name := host_name(self.config))):
            beats[name] = own
        for alias, beat in beats.items():
            yield "host_heartbeat_timestamp_seconds", [alias], time_of(beat)
            if beat:
                for kind in PROBLEM_KINDS:
                    yield "host_problems", [alias, kind], beat.problems.get(kind, 0)


def _freshness(labels: list[str], succeeded_at: float, began_at: float) -> Iterator[Sample]:
    """Before a first success the time is 0, and the age counts from when the work began."""
    yield "last_success_timestamp_seconds", labels, succeeded_at
    yield "sync_staleness_seconds", labels, max(time.time() - (succeeded_at or began_at), 0)


def _agent_samples(agent: str, stats: AgentStats) -> Iterator[Sample]:
    yield "extractor_backlog_files", [agent], stats.backlog_files
    yield "extractor_backlog_bytes", [agent], stats.backlog_bytes
    yield "held_calls", [agent], stats.held_calls
    yield "unreadable_sources", [agent], len(stats.unreadable)
    yield "unrecognized_results_total", [agent], stats.remarks.get("unrecognized", 0)
    for tool, status in product((*COMMON_TOOLS, "other"), STATUSES):
        yield "tool_calls_total", [agent, tool, status], stats.calls.get(tool, {}).get(status, 0)
    for reason in STATUS_OF_REASON:
        yield "stopped_calls_total", [agent, reason], stats.remarks.get(reason, 0)
    for skip in SKIP_REASONS:
        yield "skipped_records_total", [agent, skip], stats.skipped.get(skip, 0)
    for model, by_kind in stats.tokens.items():
        for kind, number in by_kind.items():
            yield "tokens_total", [agent, model, kind], number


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


def _task_samples(tasks: dict[str, TaskResult]) -> Iterator[Sample]:
    for name, result in tasks.items():
        yield "task_failures_total", [name], result.failures
        yield "task_failing", [name], result.failed
    for name, figure in (("backlog_records", "backlog"), ("refused_records_total", "refused")):
        for destination, count in tasks.get("ship", TaskResult()).by_destination(figure).items():
            yield f"ship_{name}", [destination], count
    for key, findings in tasks.get("doctor", TaskResult()).figures.items():
        if key.count("/") == 1:
            yield "doctor_findings", key.split("/"), findings
    # Both a sync and an ingest count the sessions that wait; the later of the two is right.
    runs = [tasks[name] for name in ("archive", "wiki") if name in tasks and tasks[name].figures]
    wiki = max(runs, key=lambda result: result.last_success_at or "").figures if runs else {}
    yield from ((name, [], wiki[name]) for name in wiki if name in METRICS)


def _cost_samples(figures: dict[str, float], providers: Iterable[str]) -> Iterator[Sample]:
    """The index task dates its figures, so a new day begins at 0 whenever that last ran."""
    if not any(name.startswith("unpriced/") for name in figures):
        return  # It has not worked out any cost yet.
    today = time.strftime("%Y-%m-%d")
    for period, date in (("today", today), ("month", today[:7])):
        yield "unpriced_models", [period], figures.get(f"unpriced/{date}", 0)
        for provider in providers:
            yield "cost_usd", [provider, period], figures.get(f"cost/{provider}/{date}", 0)


def _families(samples: Iterable[Sample]) -> Iterator[Metric]:
    values: dict[str, dict[tuple[str, ...], float]] = {name: defaultdict(float) for name in METRICS}
    for name, labels, value in samples:
        # A label may come from a transcript. Those that are alike once printable add up.
        values[name][(*(one_line(label, MAX_LABEL_CHARACTERS) for label in labels),)] += value
    for name, (label_names, meaning) in METRICS.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(PREFIX + name, meaning, labels=label_names.split())
        for labels, value in sorted(values[name].items()):
            family.add_metric(labels, value)
        yield family


def write_textfile(config: Config, path: Path) -> None:
    collector = Collector(config)
    collector.refresh_extractor_backlogs()
    write_file(path, collector.exposition(), durable=False, mode=TEXTFILE_MODE)
