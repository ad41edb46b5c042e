"""What goes into the index and what comes out. Text is redacted, but still untrusted.

A row's JSON is its fields, unless it has `as_json`. Every front gives the same.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import asdict, astuple

from agentlogd.core import paths, projects
from agentlogd.core.units import parse_since, parse_until
from agentlogd_exporters import load_agent
from agentlogd_exporters.events import Origin


class Tokens(Struct, frozen=True):
    """`input` excludes the cache, and `output` includes `reasoning`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output


class Session(Struct, frozen=True):
    provider: str
    host: str
    session_id: str
    title: str  # The agent's, or else the first prompt. One line.
    project: str | None
    repo: str | None
    cwd: str | None
    model: str | None
    parent_session_id: str | None
    subagent: bool
    started_at: str
    ended_at: str
    messages: int
    calls: int
    failures: int
    # Changes with the title, the messages and the calls, and does not depend on who indexed them.
    fingerprint: str
    tokens: Tokens
    elsewhere: bool = False  # Only the archive has it, under `host`.
    cost_usd: float | None = None  # At list prices, without the tokens of `unpriced_models`.
    unpriced_models: tuple[str, ...] = ()

    def resume_command(self) -> list[str] | None:
        """The words of the agent's own command to go on with this session, if it can."""
        origin = Origin(
            self.session_id, self.cwd, self.model, self.parent_session_id, self.subagent
        )
        return load_agent(self.provider).resume_command(origin)

    def resume_folder(self) -> str | None:
        """Where it began, or if that is gone, as a worktree may be, its repository."""
        if not (self.cwd and os.path.isabs(self.cwd)) or "\0" in self.cwd:
            return None
        if os.path.isdir(self.cwd):
            return self.cwd
        repository = projects.repository_of(self.cwd)
        return repository if repository and os.path.isdir(repository) else None

    def resume_line(self) -> str | None:
        """That command for a shell. Most agents look for a session only where it began."""
        if (words := self.resume_command()) is None:
            return None
        folder = self.resume_folder() or self.cwd
        commands = [shlex.join(["cd", folder])] if folder else []
        if self.elsewhere:
            resumed = self.parent_session_id if self.parent_session_id in words else None
            chosen = shlex.join(["--host", self.host, "--session", resumed or self.session_id])
            commands.insert(0, f"agentlogd archive restore {chosen} --to ~")
        return " && ".join([*commands, shlex.join(words)])


class MessageStep(Struct, frozen=True, tag="message", tag_field="kind"):
    number: int  # Its place in the conversation, from 1.
    ts: str
    subagent: bool
    role: Literal["user", "assistant", "memory"]
    text: str


class CallStep(Struct, frozen=True, tag="call", tag_field="kind"):
    number: int
    ts: str
    subagent: bool
    tool: str
    tool_status: str
    cmd: str | None
    query: str | None
    files: list[str]
    exit_code: int | None
    duration_ms: int | None
    error: str | None
    reason: str | None = None
    background: bool = False
    skill_name: str | None = None
    mcp_server: str | None = None
    about: str | None = field(name="subject", default=None)
    lines_added: int | None = None
    lines_removed: int | None = None
    ended_at: str | None = None
    branch: str | None = None
    tool_call_id: str | None = None
    parent_call_id: str | None = None  # The `tool_call_id` of the call inside which this one ran.

    @property
    def subject(self) -> str:
        """What was run, looked for, touched, loaded or asked."""
        parts = [self.cmd, self.query, self.skill_name, *self.files, self.about]
        return " ".join(filter(None, parts))


Step = MessageStep | CallStep


class Excerpt(Struct, frozen=True):
    """Some or all of a session's steps, and how many were left out."""

    session: Session
    steps: list[Step]
    focus: int | None  # The number of the step around which it was asked for.
    earlier: int
    later: int
    of_subagents: int

    def as_json(self) -> dict[str, object]:
        return asdict(self.session) | {"resume": self.session.resume_line(), "steps": self.steps}


class Hit(Struct, frozen=True):
    """The best match in a session."""

    session: Session
    ts: str
    where: str  # "title", "summary", a role, or the name of a tool.
    number: int  # Of the step.
    subagent: bool
    snippet: str
    highlights: list[tuple[int, int]]  # Start and end in the snippet.
    parent: Session | None = None  # Of a sub-agent that has a session of its own.

    def as_json(self) -> dict[str, object]:
        names = ("provider", "host", "session_id", "title", "project", "cwd")
        own = {name: value for name, value in asdict(self).items() if name != "session"}
        own["parent"] = self.parent and {name: getattr(self.parent, name) for name in names}
        return {name: getattr(self.session, name) for name in names} | own


class UsageRow(Struct, frozen=True):
    key: str | None  # None where the agent did not say.
    tokens: Tokens
    cost_usd: float | None = None  # None if no token has a price.
    unpriced_models: Sequence[str] = ()  # Their tokens are not in the cost.
    title: str | None = None  # Of a session.


def total_cost(costs: Iterable[float | None]) -> float | None:
    """None if there are costs, and none is known."""
    listed = [*costs]
    known = [cost for cost in listed if cost is not None]
    return round(sum(known), 9) if known or not listed else None


