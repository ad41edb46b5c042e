"""Making the cache agree with the day files, which are the truth.

Whatever a file holds beyond its recorded length is adopted, and a torn last line is cut. That one
step recovers from a crash, a full disk and a lost cache, and takes in the older scripts' files.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.errors import Notice
from agentlogd.core.units import format_count
from agentlogd.export.blocks import tally_of, total_of
from agentlogd.export.cache import Tables
from agentlogd.export.counters import Counters
from agentlogd.export.day_files import DayFiles, FileState
from agentlogd.export.report import PassReport
from agentlogd.export.running_totals import plus
from agentlogd.log.files import (
    DamagedGzipError,
    day_of,
    is_blank,
    parse_line,
    read_lines,
    read_records,
)
from agentlogd.log.record import RawRecord, UsageRecord, from_raw, parse_id, record_id

RECORDS_PER_BATCH = 20_000


@dataclass
class Recovery:
    days: DayFiles
    tables: Tables
    counts: Counters
    report: PassReport
    tick: Callable[[], object]
    found_records: bool = False
    found_old_lines: bool = False

    def note_deleted_days(self) -> None:
        for day in self.days.deleted_days():
            self.tables.add_ids(self.days.listed_ids(day))
            self.days.mark_deleted(day)

    def has_lost_records(self, on_disk: dict[str, FileState]) -> bool:
        """Whether a day that is still there lacks records that were written to it."""
        present = set(map(day_of, on_disk))
        for name, recorded in self.tables.files().items():
            now, day = on_disk.get(name), day_of(name)
            if now == recorded or (now and self._has_only_grown(name, recorded, now)):
                continue
            self.tables.drop_file(name)
            if day in present:  # It was cut or replaced, or else gzipped or unpacked.
                paths = [self.days.path / other for other in on_disk if day_of(other) == day]
                ids = set(map(record_id, read_records(paths)))
                if not ids >= self.days.listed_ids(day) or (now and now.length < recorded.length):
                    return True
        return False

    def _has_only_grown(self, name: str, recorded: FileState, now: FileState) -> bool:
        """An editor may have saved it in place, and so moved the end of a line."""
        if now.inode != recorded.inode or now.length < recorded.length or name.endswith(".gz"):
            return False
        lines = read_lines(self.days.path / name, max(recorded.length - 1, 0))
        return not recorded.length or next(lines, b"") == b"\n"

    def adopt(self, on_disk: dict[str, FileState]) -> None:
        recorded = self.tables.files()
        for name, now in on_disk.items():
            if recorded.get(name) == now:
                continue
            if name.endswith(".gz"):
                self._adopt_file(name, 0)
                self.tables.save_file(name, now)
            else:
                start = recorded[name].length if name in recorded else 0
                self.tables.save_file(name, FileState(now.inode, self._adopt_file(name, start)))

    def _adopt_file(self, name: str, length: int) -> int:
        """Take in the lines from `length` on. Returns the length of the file after that."""
        path = self.days.path / name
        records: dict[bytes, RawRecord] = {}
        damaged = 0
        for line in self._read_lines(path, length):
            record = parse_line(line, path)
            if not line.endswith(b"\n") and path.suffix != ".gz":
                # A crash tears one record. Several on a line are someone's edit, and are not cut.
                is_torn = record is None and line.count(b'"ts":') < 2
                self.days.end_last_line(name, length, keep=not is_torn)
                if is_torn:
                    problem = "its last line was torn, by a crash or a full disk, and has been cut"
                    self._notify("repaired", path, problem, "Nothing is lost.")
                    break
                length += 1
            length += len(line)
            damaged += record is None and not is_blank(line)
            if record and (identity := record_id(record)):
                records[identity] = record
            elif record and record.get("hook") == "post":
                self.found_old_lines = True
            if len(records) >= RECORDS_PER_BATCH:
                self._adopt_records(day_of(name), records)
        self._adopt_records(day_of(name), records)
        if damaged:
            problem = f"it has {format_count(damaged, 'line')} with no record, left in place"
            next_step = "Delete what is damaged; a call that stood there is exported again."
            self._notify("damaged_day", path, problem, next_step)
        return length

    def _notify(self, event: str, path: Path, problem: str, next_step: str) -> None:
        self.report.notices.append(Notice(event, str(path), problem, next_step))

    def _read_lines(self, path: Path, offset: int) -> Iterator[bytes]:
        try:
            yield from read_lines(path, offset, strict=True)
        except FileNotFoundError:
            pass
        except DamagedGzipError as error:
            # With a plain file beside it, gzip may still be at work.
            if not (error.is_cut_short and path.with_suffix("").exists()):
                problem = f"{error.strerror}, so calls past that are exported again"
                self._notify("damaged_day", path, problem, error.next_step)

    def _adopt_records(self, day: str, records: dict[bytes, RawRecord]) -> None:
        self.tick()
        if not records:
            return
        self.found_records = True
        self.days.list_ids(day, records.keys() - self.days.listed_ids(day))
        for identity in records.keys() - self.tables.add_ids(records):
            record = from_raw(records[identity])
            if isinstance(record, UsageRecord) != day.startswith("usage"):
                continue  # Someone put it in the wrong kind of file.
            self.counts.add(day, [tally_of(record)])
            if isinstance(record, UsageRecord) and (series := parse_id(record.series)):
                self.counts.set_total(series, plus(self.counts.total(series), total_of(record)))
        self.counts.save()
        records.clear()
