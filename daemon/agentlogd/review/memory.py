"""What `review apply` learned and no ledger shows."""

from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import read_json, write_json
from agentlogd.review.ledger import Session

FORMAT_VERSION = 1


class Memory(Struct):
    """Sessions go by name, so that a ledger can move."""

    v: int = FORMAT_VERSION
    phantoms: dict[str, str] = {}  # The SHA-256 of the transcript that the server does not have.
    pushed: dict[str, str] = {}  # When a new summary was last pushed.

    def is_phantom(self, session: Session) -> bool:
        """A session that was uploaded again has another object, and so is none any more."""
        transcript = session.transcript_object
        return transcript is not None and self.phantoms.get(session.name) == transcript.sha256

    def was_overwritten(self, session: Session) -> bool:
        return session.name in self.pushed and session.has_failure_stub


def memory_file() -> Path:
    return paths.data_folder() / "review.json"


def load_memory() -> Memory:
    path = memory_file()
    memory = read_json(path, Memory, FORMAT_VERSION)
    if memory is None and path.exists():
        next_step = "Delete it; `agentlogd review apply` will find the phantom objects again."
        raise AgentlogdError(f"{path} is damaged", next_step)
    return memory or Memory()


def save_memory(memory: Memory) -> None:
    write_json(memory_file(), memory)
