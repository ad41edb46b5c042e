"""Who is waiting or working, today against the past weeks, and what needs attention."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

from agentlogd.core.units import format_count
from agentlogd.health.status import all_clear, find_concerns, read_status
from agentlogd.history import CallFilter, Filter, count_calls, count_calls_by_day, usage_table
from agentlogd.web.charts import DAY, Chart, chart
from agentlogd.web.rendering import dollars, link, local_day, rough
from agentlogd.web.visit import Page, Visit

PAST_DAYS = 28
LATEST_SESSIONS = 6
MOST_ERRORS = 4


class Figure(NamedTuple):
    today: float
    usual: float | None  # The median of the earlier days on which an agent made a call.
    chart: Chart


def home(visit: Visit) -> Page:
    history, today = visit.history, local_day()
    first = today - PAST_DAYS * DAY
    weeks = Filter(since=str(first)).resolved()
    days, spent = count_calls_by_day(history, weeks), usage_table(history, "day", weeks)
    active = [day.key for day in days if day.key < str(today)]

    def figure(
        values: Mapping[str, float], write: Callable[[float], str], path: str, **query: str
    ) -> Figure:
        return Figure(
            values.get(str(today), 0),
            median(values.get(day, 0) for day in active) if active else None,
            chart(
                values,
                (first, today),
                write,
                lambda day, _: link(path, since=day, until=day, **query),
                write_tick=lambda tick: "$" * (write is dollars) + rough(tick),
                labels=4,
            ),
        )

    def calls(count: float) -> str:
        return format_count(int(count), "call")

    since_midnight = Filter(since="today").resolved()
    errors = count_calls(history, "error", since_midnight, CallFilter(failed=True), MOST_ERRORS)
    status = read_status(visit.config)
    values = {
        "calls": figure({day.key: day.calls for day in days}, calls, "/calls"),
        "failures": figure({d.key: d.failures for d in days}, calls, "/calls", outcome="error"),
        "cost": figure({r.key: r.cost_usd or 0 for r in spent.rows if r.key}, dollars, "/cost"),
        "spent_today": next((row for row in spent.rows if row.key == str(today)), None),
        "unpriced_models": spent.unpriced_models,
        "recurring": [error for error in errors if error.calls > 1],
        "concerns": find_concerns(status),
        "all_clear": all_clear(status),
        "latest": history.sessions(limit=LATEST_SESSIONS),
    }
    return Page("home.html", values)
