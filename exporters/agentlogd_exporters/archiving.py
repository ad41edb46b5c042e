"""What the archive must know of an agent beyond its `Layout`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin

CAPTURE_VERSION = 1

IsAllowed = Callable[[Origin], bool]


class NewerCaptureError(Exception):
    """Its argument is the format version that was found."""


class StoredSession(Struct, array_like=True, gc=False):
    name: str
    # Differs whenever the session may have changed.
    stamp: str
    origin: Origin
    # Of a session that has moved. It is archived only if these are allowed too.
    earlier_origins: list[Origin] = []


class Capture(Protocol):
    """A database as JSONL, one text for each session. The same session gives the same text.

    The two that read raise only OSError and UnreadableError.
    """

    def sessions(self, source: Source) -> list[StoredSession]: ...

    def dump(self, source: Source, name: str) -> Iterator[bytes]:
        """The lines of one session, from one transaction. Consume them quickly, and all."""

    def rebuild(self, texts: Iterable[Iterable[bytes]], path: Path) -> None:
        """Make a database from the lines of some sessions, which may come from anyone."""


@dataclass(frozen=True)
class Archiving:
    # The session that a sidecar belongs to, or with an empty id its project. None if unknown.
    owner: Callable[[Source], Origin | None] = lambda sidecar: None
    # Files that speak of many projects, by relative path, and how to keep only what is allowed.
    indexes: Mapping[str, Callable[[bytes, IsAllowed], bytes]] = field(default_factory=dict)
    # For databases and `shared` sources, which are left out without it. A function, so that only
    # the archive imports it.
    capture: Callable[[], Capture] | None = None


def captured_records(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The objects of a captured text. Raises NewerCaptureError."""
    for record in map(load_object, lines):
        if type(version := record.get("v")) is int and version > CAPTURE_VERSION:
            raise NewerCaptureError(version)
        yield record
