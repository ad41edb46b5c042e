"""Failures, files and tools, and the list of calls that each of their figures leads to."""

from collections.abc import Mapping
from typing import NamedTuple

from agentlogd.core.errors import UsageError
from agentlogd.core.units import format_count
from agentlogd.history import (
    CallFilter,
    CallGroup,
    Filter,
    count_calls,
    count_calls_by_day,
    find_calls,
)
from agentlogd.web.charts import Chart, chart, days_of
from agentlogd.web.visit import Page, Visit

TOP_ROWS = 8
ROWS_ON_A_PAGE = 50
GROUPINGS = {
    "error": "Error",
    "command": "Command",
    "file": "File",
    "tool": "Tool",
    "skill": "Skill",
    "server": "MCP server",
    "session": "Session",
}
# By its name in an address: the label, the status and the reason.
OUTCOMES = {
    "success": ("Succeeded", "success", None),
    "error": ("Failed or blocked", "error", None),
    "blocked": ("Blocked", "error", "blocked"),
    "timeout": ("Timed out", "error", "timeout"),
    "cancelled": ("Declined or interrupted", "cancelled", None),
    "pending": ("No result", "pending", None),
    "unknown": ("Unknown", "unknown", None),
}
CHANGING_TOOLS = "Edit,Write"

# The values in an address that say which calls are meant.
Narrowing = Mapping[str, str]


class Groups(NamedTuple):
    by: str
    narrowing: Narrowing
    rows: list[CallGroup]
    has_more: bool

    @property
    def heading(self) -> str:
        return GROUPINGS[self.by]


def call_filter(narrowing: Narrowing) -> CallFilter:
    """Raises UsageError."""
    outcome = narrowing.get("outcome")
    if outcome and outcome not in OUTCOMES:
        raise UsageError(f"outcome must be one of {', '.join(OUTCOMES)}", "Correct the address.")
    _, status, reason = OUTCOMES[outcome] if outcome else (None, None, None)
    return CallFilter(
        file=narrowing.get("file"),
        tools=narrowing["tool"].split(",") if "tool" in narrowing else (),
        reason=reason,
        session=narrowing.get("session"),
        statuses=[status] if status else (),
        command=narrowing.get("command"),
        error=narrowing.get("error"),
        skill=narrowing.get("skill"),
        server=narrowing.get("server"),
    )


def top(
    visit: Visit, by: str, size: int = TOP_ROWS, offset: int = 0, /, **narrowing: str
) -> Groups:
    rows = count_calls(visit.history, by, visit.wanted, call_filter(narrowing), size + 1, offset)
    return Groups(by, narrowing, rows[:size], len(rows) > size)


def failures(visit: Visit) -> Page:
    blocked = top(visit, "error", ROWS_ON_A_PAGE, outcome="blocked")
    errors = top(visit, "error", TOP_ROWS + len(blocked.rows), outcome="error")
    only_blocked = {(row.key, row.calls) for row in blocked.rows}
    others = [row for row in errors.rows if (row.key, row.calls) not in only_blocked]
    values: dict[str, object] = {
        "errors": _first(errors, others),
        "blocked": _first(blocked, blocked.rows),
        "commands": top(visit, "command", outcome="error"),
        "cancelled": top(visit, "command", outcome="cancelled"),
    }
    # Last, since it chooses the parts of the index anew.
    values["total"], values["chart"] = _over_time(visit, {"outcome": "error"})
    return Page("failures.html", values)


def files(visit: Visit) -> Page:
    def found(**narrowing: str) -> Groups:
        if not (words := visit.text("q").casefold()):
            return top(visit, "file", 2 * TOP_ROWS, **narrowing)
        rows = count_calls(visit.history, "file", visit.wanted, call_filter(narrowing))
        rows = [row for row in rows if words in row.key.casefold()]
        return Groups("file", narrowing, rows[:ROWS_ON_A_PAGE], len(rows) > ROWS_ON_A_PAGE)

    return Page("files.html", {"changed": found(tool=CHANGING_TOOLS), "read": found(tool="Read")})


def tools(visit: Visit) -> Page:
    return Page("tools.html", {by: top(visit, by) for by in ("tool", "command", "skill", "server")})


def calls(visit: Visit) -> Page:
    query = visit.request.query_params
    narrowing = {name: query[name] for name in (*GROUPINGS, "outcome") if query.get(name)}
    page, by = visit.number("page", 1), visit.text("by")
    offset = (page - 1) * ROWS_ON_A_PAGE
    values: dict[str, object] = {"narrowing": narrowing, "page": page, "by": by}
    values |= {"groupings": GROUPINGS, "outcomes": OUTCOMES}
    if "session" in narrowing:
        wanted = Filter(visit.wanted.providers, visit.wanted.host)
        visit.find_session(narrowing["session"], wanted)
    if by and by not in GROUPINGS:
        raise UsageError(f"by must be one of {', '.join(GROUPINGS)}", "Correct the address.")
    if by:
        groups = top(visit, by, ROWS_ON_A_PAGE, offset, **narrowing)
        return Page("calls.html", values | {"groups": groups, "has_more": groups.has_more})
    which = call_filter(narrowing)
    found = find_calls(visit.history, visit.wanted, which, ROWS_ON_A_PAGE + 1, offset)
    values["total"], values["chart"] = _over_time(visit, narrowing)
    values["calls"], values["has_more"] = found[:ROWS_ON_A_PAGE], len(found) > ROWS_ON_A_PAGE
    values["titles"] = {name: visit.history.title(name) for name in {c.session_id for c in found}}
    return Page("calls.html", values)


def _first(groups: Groups, rows: list[CallGroup]) -> Groups:
    return groups._replace(rows=rows[:TOP_ROWS], has_more=groups.has_more or len(rows) > TOP_ROWS)


def _over_time(visit: Visit, narrowing: Narrowing) -> tuple[int, Chart]:
    days = count_calls_by_day(visit.history, visit.wanted, call_filter(narrowing))
    counts = {day.key: day.calls for day in days}
    return sum(counts.values()), chart(
        counts,
        days_of(visit.wanted, counts),
        lambda count: format_count(int(count), "call"),
        visit.during("/calls", **narrowing),
    )
