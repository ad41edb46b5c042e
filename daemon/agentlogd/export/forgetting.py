"""Changing or removing records that are already in the log, for `forget`."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentlogd.export.day_files import DayFiles
from agentlogd.export.held import load_waitlist, save_waitlist
from agentlogd.log.files import day_files, parse_line, read_records, rewrite_file
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import RawRecord, from_raw, outcome_of, to_line, to_raw
from agentlogd_exporters import PROVIDERS

# Gives the record to keep in place of this one, or None to remove it.
Reviser = Callable[[RawRecord], RawRecord | None]


@contextmanager
def editing_log(output: Path) -> Iterator[Callable[[Reviser], int]]:
    """Keep every export out, and give a function that revises the whole log and its held calls.

    The function returns how many records changed. It throws the cache away, so nothing of what it
    removed stays in the output folder; the next pass builds it again.
    """
    folder = LogFolder(output)

    def revise_all(revise: Reviser) -> int:
        shutil.rmtree(folder.cache, ignore_errors=True)
        folder.remove_leftovers()
        return sum(_revise_provider(folder, provider, revise) for provider in PROVIDERS)

    with folder.pass_lock():
        yield revise_all


def _revise_provider(folder: LogFolder, provider: str, revise: Reviser) -> int:
    days = DayFiles(folder, provider)
    for day in days.deleted_days():
        days.mark_deleted(day)
    days.drop_lists()
    changed = 0
    for path in day_files(folder.path, provider):
        if number := sum(revise(record) != record for record in read_records([path])):
            changed += number
            _revise_file(path, revise)
    waitlist = load_waitlist(folder, provider)
    for name, held in list(waitlist.held.items()):
        record = revise(settled := to_raw(held.settled()))
        if record != settled:
            changed += 1
            waitlist.remove(name)
            if record is not None:
                held.record = from_raw(revise(to_raw(held.record)) or record)
                held.copied_outcome = held.copied_outcome and outcome_of(record)
                waitlist.held[name] = held
    if waitlist.serial:
        save_waitlist(folder, provider, waitlist)
    return changed


def _revise_file(path: Path, revise: Reviser) -> None:
    def revise_line(line: bytes) -> bytes:
        record = parse_line(line, path)
        if record is None or (new := revise(record)) == record:
            return line
        return b"" if new is None else to_line(new)

    rewrite_file(path, revise_line)
