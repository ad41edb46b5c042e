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
    survey.note_logged_totals(ledger.counts.total)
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
        if (new := _corrected(record, identity, survey)) == record:
            return line
        report.corrected += 1
        return to_line(new)

    rewrite_file(path, revise)


def _corrected(old: Record, identity: bytes, survey: Survey) -> Record:
    if series := record_id({"id": old.get("series")}):
        growth = survey.find_growth(old, series)
        return _merged(old, growth) if growth else old
    if (found := survey.find(identity)) is None:
        return old
    new, is_copy = found
    # A copy may have made up an outcome for a call that was still open, but never a refusal.
    is_trusted = (
        not is_copy
        or old.get("native_session_file") == new.get("native_session_file")
        or new.get("reason") in ("blocked", "timeout", "declined")
    )
    # An agent may have erased a result since, which leaves no `unclear` behind.
    has_result = new.get("tool_status") not in ("pending", "unknown") or "unclear" in new
    is_better = old.get("tool_status") == "pending" or (is_trusted and has_result)
    outcome = outcome_of(new if is_better else old)
    record = new | old if is_copy else _merged(old, new)
    stale = {*OUTCOME_KEYS} - outcome.keys()
    return {key: value for key, value in (record | outcome).items() if key not in stale}


def _merged(old: Record, new: Record) -> Record:
    """What is no longer found stays, such as the folder of a project whose marker is gone."""
    record = old | new
    was_pending = old.get("tool_status") == "pending"
    for key in ("ts", "ts_approximate", "host") if was_pending else PINNED_KEYS:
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
