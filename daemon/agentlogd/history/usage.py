"""What was spent, in tokens and in dollars."""

import sqlite3
from collections import defaultdict
from typing import Any

import msgspec

from agentlogd.history.model import Filter, UsageRow, UsageTable
from agentlogd.history.parts import choose_parts
from agentlogd.history.queries import History
from agentlogd.history.spending import COUNTS, SUMMED, Spent, add_up

REPOSITORY = "coalesce(nullif(parts.repo, ''), parts.project)"
GROUPINGS = {
    "day": "date(spent.first_at, 'localtime')",
    "week": "date(spent.first_at, 'localtime', 'weekday 0', '-6 days')",  # Its Monday.
    "month": "strftime('%Y-%m', spent.first_at, 'localtime')",
    "model": "spent.model",
    "project": "coalesce(nullif(parts.project, ''), parts.repo)",
    "repo": REPOSITORY,
    "branch": "parts.branch",
    "provider": "sessions.provider",
    "host": "sessions.host",
    "session": "sessions.session_id",
}
PERIODS = ("day", "week", "month")
FROM_TRANSCRIPTS = ("model", "project", "repo", "branch")


def sum_usage(history: History, by: str, wanted: Filter) -> list[UsageRow]:
    """Periods are local and in order. Any other grouping has the most tokens first."""
    database = history.database
    period = choose_parts(history, wanted)
    split_at_edges(database, period)
    key, columns = GROUPINGS[by], f"part, first_at, model, priced, {', '.join(COUNTS)}, dollars"
    joins = " CROSS JOIN parts ON parts.id = part" * ("spent." not in key)
    joins += " CROSS JOIN sessions ON sessions.id = parts.session" * ("sessions." in key)
    groups = defaultdict(list)
    for name, *sums in database.execute(
        f"SELECT {key}, {SUMMED} FROM ("
        f" SELECT {columns} FROM chosen CROSS JOIN spending ON part = chosen.id"
        " WHERE first_at >= :since AND last_at < :until"
        f" UNION ALL SELECT {columns} FROM spent_at_edges"
        f") AS spent {joins} GROUP BY 1, spent.model, priced",
        period,
    ):
        is_masked = name and history.mask and by in FROM_TRANSCRIPTS
        groups[history.shown(name) if is_masked else name or None].append(Spent(*sums))
    rows = [add_up(name, some, history.prices, history.shown) for name, some in groups.items()]
    if by in PERIODS:
        return sorted(rows, key=lambda row: row.key or "")
    return sorted(rows, key=lambda row: (-row.tokens.total, row.key or ""))


def usage_table(
    history: History, by: str, wanted: Filter, limit: int | None = None, offset: int = 0
) -> UsageTable:
    """All rows, or a page with the totals of all. Pages go from the dearest, or the latest."""
    rows = page = sum_usage(history, by, wanted)
    others = []
    if limit is not None or offset:
        ranked = rows[::-1] if by in PERIODS else sorted(rows, key=lambda row: -(row.cost_usd or 0))
        end = len(ranked) if limit is None else offset + limit
        page, others = ranked[offset:end], ranked[:offset] + ranked[end:]
        if by in PERIODS:
            page.reverse()
    if by == "session":
        page = [msgspec.structs.replace(row, title=history.title(row.key or "")) for row in page]
    return UsageTable(by, page, others)


def split_at_edges(database: sqlite3.Connection, period: dict[str, Any]) -> None:
    """Where the period begins or ends within a sum, put that sum's records in `spent_at_edges`."""
    counts = ", ".join(COUNTS)
    database.execute(
        "CREATE TEMP TABLE IF NOT EXISTS spent_at_edges"
        f" (part, first_at, model, priced, {counts}, dollars)"
    )
    database.execute("DELETE FROM spent_at_edges")
    for part, model, priced, costs in database.execute(
        "SELECT part, model, priced, costs FROM chosen CROSS JOIN spending ON part = chosen.id"
        " WHERE NOT whole AND last_at >= :since AND first_at < :until"
        " AND (first_at < :since OR last_at >= :until)",
        period,
    ).fetchall():
        try:
            records = msgspec.msgpack.decode(costs, type=dict[int, float])
        except msgspec.DecodeError:
            raise sqlite3.DatabaseError("a sum of costs is garbled") from None
        shared = period | {"part": part, "model": model, "priced": priced}
        database.executemany(
            f"INSERT INTO spent_at_edges SELECT :part, ts, :model, :priced, {counts}, :dollars"
            " FROM usage WHERE id = :id AND ts >= :since AND ts < :until",
            [shared | {"id": row, "dollars": dollars} for row, dollars in records.items()],
        )
