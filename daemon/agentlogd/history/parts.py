"""Applying a filter to the sums: which parts of which sessions count."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentlogd.history.model import Filter
from agentlogd.history.queries import History, project_condition, selecting


def choose_parts(history: History, wanted: Filter, sessions: Sequence[int] = ()) -> dict[str, Any]:
    """Fill the table `chosen`, and return the values `since` and `until`.

    A part is `whole` if all of it lies in the period. Sub-agents always count, and what is on
    several of the wanted hosts counts once. `sessions` narrows it to these rows.
    """
    history.need_sums()
    execute = history.database.execute
    of_sessions, values = selecting(replace(wanted, project=None))
    period = {"since": values["since"], "until": values["until"]}
    if history.chosen_for == (wanted, sessions := [*sessions]):
        return period
    if sessions:
        of_sessions += f" AND id IN ({', '.join(map(str, sessions))})"
    condition = f"+session IN (SELECT id FROM sessions WHERE {of_sessions})"
    if wanted.project:
        of_parts, more = project_condition(wanted.project, "parts")
        condition, values = f"{condition} AND {of_parts}", values | more
    execute(
        "CREATE TEMP TABLE IF NOT EXISTS chosen"
        " (id INTEGER PRIMARY KEY, identity INTEGER, whole INTEGER, twins TEXT)"
    )
    execute("DELETE FROM chosen")
    execute(
        "INSERT INTO chosen SELECT id, identity, first_at >= :since AND last_at < :until, twins"
        f" FROM parts WHERE last_at >= :since AND first_at < :until AND {condition}",
        values,
    )
    if copies := execute("SELECT id, twins FROM chosen WHERE twins > ''").fetchall():
        rows = {
            str(row) for (row,) in execute(f"SELECT session FROM parts WHERE {condition}", values)
        }
        needless = [(part,) for part, twins in copies if not rows.isdisjoint(twins.split())]
        history.database.executemany("DELETE FROM chosen WHERE id = ?", needless)
    history.chosen_for = wanted, sessions
    return period
