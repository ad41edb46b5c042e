"""Columns over time, worked out as percentages for the template `charts.html`."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import NamedTuple

from agentlogd.core.units import time_or_zero
from agentlogd.history import Filter
from agentlogd.web.rendering import day_name, local_day

DAY = timedelta(days=1)
MAX_COLUMNS = 100
FEWEST_DAYS = 7


class Column(NamedTuple):
    name: str
    value: str
    height: float
    link: str | None
    label: str  # On the axis, for some.
    is_today: bool


class Chart(NamedTuple):
    columns: list[Column]
    ticks: list[tuple[float, str]]  # The height and the label of each line.
    unit: str


def days_of(wanted: Filter, values: Mapping[str, float]) -> tuple[date, date]:
    """The first and the last day of a period. An open one begins with its values."""
    last = local_day()
    if wanted.until:
        last = min(local_day(max(time_or_zero(wanted.until) - 1, 0)), last)
    first = min([*map(date.fromisoformat, values), last - (FEWEST_DAYS - 1) * DAY])
    if wanted.since:
        first = local_day(max(time_or_zero(wanted.since), 0))
    return min(first, last), last


def chart(
    values: Mapping[str, float],
    days: tuple[date, date],
    write: Callable[[float], str],
    link: Callable[[date, date], str],
    *,
    write_tick: Callable[[float], str] = "{:,.0f}".format,
    labels: int = 6,
) -> Chart:
    """`values` are by local date. Where the days are too many, a column stands for several."""
    first, last = days
    count = (last - first).days + 1
    size = 1 if count <= MAX_COLUMNS else 7 * math.ceil(count / 7 / MAX_COLUMNS)
    sums: dict[int, float] = defaultdict(float)
    for day, value in values.items():
        if first <= date.fromisoformat(day) <= last:
            sums[(last - date.fromisoformat(day)).days // size] += value
    step = _round_step(max(sums.values(), default=0) / 2)
    total = math.ceil(count / size)
    every = math.ceil(total / labels)
    columns = []
    for back in reversed(range(total)):
        end = last - back * size * DAY
        start = max(end - (size - 1) * DAY, first)
        columns.append(
            Column(
                f"{start:%a}, {day_name(start)}"
                if size == 1
                else " to ".join(map(day_name, (start, end))),
                write(sums[back]),
                50 * sums[back] / step,
                link(start, end) if sums[back] else None,
                day_name(start) if back % every == min(every // 2, total // 10) else "",
                end == local_day(),
            )
        )
    ticks = [(50.0 * number, write_tick(step * number)) for number in range(3)]
    return Chart(columns, ticks, {1: "day", 7: "week"}.get(size, f"{size // 7} weeks"))


def _round_step(least: float) -> float:
    """A whole, round number."""
    power = 10.0 ** math.floor(math.log10(max(least, 1)))
    steps = (power * factor for factor in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10))
    return next(step for step in steps if step >= least and step.is_integer())
