"""What goes into the index and what comes out. Text is redacted, but still untrusted."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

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

    def resume_command(self) -> list[str] | None:
        """The words of the agent's own command to go on with this session, if it can."""
        origin = Origin(
            self.session_id, self.cwd, self.model, self.parent_session_id, self.subagent
        )
        return load_agent(self.provider).resume_command(origin)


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

    @property
    def subject(self) -> str:
        """What was run, looked for, touched, loaded or asked."""
        parts = [self.cmd, self.query, self.skill_name, *self.files, self.about]
        return " ".join(filter(None, parts))


Step = MessageStep | CallStep


class Hit(Struct, frozen=True):
    """The best match in a session."""

    session: Session
    ts: str
    where: str  # "title", a role, or the name of a tool.
    number: int  # Of the step.
    subagent: bool
    snippet: str
    highlights: list[tuple[int, int]]  # Start and end in the snippet.


class UsageRow(Struct, frozen=True):
    key: str | None  # None where the agent did not say.
    tokens: Tokens


@dataclass(frozen=True)
class Filter:
    providers: Sequence[str] = ()
    host: str | None = None
    project: str | None = None  # The name of a project or repository, or an absolute path.
    since: str | None = None
    until: str | None = None
    subagents: bool = False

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
