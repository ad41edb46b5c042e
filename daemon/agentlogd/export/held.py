"""Records that wait: calls without a result, and copies whose original may yet turn up.

They are kept apart from the cache, since their source may be gone by the time it is rebuilt.
"""

import time
from pathlib import Path
from typing import Any

import msgspec
import orjson

from agentlogd.core.storage import read_json, write_file
from agentlogd.core.units import parse_time
from agentlogd.export.blocks import Entry, entry_of
from agentlogd.export.extraction import LateOutcome
from agentlogd.export.records import as_logged
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import RawRecord, outcome_of
from agentlogd.sources.checkpoints import source_key
from agentlogd_exporters.discovery import Source

FORMAT_VERSION = 1


class Held(msgspec.Struct):
    record: dict[str, Any]
    since: float  # When the call was made, as near as is known.
    sources: list[int]  # The keys of those in which it was seen.
    copied: bool = False
    # What a copy says about the outcome. It can be false, so it is the last resort.
    copied_outcome: dict[str, Any] | None = None
    former_series: bytes | None = None  # Of a copied running total.

    @property
    def has_ended(self) -> bool:
        return self.copied_outcome is not None or self.record.get("tool_status") != "pending"

    def settled(self) -> RawRecord:
        return as_logged(self.record | (self.copied_outcome or {}))


class Waitlist(msgspec.Struct):
    v: int = FORMAT_VERSION
    # Rises with each change. The cache notes it, and so can tell when this file was lost.
    serial: int = 0
    held: dict[str, Held] = {}

    def offer(self, entry: Entry, source: Source, is_live: bool = False) -> Entry | None:
        """Take a sighting of a record that is not in the log. Returns it if it is ready.

        One that `is_live` was written under the daemon's eyes, and is new whatever its `ts` says.
        """
        name, key = entry.id.hex(), source_key(source.path)
        earlier = self.held.get(name)
        record = orjson.loads(entry.line)
        since = _made_at(record, source, is_live)
        self.serial += 1
        if earlier is None:
            self.held[name] = earlier = Held(record, since, [key], entry.copied)
            earlier.former_series = entry.former_series
        elif entry.copied:
            if not entry.pending and not earlier.has_ended:
                earlier.copied_outcome = outcome_of(record)
        elif earlier.copied:
            spare = outcome_of(earlier.settled()) if earlier.has_ended else None
            self.held[name] = earlier = Held(record, since, [key], False, spare)
        elif earlier.sources[0] == key:
            earlier.record = record
        else:
            earlier.record |= outcome_of(record)
        if key not in earlier.sources:
            earlier.sources.append(key)
        if entry.copied or entry.pending:
            return None
        return entry_of(as_logged(self.held.pop(name).record))

    def complete(self, outcome: LateOutcome) -> Entry | None:
        """Take an outcome. Returns its call if that was held and is now ready."""
        held = self.held.get(outcome.id.hex())
        if held is None:
            return None
        self.serial += 1
        if outcome.copied or held.copied:
            if not held.has_ended:
                held.copied_outcome = outcome.keys
            return None
        return entry_of(as_logged(self.held.pop(outcome.id.hex()).record | outcome.keys))

    def remove(self, name: str) -> Held:
        self.serial += 1
        return self.held.pop(name)


def _made_at(record: RawRecord, source: Source, is_live: bool) -> float:
    by_file = is_live or record.get("ts_approximate")
    return min(source.modified_at if by_file else parse_time(record["ts"]), time.time())


def waitlist_file(folder: LogFolder, provider: str) -> Path:
    return folder.kept / f"held-{provider}.json"


def load_waitlist(folder: LogFolder, provider: str) -> Waitlist:
    return read_json(waitlist_file(folder, provider), Waitlist, FORMAT_VERSION) or Waitlist()


def save_waitlist(folder: LogFolder, provider: str, waitlist: Waitlist) -> None:
    write_file(waitlist_file(folder, provider), msgspec.json.encode(waitlist))
