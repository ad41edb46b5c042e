"""Adding up a session's calls and tokens ahead of time, so that no question reads every record.

`schema.SUMS` describes the tables. A session's rows are replaced whole, or new parts are added.
"""

import sqlite3
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import starmap
from typing import NamedTuple

import msgspec
from msgspec import Struct

from agentlogd.core import projects
from agentlogd.history.bookmarks import LastRows
from agentlogd.history.call_names import names_of
from agentlogd.history.database import THIS_MACHINE
from agentlogd.history.prices import (
    Prices,
    RateCard,
    look_up_rates,
    prompt_size,
)
from agentlogd.history.queries import StoredStep, load_steps
from agentlogd.history.schema import drop_sums
from agentlogd.history.writer import Row, short_key
from agentlogd.log.record import make_id

# Every time zone begins its days on one of these minutes, or on the hour.
QUARTERS = ("15", "30", "45")
NO_ROWS = LastRows()

# By the id of a record: the rows of `sessions` that hold a better copy of it.
Twins = dict[int, list[int]]


class Part(NamedTuple):
    cwd: str
    project: str
    repo: str
    branch: str
    twins: str


class StoredUsage(Struct, gc=False):
    id: int
    ts: str
    model: str | None
    tier: str | None
    series: int | None
    project: str | None
    repo: str | None
    branch: str | None
    reported_cost_usd: float | None
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int
    cache_write_1h: int


class PartSums(Struct, array_like=True):
    """The rows of one part, without its id. A tally has its name in place of the name's id."""

    row: Row
    tallies: list[Row]
    spending: list[Row]


class Sums(Struct, array_like=True):
    parts: list[PartSums]
    # The sessions that share a record with this one, whose sums it may outdate.
    related: set[int]
    series: set[int]


USAGE_COLUMNS = ", ".join(
    f"ifnull({name}, 0)" if kind is int else name
    for name, kind in StoredUsage.__annotations__.items()
)


