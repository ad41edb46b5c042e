"""Asking the index: its sessions, the steps of one, and the tokens that they spent."""

import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, starmap
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.text import as_title, one_line
from agentlogd.history.database import THIS_MACHINE, reading_index
from agentlogd.history.model import CallStep, Filter, MessageStep, Session, Step, Tokens, UsageRow
from agentlogd.history.patterns import masking, unapplied_patterns
from agentlogd.history.schema import TEXTS
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd_exporters.events import Origin
from agentlogd_exporters.session_ids import short_id

S = TypeVar("S", bound=Struct)

MAX_CANDIDATES = 8
EVERYTHING = Filter()
IN_PERIOD = "ended_at >= :since AND started_at < :until"
SESSION_COLUMNS = (
    "provider, host, session_id, title, project, ifnull(repo, project), cwd, model,"
    " parent_session_id, subagent, started_at, ended_at, messages, calls, failures, fingerprint,"
    " input, cache_read, cache_write, output, reasoning, NOT EXISTS ("
    " SELECT 1 FROM sessions AS own JOIN feeds ON feeds.id = own.feed"
    " WHERE own.session_id = sessions.session_id AND own.provider = sessions.provider"
    f" AND feeds.name = '{THIS_MACHINE}')"
)
GROUPINGS = {
    "day": "date(ts, 'localtime')",
    "model": "usage.model",
    "project": "ifnull(sessions.project, sessions.repo)",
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


class StoredStep(Struct, gc=False):
    key: int
    ts: str
    subagent: int
    role: Any
    text: Any
    tool: Any
    status: Any
    query: str | None
    files: str | None
    exit_code: int | None
    duration_ms: int | None
    error: str | None
    approximate: int | None
    reason: str | None
    background: int | None
    skill_name: str | None
    mcp_server: str | None
    subject: str | None
    lines_added: int | None
    lines_removed: int | None
    ended_at: str | None
    branch: str | None

    @property
    def searched_text(self) -> str:
        if not (self.query or self.files or self.subject or self.skill_name):
            return self.text or ""
        return " ".join(
            filter(None, (self.text, self.query, self.skill_name, self.files, self.subject))
        )

    def numbered(self, number: int) -> Step:
        subagent = bool(self.subagent)
        if self.role != "call":
            return MessageStep(number, self.ts, subagent, self.role, self.text)
        return CallStep(
            *(number, self.ts, subagent, self.tool, self.status),
            cmd=self.text or None,
            query=self.query or None,
            files=self.files.split("\n") if self.files else [],
            exit_code=self.exit_code,
            duration_ms=self.duration_ms,
            error=self.error or None,
            reason=self.reason or None,
            background=bool(self.background),
            skill_name=self.skill_name or None,
            mcp_server=self.mcp_server or None,
            about=self.subject or None,
            lines_added=self.lines_added,
            lines_removed=self.lines_removed,
            ended_at=self.ended_at or None,
            branch=self.branch or None,
        )


class History:
    """One view of the index, without the sessions that are excluded or forgotten by now.

    Stored text may still match the `unapplied` patterns, so whatever is given out is masked first.
    """

    def __init__(
        self, database: sqlite3.Connection, privacy: Privacy, unapplied: Sequence[str] = ()
    ) -> None:
        self.database = database
        self.mask = masking(unapplied) if unapplied else None
        database.execute("CREATE TEMP TABLE hidden (session INTEGER PRIMARY KEY)")
        if privacy.excludes_projects or privacy.forgotten.sessions:
            rows = {(row,) for row, _, origin in origins(database) if privacy.excludes(origin)}
            database.executemany("INSERT INTO hidden VALUES (?)", rows)
        database.create_function("casefold", 1, lambda name: name and name.casefold())

    def sessions(
        self, wanted: Filter = EVERYTHING, limit: int | None = None, offset: int = 0
    ) -> list[Session]:
        """The last to be active come first. One that is on several hosts is listed once."""
        condition, values = selecting(wanted)
        if not wanted.subagents:
            condition += " AND NOT subagent"
        rows = self.database.execute(
            f"SELECT group_concat(id) FROM sessions WHERE {condition} AND {IN_PERIOD}"
            " AND NOT is_memory GROUP BY session_id, provider"
            " ORDER BY max(ended_at) DESC, session_id, provider LIMIT :limit OFFSET :offset",
            values | {"limit": -1 if limit is None else min(limit, sys.maxsize), "offset": offset},
        )
        return [self.session([*map(int, ids.split(","))]) for (ids,) in rows]

    def find(self, prefix: str, wanted: Filter = EVERYTHING) -> Session:
        """The session whose id is, or alone begins with, `prefix`. Raises AgentlogdError."""
        condition, values = selecting(wanted)
        found: dict[str, dict[str, list[int]]] = {}
        for row, session_id, provider in self.database.execute(
            f"SELECT id, session_id, provider FROM sessions WHERE {condition} AND {IN_PERIOD}"
            " AND substr(session_id, 1, length(:prefix)) = :prefix",
            values | {"prefix": prefix.encode(errors="replace").decode()},
        ):
            found.setdefault(session_id, {}).setdefault(provider, []).append(row)
        by_provider = found[match_session_id(prefix, found)]
        if len(by_provider) > 1:
            problem = f"{' and '.join(by_provider)} each have a session {one_line(prefix)}"
            raise UsageError(problem, "Add --provider.")
        return self.session(*by_provider.values())

    def conversation(self, session: Session) -> list[Step]:
        """Messages and calls in order, with those of sub-agents that share the session's id."""
        return [step.numbered(number) for number, step in enumerate(self.steps(session), 1)]

    def steps(self, session: Session) -> list[StoredStep]:
        rows = self.database.execute(
            "SELECT id FROM sessions WHERE session_id = ? AND provider = ? AND id NOT IN hidden",
            (session.session_id, session.provider),
        )
        steps = load_steps(self.database, [row for (row,) in rows])
        return [self._masked(step, TEXTS["steps"][1:]) for step in steps] if self.mask else steps

    def session(self, rows: list[int]) -> Session:
        """The session that has these rows, one for each host. The fullest speaks for them all."""
        twins = [*map(self._load_session, rows)]
        fullest = min(twins, key=lambda twin: (-twin.calls - twin.messages, twin.host))
        if all(twin.fingerprint == fullest.fingerprint for twin in twins):
            return fullest
        statuses = [step.status for step in load_steps(self.database, rows)]
        return msgspec.structs.replace(
            fullest,
            ended_at=max(twin.ended_at for twin in twins),
            messages=statuses.count(None),
            calls=len(statuses) - statuses.count(None),
            failures=statuses.count("error"),
            fingerprint="+".join(sorted({twin.fingerprint for twin in twins})),
            tokens=max((twin.tokens for twin in twins), key=lambda tokens: tokens.total),
        )

    def short_id(self, session_id: str, shortest: int = 8) -> str:
        """A prefix that no other session's id begins with."""
        neighbours = self.database.execute(
            "SELECT (SELECT max(session_id) FROM sessions WHERE session_id < ?1),"
            " (SELECT min(session_id) FROM sessions WHERE session_id > ?1)",
            (session_id,),
        ).fetchone()
        return short_id(session_id, filter(None, neighbours), shortest)

    def inventory(self) -> Iterator[tuple[Session, Origin]]:
        """All that is stored, hidden or not: each session with each folder that it worked in."""
        for row, _, origin in origins(self.database):
            yield self.session([row]), origin

    def sessions_with(self, redact: Callable[[str], str]) -> list[Session]:
        """The sessions, hidden or not, with any text that `redact` would change."""
        rows = {
            row
            for table, (_, *columns) in TEXTS.items()
            for column in columns
            for row in sessions_changed_by(redact, self.database, table, column)
        }
        return [self.session([row]) for row in sorted(rows)]

    def given_title(self, row: int) -> str:
        """The agent's title of the session in this row, whole."""
        query = "SELECT ifnull(given_title, '') FROM sessions WHERE id = ?"
        title: str = self.database.execute(query, (row,)).fetchone()[0]
        return self.mask(title) if self.mask else title

    def _load_session(self, row: int) -> Session:
        query = f"SELECT {SESSION_COLUMNS} FROM sessions WHERE id = ?"
        session = _session(self.database.execute(query, (row,)).fetchone())
        if self.mask and session.title:
            # The stored title may have been cut in the middle of a match.
            query = (
                "SELECT text FROM steps WHERE session = ? AND role = 'user'"
                " ORDER BY subagent, ts, id"
            )
            prompts = (self.mask(text) for (text,) in self.database.execute(query, (row,)))
            title = as_title(self.given_title(row) or next(prompts, ""))
            session = msgspec.structs.replace(session, title=title)
        return self._masked(session, ("project", "repo", "cwd", "model"))

    def _masked(self, row: S, fields: Iterable[str]) -> S:
        if not self.mask:
            return row
        texts = {name: self.mask(text) for name in fields if (text := getattr(row, name))}
        return msgspec.structs.replace(row, **texts)


@contextmanager
def open_history(config: Config) -> Iterator[History]:
    """The index as it is now; it does not catch up. Raises AgentlogdError."""
    with reading_index() as database:
        unapplied = unapplied_patterns(database, config.redact_patterns)
        yield History(database, load_privacy(config), unapplied)


def sum_usage(history: History, by: str, wanted: Filter) -> list[UsageRow]:
    """Days are local and in order; any other grouping has the largest first. Sub-agents count."""
    database = history.database
    condition, values = selecting(wanted)
    has_other_hosts = database.execute("SELECT count(*) > 1 FROM feeds").fetchone()[0]
    sums = ", ".join(f"total(usage.{kind})" for kind in Tokens.__struct_fields__)
    found = database.execute(
        f"WITH chosen AS (SELECT id FROM sessions WHERE {condition})"
        f" SELECT {GROUPINGS[by]}, {sums} FROM usage CROSS JOIN sessions ON sessions.id = session"
        " WHERE +session IN chosen AND ts >= :since AND ts < :until"
        f" {ONCE_ACROSS_HOSTS if has_other_hosts else ''} GROUP BY 1 ORDER BY 1",
        values,
    )
    mask = history.mask if history.mask and by in ("model", "project") else str
    rows = [UsageRow(key and mask(key), Tokens(*map(int, counts))) for key, *counts in found]
    return rows if by == "day" else sorted(rows, key=lambda row: -row.tokens.total)


def selecting(wanted: Filter) -> tuple[str, dict[str, Any]]:
    """A condition on `sessions` for all of a filter but its period, and the values of it all."""
    conditions = ["sessions.id NOT IN hidden"]
    values = {"since": wanted.since or "", "until": wanted.until or "~"}
    if wanted.providers:
        conditions.append("instr(:providers, ' ' || provider || ' ')")
        values["providers"] = f" {' '.join(wanted.providers)} "
    if wanted.host:
        conditions.append("host = :host")
        values["host"] = wanted.host
    if wanted.project and wanted.project.startswith("/"):
        conditions.append(
            "sessions.id IN (SELECT session FROM places"
            " WHERE instr(places.cwd || '/', :folder) = 1 OR project_hash = :hash)"
        )
        values["folder"] = wanted.project.rstrip("/") + "/"
        values["hash"] = projects.project_hash(wanted.project)
    elif wanted.project:
        conditions.append(":project IN (casefold(project), casefold(repo))")
        values["project"] = wanted.project.casefold()
    storable = {name: value.encode(errors="replace").decode() for name, value in values.items()}
    return " AND ".join(conditions), storable


def match_session_id(prefix: str, session_ids: Iterable[str]) -> str:
    """The id that is, or alone begins with, `prefix`. Raises AgentlogdError."""
    matches = sorted({name for name in session_ids if prefix and name.startswith(prefix)})
    if not matches:
        problem = f"no session's id begins with {one_line(prefix, 80)!r}"
        raise AgentlogdError(problem, "List them with `agentlogd sessions`.")
    if len(matches) > 1 and matches[0] != prefix:
        some = ", ".join(map(one_line, matches[:MAX_CANDIDATES]))
        more = ", …" * (len(matches) > MAX_CANDIDATES)
        problem = f"{one_line(prefix)!r} is ambiguous: {len(matches)} sessions begin with it"
        raise UsageError(f"{problem} ({some}{more})", "Give more of the id.")
    return matches[0]


def _session(row: tuple[Any, ...]) -> Session:
    """A session that has only just been added has no derived values yet."""
    provider, host, session_id, title, *names, subagent, started_at, ended_at = row[:12]
    messages, calls, failures, fingerprint, *tokens, elsewhere = row[12:]
    project, repo, cwd, model, parent = names
    return Session(
        *(provider, host, session_id, title or "", project, repo, cwd, model, parent),
        *(bool(subagent), started_at or "", ended_at or "", messages or 0, calls or 0),
        *(failures or 0, fingerprint or "", Tokens(*(int(count or 0) for count in tokens))),
        bool(elsewhere),
    )


def load_steps(database: sqlite3.Connection, sessions: Sequence[int]) -> list[StoredStep]:
    """Several rows of `sessions` are one session on several hosts. Each step counts once."""
    rows = database.execute(
        f"SELECT {', '.join(StoredStep.__struct_fields__)} FROM steps"
        f" WHERE session IN ({', '.join('?' * len(sessions))}) ORDER BY ts, role = 'call', id",
        sessions,
    )
    steps = list(starmap(StoredStep, rows))
    if len(sessions) > 1:
        best: dict[int, StoredStep] = {}
        for step in steps:
            if step.key not in best or best[step.key].status == "pending":
                best[step.key] = step
        steps = list(best.values())
    return _with_answers_last(steps) if any(step.approximate for step in steps) else steps


def _with_answers_last(steps: list[StoredStep]) -> list[StoredStep]:
    """Where a whole turn has one time, its calls came before the assistant's last word."""
    ordered = []
    for _, same_time in groupby(steps, lambda step: step.ts):
        turn = list(same_time)
        said = [step for step in turn if step.role != "call"]
        if turn[-1].approximate and said and said[-1].role == "assistant":
            turn.append(turn.pop(len(said) - 1))
        ordered += turn
    return ordered


def sessions_changed_by(
    redact: Callable[[str], str], database: sqlite3.Connection, table: str, column: str
) -> Iterator[int]:
    found = database.execute(f"SELECT {TEXTS[table][0]}, {column} FROM {table} WHERE {column} > ''")
    return (row for row, text in found if redact(text) != text)


def origins(database: sqlite3.Connection) -> Iterator[tuple[int, str, Origin]]:
    """Each session's row and host, with each folder that it has worked in."""
    for row, host, session_id, cwd, parent, project_hash in database.execute(
        "SELECT id, host, session_id, nullif(places.cwd, ''), parent_session_id, project_hash"
        " FROM sessions LEFT JOIN places ON session = id"
    ):
        yield row, host, Origin(session_id, cwd, None, parent, project_hash=project_hash or None)
