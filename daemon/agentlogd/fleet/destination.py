"""What shipping hands to a destination, and what it asks of one."""

from dataclasses import dataclass
from typing import Protocol

from agentlogd.health.heartbeat import Heartbeat
from agentlogd.log.files import FileKind
from agentlogd.log.record import Record


@dataclass(frozen=True)
class Sender:
    """Who ships. This goes with everything."""

    host: str
    user: str
    labels: dict[str, str]
    is_expected_back: bool


@dataclass(frozen=True)
class HostReport:
    heartbeat: Heartbeat
    last_successes: dict[tuple[str, str], float]  # By task and provider.
    refused_records: int


class Destination(Protocol):
    address: str  # Where the records go. When it changes, all is sent again.

    def encode(self, records: list[Record], sent_at: int) -> dict[FileKind, list[bytes]]:
        """What may leave of these, as items of which any number make a request."""

    def encode_blanks(self, records: list[Record]) -> dict[FileKind, list[bytes]]:
        """Items that take these records back, where that can be done."""

    def encode_report(self, report: HostReport) -> bytes: ...

    def send(self, kind: FileKind, items: list[bytes]) -> int:
        """Returns how many were rejected for good. Raises AgentlogdError unless acknowledged."""

    def send_report(self, item: bytes) -> None:
        """Raises AgentlogdError."""

    def as_json(self, kind: FileKind | None, item: bytes) -> str:
        """For a dry run. The report has no kind."""
