"""Reading other programs' logs and small files, and describing errors without quoting them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentlogd.doctor.findings import Area, Fix, StoreReport
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS, loads
from agentlogd_exporters.files import BLANK, CHUNK_BYTES, MAX_LINE_BYTES, open_file

JsonObject = dict[str, Any]

MAX_SMALL_FILE_BYTES = 64 << 20
MAX_CLASSIFIED_CHARACTERS = 2000
ERROR_KINDS = {
    "timeout": r"time[d ]*out|deadline",
    "credentials": r"\b40[13]\b|unauthori[sz]ed|forbidden|invalid.{0,12}(token|key)|authenticat",
    "rate limit": r"\b429\b|rate.?limit|quota|overloaded",
    "network": r"connection|network|\bdial\b|\bdns\b|no such host|\btls\b|\beof\b",
    "permission": r"permission|denied|not permitted",
    "disk": r"no space|disk|read-only file",
    "lock": r"\block|conflict|already (running|in use)",
    "not found": r"not found|no such|unknown tool|does not exist",
    "invalid input": r"pars(e|ing)|syntax|invalid|toml|yaml|unmarshal",
    "crash": r"panic|killed|crash|\bdied\b|exit (code|status)",
}

BAD_JSON_LINES = Area.QUALITY.warning(
    "bad_json_lines",
    "lines are not JSON objects",
    Fix.DATA,
    "A crash or a full disk tore these lines; the rest of the log is good. To start afresh, move "
    "the log aside while its program is stopped.",
)


def read_log(report: StoreReport, path: Path, check: str) -> Iterator[JsonObject]:
    """The objects of a JSONL file. Other lines, or a failure to read, become findings."""
    bad_lines: list[int] = []
    recent: list[int] = []
    dated = 0  # A bad line takes its time from the next good one, or else from the file.
    with report.checking(path, check):
        for number, line in enumerate(_lines(path), 1):
            if not line.strip(BLANK):
                continue
            if (record := parse_object(line)) is None:
                bad_lines.append(number)
                continue
            if dated < len(bad_lines):
                recent += [
                    n for n in bad_lines[dated:] if report.counts_event(time_of(record, path))
                ]
                dated = len(bad_lines)
            yield record
        recent += [n for n in bad_lines[dated:] if report.counts_event(time_of({}, path))]
    report.counts.setdefault(str(path), {})["bad_lines"] = len(bad_lines)
    report.flag(BAD_JSON_LINES, path, len(recent), f"the first is line {min(recent, default=0)}")


def time_of(record: JsonObject, log: Path) -> object:
    """A line that gives no time is no younger than its file."""
    with suppress(OSError):
        return record.get("timestamp") or record.get("finished_at") or log.stat().st_mtime
    return None


def _lines(path: Path) -> Iterator[bytes]:
    """Of a line that is too long, only the start."""
    with open_file(str(path)) as file:
        while line := file.readline(MAX_LINE_BYTES):
            yield line
            while line and not line.endswith(b"\n") and len(line) >= CHUNK_BYTES:
                line = file.readline(CHUNK_BYTES)


def parse_object(data: bytes) -> JsonObject | None:
    try:
        value = loads(data)
    except SHAPE_ERRORS:
        return None
    return value if isinstance(value, dict) else None


def read_text(path: Path) -> str:
    with open_file(str(path)) as file:
        data = file.read(MAX_SMALL_FILE_BYTES + 1)
    if len(data) > MAX_SMALL_FILE_BYTES:
        raise UnreadableError(f"it is larger than {MAX_SMALL_FILE_BYTES >> 20} MiB")
    return data.decode("utf-8-sig", "replace")


def error_kind(error: object) -> str:
    """A word of ours for an error text, which could quote a message or a secret."""
    text = error[:MAX_CLASSIFIED_CHARACTERS].lower() if isinstance(error, str) else ""
    kinds = (kind for kind, pattern in ERROR_KINDS.items() if re.search(pattern, text))
    return next(kinds, "other error" if text else "no reason given")


def breakdown(words: Iterable[str] | Counter[str]) -> str:
    """Such as `2 timeout, 1 network`."""
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common(8))
