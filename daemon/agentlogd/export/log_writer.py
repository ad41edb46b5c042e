"""The one place where records enter a provider's log, each exactly once."""

import sqlite3
import time
from collections.abc import Callable, Iterable

import orjson

from agentlogd.core.errors import Notice
from agentlogd.export.blocks import Batch, Entry, block_of, entry_of
from agentlogd.export.cache import ProviderState, Tables
from agentlogd.export.counters import Counters
from agentlogd.export.day_files import DayFiles, FileState
from agentlogd.export.extraction import Extract
from agentlogd.export.held import Held, load_waitlist, save_waitlist
from agentlogd.export.recovery import Recovery
from agentlogd.export.report import PassReport
from agentlogd.export.totals import Total, largest, minus, plus, tokens_in, total_of, with_total
from agentlogd.log.folder import LogFolder
from agentlogd.log.old_lines import OLD_WRITER_ADVICE
from agentlogd.log.reader_versions import note_current
from agentlogd.log.record import make_id, origin_of
from agentlogd.privacy.forgotten import forgotten_ids
from agentlogd.privacy.verdict import Selection
from agentlogd.sources.checkpoints import Checkpoints
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.discovery import Source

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
        self._batch = Batch()
        self._committed_at = time.monotonic()

    def catch_up(self, selection: Selection, tick: Callable[[], object]) -> None:
        """Take in whatever happened to the log and its state since the last commit."""
        adoption = Recovery(self.days, self.tables, self.counts, self.report, tick)
        on_disk = self.days.on_disk()
        if not on_disk:
            self.note_log_is_current()
        if self.tables.state() is None or on_disk != self.tables.files():
            self._adopt(adoption, on_disk)
        lost_held_calls = self.waitlist.serial < self.state.held_serial
        if lost_held_calls or selection.signature != self.state.selection:
            self.checkpoints.clear()
            self.state.generation = ProviderState().generation
            self.state.selection = selection.signature
            self._release(lambda held: not selection.includes(origin_of(held.record)))
        if adoption.found_records:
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
        """Call before changing day files by other means. The next ledger rebuilds the cache."""
        self.tables.clear()
        self._database.commit()
        self.days.drop_lists()

    def _adopt(self, adoption: Recovery, on_disk: dict[str, FileState]) -> None:
        adoption.note_deleted_days()
        if self.tables.state() is None or adoption.has_lost_records(on_disk):
            had_records = bool(self.days.listed_days())
            self._rebuild(adoption)
            for ids in self.days.deleted_ids():
                self.tables.add_ids(ids)
            if had_records:
                problem = "the cache was missing or did not fit this log, and was rebuilt from it"
                next_step = "Every source is read once more; nothing is lost or repeated."
                self._notify("rebuilt", problem, next_step)
            return
        adoption.adopt(on_disk)
        if adoption.found_old_lines:
            self.state.has_unmatched_old_lines = True
            problem = "an older export script or hook still writes here, and repeats calls"
            self._notify("old_writer", problem, OLD_WRITER_ADVICE)

    def _rebuild(self, adoption: Recovery) -> None:
        self.tables.clear()
        self.state = ProviderState()
        self.days.drop_lists()
        adoption.adopt(self.days.on_disk())
        self.state.has_unmatched_old_lines = adoption.found_old_lines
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
        for block in extract.blocks:
            held = self.waitlist.held
            if held and not held.keys().isdisjoint(map(bytes.hex, block.ids)):
                self._admit_each(block.entries(), source, is_live)
            else:
                self._batch.add(block)
        if extract.entries:
            self._admit_each(extract.entries, source, is_live)
        for outcome in extract.outcomes:
            self._write(self.waitlist.complete(outcome))

    def _admit_each(self, entries: list[Entry], source: Source, is_live: bool) -> None:
        known = self.tables.known(entry.id for entry in entries)
        for entry in entries:
            if entry.series and not entry.copied:
                self._write_growth(entry, already_written=entry.id in known)
            elif entry.id in known or entry.id in self._batch.ids:
                continue
            elif entry.pending or entry.copied or entry.id.hex() in self.waitlist.held:
                self._write(self.waitlist.offer(entry, source, is_live))
            else:
                self._write(entry)

    def settle(self, is_due: Callable[[Held], bool]) -> None:
        """Write the held records that are due, as they are."""
        for held in self._release(is_due):
            entry = entry_of(held.settled())
            if series := held.record.get("series"):
                entry.series, entry.total = bytes.fromhex(series), total_of(held.record)
                entry.former_series = held.former_series
                self._write_growth(entry, already_written=self._has(entry))
            elif self.write_if_new(entry):
                self.report.pending += not held.has_ended

    def write_if_new(self, entry: Entry) -> bool:
        if is_new := not self._has(entry):
            self._write(entry)
        return is_new

    def make_room(self) -> None:
        """Call between slices, where records and checkpoints agree."""
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self.commit()
        elif len(self._batch.ids) >= BATCH_RECORDS or self._batch.bytes >= BATCH_BYTES:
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
        # The ids count only once they are committed, which is after the log has been synced.
        blocks = self._batch.by_day(logged=self.tables.add_ids(self._batch.ids))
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
        self._batch = Batch()

    def _has(self, entry: Entry) -> bool:
        return entry.id in self._batch.ids or bool(self.tables.known([entry.id]))

    def _write(self, entry: Entry | None) -> None:
        if entry is not None:
            self._batch.add(block_of(entry))

    def _write_growth(self, entry: Entry, already_written: bool) -> None:
        """Of a running total, write only what the log does not have yet."""
        assert entry.series
        before = self.counts.total(entry.series)
        growth = after = entry.total
        if any(before):
            after = largest(before, entry.total)
            growth = minus(after, before)
            if not any(tokens_in(growth)):
                return  # A cost that comes late goes with the next tokens.
        self.counts.set_total(entry.series, after)
        if entry.former_series:
            growth = self._less_what_was_counted(growth, entry.former_series)
        # One that was written already is on a day that the user has deleted.
        if already_written or not any(tokens_in(growth)):
            return
        if growth != entry.total:
            entry = entry_of(with_total(orjson.loads(entry.line), growth))
        self._write(entry)

    def _less_what_was_counted(self, growth: Total, former_series: bytes) -> Total:
        """What the log has under an earlier reader's key is deducted, each token once."""
        claims = make_id(self._provider, "claims", former_series.hex())
        claimed = self.counts.total(claims)
        rest = minus(growth, minus(self.counts.total(former_series), claimed))
        if rest != growth:
            self.counts.set_total(claims, plus(claimed, minus(growth, rest)))
        return rest

    def _release(self, wanted: Callable[[Held], bool]) -> list[Held]:
        names = [name for name, held in self.waitlist.held.items() if wanted(held)]
        return [self.waitlist.remove(name) for name in names]
