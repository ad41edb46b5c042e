"""The geometry of the HTML report's plots. Lengths are percentages of the plot's own area."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date

from agentlogd.audit.report.figures import Json

MAX_COLUMNS = 60
MAX_TOOLS = 6
DAY_LABELS = 6


@dataclass
class Piece:
    colour: int
    start: float
    length: float
    hint: str  # Shown on hover.


@dataclass
class Bar:
    label: str
    value: str
    pieces: list[Piece]


@dataclass
class Chart:
    title: str
    unit: str
    bars: list[Bar]
    legend: list[str]  # In the order of the colours.
    top: int = 0  # The value at the full height of an upright bar.


def activity(providers: Json) -> Chart:
    days = {
        (date.fromisoformat(row["day"]).toordinal(), name): row["calls"]
        for name, figures in providers.items()
        for row in figures["activity"]
    }
    if len({day for day, _ in days}) < 2:
        return Chart("Activity over time", "calls", [], [])
    first, last = min(days)[0], max(days)[0]
    step = math.ceil((last - first + 1) / MAX_COLUMNS)
    columns: dict[int, Counter[str]] = defaultdict(Counter)
    for (day, name), calls in days.items():
        columns[(day - first) // step][name] += calls
    top = _round_up(max(column.total() for column in columns.values()))
    count = max(columns) + 1
    bars = []
    for number in range(count):
        label = date.fromordinal(first + number * step).isoformat()
        pieces = _stack(columns[number], list(providers), top, label)
        bars.append(Bar("" if number % math.ceil(count / DAY_LABELS) else label, "", pieces))
    unit = "calls a day (UTC)" if step == 1 else f"calls in {step} days"
    return Chart("Activity over time", unit, bars, list(providers), top)


def tool_mix(providers: Json) -> Chart:
    mixes = {
        name: Counter({row["tool"]: row["count"] for row in figures["top_tools"]})
        for name, figures in providers.items()
    }
    common = [tool for tool, _ in sum(mixes.values(), Counter()).most_common(MAX_TOOLS)]
    legend = [*common, "all others"]
    bars = []
    for name, mix in mixes.items():
        total = providers[name]["post_records"]
        mix[legend[-1]] = total - sum(mix[tool] for tool in common)
        bars.append(Bar(name, f"{total:,}", _stack(mix, legend, total, name)))
    return Chart("Tool mix", "share of each provider's calls", bars, legend)


def failure_rate(providers: Json) -> Chart:
    rates = {name: figures["failure_rate_pct"] for name, figures in providers.items()}
    return _comparison("Failure rate", "of the calls with a known outcome", rates, "{:.1f}%", 100)


def stale_paths(providers: Json, ranked: list[Json]) -> Chart:
    uses = {row["provider"]: row["stale_path_uses"] for row in ranked}
    return _comparison("Stale paths", "reads and runs", {x: uses[x] for x in providers}, "{:,}")


def _comparison(
    title: str, unit: str, values: dict[str, float | None], form: str, full: float = 0
) -> Chart:
    """A whole bar is `full`, or else the largest value. There are none if all are zero."""
    top = max(filter(None, values.values()), default=0)
    bars = []
    for colour, (name, value) in enumerate(values.items() if top else ()):
        shown = "not logged" if value is None else form.format(value)
        bars.append(Bar(name, shown, [Piece(colour, 0, (value or 0) / (full or top) * 100, shown)]))
    return Chart(title, unit, bars, [])


def _stack(counts: Counter[str], names: list[str], whole: int, label: str) -> list[Piece]:
    pieces, start = [], 0.0
    for colour, name in enumerate(names):
        if counts[name]:
            length = counts[name] / whole * 100
            pieces.append(Piece(colour, start, length, f"{label}, {name}: {counts[name]:,}"))
            start += length
    return pieces


def _round_up(value: int) -> int:
    """A round number that halves evenly, for the top of an axis."""
    step: int = 2 * 10 ** max(len(str(value)) - 2, 0)
    return math.ceil(value / step) * step