class Summer:
    """Works out and stores the sums of one session after another."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._prices = Prices({}, self._rate_card)
        self._name_id = cache(self._add_name)
        self._locate = cache(projects.in_main_checkout)
        self._has_other_hosts = database.execute("SELECT count(*) > 1 FROM feeds").fetchone()[0]

    def follow_price_list(self) -> None:
        """Ask genai-prices anew, and make stale each session whose rates differ."""
        database = self._database
        before = dict(database.execute("SELECT name, card FROM rates"))
        database.execute("DELETE FROM rates")
        query = "SELECT DISTINCT model, ifnull(tier, '') FROM usage WHERE model > ''"
        for model, tier in database.execute(query).fetchall() if before else ():
            if msgspec.json.encode(self._rate_card(model, tier)) != before.get(_key(model, tier)):
                statement = "INSERT OR IGNORE INTO stale SELECT session FROM usage WHERE model = ?"
                database.execute(statement, (model,))
                database.execute("DELETE FROM bookmarks")

    def learn_rates(self) -> None:
        """Store those of the stale sessions' models. Then `work_out` writes nothing."""
        for model, tier in self._database.execute(
            "SELECT DISTINCT model, ifnull(tier, '') FROM usage"
            " WHERE session IN stale AND model > ''"
        ).fetchall():
            self._rate_card(model, tier)

    def add_up(self, session: int) -> None:
        drop_sums(self._database, [session])
        self.store(session, self.work_out(session, load_steps(self._database, [session])))

    def work_out(
        self, session: int, steps: Sequence[StoredStep], after: LastRows = NO_ROWS
    ) -> Sums:
        """Of the session's rows `after` these, of which `steps` are given."""
        found = self._database.execute(
            "SELECT provider, session_id, ifnull(cwd, ''), ifnull(project, ''), ifnull(repo, ''),"
            " feed IN (SELECT id FROM feeds WHERE name = ?) FROM sessions WHERE id = ?",
            (THIS_MACHINE, session),
        )
        provider, session_id, cwd, project, repo, is_local = found.fetchone()
        home = Part(cwd, project, repo, "", "")
        related = self._related(session, after) if self._has_other_hosts else set()
        calls = _calls_by_part(steps, home, self._call_twins(session) if related else {})
        records = [*starmap(StoredUsage, self._select_usage(USAGE_COLUMNS, session, after.usage))]
        usage = self._usage_by_part(session, records, home, related)
        prompt_sizes: Counter[int] = Counter()
        for record in records:
            prompt_sizes[record.series or -record.id] += prompt_size(record, provider)
        identity = short_key(make_id(provider, "session", session_id).hex())
        parts = []
        for part in sorted(calls.keys() | usage.keys()):
            times = [call.ts for call in calls[part]] + [record.ts for record in usage[part]]
            tallies = _tallies(calls[part], part.cwd, self._locate if is_local else str)
            spending = self._spending(usage[part], prompt_sizes)
            parts.append(PartSums((identity, *part, min(times), max(times)), tallies, spending))
        return Sums(parts, related, {record.series for record in records if record.series})

    def store(self, session: int, sums: Sums) -> None:
        database = self._database
        for part in sums.parts:
            statement = f"INSERT INTO parts VALUES (NULL, ?{', ?' * 8})"
            row = database.execute(statement, (session, *part.row)).lastrowid
            database.executemany(
                f"INSERT INTO tallies VALUES (?{', ?' * 9})",
                [(self._name_id(name), row, *rest) for name, *rest in part.tallies],
            )
            database.executemany(
                f"INSERT INTO spending VALUES (?{', ?' * 12})",
                [(row, *rest) for rest in part.spending],
            )

    def _spending(self, records: list[StoredUsage], prompt_sizes: Counter[int]) -> list[Row]:
        groups = defaultdict(list)
        for record in records:
            ts, model = record.ts, record.model or ""
            size = prompt_sizes[record.series or -record.id]
            rates = self._prices.listed(model, record.tier or "", ts, size)
            dollars = rates.cost(record) if rates else record.reported_cost_usd or 0
            quarter = ts[:14], bisect(QUARTERS, ts[14:16])
            groups[quarter, model, int(bool(rates or dollars))].append((record, dollars))
        rows: list[Row] = []
        for (_, model, is_priced), some in groups.items():
            figures = [
                (r.input, r.cache_read, r.cache_write, r.output, r.reasoning, r.cache_write_1h, usd)
                for r, usd in some
            ]
            # As floats, since a sum of garbled counts need not fit SQLite's integers.
            sums = [float(sum(column)) for column in zip(*figures, strict=True)]
            costs = msgspec.msgpack.encode({record.id: dollars for record, dollars in some})
            rows.append((some[0][0].ts, model, is_priced, some[-1][0].ts, *sums, costs))
        return rows

    def _usage_by_part(
        self, session: int, records: list[StoredUsage], home: Part, related: set[int]
    ) -> dict[Part, list[StoredUsage]]:
        """A usage record names its project, but no folder."""
        places = self._database.execute("SELECT cwd FROM places WHERE session = ?", (session,))
        folders = {projects.folder_name(cwd): cwd for (cwd,) in places} | {home.project: home.cwd}
        twins = self._usage_twins(session, related) if related else {}
        groups = defaultdict(list)
        for record in records:
            groups[record.project, record.repo, record.branch, _text(twins, record.id)].append(
                record
            )
        parts: dict[Part, list[StoredUsage]] = defaultdict(list)
        for (project, repo, branch, better), some in groups.items():
            place = (folders.get(project, home.cwd), project, repo or "") if project else home[:3]
            parts[Part(*place, branch or "", better)] += some
        for some in parts.values():
            some.sort(key=lambda record: record.ts)
        return parts

    def _select_usage(self, columns: str, session: int, after: int = 0) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM usage WHERE session = ? AND id > ?"
        return self._database.execute(
            f"{query} AND (input OR cache_read OR cache_write OR output OR reported_cost_usd)",
            (session, after),
        )

    def _related(self, session: int, after: LastRows) -> set[int]:
        sharing = (
            f"SELECT twin.session FROM {table} AS own JOIN {table} AS twin USING (key)"
            f" WHERE own.session = ?1 AND own.id > {last}"
            for table, last in (("steps", "?2"), ("usage", "?3"))
        )
        found = self._database.execute(
            "SELECT twin.id FROM sessions AS own JOIN sessions AS twin USING (session_id, provider)"
            f" WHERE own.id = ?1 UNION {' UNION '.join(sharing)}",
            (session, *after),
        )
        return {row for (row,) in found} - {session}

    def _call_twins(self, session: int) -> Twins:
        """A call that has ended is better than one that is pending."""
        return _twins(
            self._database.execute(
                "SELECT own.id, twin.session FROM steps AS own JOIN steps AS twin USING (key)"
                " WHERE own.session = ? AND own.role = 'call'"
                " AND (twin.status = 'pending', twin.feed) < (own.status = 'pending', own.feed)",
                (session,),
            )
        )

    def _usage_twins(self, session: int, related: set[int]) -> Twins:
        """Two hosts may have seen a running total at different moments, so its records cannot be
        paired. The host that has seen the most stands for the series.
        """
        columns = "id, feed, ifnull(series, key), input + cache_read + cache_write + output"
        rows = {each: self._select_usage(columns, each).fetchall() for each in {session, *related}}
        seen: dict[int, dict[int, tuple[float, int]]] = defaultdict(dict)
        for each, records in rows.items():
            for _, feed, series, tokens in records:
                seen[series][feed] = (seen[series].get(feed, (0, 0))[0] + (tokens or 0), each)
        return _twins(
            (row, other)
            for row, own_feed, series, _ in rows[session]
            for feed, (tokens, other) in seen[series].items()
            if (-tokens, feed) < (-seen[series][own_feed][0], own_feed)
        )

    def _add_name(self, name: tuple[str, str]) -> int:
        execute = self._database.execute
        found = execute("SELECT id FROM names WHERE kind = ? AND text = ?", name).fetchone()
        if found:
            return int(found[0])
        return execute("INSERT INTO names (kind, text) VALUES (?, ?)", name).lastrowid or 0

    def _rate_card(self, model: str, tier: str) -> RateCard:
        key = _key(model, tier)
        query = "SELECT card FROM rates WHERE name = ?"
        if found := self._database.execute(query, (key,)).fetchone():
            try:
                return msgspec.json.decode(found[0], type=RateCard)
            except msgspec.DecodeError:
                raise sqlite3.DatabaseError("a model's rates are garbled") from None
        card = look_up_rates(model, tier)
        self._database.execute("INSERT INTO rates VALUES (?, ?)", (key, msgspec.json.encode(card)))
        return card


