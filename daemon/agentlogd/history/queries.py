"""Asking the index: its sessions, and the steps of one."""

import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import groupby, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct

from agentlogd.core import projects
from agentlogd.core.config import Config, PriceConfig
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.text import as_title, one_line
from agentlogd.history.database import THIS_MACHINE, reading_index, setting
from agentlogd.history.model import CallStep, Filter, MessageStep, Session, Step, Tokens
from agentlogd.history.patterns import masking, unapplied_patterns
from agentlogd.history.prices import Prices
from agentlogd.history.schema import LACKS_TEXT, TEXTS
from agentlogd.history.spending import SUMMED, Spent, add_up
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd_exporters.events import Origin
from agentlogd_exporters.session_ids import short_id

if TYPE_CHECKING:
    from agentlogd.history.sums import Summer

S = TypeVar("S", bound=Struct)

MAX_CANDIDATES = 8
LAST = "last"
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
    tool_call_id: str | None
    parent_call_id: str | None
    cwd: str | None
    repo: str | None
    workdir: str | None
    search_root: str | None
    id: int

    @property
    def searched_text(self) -> str:
        if not (self.query or self.files or self.subject or self.skill_name or self.error):
            return self.text or ""
        texts = (self.text, self.query, self.skill_name, self.files, self.subject)
        return " → ".join(filter(None, (" ".join(filter(None, texts)), self.error)))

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
            tool_call_id=self.tool_call_id or None,
            parent_call_id=self.parent_call_id or None,
        )


STEP_COLUMNS = ", ".join(StoredStep.__struct_fields__)


