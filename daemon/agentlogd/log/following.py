"""What `tail` shows: the last calls, and then each new one once, though its day is rewritten."""

import heapq
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from agentlogd.core.config import DAY
from agentlogd.log.files import DamagedGzipError, day_files, day_of, parse_line, read_part
from agentlogd.log.reader import DayPosition, LogBatch, LogCursor, LogReader, logged_days
from agentlogd.log.record import RawRecord, record_id

# Folders, and files that changed within a day, are looked at in each poll; the rest this often.
THOROUGH_SECONDS = 3.0
LOOK_BACK_BYTES = 4096


class _LastLine(NamedTuple):
    line: bytes
    end: int

    def end_in(self, batch: LogBatch) -> int | None:
        """Where it ends in a day that is given again. Rewriting keeps ids, and their order."""
        if identity := record_id(parse_line(self.line, batch.path) or {}):
            found = batch.text.find(identity.hex().encode())
            return batch.text.index(b"\n", found) + 1 if found >= 0 else None
        end = self.end - batch.offset
        return (
            end if 0 < end <= len(batch.text) and batch.text.endswith(self.line, 0, end) else None
        )


class Follower:
    """Gives the calls that were in the log when it was made, and then those that are added.

    They are whole lines as dictionaries, since `tail --json` must lose no key.
    """

    def __init__(
        self,
        output: Path,
        providers: Sequence[str],
        on_damage: Callable[[OSError], object] = lambda error: None,
    ) -> None:
        self._on_damage = on_damage
        self._damaged: set[str] = set()
        self._output, self._providers = output, providers
        days = logged_days(output, providers, "session")
        self._ends: dict[Path, int] = {}
        self._last_lines: dict[str, _LastLine] = {}
        positions = {}
        for path in (path for name in providers for path in day_files(output, name, "session")):
            key = f"{path.parent.name}/{day_of(path.name)}"
            last = None if path.suffix == ".gz" else _last_line_of(path)
            if last:
                self._last_lines[key] = last
            if last or path.suffix == ".gz":
                self._ends[path] = last.end if last else 0
                # Checksums of the whole log would take long. This one fits no text, so a day
                # starts over when it first changes, and its last line is looked for.
                positions[key] = DayPosition(0, -1, days[key].stamp if key in days else None)
        self._cursor = LogCursor(positions)
        self._watched = {output / provider for provider in providers}
        self._watched |= {path for path in self._ends if _stamp(path)[0] > time.time() - DAY}
        self._stamps: dict[Path, tuple[float, int]] = {}
        self._read_at = float("-inf")

    def last(self, number: int, wanted: Callable[[RawRecord], bool]) -> list[RawRecord]:
        """The latest calls so far, in the order of their times. Call it before `poll`."""
        found: list[RawRecord] = []
        for _, files in groupby(sorted(self._ends, key=_date, reverse=True), _date):
            if len(found) >= number:
                break
            calls = (call for path in files for call in self._old_calls(path) if wanted(call))
            # Calls that share a time stay in the order in which they were written.
            latest = heapq.nlargest(
                number - len(found),
                enumerate(calls),
                key=lambda pair: (str(pair[1].get("ts", "")), pair[0]),
            )
            found += [call for _, call in latest]
        return found[::-1]

    def poll(self) -> Iterator[RawRecord]:
        stamps = {path: _stamp(path) for path in self._watched}
        if stamps == self._stamps and time.monotonic() < self._read_at + THOROUGH_SECONDS:
            return
        self._stamps, self._read_at = stamps, time.monotonic()
        reader = LogReader(
            self._output, self._cursor, self._providers, "session", self._note_damage
        )
        for _, batches in groupby(reader, lambda batch: batch.day):
            yield from self._new_calls(batches)

    def _old_calls(self, path: Path) -> Iterator[RawRecord]:
        try:
            for block in read_part(path, 0, self._ends[path]):
                yield from _calls_in(block, path)
        except FileNotFoundError:
            pass
        except DamagedGzipError as error:
            self._note_damage(error)

    def _note_damage(self, error: OSError) -> None:
        if not isinstance(error, DamagedGzipError):
            raise error
        if error.filename not in self._damaged:
            self._damaged.add(error.filename)
            self._on_damage(error)

    def _new_calls(self, batches: Iterable[LogBatch]) -> Iterator[RawRecord]:
        """Of one day. If the last line that was seen is gone, it goes on from the end."""
        is_seen, last = False, None
        for batch in batches:
            start: int | None = 0
            if batch.starts_over:
                is_seen, last = True, self._last_lines.get(batch.day)
            if is_seen:
                start = last.end_in(batch) if last else 0 if _is_late(batch.path) else None
                is_seen = start is None
            self._cursor = batch.cursor
            if text := batch.text:
                line = text[text.rfind(b"\n", 0, -1) + 1 :]
                self._last_lines[batch.day] = _LastLine(line, batch.offset + len(text))
            if start is not None and text[start:]:
                self._watched.add(batch.path)
                yield from _calls_in(text[start:], batch.path)


def _calls_in(block: bytes, path: Path) -> Iterator[RawRecord]:
    for line in io.BytesIO(block):
        if call := parse_line(line, path):
            call.setdefault("provider", path.parent.name)  # The older scripts left it out.
            yield call


def _is_late(path: Path) -> bool:
    """Whether it holds what came after its day was gzipped."""
    return path.with_name(f"{path.name}.gz").exists()


def _date(path: Path) -> str:
    """The older scripts' files that have none count as the oldest."""
    date = day_of(path.name).partition("_")[2]
    return date if date.isdecimal() else ""


def _stamp(path: Path) -> tuple[float, int]:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return 0, 0
    return info.st_mtime, info.st_size


def _last_line_of(path: Path) -> _LastLine | None:
    """The last whole one."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        start, data = file.seek(0, os.SEEK_END), b""
        while start and data.count(b"\n") < 2:
            size = min(max(LOOK_BACK_BYTES, len(data)), start)
            start = file.seek(start - size)
            data = file.read(size) + data
        if end := data.rfind(b"\n") + 1:
            return _LastLine(data[data.rfind(b"\n", 0, end - 1) + 1 : end], start + end)
    return None
