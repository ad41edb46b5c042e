"""What was spent, over time and by where it went."""

from agentlogd.history import usage_table
from agentlogd.web.charts import chart, days_of
from agentlogd.web.rendering import dollars
from agentlogd.web.visit import Page, Visit

TOP_ROWS = 8
MOST_ROWS = 200


def cost(visit: Visit) -> Page:
    days = usage_table(visit.history, "day", visit.wanted)
    costs = {row.key: row.cost_usd or 0 for row in days.rows if row.key}
    period = days_of(visit.wanted, costs)
    more, groupings = visit.text("more"), ["repo", "model", "provider", "host"]
    if visit.wanted.since or more == "session":  # Ranking all sessions takes as long as the rest.
        groupings.append("session")
    tables = {
        by: usage_table(visit.history, by, visit.wanted, MOST_ROWS if by == more else TOP_ROWS)
        for by in groupings
    }
    over_time = chart(costs, period, dollars, visit.during("/cost"), write_tick="${:,.0f}".format)
    return Page("cost.html", {"days": days, "chart": over_time, "tables": tables})
