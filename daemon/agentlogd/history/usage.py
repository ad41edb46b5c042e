"""Adding up tokens, so that what is on two hosts counts once."""

from msgspec import Struct

from agentlogd.history.model import Filter, Tokens
from agentlogd.history.queries import History, selecting

GROUPINGS = {
    "day": "date(ts, 'localtime')",
    "model": "usage.model",
    "project": "ifnull(project, repo)",
    "provider": "provider",
    "host": "host",
    "session": "session_id",
}
# Two hosts may have seen a running total at different moments, so its records cannot be paired.
# The host that has seen the most stands for the series.
ONCE_ACROSS_HOSTS = """
AND CASE WHEN series IS NULL THEN NOT EXISTS (
    SELECT 1 FROM usage AS twin
    WHERE twin.key = usage.key AND twin.feed < usage.feed AND +twin.session IN chosen
) ELSE (series, usage.feed) IN (
    SELECT series, feed FROM (
        SELECT series, feed, row_number() OVER (
            PARTITION BY series ORDER BY total(input + cache_read + cache_write + output) DESC, feed
        ) AS place
        FROM usage WHERE series IS NOT NULL AND +session IN chosen GROUP BY series, feed
    ) WHERE place = 1
) END
"""


class UsageRow(Struct, frozen=True):
    key: str | None  # None where the agent did not say.
    tokens: Tokens


def sum_usage(history: History, by: str, wanted: Filter) -> list[UsageRow]:
    """Days are local and in order; any other grouping has the largest first. Sub-agents count."""
    database = history.database
    condition, values = selecting(wanted)
    has_other_hosts = database.execute("SELECT count(*) > 1 FROM feeds").fetchone()[0]
    sums = ", ".join(f"total(usage.{kind})" for kind in Tokens.__struct_fields__)
    found = database.execute(
        f"WITH chosen AS MATERIALIZED (SELECT id FROM sessions WHERE {condition})"
        f" SELECT {GROUPINGS[by]}, {sums} FROM usage CROSS JOIN sessions ON sessions.id = session"
        " WHERE +session IN chosen AND ts >= :since AND ts < :until"
        f" {ONCE_ACROSS_HOSTS if has_other_hosts else ''} GROUP BY 1 ORDER BY 1",
        values,
    )
    rows = [UsageRow(key, Tokens(*map(int, counts))) for key, *counts in found]
    return rows if by == "day" else sorted(rows, key=lambda row: -row.tokens.total)
