"""What records add to the counters and running totals, between two commits."""

import time
from collections import Counter

from agentlogd.core.units import format_time
from agentlogd.export.blocks import Tally, Total
from agentlogd.export.cache import Tables
from agentlogd.export.running_totals import NO_TOTAL
from agentlogd.health.stats import CounterKey
from agentlogd.log.record import TOKEN_KINDS

ACTIVITY_SECONDS = 7 * 86_400
MAX_MODEL_LABELS = 100
LAG_BUCKETS = (0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, float("inf"))


class Counters:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._of_calls: list[Tally] = []
        self._of_usage: list[Tally] = []
        self._others: Counter[CounterKey] = Counter()
        self._totals: dict[bytes, Total] = {}

    def add(self, day: str, tallies: list[Tally]) -> None:
        (self._of_usage if day.startswith("usage") else self._of_calls).extend(tallies)

    def add_skipped(self, reason: str, number: int) -> None:
        self._others["skipped", reason, ""] += number

    def add_lag(self, seconds: float) -> None:
        bucket = next(limit for limit in LAG_BUCKETS if seconds <= limit)
        self._others["lag", str(bucket), ""] += 1
        self._others["lag_ms", "", ""] += round(seconds * 1000)

    def total(self, series: bytes) -> Total:
        """What the log has for a running total."""
        return self._totals.get(series) or self._tables.totals([series]).get(series, NO_TOTAL)

    def begin_totals(self, totals: dict[bytes, Total]) -> bool:
        """Take these as they are, unless the log has a part of any of them."""
        if are_new := self._totals.keys().isdisjoint(totals) and not self._tables.totals([*totals]):
            self._totals |= totals
        return are_new

    def set_total(self, series: bytes, counts: Total) -> None:
        self._totals[series] = counts

    def save(self) -> None:
        amounts = self._others
        first_hour = format_time(time.time() - ACTIVITY_SECONDS)[:13]
        for tool, status, remark, hour, number in self._of_calls:
            amounts["calls", tool, status] += number
            if remark:
                amounts["remarks", remark, ""] += number
            if hour >= first_hour:
                amounts["hour", hour, status] += number
                if remark == "unrecognized":
                    amounts["hour_unrecognized", hour, ""] += number
        by_model: dict[str, list[Tally]] = {}
        for tally in self._of_usage:
            by_model.setdefault(tally[0], []).append(tally)
        labels = (
            {key[1] for key in self._tables.counters() if key[0] == "tokens"} if by_model else set()
        )
        for model, tallies in by_model.items():
            label = model if model in labels or len(labels) < MAX_MODEL_LABELS else "other"
            labels.add(label)
            _, *columns = zip(*tallies, strict=True)
            for kind, column in zip(TOKEN_KINDS, columns, strict=True):
                amounts["tokens", label, kind] += sum(column)
        if amounts:
            self._tables.add_to_counters(amounts)
            self._tables.drop_counters_before("hour", first_hour)
            self._tables.drop_counters_before("hour_unrecognized", first_hour)
        self._tables.save_totals(self._totals)
        for pending in (self._of_calls, self._of_usage, self._others, self._totals):
            pending.clear()
