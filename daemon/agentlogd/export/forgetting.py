"""Changing or removing records that are already in the log, for `forget`."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from agentlogd.export.cache import discard_cache
from agentlogd.export.day_files import DayFiles
from agentlogd.export.held import load_waitlist, save_waitlist, waitlist_file
from agentlogd.log.files import day_files, parse_line, read_records, rewrite_file
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import RawRecord, from_raw, outcome_of, to_line, to_raw
from agentlogd_exporters import PROVIDERS

# Gives the record to keep in place of this one, or None to remove it.
Reviser = Callable[[RawRecord], RawRecord | None]
# Encloses the work on one file or folder, and decides whether a failure there ends the rest.
Attempt = Callable[[Path], AbstractContextManager[None]]


def revise_log(folder: LogFolder, revise: Reviser, attempt: Attempt) -> None:
    """Revise the whole log and its held calls. Call with the pass lock held.

    The cache is thrown away, so nothing of what was removed stays in the output folder; the next
    pass builds it again.
    """
    with attempt(folder.cache):
        discard_cache(folder)  # Its folder may be a link, which `rmtree` leaves alone.
        shutil.rmtree(folder.cache, ignore_errors=True)
        folder.remove_leftovers()
    for provider in PROVIDERS:
        with attempt(folder.path / provider):
            _revise_days(folder, provider, revise, attempt)
        with attempt(waitlist_file(folder, provider)):
            _revise_held_calls(folder, provider, revise)


def _revise_days(folder: LogFolder, provider: str, revise: Reviser, attempt: Attempt) -> None:
    days = DayFiles(folder, provider)
    for day in days.deleted_days():
        days.mark_deleted(day)
    days.drop_lists()
    for path in day_files(folder.path, provider):
        with attempt(path):
            if any(revise(record) != record for record in read_records([path])):
                _revise_file(path, revise)


def _revise_held_calls(folder: LogFolder, provider: str, revise: Reviser) -> None:
    waitlist = load_waitlist(folder, provider)
    for name, held in list(waitlist.held.items()):
        record = revise(settled := to_raw(held.settled()))
        if record != settled:
            waitlist.remove(name)
            if record is not None:
                held.record = from_raw(revise(to_raw(held.record)) or record)
                held.copied_outcome = held.copied_outcome and outcome_of(record)
                waitlist.held[name] = held
    if waitlist.serial:
        save_waitlist(folder, provider, waitlist)


def _revise_file(path: Path, revise: Reviser) -> None:
    def revise_line(line: bytes) -> bytes:
        record = parse_line(line, path)
        if record is None or (new := revise(record)) == record:
            return line
        return b"" if new is None else to_line(new)

    rewrite_file(path, revise_line)
