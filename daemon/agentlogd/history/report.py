"""What was done in a period, for each repository."""

from collections import defaultdict
from functools import partial

from agentlogd.history.calls import count_calls_by_repository
from agentlogd.history.model import CallFilter, Filter, Report, RepositoryReport, Tokens, UsageRow
from agentlogd.history.parts import choose_parts
from agentlogd.history.queries import History
from agentlogd.history.usage import REPOSITORY, split_at_edges, sum_usage

CHANGES = CallFilter(tools=("Edit", "Write"), statuses=("success",))
NOTHING_SPENT = UsageRow(None, Tokens())
# Times within the period at which a chosen part did something. Its last is among them.
_TIMES_OF_PARTS = """
SELECT id AS part, last_at AS ts FROM chosen CROSS JOIN parts USING (id) WHERE whole
UNION ALL
SELECT part, last_at FROM chosen CROSS JOIN spending ON part = chosen.id
WHERE NOT whole AND first_at >= :since AND last_at < :until
UNION ALL
SELECT part, first_at FROM spent_at_edges
UNION ALL
SELECT part, ts FROM chosen CROSS JOIN tallies ON part = chosen.id
CROSS JOIN names ON names.id = name
CROSS JOIN json_each('[' || replace(tallies.steps, ' ', ',') || ']') AS listed
CROSS JOIN steps ON steps.id = listed.value
WHERE NOT whole AND kind = 'tool' AND ts >= :since AND ts < :until
"""


def make_report(history: History, wanted: Filter, most_sessions: int | None = None) -> Report:
    """The dearest repository first. Each lists its `most_sessions` latest, and counts them all."""
    count = partial(count_calls_by_repository, history, wanted=wanted)
    calls, changes = count("repo"), count("repo", which=CHANGES)
    files, commits = count("file", which=CHANGES), count("commit")
    errors = count("error")
    blocked = count("error", which=CallFilter(reason="blocked"))
    declined = count("repo", which=CallFilter(reason="declined"))
    spent = {row.key: row for row in sum_usage(history, "repo", wanted)}
    sessions, branches = _who_and_where(history, wanted)
    reports = []
    for name in calls.keys() | spent.keys():
        usage = spent.get(name, NOTHING_SPENT)
        were_blocked = {group.key for group in blocked[name]}
        reports.append(
            RepositoryReport(
                repo=name,
                session_count=len(sessions[name]),
                sessions=[history.session([row]) for row in sessions[name][:most_sessions]],
                branches=branches[name],
                calls=sum(group.calls for group in calls[name]),
                failures=sum(group.failures for group in calls[name]),
                declined=sum(group.calls for group in declined[name]),
                lines_added=sum(group.lines_added for group in changes[name]),
                lines_removed=sum(group.lines_removed for group in changes[name]),
                files=files[name],
                commits=sorted(commits[name], key=lambda group: group.last_at, reverse=True),
                errors=[group for group in errors[name] if group.key not in were_blocked],
                blocked=blocked[name],
                tokens=usage.tokens,
                cost_usd=usage.cost_usd,
                unpriced_models=usage.unpriced_models,
            )
        )
    reports.sort(key=lambda each: (-(each.cost_usd or 0), -each.calls, each.repo or ""))
    return Report(wanted.since, wanted.until, reports)


def _who_and_where(
    history: History, wanted: Filter
) -> tuple[dict[str | None, list[int]], dict[str | None, list[str]]]:
    """By repository, and the latest first: a row for each session, and the branches.

    A part that was only open during the period, and did nothing in it, is left out.
    """
    period = choose_parts(history, wanted)
    split_at_edges(history.database, period)
    sessions: dict[str | None, dict[tuple[str, str], int]] = defaultdict(dict)
    branches: dict[str | None, dict[str, None]] = defaultdict(dict)
    # A sub-agent counts as its parent, which stands for both if it is there.
    for repository, branch, row, provider, session_id, parent in history.database.execute(
        f"SELECT {REPOSITORY}, branch, session, provider, session_id,"
        " iif(subagent, parent_session_id, NULL)"
        f" FROM ({_TIMES_OF_PARTS}) AS active CROSS JOIN parts ON parts.id = part"
        " CROSS JOIN sessions ON sessions.id = session"
        " GROUP BY part ORDER BY max(active.ts) DESC, session_id, branch",
        period,
    ):
        name, key = history.shown(repository) or None, (provider, parent or session_id)
        if not parent or key not in sessions[name]:
            sessions[name][key] = row
        if branch:
            branches[name][history.shown(branch)] = None
    return (
        defaultdict(list, {name: [*rows.values()] for name, rows in sessions.items()}),
        defaultdict(list, {name: [*names] for name, names in branches.items()}),
    )
