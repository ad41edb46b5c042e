"""Finding calls across sessions, and counting them by command, error, file and so on.

Both read the table `tallies`, whose rows each stand for several calls and list them. Where only
some calls of a row are wanted, the row is split into `single_calls`.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from agentlogd.core import projects
from agentlogd.history.model import CallFilter, CallGroup, Filter, FoundCall
from agentlogd.history.parts import choose_parts
from agentlogd.history.queries import STEP_COLUMNS, History, StoredStep
from agentlogd.history.schema import STOPPED
from agentlogd.history.usage import REPOSITORY

# Those of `call_names.py`, and two that go by where a call was made.
CALL_GROUPINGS = ("command", "error", "file", "tool", "skill", "server", "session", "repo")
ALL_CALLS = CallFilter()
PLACES = {"session": "sessions.session_id", "repo": REPOSITORY}
# With fewer than this share of all parts chosen, it is quicker to start from them.
FEW_PARTS = 0.03


def find_calls(
    history: History,
    wanted: Filter,
    which: CallFilter = ALL_CALLS,
    limit: int | None = None,
    offset: int = 0,
) -> list[FoundCall]:
    """The newest first, sub-agents included. Raises AgentlogdError for an unknown session."""
    tallies, values = _tallies(history, wanted, which, next(iter(which.names), "tool"))
    execute = history.database.execute
    page = {"limit": _bounded(limit), "offset": _bounded(offset)}
    # Once the rows have ended in N different calls, no row that ends earlier has one of the newest.
    newest = execute(f"SELECT last_at, steps FROM ({tallies}) ORDER BY last_at DESC", values)
    ids: list[str] = []
    ends: set[str] = set()
    last = None
    for last_at, steps in newest:
        if limit is not None and len(ends) >= offset + limit and last_at != last:
            break
        ids.append(steps)
        ends.add(steps.rpartition(" ")[2])
        last = last_at
    rows = execute(
        "SELECT provider, host, session_id, parent_session_id, sessions.cwd, sessions.repo, own.*"
        f" FROM (SELECT session, {STEP_COLUMNS} FROM steps WHERE id IN ({_listed(ids)})"
        " ORDER BY ts DESC, id DESC LIMIT :limit OFFSET :offset) AS own"
        " CROSS JOIN sessions ON sessions.id = session ORDER BY ts DESC, own.id DESC",
        page,
    )
    return [_found(history, row[:6], StoredStep(*row[7:])) for row in rows]


def count_calls(
    history: History,
    by: str,
    wanted: Filter,
    which: CallFilter = ALL_CALLS,
    limit: int | None = None,
    offset: int = 0,
) -> list[CallGroup]:
    """The most calls first. `which.narrowed(by, group.key)` selects the calls of a group."""
    return [group for _, group in _groups(history, by, wanted, which, "''", limit, offset)]


def count_calls_by_day(
    history: History, wanted: Filter, which: CallFilter = ALL_CALLS
) -> list[CallGroup]:
    """In order. The key is the local date."""
    # A call has one name of each kind, but may have several files.
    kind = next((kind for kind in which.names if kind != "file"), "tool")
    tallies, values = _tallies(history, wanted, which, kind, by_day=True)
    rows = history.database.execute(
        "SELECT date(last_at, 'localtime'), sum(calls), sum(iif(status = 'error', calls, 0)),"
        " count(DISTINCT identity), max(last_at), total(added), total(removed)"
        f" FROM ({tallies}) GROUP BY 1 ORDER BY 1",
        values,
    )
    return [
        CallGroup(day, calls, failures, sessions, last_at, int(added), int(removed))
        for day, calls, failures, sessions, last_at, added, removed in rows
        if day
    ]


def count_calls_by_repository(
    history: History, by: str, wanted: Filter, which: CallFilter = ALL_CALLS
) -> dict[str | None, list[CallGroup]]:
    """As `count_calls`, which also takes `commit`, but for each repository apart."""
    groups = defaultdict(list)
    for repository, group in _groups(history, by, wanted, which, REPOSITORY, None, 0):
        groups[history.shown(repository) or None].append(group)
    return groups


def _groups(
    history: History,
    by: str,
    wanted: Filter,
    which: CallFilter,
    section: str,
    limit: int | None,
    offset: int,
) -> Iterable[tuple[str, CallGroup]]:
    tallies, values = _tallies(history, wanted, which, "tool" if by in PLACES else by)
    key = PLACES.get(by, "tally.text")
    is_sectioned = "parts." in section
    joins = " CROSS JOIN parts ON parts.id = part" * (by in PLACES or is_sectioned)
    joins += " CROSS JOIN sessions ON sessions.id = parts.session" * (by == "session")
    page = {"limit": _bounded(limit), "offset": _bounded(offset)}
    if by == "error" and limit is not None and not (is_sectioned or which.reason):
        # Most errors are rare, and counting the sessions of each takes longer than all the rest.
        first = history.database.execute(
            f"SELECT text FROM ({tallies}) GROUP BY text"
            " ORDER BY sum(calls) DESC, max(last_at) DESC, text LIMIT :limit",
            values | {"limit": _bounded(limit + offset)},
        ).fetchall()
        values["first"] = json.dumps([text for (text,) in first])
        joins = "WHERE tally.text IN (SELECT value FROM json_each(:first))"
    rows = history.database.execute(
        f"SELECT {section}, {key}, sum(tally.calls), sum(iif(status = 'error', tally.calls, 0)),"
        " count(DISTINCT tally.identity), max(tally.last_at), total(added), total(removed),"
        f" {'steps' if history.mask else 'NULL'} FROM ({tallies}) AS tally {joins}"
        f" GROUP BY {'1, 2' if is_sectioned else '2'}"
        " ORDER BY 3 DESC, 6 DESC, 2 LIMIT :limit OFFSET :offset",
        values | page,
    ).fetchall()
    for place, name, calls, failures, sessions, last_at, added, removed, steps in rows:
        title = history.title(name) if by == "session" else None
        if history.mask and by != "session":
            name = _masked_name(history, by, name, steps)
        counts = (calls, failures, sessions, last_at, int(added), int(removed))
        yield place, CallGroup(name, *counts, title)


def _tallies(
    history: History, wanted: Filter, which: CallFilter, kind: str, by_day: bool = False
) -> tuple[str, dict[str, Any]]:
    """A query for the wanted rows of one kind, and its values."""
    execute = history.database.execute
    values = choose_parts(history, wanted, _session_rows(history, wanted, which.session))
    if by_day:  # No row may then hold calls of two days.
        execute(
            "UPDATE chosen SET whole = 0 WHERE (SELECT date(first_at, 'localtime')"
            " != date(last_at, 'localtime') FROM parts WHERE parts.id = chosen.id)"
        )
        history.chosen_for = None
    outcome = ["status = 'error'"] * which.failed
    for column, allowed in (("tool", which.tools), ("status", which.statuses)):
        if allowed:
            outcome.append(f"{column} COLLATE NOCASE IN ({_bound(values, *allowed)})")
    if which.reason:
        outcome.append(f"reason = {_bound(values, which.reason)}")
    if is_rare := which.reason or tuple(which.statuses) == ("cancelled",):
        outcome.append(STOPPED)  # Which has an index of its own.

    def rows_of(kind: str, columns: str, condition: str = "1") -> str:
        conditions = [f"kind = {_bound(values, kind)}", condition, *outcome]
        if is_named := kind in which.names:
            conditions.append(_name_condition(kind, which.names[kind], values))
        share = f"SELECT 1.0 * count(*) / (SELECT max(id) FROM parts) FROM chosen WHERE {condition}"
        has_few = (execute(share).fetchone()[0] or 0) < FEW_PARTS
        order = "chosen tallies names" if has_few and not is_named else "names tallies chosen"
        if is_rare and not is_named:
            order = "tallies names chosen"
        return (
            f"SELECT {columns} FROM {' CROSS JOIN '.join(order.split())}"
            f" WHERE names.id = name AND chosen.id = part AND {' AND '.join(conditions)}"
        )

    # Names of other kinds are in other rows, so they are matched by the ids of the calls.
    allowed_ids: set[str] | None = None
    for other in which.names.keys() - {kind}:
        found = execute(rows_of(other, "part, steps"), values).fetchall()
        ids = {step for _, steps in found for step in steps.split()}
        allowed_ids = ids if allowed_ids is None else allowed_ids & ids
        execute(f"DELETE FROM chosen WHERE id NOT IN ({_listed(str(part) for part, _ in found)})")
        execute("UPDATE chosen SET whole = 0")
        history.chosen_for = None
    columns = "text, part, identity, status, calls, added, removed, last_at, steps"
    execute(f"CREATE TEMP TABLE IF NOT EXISTS single_calls ({columns})")
    execute("DELETE FROM single_calls")
    partial = execute(rows_of(kind, "text, part, identity, steps", "NOT whole"), values).fetchall()
    added = history.database.executemany(
        "INSERT INTO single_calls SELECT ?, ?, ?, status, 1, lines_added, lines_removed, ts,"
        " CAST(id AS TEXT) FROM steps WHERE id = ? AND ts >= ? AND ts < ?",
        [
            (*row, int(step), values["since"], values["until"])
            for *row, steps in partial
            for step in steps.split()
            if allowed_ids is None or step in allowed_ids
        ],
    )
    whole = rows_of(kind, columns, "whole")
    return whole + " UNION ALL SELECT * FROM single_calls" * (added.rowcount > 0), values


def _name_condition(kind: str, name: str, values: dict[str, Any]) -> str:
    """A path stands for a file or a folder, here and in the main checkout."""
    if kind != "file":
        return f"text = {_bound(values, name)}"
    ranges = [
        f"text = {_bound(values, path)} OR"
        f" text > {_bound(values, path + '/')} AND text < {_bound(values, path + '0')}"
        for path in {name.rstrip("/"), projects.in_main_checkout(name).rstrip("/")}
    ]
    return f"({' OR '.join(ranges)})"


def _session_rows(history: History, wanted: Filter, prefix: str | None) -> list[int]:
    """Of that session, and of the sub-agents below it."""
    if prefix is None:
        return []
    session = history.find(prefix, Filter(wanted.providers, wanted.host))
    found = history.database.execute(
        "WITH RECURSIVE family (name) AS (SELECT ?1 UNION SELECT session_id FROM family"
        " JOIN sessions ON parent_session_id = name AND subagent AND provider = ?2)"
        " SELECT id FROM sessions WHERE session_id IN family AND provider = ?2",
        (session.session_id, session.provider),
    )
    return [row for (row,) in found]


def _masked_name(history: History, kind: str, name: str, steps: str) -> str:
    """A name may hold just a piece of what a new pattern matches, so it is made anew."""
    from agentlogd.history.call_names import names_of

    if kind not in ("command", "error", "commit"):
        return history.shown(name)
    query = f"SELECT {STEP_COLUMNS} FROM steps WHERE id = ?"
    found = history.database.execute(query, (int(steps.split()[-1]),)).fetchone()
    names = dict(names_of(history.masked_step(StoredStep(*found)), "", str)) if found else {}
    return names.get(kind, "")


def _found(history: History, session: tuple[Any, ...], stored: StoredStep) -> FoundCall:
    provider, host, session_id, parent, first_cwd, first_repo = session
    step = history.masked_step(stored)
    files = step.files.split("\n") if step.files and not step.search_root else []
    cwd = step.cwd or history.shown(first_cwd or "")
    return FoundCall(
        *(step.ts, provider, host, session_id, step.tool, step.status),
        tool_call_id=step.tool_call_id or None,
        parent_call_id=step.parent_call_id or None,
        exit_code=step.exit_code,
        duration_ms=step.duration_ms,
        ended_at=step.ended_at or None,
        reason=step.reason or None,
        background=bool(step.background),
        error=step.error or None,
        cmd=step.text or None,
        workdir=step.workdir or None,
        file=files[0] if files else None,
        files=files if len(files) > 1 else None,
        query=step.query or None,
        search_root=step.search_root or None,
        subject=step.subject or None,
        skill_name=step.skill_name or None,
        mcp_server=step.mcp_server or None,
        lines_added=step.lines_added,
        lines_removed=step.lines_removed,
        project=projects.folder_name(cwd) or None,
        repo=(step.repo if step.cwd else history.shown(first_repo or "")) or None,
        branch=step.branch or None,
        cwd=cwd or None,
        parent_session_id=parent,
        subagent=bool(step.subagent),
    )


def _bound(values: dict[str, Any], *texts: str) -> str:
    """Add the texts to the values, and return their placeholders."""
    names = [f"value_{len(values) + number}" for number in range(len(texts))]
    values.update(zip(names, (t.encode(errors="replace").decode() for t in texts), strict=True))
    return ", ".join(f":{name}" for name in names)


def _listed(lists_of_ids: Iterable[str]) -> str:
    return ",".join(str(int(each)) for ids in lists_of_ids for each in ids.split())


def _bounded(count: int | None) -> int:
    return -1 if count is None else min(count, sys.maxsize)
