"""What is kept for each destination, beside the log that it follows."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec import Struct

from agentlogd.core.locks import locked
from agentlogd.core.storage import JsonFormat
from agentlogd.log.files import FileKind
from agentlogd.log.folder import LogFolder
from agentlogd.log.reader import LogCursor


class Progress(Struct):
    """Losing it is harmless: everything is sent again."""

    address: str = ""
    cursor: LogCursor = LogCursor()  # Up to here, all has been acknowledged or left out.
    sent_at: int = 0  # In seconds. It rises with each run, even if the clock is set back.
    refused: int = 0
    # The days of which something was left out, and by which exclusions.
    days_with_gaps: set[str] = set()
    exclusions: str = ""
    prices: str = ""  # By which the costs were worked out.
    report: str = ""  # What the last heartbeat said, and when it was sent.
    reported_at: float = 0
    # Of the failures since the last success.
    failures: int = 0
    failed_at: float = 0
    pause: float = 0
    retry_after: float = 0  # As the server asked.
    problem: str = ""
    next_step: str = ""


class Blanks(Struct):
    """Rows that take the place of forgotten ones."""

    rows: dict[FileKind, list[str]]


PROGRESS = JsonFormat(Progress, version=1, durable=False, indented=False)
BLANKS = JsonFormat(
    Blanks,
    version=1,
    indented=False,
    without_it="forgotten rows would stay in ClickHouse",
    if_damaged="Delete those rows there by hand, then delete the file.",
)


@dataclass(frozen=True)
class ShipFolder:
    output: Path

    @property
    def path(self) -> Path:
        return LogFolder(self.output).kept / "ship"

    @property
    def facts_file(self) -> Path:
        return self.path / "facts.db"

    def progress_file(self, name: str) -> Path:
        return self.path / f"cursor-{quote(name, safe='')}.json"

    def names(self) -> list[str]:
        """Of the destinations that this log has been shipped to."""
        files = self.path.glob("cursor-*.json")
        return sorted(unquote(file.stem.removeprefix("cursor-")) for file in files)

    def blanks_folder(self, name: str) -> Path:
        return self.path / f"blanks-{quote(name, safe='')}"

    def new_blanks_file(self, name: str) -> Path:
        """Each `forget` writes its own, and so need not wait for a run that is shipping."""
        return self.blanks_folder(name) / f"{os.urandom(8).hex()}.json"

    def lock(self, wait_seconds: float) -> AbstractContextManager[None]:
        return locked(
            self.path / "ship.lock", "another `agentlogd ship`", wait_seconds=wait_seconds
        )