def _tallies(calls: list[StoredStep], cwd: str, locate: Callable[[str], str]) -> list[Row]:
    groups = defaultdict(list)
    for call in calls:
        for name in names_of(call, cwd, locate):
            groups[name, call.tool or "", call.status or "", call.reason or ""].append(call)
    return [
        (
            *(*name_and_outcome, len(some)),
            sum([call.lines_added or 0 for call in some], 0.0),
            sum([call.lines_removed or 0 for call in some], 0.0),
            *(some[-1].ts, " ".join([str(call.id) for call in some])),
        )
        for name_and_outcome, some in groups.items()
    ]


def _calls_by_part(
    steps: Sequence[StoredStep], home: Part, twins: Twins
) -> dict[Part, list[StoredStep]]:
    groups = defaultdict(list)
    for step in steps:
        if step.role == "call":
            groups[step.cwd, step.repo, step.branch, _text(twins, step.id)].append(step)
    parts: dict[Part, list[StoredStep]] = defaultdict(list)
    for (cwd, repo, branch, better), some in groups.items():
        place = (cwd, projects.folder_name(cwd), repo or "") if cwd else home[:3]
        parts[Part(*place, branch or "", better)] += some
    for some in parts.values():
        some.sort(key=lambda step: step.ts)
    return parts


def _twins(pairs: Iterable[tuple[int, int]]) -> Twins:
    twins = defaultdict(list)
    for record, session in pairs:
        twins[record].append(session)
    return twins


def _text(twins: Twins, record: int) -> str:
    return " ".join(map(str, sorted(twins[record]))) if record in twins else ""


def _key(model: str, tier: str) -> bytes:
    """A model's name is a transcript's text, of which a removed session must leave none."""
    return make_id(model, "rates", tier)
