"""Changing records that are already in the log: for `--all`, and for `forget`."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentlogd.export.days import DayFiles
from agentlogd.export.entries import entry_of
from agentlogd.export.folder import LogFolder
from agentlogd.export.held import load_waitlist, save_waitlist
from agentlogd.export.ledger import Ledger
from agentlogd.export.log import (
    Record,
    day_files,
    parse_line,
    read_lines,
    read_records,
    record_id,
    rewrite_file,
    to_line,
)
from agentlogd.export.records import OUTCOME_KEYS, outcome_of
from agentlogd.export.report import Report
from agentlogd.export.survey import Survey
from agentlogd.export.takeover import OldLine, is_old_line, match_old_lines
from agentlogd_exporters import PROVIDERS

# A copy that has outlived its original would give other values for these.
PINNED_KEYS = ("ts", "ts_approximate", "model", "session_id", "host")

# Gives the record to keep in place of this one, or None to remove it.
Reviser = Callable[[Record], Record | None]


def correct_log(ledger: Ledger, survey: Survey) -> None:
    """Bring each record up to date, and put one record in place of each call's old lines.

    No record moves to another file, and none is dropped before its replacement is on disk, so a
    crash at any point leaves a sound log.
    """
    covered = match_old_lines(ledger.days.path, survey.calls())
    for identity in dict.fromkeys(covered.values()):
        if found := survey.find(identity):
            ledger.write_if_new(entry_of(found[0]))
    ledger.commit()
    ledger.drop_cache()
    for name in ledger.days.on_disk():
        _correct_file(path := ledger.days.path / name, survey, covered, ledger.report)
        if not any(read_lines(path)):
            path.unlink()


def _correct_file(
    path: Path, survey: Survey, covered: dict[OldLine, bytes], report: Report
) -> None:
    seen: set[bytes] = set()
    number = -1

    def revise(line: bytes) -> bytes:
        nonlocal number
        number += 1
        record = parse_line(line, path)
        if record and is_old_line(record) and OldLine(path.name, number) in covered:
            report.replaced_old_lines += 1
            return b""
        if record is None or (identity := record_id(record)) is None:
            return line
        if identity in seen:
            return b""
        seen.add(identity)
        if (found := survey.find(identity)) is None or (
            new := _corrected(record, *found)
        ) == record:
            return line
        report.corrected += 1
        return to_line(new)

    rewrite_file(path, revise)


def _corrected(old: Record, new: Record, is_copy: bool) -> Record:
    was_pending = old.get("tool_status") == "pending"
    if is_copy:
        return old | outcome_of(new) if was_pending else old
    if new.get("tool_status") in ("pending", "unknown") and not was_pending:
        new = {key: new[key] for key in new if key not in OUTCOME_KEYS} | outcome_of(old)
    pinned = ("ts", "ts_approximate", "host") if was_pending else PINNED_KEYS
    # What is no longer found stays, such as the folder of a project whose marker is gone.
    record = {key: value for key, value in old.items() if key not in OUTCOME_KEYS} | new
    for key in pinned:
        if key in old:
            record[key] = old[key]
        elif key != "model":
            record.pop(key, None)
    if old.get("repo") != old.get("project") and new.get("repo") == new.get("project"):
        record["repo"] = old["repo"]  # The checkout has been removed since.
    return record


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
        record = revise(settled := held.settled())
        if record != settled:
            changed += 1
            waitlist.remove(name)
            if record is not None:
                held.record = revise(held.record) or record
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
