"""The interface between an agent's module and the rest of the program."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agentlogd_exporters.archiving import Archiving
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Event, Kind, Origin
from agentlogd_exporters.liveness import Liveness

if TYPE_CHECKING:
    from sqlite3 import Connection

SkipReason = Literal["malformed", "oversize", "unknown_type", "unknown_file"]
DEFAULT_BUDGET_BYTES = 32 << 20
MAX_TYPE_NAME_LENGTH = 64


class UnreadableError(Exception):
    """The source cannot be read as it is. The message says why, and quotes none of its content."""


class BusyError(UnreadableError):
    """The agent is in the middle of a change; the same read is likely to work in a moment."""


@dataclass(frozen=True)
class Request:
    kinds: Kind
    # A reader stops at the first convenient place after this many bytes.
    budget_bytes: int = DEFAULT_BUDGET_BYTES
    # Folders that the caller cares about, for agents that store only a hash or slug of theirs.
    known_folders: tuple[str, ...] = ()
    # Checkpoints are stored, so a reader passes any free text that it keeps there through this.
    redact: Callable[[str], str] = str
    # With `Kind.DETAILS`: whether those of the call with this key are wanted. None are unless
    # this is given, so that a caller who asks for every kind is not sent whole outputs.
    wants_details_of: Callable[[str], bool] = frozenset[str]().__contains__
    # The one session whose calls are wanted. A reader of a database then leaves out the others,
    # and may begin with what was written near this time.
    session_id: str | None = None
    near: float = 0
    # The first read of a database may pass over what was written before this time.
    since: float = 0


@dataclass
class Reading:
    """One slice of a source."""

    events: list[Event] = field(default_factory=list)
    # Small, and opaque to the caller. It holds no command, message or tool output.
    checkpoint: bytes = b""
    # Above 0 when the budget ran out first. An unfinished last line does not count.
    remaining_bytes: int = 0
    # By reason and, for an unknown type, its name.
    skipped: Counter[tuple[SkipReason, str]] = field(default_factory=Counter)
    # The keys of what an earlier version of the reader wrongly gave as messages.
    retracted_messages: list[str] = field(default_factory=list)
    # Whether a turn is under way at the end of the slice, if it has a record that says so.
    in_turn: bool | None = None

    def skip(self, reason: SkipReason, type_name: object = "") -> None:
        if not isinstance(type_name, str):  # A record without a type is no new kind of record.
            reason, type_name = "malformed", ""
        self.skipped[reason, type_name[:MAX_TYPE_NAME_LENGTH]] += 1


@dataclass(frozen=True)
class DatabaseHealth:
    """What a database says about itself, for the doctor. Nothing here is a message's text."""

    session_ids: frozenset[str]
    messages: int
    # The last activity of each session that has no end on record.
    unended: list[float]
    # When the sessions that pruning may take were started.
    prunable: list[float]
    # Rows that compaction has put aside, having copied some of them.
    compacted_messages: int
    # Extra copies among the rows that the model is still sent, by session.
    repeated_messages: dict[str, int]


def deferred(module: str, function: str) -> Callable[..., Any]:
    """A function whose module is imported when it is first called.

    Every agent is loaded at start-up. With this, one that is not installed costs no reader.
    """
    return lambda *arguments: getattr(import_module(module), function)(*arguments)


def _by_path(sources: list[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: source.path)


def _kept_for_ever(root: Path) -> timedelta | None:
    return None


@dataclass(frozen=True)
class Agent:
    name: str
    title: str
    # Raise it when the reader learns to find more: every source is then read again.
    version: int
    # Relative to the home, and with wildcards if need be. Configured roots replace these.
    default_roots: tuple[str, ...]
    # The agent's own environment variables, and the roots that they add.
    variables: tuple[str, ...]
    override_roots: Callable[[Mapping[str, str]], list[Path]]
    layout: Layout
    # Reads on from a checkpoint (b"" at first). Raises only OSError and UnreadableError.
    read: Callable[[Source, bytes, Request], Reading]
    # The words of the agent's own command to go on with a session, if it can.
    resume_command: Callable[[Origin], list[str] | None]
    # Sorts the sources that have changed: originals before their copies, and old before new.
    order: Callable[[list[Source]], list[Source]] = _by_path
    # How long the agent keeps a session under this root, going by its settings there.
    retention: Callable[[Path], timedelta | None] = _kept_for_ever
    # Glob patterns, relative to a root, of files that hold keys. Only their modes are looked at.
    credentials: tuple[str, ...] = ()
    archiving: Archiving = field(default_factory=Archiving)
    # For the doctor, of each source that is a database. Raises UnreadableError.
    database_health: Callable[["Connection"], DatabaseHealth] | None = None
    # A usage record may then hold many requests, so its size says nothing of a long context.
    adds_up_requests: bool = False
    # For the audit: the native tools that count as `Read`, but whose `file` is no path.
    symbolic_reads: tuple[str, ...] = ()
    # For the audit's special counts: keys of a record, and what to put before each one's value.
    counted_keys: Mapping[str, str] = field(default_factory=dict)
    liveness: Liveness = field(default_factory=Liveness)
