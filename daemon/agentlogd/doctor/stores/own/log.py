"""Whether the log agrees with its cache. The daemon may be writing to both meanwhile."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from agentlogd.core.errors import NewerFormatError
from agentlogd.core.paths import abbreviated
from agentlogd.core.units import format_count
from agentlogd.doctor.databases import query, require_integrity
from agentlogd.doctor.findings import Area, Fix, StoreReport, after_backup, shell, some
from agentlogd.doctor.processes import lock_holders
from agentlogd.export import cache
from agentlogd.export.cache import Tables
from agentlogd.export.day_files import DayFiles, FileState
from agentlogd.log.files import DamagedGzipError, day_of, is_blank, parse_line, read_lines
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import record_id
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.agent import BusyError, UnreadableError

CHECK = "the log against its cache: lengths, torn lines, repeated and missing ids"

LOG_RECORDS_MISSING = Area.DATA.error(
    "log_records_missing",
    "records that were written to this day are no longer in it",
    Fix.APPROVAL,
    "Read everything again, which restores whatever the agents still have.",
)
LOG_RECORDS_REPEATED = Area.DATA.error(
    "log_records_repeated",
    "records stand in the log more than once",
    Fix.APPROVAL,
    "Reading everything again keeps one of each.",
)
LOG_LINES_DAMAGED = Area.DATA.warning(
    "log_lines_damaged",
    "lines of the log are torn or are not records",
    Fix.APPROVAL,
    "Delete those lines by hand, unless it is only the last. Then read everything again.",
)
LOG_LENGTH_DIFFERS = Area.DATA.warning(
    "log_length_differs",
    "the file is not as long as the last export left it",
    Fix.DATA,
    "The next export sets this right. If it comes back, something else writes here.",
)
CACHE_DAMAGED = Area.DATA.warning(
    "cache_damaged",
    "the cache cannot be trusted",
    Fix.APPROVAL,
    "Delete it. It is rebuilt from the log, and nothing is lost.",
)


def check_log(report: StoreReport, folder: LogFolder, export: tuple[object, ...]) -> None:
    """`export` is the command that writes this log, for the repair plan."""
    has_cache = False
    with report.checking(cache.cache_file(folder), CHECK):
        has_cache = _check_cache(report, folder)
    records = 0
    unsettled = []
    for provider in PROVIDERS:
        own = StoreReport(report.store, folder.path)
        comparison = _Comparison(own, folder, provider, has_cache, export)
        with report.checking(folder.path / provider, CHECK):
            if comparison.run():
                report.findings += comparison.report.findings
                report.steps += comparison.report.steps
            else:
                unsettled.append(provider)
        records += len(comparison.seen)
    report.counts[str(folder.path)] = {"records": records}
    report.summary["log"] = f"{format_count(records, 'record')} in {abbreviated(folder.path)}"
    if unsettled:
        report.summary["log"] += (
            f"; not compared while an export is at work: {', '.join(unsettled)}"
        )


def _check_cache(report: StoreReport, folder: LogFolder) -> bool:
    """Whether there is one to compare with. A missing cache is simply rebuilt."""
    path = cache.cache_file(folder)

    def is_filled(connection: sqlite3.Connection) -> bool:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > cache.FORMAT_VERSION:
            raise NewerFormatError(path, version, cache.FORMAT_VERSION)
        require_integrity(connection)
        return bool(version)

    try:
        return query(path, is_filled)
    except (FileNotFoundError, NotADirectoryError, BusyError):
        return False
    except UnreadableError as error:
        report.flag(CACHE_DAMAGED, path, 1, str(error), [shell("rm", "-r", folder.cache)])
        return False


@dataclass
class _Comparison:
    """Of one provider's files. Only what the cache has recorded must be in the cache."""

    report: StoreReport  # Its own, since what it finds may have to be dropped.
    folder: LogFolder
    provider: str
    has_cache: bool
    export: tuple[object, ...]
    seen: set[bytes] = field(default_factory=set)

    def run(self) -> bool:
        """False if what it found may be only an export in progress."""
        days = DayFiles(self.folder, self.provider, read_only=True)
        with suppress(BusyError):
            recorded, on_disk = self._recorded(), days.on_disk()
            for day, names in groupby(on_disk, day_of):
                self._compare_day(days, day, {name: on_disk[name] for name in names}, recorded)
            if not self.report.findings:
                return True
            is_exporting = lock_holders(self.folder.pass_lock_file, "FLOCK")
            now = (self._recorded(), days.on_disk())
            return not is_exporting and now == (recorded, on_disk)
        return False

    def _recorded(self) -> dict[str, FileState]:
        if not self.has_cache:
            return {}
        path = cache.cache_file(self.folder)
        return query(path, lambda connection: Tables(connection, self.provider).files())

    def _compare_day(
        self, days: DayFiles, day: str, files: dict[str, FileState], recorded: dict[str, FileState]
    ) -> None:
        missing = days.listed_ids(day)  # An id is listed only after its record is written.
        for name, now in files.items():
            path, before = days.path / name, recorded.get(name)
            ids = self._read_ids(path)
            missing -= set(ids)
            if before and before.length != now.length:
                detail = f"{now.length:,} bytes in place of {before.length:,}"
                self.report.flag(LOG_LENGTH_DIFFERS, path, 1, detail, [shell(*self.export)])
            elif before == now:
                self._check_ids_are_cached(ids)
        self.report.flag(LOG_RECORDS_MISSING, path, len(missing), commands=self._redo(path))

    def _read_ids(self, path: Path) -> list[bytes]:
        ids: Counter[bytes] = Counter()
        damaged = []
        for number, line in enumerate(self._lines(path), 1):
            record = parse_line(line, path)
            if record and (identity := record_id(record)):
                ids[identity] += 1
            elif record is None and not is_blank(line):
                damaged.append(str(number))
        repeated = ids.total() - len(ids.keys() - self.seen)
        self.seen.update(ids)
        self.report.flag(
            LOG_LINES_DAMAGED, path, len(damaged), f"line {some(damaged)}", self._redo(path)
        )
        self.report.flag(LOG_RECORDS_REPEATED, path, repeated, commands=self._redo(path))
        return list(ids)

    def _lines(self, path: Path) -> Iterator[bytes]:
        try:
            yield from read_lines(path, strict=True)
        except FileNotFoundError:
            pass
        except DamagedGzipError as error:
            self.report.flag(LOG_LINES_DAMAGED, path, 1, f"{error.strerror}. {error.next_step}")

    def _check_ids_are_cached(self, ids: list[bytes]) -> None:
        """A call that the cache does not know would be written again."""
        path = cache.cache_file(self.folder)
        known = query(path, lambda connection: Tables(connection, self.provider).known(ids))
        unknown = len(ids) - len(known)
        detail, command = "it lacks ids that the log has", shell("rm", "-r", self.folder.cache)
        self.report.flag(CACHE_DAMAGED, path, unknown, detail, [command])

    def _redo(self, path: Path) -> list[str]:
        return after_backup(path, *self.export, "--all", "--provider", self.provider)
