"""The one place where records enter a provider's log, each exactly once."""

import sqlite3
import time
from collections.abc import Callable, Iterable

from agentlogd.core.errors import Notice
from agentlogd.export.blocks import Block, Total, block_of, joined_by_day, total_of
from agentlogd.export.cache import ProviderState, Tables
from agentlogd.export.counters import Counters
from agentlogd.export.day_files import DayFiles, FileState
from agentlogd.export.extraction import Extract
from agentlogd.export.held import (
    Held,
    check_empty_waitlist,
    is_pending,
    load_waitlist,
    save_waitlist,
)
from agentlogd.export.recovery import Recovery
from agentlogd.export.report import PassReport
from agentlogd.export.running_totals import largest, minus, plus, tokens_in, with_total
from agentlogd.log.folder import LogFolder
from agentlogd.log.old_lines import OLD_WRITER_ADVICE
from agentlogd.log.reader_versions import note_current
from agentlogd.log.record import Record, UsageRecord, make_id
from agentlogd.privacy.forgotten import forgotten_ids
from agentlogd.privacy.verdict import Selection
from agentlogd.sources.checkpoints import Checkpoints
from agentlogd_exporters.agent import Agent, SkipReason
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.values import LARGEST_INTEGER

BATCH_RECORDS = 25_000
BATCH_BYTES = 12 << 20
# Ids are random, so each commit rewrites most of their table. A long pass commits this seldom.
COMMIT_SECONDS = 20.0