class History:
    """One view of the index, without the sessions that are excluded or forgotten by now.

    Stored text may still match the `unapplied` patterns, so whatever is given out is masked first.
    """

    def __init__(
        self,
        database: sqlite3.Connection,
        privacy: Privacy,
        unapplied: Sequence[str] = (),
        prices: Mapping[str, PriceConfig] | None = None,
        output: Path | None = None,
    ) -> None:
        self.database = database
        self.privacy = privacy
        self.output = output  # The log, beside which the calls that have no result yet are held.
        self.mask = masking(unapplied) if unapplied else None
        database.execute("CREATE TEMP TABLE hidden (session INTEGER PRIMARY KEY)")
        if privacy.excludes_projects or privacy.forgotten.sessions:
            rows = {(row,) for row, _, origin in origins(database) if privacy.excludes(origin)}
            database.executemany("INSERT INTO hidden VALUES (?)", rows)
        database.create_function("casefold", 1, lambda name: name and name.casefold())
        locate = cache(lambda cwd: cwd and projects.in_main_checkout(cwd))
        database.create_function("in_main_checkout", 1, locate)
        self.prices = Prices(prices or {})
        self.chosen_for: object = None  # What `choose_parts` has last filled its table for.
        # The sessions whose sums are yet to be made, in an index that is not fully migrated.
        self._unsummed: set[int] = set()
        if database.execute("SELECT 1 FROM sqlite_temp_master WHERE name = 'parts'").fetchone():
            self._unsummed = {row for (row,) in database.execute("SELECT id FROM sessions")}

    @property
    def lacks_text(self) -> bool:
        """Whether a first import has stopped short of the text, and perhaps of calls or tokens."""
        return setting(self.database, LACKS_TEXT) is not None

    @property
    def lacks_sums(self) -> bool:
        """Whether a question would first have to add up every session, as after an upgrade."""
        return bool(self._unsummed)

    def need_sums(self, rows: Iterable[int] | None = None) -> None:
        """Call before reading the sums of these rows of `sessions`, or of all."""
        if missing := self._unsummed.intersection(self._unsummed if rows is None else rows):
            for row in sorted(missing):
                self._summer.add_up(row)
            self._unsummed -= missing

    @cached_property
    def _summer(self) -> "Summer":
        from agentlogd.history.sums import Summer  # Which imports this module.

        return Summer(self.database)

    def hide(self, session_id: str) -> None:
        """Leave a session out of this view, with its sub-agents. The start of its id will do."""
        self.database.execute(
            "WITH RECURSIVE family (name) AS ("
            " SELECT session_id FROM sessions WHERE substr(session_id, 1, length(?1)) = ?1"
            " UNION SELECT session_id FROM family JOIN sessions ON parent_session_id = name"
            " AND subagent)"
            " INSERT OR IGNORE INTO hidden SELECT id FROM sessions WHERE session_id IN family",
            (session_id.encode(errors="replace").decode(),),
        )

    def shown(self, text: str) -> str:
        """Stored text, as it may be given out."""
        return self.mask(text) if self.mask else text

    def masked_step(self, step: StoredStep) -> StoredStep:
        return self._masked(step, TEXTS["steps"][1:])

    def title(self, session_id: str) -> str:
        query = "SELECT id, title FROM sessions WHERE session_id = ? AND id NOT IN hidden"
        row, title = self.database.execute(f"{query} ORDER BY title = ''", (session_id,)).fetchone()
        return self._load_session(row).title if self.mask else title or ""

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
        """The session whose id is, or alone begins with, `prefix`. Raises AgentlogdError.

        `last` is the one that `sessions` lists first.
        """
        if prefix == LAST:
            if not (newest := self.sessions(wanted, 1)):
                raise AgentlogdError("there is no last session", "See `agentlogd sessions`.")
            return newest[0]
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
        return [*map(self.masked_step, steps)] if self.mask else steps

    def session(self, rows: list[int]) -> Session:
        """The session that has these rows, one for each host. The fullest speaks for them all."""
        twins = [*map(self._load_session, rows)]
        fullest = min(twins, key=lambda twin: (-twin.calls - twin.messages, twin.host))
        if all(twin.fingerprint == fullest.fingerprint for twin in twins):
            return fullest
        dearest = max(twins, key=lambda twin: twin.tokens.total)
        statuses = [step.status for step in load_steps(self.database, rows)]
        return msgspec.structs.replace(
            fullest,
            ended_at=max(twin.ended_at for twin in twins),
            messages=statuses.count(None),
            calls=len(statuses) - statuses.count(None),
            failures=statuses.count("error"),
            fingerprint="+".join(sorted({twin.fingerprint for twin in twins})),
            tokens=dearest.tokens,
            cost_usd=dearest.cost_usd,
            unpriced_models=dearest.unpriced_models,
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

    def summary(self, row: int) -> str:
        """What the wiki's summarizer has said of the session in this row."""
        text = load_summary(self.database, row)
        return self.mask(text) if self.mask else text

    def _load_session(self, row: int) -> Session:
        query = f"SELECT {SESSION_COLUMNS} FROM sessions WHERE id = ?"
        session = _session(self.database.execute(query, (row,)).fetchone())
        self.need_sums([row])
        sums = self.database.execute(
            f"SELECT {SUMMED} FROM parts CROSS JOIN spending AS spent ON part = id"
            " WHERE session = ? GROUP BY spent.model, priced",
            (row,),
        )
        spent = add_up(None, [*starmap(Spent, sums)], self.prices, self.shown)
        session = msgspec.structs.replace(
            session, cost_usd=spent.cost_usd, unpriced_models=tuple(spent.unpriced_models)
        )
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
        yield History(database, load_privacy(config), unapplied, config.prices, config.output)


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
    if wanted.project:
        of_parts, more = project_condition(wanted.project, "parts")
        of_own, _ = project_condition(wanted.project, "places" if "folder" in more else "sessions")
        if "folder" in more:
            of_own = f"sessions.id IN (SELECT session FROM places WHERE {of_own})"
        else:
            of_own += f" OR sessions.id IN (SELECT session FROM parts WHERE {of_parts})"
        conditions.append(f"({of_own})")
        values |= more
    return " AND ".join(conditions), _storable(values)


def project_condition(project: str, table: str) -> tuple[str, dict[str, str]]:
    """On the `project` and `repo` of a table, or if it is a path, on its `cwd` and `session`."""
    if not project.startswith("/"):
        condition = f":project IN (casefold({table}.project), casefold({table}.repo))"
        return condition, _storable({"project": project.casefold()})
    values = {"folder": project.rstrip("/") + "/", "hash": projects.project_hash(project)}
    conditions = [
        f"instr({table}.cwd || '/', :folder) = 1",
        f"{table}.session IN (SELECT session FROM places WHERE project_hash = :hash)",
    ]
    if repository := projects.repository_of(project):
        # The disk knows whose worktree a folder is. It is asked about the likely ones only.
        conditions.append(
            f"{table}.cwd IN (SELECT cwd FROM (SELECT cwd FROM sessions WHERE repo = :repo"
            " UNION SELECT cwd FROM parts WHERE repo = :repo)"
            " WHERE instr(in_main_checkout(cwd) || '/', :main) = 1)"
        )
        values["repo"] = projects.folder_name(repository)
        values["main"] = projects.in_main_checkout(project).rstrip("/") + "/"
    return f"({' OR '.join(conditions)})", _storable(values)


def _storable(values: dict[str, str]) -> dict[str, str]:
    return {name: value.encode(errors="replace").decode() for name, value in values.items()}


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


def load_summary(database: sqlite3.Connection, session: int) -> str:
    found = database.execute("SELECT text FROM summaries WHERE session = ?", (session,)).fetchone()
    return str(found[0]) if found else ""


def load_steps(
    database: sqlite3.Connection, sessions: Sequence[int], condition: str = "1"
) -> list[StoredStep]:
    """Several rows of `sessions` are one session on several hosts. Each step counts once."""
    rows = database.execute(
        f"SELECT {STEP_COLUMNS} FROM steps"
        f" WHERE session IN ({', '.join('?' * len(sessions))}) AND {condition}"
        " ORDER BY ts, role = 'call', id",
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