class UsageTable(Struct, frozen=True):
    by: str
    rows: list[UsageRow]
    other_rows: list[UsageRow] = []  # Those of other pages, which count in the totals.

    @property
    def totals(self) -> Tokens:
        counts = (astuple(row.tokens) for row in self.rows + self.other_rows)
        return Tokens(*map(sum, zip(*counts, strict=True)))

    @property
    def cost_usd(self) -> float | None:
        return total_cost(row.cost_usd for row in self.rows + self.other_rows)

    @property
    def unpriced_models(self) -> list[str]:
        return sorted({name for row in self.rows + self.other_rows for name in row.unpriced_models})

    def as_json(self) -> dict[str, object]:
        def labels(row: UsageRow) -> dict[str, object]:
            is_session = self.by == "session"
            return {"session_id": row.key, "title": row.title} if is_session else {self.by: row.key}

        rows = [
            labels(row)
            | asdict(row.tokens)
            | {"cost_usd": row.cost_usd, "unpriced_models": row.unpriced_models}
            for row in self.rows
        ]
        return {
            "by": self.by,
            "totals": asdict(self.totals) | {"cost_usd": self.cost_usd},
            "unpriced_models": self.unpriced_models,
            "rows": rows,
        }


class FoundCall(Struct, frozen=True, omit_defaults=True):
    """A call under the log's key names. As there, its JSON leaves out what is not known."""

    ts: str
    provider: str
    host: str
    session_id: str
    tool: str
    tool_status: str
    tool_call_id: str | None = None
    parent_call_id: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    ended_at: str | None = None
    reason: str | None = None
    background: bool = False
    error: str | None = None
    cmd: str | None = None
    workdir: str | None = None
    file: str | None = None
    files: list[str] | None = None
    query: str | None = None
    search_root: str | None = None
    subject: str | None = None
    skill_name: str | None = None
    mcp_server: str | None = None
    lines_added: int | None = None
    lines_removed: int | None = None
    project: str | None = None
    repo: str | None = None
    branch: str | None = None
    cwd: str | None = None
    parent_session_id: str | None = None
    subagent: bool = False


class CallGroup(Struct, frozen=True):
    key: str
    calls: int
    failures: int
    sessions: int
    last_at: str
    lines_added: int
    lines_removed: int
    title: str | None = None  # Of a session.


class RepositoryReport(Struct, frozen=True):
    repo: str | None  # Outside any repository, the name of the project.
    session_count: int
    sessions: list[Session]
    branches: list[str]
    calls: int
    failures: int
    declined: int
    lines_added: int
    lines_removed: int
    files: list[CallGroup]  # Those that were changed.
    commits: list[CallGroup]  # By the first line of the message, the latest first.
    errors: list[CallGroup]  # By cause, but for those in `blocked`.
    blocked: list[CallGroup]
    tokens: Tokens
    cost_usd: float | None
    unpriced_models: Sequence[str]


class Report(Struct, frozen=True):
    since: str | None
    until: str | None
    repositories: list[RepositoryReport]

    @property
    def cost_usd(self) -> float | None:
        return total_cost(each.cost_usd for each in self.repositories if each.tokens.total)

    @property
    def unpriced_models(self) -> list[str]:
        return sorted({name for each in self.repositories for name in each.unpriced_models})

    def as_json(self) -> dict[str, object]:
        return {"cost_usd": self.cost_usd, "unpriced_models": self.unpriced_models} | asdict(self)


@dataclass(frozen=True)
class CallFilter:
    """Which calls. One that is given a value must have it."""

    file: str | None = None  # Or a folder. It stands for the same path in every worktree.
    tools: Sequence[str] = ()
    failed: bool = False
    reason: str | None = None
    session: str | None = None  # The start of an id. Its sub-agents are included.
    statuses: Sequence[str] = ()
    # These take the key of a group.
    command: str | None = None
    error: str | None = None
    skill: str | None = None
    server: str | None = None
    commit: str | None = None

    def resolved(self) -> Self:
        """With a relative `file` taken from the current folder."""
        if not self.file or "://" in self.file:
            return self
        return replace(self, file=str(paths.absolute(self.file)))

    @property
    def names(self) -> dict[str, str]:
        kinds = ("error", "commit", "skill", "server", "command", "file")
        return {kind: name for kind in kinds if (name := getattr(self, kind)) is not None}

    def narrowed(self, by: str, key: str) -> Self:
        """To the calls of one group. For `repo`, set the `project` of the `Filter` instead."""
        changes: dict[str, Any] = {"tools": [key]} if by == "tool" else {by: key}
        return replace(self, **changes)


@dataclass(frozen=True)
class Filter:
    providers: Sequence[str] = ()
    host: str | None = None
    project: str | None = None  # The name of a project or repository, or an absolute path.
    since: str | None = None  # A `ts`, as is `until`, which is not included.
    until: str | None = None
    subagents: bool = False

    def resolved(self) -> Self:
        """From what a user types, such as `./app` and `7d`. Raises ValueError."""
        project = self.project
        return replace(
            self,
            project=str(paths.absolute(project)) if project and paths.is_path(project) else project,
            since=self.since and parse_since(self.since),
            until=self.until and parse_until(self.until),
        )

    def covers(self, ts: str) -> bool:
        return (self.since or "") <= ts and not (self.until and ts >= self.until)


@dataclass(frozen=True)
class ArchivedFile:
    name: str  # Its native path below the agent's root, such as "state.db".
    stamp: str  # Differs whenever the content does, such as the ids of its git blobs.


@dataclass(frozen=True)
class Transcripts:
    """Another host's files under one root of one agent.

    `materialise` is called at most once, with the names that have changed. It gives a root under
    which they stand in native form, beside the sidecars and other files that a reader may consult.
    That is the archive's own folder if nothing has to be joined or loaded, else a temporary one.
    """

    provider: str
    files: Sequence[ArchivedFile]  # Those that are no sources of the reader are passed over.
    materialise: Callable[[list[str]], AbstractContextManager[Path]]
    root_name: str = ""  # Tells several roots of one agent apart.