class LogWriter:
    """Lives for one pass, under the pass lock. Nothing it was given counts until `commit`."""

    def __init__(
        self,
        folder: LogFolder,
        database: sqlite3.Connection,
        agent: Agent,
        report: PassReport,
        dry_run: bool,
    ) -> None:
        self.report = report
        self.tables = Tables(database, agent.name)
        self.checkpoints = Checkpoints(database, agent)
        self.counts = Counters(self.tables)
        self.days = DayFiles(folder, agent.name, read_only=dry_run)
        self.waitlist = load_waitlist(folder, agent.name)
        self.state = self.tables.state() or ProviderState()
        self._folder = folder
        self._database = database
        self._agent = agent
        self._provider = agent.name
        self._saved_serial = self.waitlist.serial
        # What waits to be appended. No id is in it twice.
        self._batch: list[Block] = []
        self._batch_ids: set[bytes] = set()
        self._batch_bytes = 0
        self._committed_at = time.monotonic()

    def catch_up(self, selection: Selection, tick: Callable[[], object]) -> None:
        """Take in whatever happened to the log and its state since the last commit."""
        recovery = Recovery(self.days, self.tables, self.counts, self.report, tick)
        on_disk = self.days.on_disk()
        if not (self.waitlist.serial or self.days.read_only):
            was_saved = self.state.held_serial > 0
            self.report.notices += check_empty_waitlist(self._folder, self._provider, was_saved)
        if not on_disk:
            self.note_log_is_current()
        if self.tables.state() is None or on_disk != self.tables.files():
            self._adopt(recovery, on_disk)
        lost_held_calls = self.waitlist.serial < self.state.held_serial
        if lost_held_calls or selection.signature != self.state.selection:
            self.checkpoints.clear()
            self.state.generation = ProviderState().generation
            self.state.selection = selection.signature
            self.release(lambda held: not selection.includes(held.record.origin))
        if recovery.found_records:
            self.mark_logged([])
        self.commit()

    def start_over(self, tick: Callable[[], object]) -> None:
        """Know only what the day files hold now: not the deleted days, nor what has been read."""
        self.days.undelete()
        self._rebuild(Recovery(self.days, self.tables, self.counts, self.report, tick))
        self.commit()

    def note_log_is_current(self) -> None:
        if not self.days.read_only:
            note_current(self._folder, self._agent)

    def drop_cache(self) -> None:
        """Call before changing day files by other means. The next writer rebuilds the cache."""
        self.tables.clear()
        self._database.commit()
        self.days.drop_lists()

    def _adopt(self, recovery: Recovery, on_disk: dict[str, FileState]) -> None:
        recovery.note_deleted_days()
        if self.tables.state() is None or recovery.has_lost_records(on_disk):
            had_records = bool(self.days.listed_days())
            self._rebuild(recovery)
            for ids in self.days.deleted_ids():
                self.tables.add_ids(ids)
            if had_records:
                problem = "the cache was missing or did not fit this log, and was rebuilt from it"
                next_step = "Every source is read once more; nothing is lost or repeated."
                self._notify("rebuilt", problem, next_step)
            return
        recovery.adopt(on_disk)
        if recovery.found_old_lines:
            self.state.has_unmatched_old_lines = True
            problem = "an older export script or hook still writes here, and repeats calls"
            self._notify("old_writer", problem, OLD_WRITER_ADVICE)

    def _rebuild(self, recovery: Recovery) -> None:
        self.tables.clear()
        self.state = ProviderState()
        self.days.drop_lists()
        recovery.adopt(self.days.on_disk())
        self.state.has_unmatched_old_lines = recovery.found_old_lines
        self.tables.add_ids(forgotten_ids())

    def _notify(self, event: str, problem: str, next_step: str) -> None:
        self.report.notices.append(Notice(event, str(self.days.path), problem, next_step))

    def mark_logged(self, ids: Iterable[bytes]) -> None:
        """Count these as written, and stop holding whatever is."""
        self.tables.add_ids(ids)
        logged = self.tables.known(map(bytes.fromhex, self.waitlist.held))
        for identity in logged:
            self.waitlist.remove(identity.hex())

    def admit(self, extract: Extract, source: Source, is_live: bool) -> None:
        """Write, hold or drop what was found in a slice."""
        held = self.waitlist.held
        for block in extract.blocks:
            has_held = held and not held.keys().isdisjoint(map(bytes.hex, block.ids))
            if has_held or (block.totals and not self.counts.begin_totals(block.totals)):
                self._admit_each(Extract(entries=block.entries()), source, is_live)
            else:
                self._add(block)
        if extract.entries or extract.copies:
            self._admit_each(extract, source, is_live)
        for outcome in extract.outcomes:
            self._write(self.waitlist.complete(outcome))

    def _admit_each(self, extract: Extract, source: Source, is_live: bool) -> None:
        for records, copied in ((extract.entries, False), (extract.copies, True)):
            ids = [bytes.fromhex(record.id) for record in records]
            known = self.tables.known(ids)
            for identity, record in zip(ids, records, strict=True):
                former = extract.former_series.get(record.id)
                if isinstance(record, UsageRecord) and record.series and not copied:
                    self._write_growth(record, identity in known, former)
                elif identity in known or identity in self._batch_ids:
                    continue
                elif copied or is_pending(record) or record.id in self.waitlist.held:
                    self._write(self.waitlist.offer(record, copied, source, is_live))
                    if former:
                        self.waitlist.held[record.id].former_series = former
                else:
                    self._write(record)

    def settle(self, is_due: Callable[[Held], bool]) -> None:
        """Write the held records that are due, as they are."""
        for held in self.release(is_due):
            record = held.settled()
            if isinstance(record, UsageRecord) and record.series:
                self._write_growth(record, self._has(record), held.former_series)
            elif self.write_if_new(record):
                self.report.pending += not held.has_ended

    def write_if_new(self, entry: Record) -> bool:
        if is_new := not self._has(entry):
            self._write(entry)
        return is_new

    def count_skipped(self, reason: SkipReason, number: int, notice: Notice) -> None:
        self.counts.add_skipped(reason, number)
        self.report.skipped[reason] += number
        self.report.notices.append(notice)

    def make_room(self) -> None:
        """Call between slices, where records and checkpoints agree."""
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self.commit()
        elif len(self._batch_ids) >= BATCH_RECORDS or self._batch_bytes >= BATCH_BYTES:
            self._flush()

    def commit(self) -> None:
        """The order is the guarantee: the log first, then the held calls, and the cache last.

        A crash after the log was synced leaves lines that the next pass adopts. A crash before it
        leaves the old checkpoints, so the same calls are read again.
        """
        self._flush()
        self._database.commit()
        self._committed_at = time.monotonic()

    def _flush(self) -> None:
        # This is where a record that the log has is dropped. The new ids count only once they are
        # committed, which is after the log has been synced.
        logged = self.tables.add_ids(self._batch_ids)
        blocks = joined_by_day(new for block in self._batch for new in block.without(logged))
        written = self.days.append(blocks)
        for block in blocks:
            self.counts.add(block.day, block.tallies)
            if block.day.startswith("usage"):
                self.report.usage_records += len(block.ids)
            else:
                self.report.calls += len(block.ids)
        if self.waitlist.serial != self._saved_serial and not self.days.read_only:
            save_waitlist(self._folder, self._provider, self.waitlist)
        self._saved_serial = self.state.held_serial = self.waitlist.serial
        for name, state in written.items():
            self.tables.save_file(name, state)
        self.counts.save()
        self.tables.save_state(self.state)
        self._batch, self._batch_ids, self._batch_bytes = [], set(), 0

    def _has(self, record: Record) -> bool:
        identity = bytes.fromhex(record.id)
        return identity in self._batch_ids or bool(self.tables.known([identity]))

    def _add(self, block: Block) -> None:
        for new in block.without(self._batch_ids):
            self._batch.append(new)
            self._batch_ids.update(new.ids)
            self._batch_bytes += len(new.text)

    def _write(self, record: Record | None) -> None:
        if record is not None:
            self._add(block_of(record))

    def _write_growth(
        self, record: UsageRecord, already_written: bool, former_series: bytes | None
    ) -> None:
        """Of a running total, write only what the log does not have yet."""
        assert record.series
        before = self.counts.total(series := bytes.fromhex(record.series))
        growth = after = total = total_of(record)
        if any(before):
            after = largest(before, total)
            growth = minus(after, before)
            if not any(tokens_in(growth)):
                return  # A cost that comes late goes with the next tokens.
        self.counts.set_total(series, after)
        if former_series:
            growth = self._less_what_was_counted(growth, former_series)
        # One that was written already is on a day that the user has deleted.
        if not already_written and any(tokens_in(growth)):
            record = record if growth == total else with_total(record, growth)
            record.series_before = min(int(sum(tokens_in(before))), LARGEST_INTEGER - 1)
            self._write(record)

    def _less_what_was_counted(self, growth: Total, former_series: bytes) -> Total:
        """What the log has under an earlier reader's key is deducted, each token once."""
        claims = make_id(self._provider, "claims", former_series.hex())
        claimed = self.counts.total(claims)
        rest = minus(growth, minus(self.counts.total(former_series), claimed))
        if rest != growth:
            self.counts.set_total(claims, plus(claimed, minus(growth, rest)))
        return rest

    def release(self, wanted: Callable[[Held], bool]) -> list[Held]:
        """Stop holding these, without writing them."""
        names = [name for name, held in self.waitlist.held.items() if wanted(held)]
        return [self.waitlist.remove(name) for name in names]
