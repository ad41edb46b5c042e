"""What `review apply` learned and no ledger shows."""

from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.storage import JsonFormat
from agentlogd.review.ledger import Session


class Memory(Struct):
    """Sessions go by name, so that a ledger can move."""

    phantoms: dict[str, str] = {}  # The SHA-256 of the transcript that the server does not have.
    pushed: dict[str, str] = {}  # When a new summary was last pushed.

    def is_phantom(self, session: Session) -> bool:
        """A session that was uploaded again has another object, and so is none any more."""
        transcript = session.transcript_object
        return transcript is not None and self.phantoms.get(session.name) == transcript.sha256

    def was_overwritten(self, session: Session) -> bool:
        return session.name in self.pushed and session.has_failure_stub


_MEMORY = JsonFormat(
    Memory,
    version=1,
    if_damaged="Delete it; `agentlogd review apply` will find the phantom objects again.",
)


def memory_file() -> Path:
    return paths.data_folder() / "review.json"


def load_memory() -> Memory:
    return _MEMORY.load_or_empty(memory_file())


def save_memory(memory: Memory) -> None:
    _MEMORY.save(memory_file(), memory)
