"""`usage`, `calls` and the hosts of a whole fleet, as the rows that the local queries give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import sub
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from agentlogd.core import projects
from agentlogd.core.config import DAY
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.units import format_time
from agentlogd.fleet.clickhouse import schema
from agentlogd.fleet.clickhouse.server import Server
from agentlogd.health.heartbeat import PROBLEM_KINDS
from agentlogd.history import (
    PERIODS,
    UNKNOWN_MODEL,
    CallFilter,
    CallGroup,
    Filter,
    FoundCall,
    Tokens,
    UsageRow,
    UsageTable,
    match_session_id,
)
from agentlogd.log.record import TOKEN_KINDS, to_line

LABEL = "label:"
_LOCAL_DAY = "toDate(ts, {zone:String})"
_PLACES = {
    "project": "if(project = '', repo, project)",
    "repo": "if(repo = '', project, repo)",
    "session": "session_id",
    **{name: name for name in ("model", "branch", "provider", "host", "user", "remote")},
}
USAGE_KEYS = {
    "day": _LOCAL_DAY,
    "week": f"toMonday({_LOCAL_DAY})",
    "month": f"formatDateTime(toStartOfMonth({_LOCAL_DAY}), '%Y-%m')",
    **_PLACES,
}
CALL_KEYS = {
    "command": "command",
    "error": "cause",
    "file": "arrayJoin(repo_files)",
    "tool": "tool",
    "skill": "skill_name",
    "server": "mcp_server",
    **_PLACES,
}
CANDIDATES_PER_CALL = 3
MAX_CANDIDATES = 4000  # A query's text is limited to 256 KiB.
MAX_ROWS = 1 << 62


class FleetHost(Struct):
    """As a row of `archive hosts`, with who sent it."""

    host: str
    user: str
    labels: dict[str, str]
    state: str
    expected: bool
    updated_at: str
    age_seconds: int
    longest_silence_seconds: float
    version: str
    backlog_files: int
    backlog_bytes: int
    problems: dict[str, int]


@dataclass
class _Where:
    conditions: list[str] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)

    def add(self, condition: str, *values: str) -> None:
        """Each `?` becomes a parameter."""
        for value in values:
            condition = condition.replace("?", self.parameter(value), 1)
        self.conditions.append(f"({condition})")

    def add_any(self, condition: str, values: Sequence[str]) -> None:
        if values:
            self.add(" OR ".join([condition] * len(values)), *values)

    def parameter(self, value: str) -> str:
        self.values[name := f"p{len(self.values)}"] = value
        return f"{{{name}:String}}"

    def __str__(self) -> str:
        return " AND ".join(self.conditions) or "1"


@dataclass(frozen=True)
class Fleet:
    server: Server
    user: str | None = None
    labels: Sequence[tuple[str, str]] = ()

    def usage_table(self, by: str, wanted: Filter, limit: int | None) -> UsageTable:
        """Periods are local and in order. Else the most tokens come first, or the dearest N."""
        where = self._where(wanted)
        if wanted.since:  # By this one, a server that is set to can pass over whole months.
            where.add(f"last_at >= {_MOMENT}", wanted.since)
        key = _key(by, USAGE_KEYS, where)
        tokens = "all_input + all_cache_read + all_cache_write + all_output"
        dearest = "round(ifNull(all_cost, 0), 9) DESC, " * bool(limit)
        order = "name DESC" if by in PERIODS else f"{dearest}{tokens} DESC, name"
        sums = ", ".join(f"sum({kind}) AS all_{kind}" for kind in TOKEN_KINDS)
        names_later = by == "session" and 0 < (limit or 0) <= MAX_CANDIDATES
        found = self.server.select(
            f"SELECT *, {_TOTALS} FROM (SELECT {'session_hash' if names_later else key} AS name,"
            f" {sums}, sum(cost_usd) AS all_cost,"
            " groupUniqArrayIf(model, cost_usd IS NULL) AS all_unpriced"
            f" FROM usage WHERE {where} GROUP BY name) ORDER BY {order} {_limit(limit or None)}",
            where.values,
        )
        if not found:
            return UsageTable(by, [])
        if names_later:
            self._name_sessions(found)
        rows = [_usage_row(row, "all") for row in found]
        rest = [_left_of(_usage_row(found[0], "total"), rows)] if len(rows) == limit else []
        return UsageTable(by, rows[:: -1 if by in PERIODS else 1], rest)

    def _name_sessions(self, rows: list[dict[str, Any]]) -> None:
        """Puts each session's id in place of its hash."""
        hashes = ", ".join(str(int(row["name"])) for row in rows)
        found = self.server.select(
            f"SELECT DISTINCT session_hash, session_id FROM {schema.USAGE_TABLE}"
            f" WHERE session_hash IN ({hashes}) LIMIT {len(rows)}"
        )
        ids = {row["session_hash"]: row["session_id"] for row in found}
        for row in rows:
            row["name"] = ids.get(row["name"])

    def find_calls(self, wanted: Filter, which: CallFilter, limit: int) -> list[FoundCall]:
        """The newest first.

        The view merges all rows before it gives one. So the newest rows of the table name some
        candidates, and the view is asked only for those, unless too few of them still count.
        """
        where = self._where_of_calls(wanted, which)
        rows = self.server.select(
            "SELECT key, toUnixTimestamp64Milli(ts) AS ts_ms FROM"
            f" (SELECT *, {schema.LABELS_AS_MAP} FROM {schema.CALLS_TABLE}) WHERE {where}"
            f" ORDER BY ts DESC LIMIT {MAX_CANDIDATES}",
            where.values,
        )
        # A call has a row for each time that it was sent. The first of them gives its time.
        newest: dict[str, int] = {}
        for row in rows:
            newest.setdefault(row["key"], row["ts_ms"])
        if not (candidates := [*newest][: limit * CANDIDATES_PER_CALL]):
            return []
        keys = ", ".join(f"'{UUID(key)}'" for key in candidates)
        found = self._newest_calls(where, f"key IN ({keys})", limit)
        are_all = len(rows) < MAX_CANDIDATES and len(candidates) == len(newest)
        are_enough = len(found) == limit and found[-1].ts > _time(newest[candidates[-1]])
        return found if are_all or are_enough else self._newest_calls(where, "1", limit)

    def _newest_calls(self, where: _Where, among: str, limit: int) -> list[FoundCall]:
        columns = ", ".join(
            f"toUnixTimestamp64Milli({name}) AS {name}_ms" if name in _TIMES else name
            for name in FoundCall.__struct_fields__
            if name in schema.CALL_COLUMNS
        )
        query = f"SELECT {columns} FROM calls WHERE {where} AND {among}"
        found = self.server.select(f"{query} ORDER BY ts DESC, key {_limit(limit)}", where.values)
        return [*map(_found_call, found)]

    def count_calls(
        self, by: str, wanted: Filter, which: CallFilter, limit: int | None
    ) -> list[CallGroup]:
        """The most calls first."""
        where = self._where_of_calls(wanted, which)
        key = _key(by, CALL_KEYS, where)
        is_named = "1" if by in (*_PLACES, "tool") or by.startswith(LABEL) else "name != ''"
        found = self.server.select(
            f"SELECT {key} AS name, count() AS number, countIf(tool_status = 'error') AS failures,"
            " uniqExact(session_hash) AS sessions,"
            " toUnixTimestamp64Milli(max(ts)) AS last, sum(lines_added) AS added,"
            f" sum(lines_removed) AS removed FROM calls WHERE {where} AND {is_named}"
            f" GROUP BY name ORDER BY number DESC, last DESC, name {_limit(limit)}",
            where.values,
        )
        return [
            CallGroup(
                row["name"],
                int(row["number"]),
                int(row["failures"]),
                int(row["sessions"]),
                _time(row["last"]),
                int(row["added"] or 0),
                int(row["removed"] or 0),
            )
            for row in found
        ]

    def hosts(self, *, everyone: bool = False) -> list[FleetHost]:
        """Those in trouble first. One that is not expected back is shown for a day."""
        where = self._where(Filter())
        where.add("1" if everyone else f"expected OR age_seconds < {DAY}")
        found = self.server.select(
            f"SELECT *, toUnixTimestamp64Milli(updated_at) AS updated FROM hosts WHERE {where}",
            where.values,
        )
        for row in found:
            row["updated_at"] = _time(row["updated"])
            row["problems"] = {kind: row[kind] for kind in (*PROBLEM_KINDS, "refused_records")}
        hosts = msgspec.convert(found, list[FleetHost], strict=False)
        return sorted(
            hosts, key=lambda h: (h.state != "silent", not any(h.problems.values()), h.host)
        )

    def retire(self, name: str) -> None:
        """The host is not expected until it next reports."""
        where = self._where(Filter(host=name))
        columns = ", ".join([*schema.HOST_COLUMNS, "mapKeys(labels) AS label_names"])
        found = self.server.select(
            f"SELECT {columns}, mapValues(labels) AS label_values FROM hosts WHERE {where}",
            where.values,
        )
        if not found:
            problem = f"no host is named {name!r}"
            raise AgentlogdError(problem, "`agentlogd fleet hosts` lists them.")
        for row in found:
            row |= {"expected": 0, "updated_at": f"{row['updated_at']}Z"}
        self.server.insert(schema.HOSTS_TABLE, [*map(to_line, found)])

    def _where(self, wanted: Filter) -> _Where:
        where = _Where()
        where.add_any("provider = ?", wanted.providers)
        for column, value in (("host", wanted.host), ("user", self.user)):
            if value:
                where.add(f"{column} = ?", value)
        for name, value in self.labels:
            where.add("labels[?] = ?", name, value)
        if project := wanted.project:
            if project.startswith("/"):  # Other machines have it elsewhere.
                project = projects.folder_name(projects.repository_of(project) or project)
            where.add("project = ? OR repo = ?", project, project)
        if wanted.since:
            where.add(f"ts >= {_MOMENT}", wanted.since)
        if wanted.until:
            where.add(f"ts < {_MOMENT}", wanted.until)
        return where

    def _where_of_calls(self, wanted: Filter, which: CallFilter) -> _Where:
        where = self._where(wanted)
        where.add_any("lower(tool) = lower(?)", which.tools)
        where.add_any("tool_status = ?", which.statuses)
        if which.failed:
            where.add("tool_status = 'error'")
        if which.reason:
            where.add("reason = ?", which.reason)
        for kind, name in which.names.items():
            if kind == "file":
                path = projects.repository_path(name.rstrip("/"))
                where.add(
                    "arrayExists(f -> f = ? OR startsWith(f, ?), repo_files)", path, f"{path}/"
                )
            else:
                where.add(f"{CALL_KEYS[kind]} = ?", name)
        if which.session:
            where.add_any("session_id = ?", self._family(which.session))
        return where

    def _family(self, prefix: str) -> list[str]:
        """The session whose id starts so, and the sub-agents below it."""
        query = f"SELECT DISTINCT session_id FROM {schema.CALLS_TABLE} WHERE"
        where = _Where()
        where.add("startsWith(session_id, ?)", prefix)
        found = self.server.select(f"{query} {where} ORDER BY session_id LIMIT 100", where.values)
        family = parents = [match_session_id(prefix, [row["session_id"] for row in found])]
        while parents:
            where = _Where(["subagent"])
            where.add_any("parent_session_id = ?", parents)
            found = self.server.select(f"{query} {where}", where.values)
            parents = sorted({row["session_id"] for row in found} - {*family})
            family = family + parents
        return family


