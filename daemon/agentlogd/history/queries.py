"""Listing sessions and loading one."""

import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.text import one_line
from agentlogd.history.database import reading_index
from agentlogd.history.erasure import TEXTS, changed_texts, origins
from agentlogd.history.model import Filter, Session, Step, Tokens
from agentlogd.history.steps import StoredStep, load_steps
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd_exporters.events import Origin

MAX_CANDIDATES = 8
EVERYTHING = Filter()
IN_PERIOD = "ended_at >= :since AND started_at < :until"
SESSION_COLUMNS = (
    "provider, host, session_id, title, project, ifnull(repo, project), cwd, model,"
    " parent_session_id, subagent, started_at, ended_at, messages, calls, failures, fingerprint,"
    " input, cache_read, cache_write, output, reasoning"
)


class History:
    """One view of the index, without the sessions that are excluded or forgotten by now."""

    def __init__(self, database: sqlite3.Connection, privacy: Privacy) -> None:
        self.database = database
        database.execute("CREATE TEMP TABLE hidden (session INTEGER PRIMARY KEY)")
        if privacy.excludes_projects or privacy.forgotten.sessions:
            rows = {(row,) for row, _, origin in origins(database) if privacy.excludes(origin)}
            database.executemany("INSERT INTO hidden VALUES (?)", rows)
        database.create_function("casefold", 1, lambda name: name and name.casefold())

    def sessions(self, wanted: Filter = EVERYTHING, limit: int | None = None) -> list[Session]:
        """The last to be active come first. One that is on several hosts is listed once."""
        condition, values = selecting(wanted)
        if not wanted.subagents:
            condition += " AND NOT subagent"
        rows = self.database.execute(
            f"SELECT group_concat(id) FROM sessions WHERE {condition} AND {IN_PERIOD}"
            " AND NOT is_memory GROUP BY session_id, provider"
            " ORDER BY max(ended_at) DESC, session_id LIMIT :limit",
            values | {"limit": -1 if limit is None else min(limit, sys.maxsize)},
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
        return load_steps(self.database, [row for (row,) in rows])

    def session(self, rows: list[int]) -> Session:
        """The session that has these rows, one for each host. The fullest speaks for them all."""
        query = f"SELECT {SESSION_COLUMNS} FROM sessions WHERE id = ?"
        twins = [_session(self.database.execute(query, (row,)).fetchone()) for row in rows]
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
        before, after = self.database.execute(
            "SELECT (SELECT max(session_id) FROM sessions WHERE session_id < ?1),"
            " (SELECT min(session_id) FROM sessions WHERE session_id > ?1)",
            (session_id,),
        ).fetchone()
        for length in range(shortest, len(session_id)):
            prefix = session_id[:length]
            if not any(other and other.startswith(prefix) for other in (before, after)):
                return prefix
        return session_id

    def inventory(self) -> Iterator[tuple[Session, Origin]]:
        """All that is stored, hidden or not: each session with each folder that it worked in."""
        for row, _, origin in origins(self.database):
            yield self.session([row]), origin

    def sessions_with(self, redact: Callable[[str], str]) -> list[Session]:
        """The sessions, hidden or not, with any text that `redact` would change."""
        rows = {
            row
            for table, (session, *columns) in TEXTS.items()
            for column in columns
            for row, *_ in changed_texts(self.database, table, session, column, redact)
        }
        return [self.session([row]) for row in sorted(rows)]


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
    messages, calls, failures, fingerprint, *tokens = row[12:]
    project, repo, cwd, model, parent = names
    return Session(
        *(provider, host, session_id, title or "", project, repo, cwd, model, parent),
        *(bool(subagent), started_at or "", ended_at or "", messages or 0, calls or 0),
        *(failures or 0, fingerprint or "", Tokens(*(int(count or 0) for count in tokens))),
    )


@contextmanager
def open_history(config: Config) -> Iterator[History]:
    """The index as it is now; it does not catch up. Raises AgentlogdError."""
    with reading_index() as database:
        yield History(database, load_privacy(config))
