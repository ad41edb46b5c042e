"""Mirroring the exported log, a day at a time and under the same privacy rules as transcripts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from agentlogd.archive import layout, parts
from agentlogd.archive.copying import OwnFolder
from agentlogd.archive.scrub import Scrubber
from agentlogd.log.files import day_files, day_of, parse_line, read_lines, read_records
from agentlogd.log.record import RawRecord, origin_of, record_id
from agentlogd.privacy.verdict import SessionVerdicts
from agentlogd_exporters.discovery import stat_source

# A very large day goes on in `session_20260301~2.jsonl`, which reads like any other day file.
_CONTINUATION = re.compile(r"~[0-9]+\Z")


class LogMirror:
    def __init__(
        self, own: OwnFolder, verdicts: SessionVerdicts, scrubber: Scrubber, forgotten_until: str
    ) -> None:
        self._own = own
        self._verdicts = verdicts
        self._scrubber = scrubber  # The older scripts' lines were never redacted.
        self._forgotten_until = forgotten_until

    def mirror(self, provider: str, files: list[Path], stamps: dict[str, str]) -> None:
        local = _by_day(files)
        archived = _by_day(day_files(self._own.path / layout.LOG, provider))
        for day in sorted({*local, *archived}):
            path, stamp = f"{layout.LOG}/{provider}/{day}", _stamp(local[day])
            if stamps.get(path) == stamp:
                continue
            if self._verdicts.is_strict:
                # A usage record names no folder, but the calls of its session do.
                calls_day = day.replace("usage_", "session_")
                calls = read_records([*archived.get(calls_day, []), *local.get(calls_day, [])])
                self._verdicts.learn(provider, set(map(origin_of, calls)))
            with self._own.spool() as spool:
                lines = _merged(archived[day], local[day])
                spool.writelines(line for line, record in lines if self._allows(provider, record))
                spool.seek(0)
                self._write(path, spool, archived[day])
            stamps[path] = stamp

    def _allows(self, provider: str, record: RawRecord) -> bool:
        if self._forgotten_until and str(record.get("ts", "")) <= self._forgotten_until:
            return False
        return not self._verdicts.is_strict or self._verdicts.allows(provider, origin_of(record))

    def _write(self, path: str, spool: IO[bytes], old: list[Path]) -> None:
        blocks = (clean for _, clean in self._scrubber.blocks(parts.chunks_of(spool), True))
        stale = {str(file.relative_to(self._own.path)) for file in old}
        for number in count(1):
            if not (first := next(blocks, None)):
                break
            name = f"{path}~{number}.jsonl" if number > 1 else f"{path}.jsonl"
            self._own.write(name, _one_file(first, blocks))
            stale.discard(name)
        for name in stale:
            self._own.remove(name)


def _merged(archived: list[Path], local: list[Path]) -> Iterator[tuple[bytes, RawRecord]]:
    """The local lines, after the records that only the archive still has."""
    present = set(map(record_id, read_records(local))) if archived else set()
    if local:
        present.add(None)  # An old script's line has no id, and may have been replaced.
    for path in (*archived, *local):
        for line in read_lines(path):
            record = parse_line(line, path) if line.endswith(b"\n") else None
            if record and not (path in archived and record_id(record) in present):
                yield line, record


def _one_file(first: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield first
    size = len(first)
    for block in blocks:
        yield block
        size += len(block)
        if size >= parts.PART_BYTES and block.endswith(b"\n"):
            return


def _by_day(files: list[Path]) -> dict[str, list[Path]]:
    days = defaultdict(list)
    for file in sorted(files, key=lambda file: "~" in file.name):
        days[_CONTINUATION.sub("", day_of(file.name))].append(file)
    return days


def _stamp(files: list[Path]) -> str:
    stamps = []
    for file in files:
        with suppress(FileNotFoundError):
            stamps.append(stat_source("", str(file)).stamp)
    return " ".join(stamps)
