"""Records that wait: calls without a result, and copies whose original may yet turn up.

They are kept apart from the cache, since their source may be gone by the time it is rebuilt.
"""

import time
from pathlib import Path

import msgspec
from msgspec.structs import astuple, replace

from agentlogd.core.damage import keep_if_damaged
from agentlogd.core.errors import Notice
from agentlogd.core.storage import JsonFormat
from agentlogd.core.units import parse_time
from agentlogd.export.extraction import LateOutcome
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import CallRecord, RawRecord, Record, from_raw, outcome_of, to_raw
from agentlogd.sources.checkpoints import source_key
from agentlogd_exporters.discovery import Source


class Held(msgspec.Struct):
    record: Record
    since: float  # When the call was made, as near as is known.
    sources: list[int]  # The keys of those in which it was seen.
    copied: bool = False
    # What a copy says about the outcome. It can be false, so it is the last resort.
    copied_outcome: RawRecord | None = None
    former_series: bytes | None = None  # Of a copied running total.

    @property
    def has_ended(self) -> bool:
        return self.copied_outcome is not None or not is_pending(self.record)

    def settled(self) -> Record:
        return _ended(self.record, self.copied_outcome or {})


class Waitlist(msgspec.Struct):
    # Rises with each change. The cache notes it, and so can tell when the file was lost.
    serial: int = 0
    held: dict[str, Held] = {}  # By id.

    def offer(
        self, record: Record, copied: bool, source: Source, is_live: bool = False
    ) -> Record | None:
        """Take a sighting of a record that is not in the log. Returns it if it is ready.

        One that `is_live` was written under the daemon's eyes, and is new whatever its `ts` says.
        """
        key, earlier = source_key(source.path), self.held.get(record.id)
        since = _made_at(record, source, is_live)
        self.serial += 1
        if earlier is None:
            self.held[record.id] = earlier = Held(record, since, [key], copied)
        elif copied:
            if not is_pending(record) and not earlier.has_ended:
                earlier.copied_outcome = outcome_of(to_raw(record))
        elif earlier.copied:
            spare = outcome_of(to_raw(earlier.settled())) if earlier.has_ended else None
            self.held[record.id] = earlier = Held(record, since, [key], False, spare)
        elif earlier.sources[0] == key:
            earlier.record = record
        else:
            earlier.record = replace(earlier.record, **outcome_of(to_raw(record)))
        if key not in earlier.sources:
            earlier.sources.append(key)
        if copied or is_pending(record):
            return None
        return _ended(self.held.pop(record.id).record, {})

    def complete(self, outcome: LateOutcome) -> Record | None:
        """Take an outcome. Returns its call if that was held and is now ready."""
        if (held := self.held.get(outcome.id)) is None:
            return None
        self.serial += 1
        if outcome.copied or held.copied:
            if not held.has_ended:
                held.copied_outcome = outcome.keys
            return None
        return _ended(self.held.pop(outcome.id).record, outcome.keys)

    def remove(self, identity: str) -> Held:
        self.serial += 1
        return self.held.pop(identity)


def is_pending(record: Record) -> bool:
    return isinstance(record, CallRecord) and record.tool_status == "pending"


def _ended(record: Record, outcome: RawRecord) -> Record:
    record = replace(record, **outcome)
    if isinstance(record, CallRecord) and record.tool_status != "success":
        record.background, record.lines_added, record.lines_removed = False, None, None
    return record


def _made_at(record: Record, source: Source, is_live: bool) -> float:
    by_file = is_live or (isinstance(record, CallRecord) and record.ts_approximate)
    return min(source.modified_at if by_file else parse_time(record.ts), time.time())


class _StoredHeld(Held):
    record: RawRecord  # type: ignore[assignment]


class _StoredWaitlist(msgspec.Struct):
    serial: int = 0
    held: dict[str, _StoredHeld] = {}


_WAITLIST = JsonFormat(_StoredWaitlist, version=1, indented=False)


def waitlist_file(folder: LogFolder, provider: str) -> Path:
    return folder.kept / f"held-{provider}.json"


def load_waitlist(folder: LogFolder, provider: str) -> Waitlist:
    path = waitlist_file(folder, provider)
    stored = _WAITLIST.load_or_empty(path)
    held = {key: replace(each, record=from_raw(each.record)) for key, each in stored.held.items()}
    return Waitlist(stored.serial, {**held})


def check_empty_waitlist(folder: LogFolder, provider: str, was_saved: bool) -> list[Notice]:
    """Say if it is empty only because its file is damaged, which is then set aside, or gone."""
    path = waitlist_file(folder, provider)
    loss = "so any held call whose source has been deleted is lost; the others are read again"
    if kept := keep_if_damaged(path, _WAITLIST):
        next_step = f"Look for such calls in {kept.name} beside it, then delete that."
        return [Notice("held_calls_lost", str(path), f"it was damaged, {loss}", next_step)]
    notice = Notice(
        "held_calls_lost", str(path), f"it is gone, {loss}", "Leave it there in future."
    )
    return [notice] if was_saved else []


def save_waitlist(folder: LogFolder, provider: str, waitlist: Waitlist) -> None:
    held = {
        key: _StoredHeld(to_raw(each.record), *astuple(each)[1:])
        for key, each in waitlist.held.items()
    }
    _WAITLIST.save(waitlist_file(folder, provider), _StoredWaitlist(waitlist.serial, held))