_MOMENT = "parseDateTime64BestEffort(?, 3, 'UTC')"
_TIMES = ("ts", "ended_at")
# Over all groups, before the limit. ROLLUP would take a quarter longer for many sessions.
_TOTALS = "groupUniqArrayArray(all_unpriced) OVER () AS total_unpriced" + "".join(
    f", sum(all_{name}) OVER () AS total_{name}" for name in (*TOKEN_KINDS, "cost")
)


def _key(by: str, keys: dict[str, str], where: _Where) -> str:
    if by.startswith(LABEL):
        return f"labels[{where.parameter(by.removeprefix(LABEL))}]"
    if by not in keys:
        raise UsageError(f"the fleet cannot be grouped by {by}", f"Use one of: {', '.join(keys)}.")
    if "{zone:" in keys[by]:
        where.values["zone"] = _local_zone()
    return keys[by]


def _local_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return str(get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        problem = "ClickHouse needs this machine's time zone by name, and it has none"
        raise UsageError(problem, "Set TZ to a name such as Europe/Lisbon.") from None


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"LIMIT {min(limit, MAX_ROWS)}"


def _time(milliseconds: int | str) -> str:
    return format_time(int(milliseconds) / 1000 + 1e-4)  # Or a float could fall just short.


def _usage_row(row: dict[str, Any], prefix: str) -> UsageRow:
    cost = row[f"{prefix}_cost"]
    return UsageRow(
        row["name"] or None,
        Tokens(*(int(row[f"{prefix}_{kind}"]) for kind in TOKEN_KINDS)),
        None if cost is None else round(cost, 9),
        sorted(name or UNKNOWN_MODEL for name in row[f"{prefix}_unpriced"]),
    )


def _left_of(total: UsageRow, shown: list[UsageRow]) -> UsageRow:
    """All that lies beyond the limit, as one row that counts in the totals."""
    part = UsageTable("", shown)
    tokens = Tokens(*map(sub, astuple(total.tokens), astuple(part.totals)))
    cost = total.cost_usd and total.cost_usd - (part.cost_usd or 0)
    return UsageRow(None, tokens, cost, total.unpriced_models)


def _found_call(row: dict[str, Any]) -> FoundCall:
    times = {name: _time(row[f"{name}_ms"]) for name in _TIMES if row[f"{name}_ms"] is not None}
    required = dict.fromkeys(("provider", "host", "session_id", "tool", "tool_status"), "")
    known = {key: value for key, value in row.items() if value not in ("", [], None)}
    return msgspec.convert(required | known | times, FoundCall, strict=False)
