"""Counting each provider's calls in a period. Large logs are counted in parts, and added up."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from agentlogd.audit.calls.commands import Meaning, meaning_of
from agentlogd.audit.calls.logs import PART_BYTES, Damage, Part, Reader
from agentlogd.audit.repository.paths import TargetKind, WorkingFolder
from agentlogd.core.causes import cause_of
from agentlogd.core.config import DAY, HOUR, MINUTE
from agentlogd.core.progress import Progress
from agentlogd.core.shell import CUT_MARK
from agentlogd.core.units import format_time, parse_time
from agentlogd.log.files import day_of
from agentlogd.log.old_lines import old_command
from agentlogd.log.record import CallRecord
from agentlogd.sources.process_pool import ProcessDiedError, ProcessPool
from agentlogd_exporters import load_agent

FAILURES_OF_A_LOOP = 3

# One session's commands in order, each known by a checksum. A failure has its text and error too.
Attempts = list[int | tuple[int, str, str]]

MAX_COMMAND_CHARACTERS = 500
MAX_ERROR_CHARACTERS = 4096

# The kind and the name of its target, and its status.
Read = tuple[TargetKind, str, str]

_NO_COMMAND = Meaning()
_cause_of = lru_cache(maxsize=4096)(cause_of)

LATEST_TIME = 253_402_000_000  # The end of the year 9999.


@dataclass(frozen=True)
class Period:
    """From `since` up to, but not including, `until`. Each is a `ts`, or None for no limit."""

    since: str | None = None
    until: str | None = None
    previous_since: str | None = None

    @classmethod
    def between(cls, since: str | None, until: str | None) -> "Period":
        if since is None:
            return cls(None, until)
        start = parse_time(since)
        length = parse_time(until) - start if until else _length_so_far(start)
        return cls(since, until, format_time(max(start - length, 0)))

    def limits(self) -> tuple[float, float, float]:
        """When the period before starts, when this one starts, and when it ends."""
        return (
            parse_time(self.previous_since) if self.previous_since else -math.inf,
            parse_time(self.since) if self.since else -math.inf,
            parse_time(self.until) if self.until else math.inf,
        )


def _length_so_far(start: float) -> float:
    """In whole days or hours, so that a second run makes the same comparison."""
    length = time.time() - start - MINUTE  # `7d` was worked out a moment ago.
    unit = DAY if length > DAY else HOUR
    return max(math.ceil(length / unit), 1) * unit


@dataclass
class RetryLoop:
    """One command that kept failing in one session, with no success of it in between."""

    command: str
    session_id: str
    failures: int
    error: str


@dataclass
class RetryLoops:
    loops: list[RetryLoop] = field(default_factory=list)
    # By session and checksum: the failures since that command last worked.
    _failures: dict[str, Counter[int]] = field(default_factory=dict)
    _open_loops: dict[tuple[str, int], RetryLoop] = field(default_factory=dict)

    def follow(self, session: str, attempts: Attempts, shown: Callable[[str], str]) -> None:
        """Go on with a session. `shown` makes a command or an error fit for the report."""
        failures = self._failures.pop(session, None) or Counter()
        for attempt in attempts:
            if isinstance(attempt, int):
                if failures.pop(attempt, 0):
                    self._open_loops.pop((session, attempt), None)
                continue
            checksum, command, error = attempt
            failures[checksum] += 1
            if failures[checksum] == FAILURES_OF_A_LOOP:
                self.loops.append(RetryLoop(shown(command), session, 0, shown(error)))
                self._open_loops[session, checksum] = self.loops[-1]
            if failures[checksum] >= FAILURES_OF_A_LOOP:
                self._open_loops[session, checksum].failures = failures[checksum]
        if failures:
            self._failures[session] = failures


@dataclass
class FailureGroup:
    """The failures that have one cause."""

    example: str  # The first one's command, file or tool.
    count: int = 0
    sessions: set[str] = field(default_factory=set)


class CallGroup(NamedTuple):
    """All that is counted of a call, but for its reads. Most calls share these with many others."""

    tool: str
    status: str
    repo: str
    day: float | None  # Since 1970.
    special: str
    family: str
    runs_python3: bool
    runs_uv_python: bool
    is_old: bool


def _counts() -> defaultdict[Any, int]:
    return defaultdict(int)  # Counter is much slower to add to.


@dataclass
class CallCounts:
    """Each table keeps the order of first appearance, which breaks ties in the report."""

    provider: str
    redact: Callable[[str, int], str]
    day_files: set[str] = field(default_factory=set)
    sessions: set[str] = field(default_factory=set)
    examples: dict[str, str] = field(default_factory=dict)
    blank_reads: int = 0
    # By the fields of a CallGroup, as a plain tuple.
    calls: dict[tuple[Any, ...], int] = field(default_factory=_counts)
    reads: dict[Read, int] = field(default_factory=_counts)
    shell_reads: dict[Read, int] = field(default_factory=_counts)
    script_runs: dict[Read, int] = field(default_factory=_counts)
    failures: dict[str, FailureGroup] = field(default_factory=dict)  # By cause.
    # A part only lists each session's attempts, since a loop may run on into the next part.
    attempts: dict[str, Attempts] = field(default_factory=lambda: defaultdict(list))
    retries: RetryLoops = field(default_factory=RetryLoops)

    def __post_init__(self) -> None:
        agent = load_agent(self.provider)
        self.symbolic_reads = agent.symbolic_reads
        self.counted_keys = tuple(agent.counted_keys.items())

    @property
    def records(self) -> int:
        return sum(self.calls.values())

    def groups(self) -> list[tuple[CallGroup, int]]:
        return [(CallGroup(*fields), count) for fields, count in self.calls.items()]

    def add(self, call: CallRecord, place: WorkingFolder, day: float | None) -> None:
        self.sessions.add(call.session_id)
        tool, meaning = call.tool, _NO_COMMAND
        if tool == "Bash" and call.cmd:
            meaning = self._add_command(call, place)
        elif tool == "Read":
            self._add_read(call, place)
        if call.tool_status == "error" and call.error:
            self._add_failure(call, call.error, place)
        special = ""
        for key, prefix in self.counted_keys:
            if value := getattr(call, key):
                special = prefix + value
                break
        self.calls[
            tool,
            call.tool_status,
            call.repo or "",
            day,
            special,
            meaning.family,
            meaning.runs_python3,
            meaning.runs_uv_python,
            not call.id,
        ] += 1

    def extend(self, later: "CallCounts") -> None:
        """Add the counts of the part that comes next."""
        self.day_files |= later.day_files
        self.sessions |= later.sessions
        self.examples |= {k: text for k, text in later.examples.items() if k not in self.examples}
        self.blank_reads += later.blank_reads
        _add_counts(self.calls, later.calls)
        _add_counts(self.reads, later.reads)
        _add_counts(self.shell_reads, later.shell_reads)
        _add_counts(self.script_runs, later.script_runs)
        for cause, more in later.failures.items():
            group = self.failures.setdefault(cause, FailureGroup(more.example))
            group.count += more.count
            group.sessions |= more.sessions
        for session, attempts in later.attempts.items():
            self.retries.follow(session, attempts, self.shown)

    def shown(self, text: str) -> str:
        return self.redact(text.strip(), MAX_COMMAND_CHARACTERS)

    def _add_failure(self, call: CallRecord, error: str, place: WorkingFolder) -> None:
        # A secret whose digits were set aside would no longer be recognised.
        if cause := _cause_of(self.redact(error, MAX_ERROR_CHARACTERS)):
            if cause not in self.failures:
                file = place.path(call.file)[1] if call.file else ""
                example = call.cmd or f"{call.tool} {file}"
                self.failures[cause] = FailureGroup(self.shown(example))
            self.failures[cause].count += 1
            self.failures[cause].sessions.add(call.session_id)

    def _add_read(self, call: CallRecord, place: WorkingFolder) -> None:
        if not (written := (call.file or "").strip()):
            self.blank_reads += 1
        elif self.symbolic_reads and getattr(call, f"{self.provider}_tool") in self.symbolic_reads:
            self.reads["symbolic", written, call.tool_status] += 1
        else:
            kind, name = place.name_or_path(written)
            self.reads[kind, name, call.tool_status] += 1

    def _add_command(self, call: CallRecord, place: WorkingFolder) -> Meaning:
        command, is_cut = call.cmd or "", call.cmd_truncated
        if not call.id:
            command, is_cut = old_command(self.provider, command, call.tool_call_id)
        meaning = meaning_of(command + CUT_MARK if is_cut else command)
        if meaning.family not in self.examples:
            self.examples[meaning.family] = self.shown(command)
        for written in meaning.reads:
            kind, path = place.path(written)
            self.shell_reads[kind, path, _status_of_read(written, meaning, call)] += 1
        for written in meaning.scripts:
            kind, path = place.path(written)
            self.script_runs[kind, path, call.tool_status] += 1
        if call.tool_status == "success":
            self.attempts[call.session_id].append(crc32(command.encode()))
        elif call.tool_status == "error":
            self.attempts[call.session_id].append(
                (crc32(command.encode()), command, call.error or "")
            )
        return meaning


def _add_counts(total: dict[Any, int], more: dict[Any, int]) -> None:
    for key, count in more.items():
        total[key] += count


def _status_of_read(path: str, meaning: Meaning, call: CallRecord) -> str:
    """A command has one status, which does not always tell how one of its reads went."""
    if call.tool_status == "success" and meaning.reads_must_succeed:
        return "success"
    if call.tool_status == "error" and (
        meaning.only_reads_one_file or _complains_of(path.rpartition("/")[2], call.error or "")
    ):
        return "error"
    return ""


def _complains_of(name: str, error: str) -> bool:
    return any(
        name in line and ("No such file" in line or "Permission denied" in line)
        for line in error.split("\n")
    )


@dataclass
class ProviderCounts:
    """All that was found for one provider, or in one batch of its files."""

    current: CallCounts
    previous: CallCounts
    damage: Damage = field(default_factory=Damage)
    has_files: bool = False
    last_time: float = 0  # Of any call, in the period or not.

    def extend(self, later: "ProviderCounts") -> None:
        self.current.extend(later.current)
        self.previous.extend(later.previous)
        self.damage.bad_lines += later.damage.bad_lines
        self.damage.unreadable |= later.damage.unreadable
        self.has_files = True
        self.last_time = max(self.last_time, later.last_time)


def count_providers(
    reader: Reader, providers: list[str], period: Period, progress: Progress
) -> dict[str, ProviderCounts]:
    counts = {name: _no_count(reader, name) for name in providers}
    batches = [
        batch for name in providers for batch in _batches(reader.parts(name, counts[name].damage))
    ]
    done, total = 0, sum(map(_size, batches))
    # With several logs, only one process can know which ids it has seen.
    seen: set[int] | None = set() if len(reader.logs) > 1 else None
    if seen is None and total > PART_BYTES:
        results = _count_in_helpers(reader, batches, period)
    else:
        results = (_count(reader, batch, period, seen) for batch in batches)
    for batch, result in zip(batches, results, strict=True):
        counts[batch[0].provider].extend(result)
        progress(done := done + _size(batch), total)
    return counts


def _no_count(reader: Reader, provider: str) -> ProviderCounts:
    return ProviderCounts(
        CallCounts(provider, reader.privacy.redact), CallCounts(provider, reader.privacy.redact)
    )


def _batches(parts: list[Part]) -> list[list[Part]]:
    """Runs of one provider's parts, each large enough to be worth a process's time."""
    batches: list[list[Part]] = []
    size = math.inf
    for part in parts:
        if size >= PART_BYTES / 2:
            batches.append([])
            size = 0
        batches[-1].append(part)
        size += part.end - part.start
    return batches


def _size(batch: list[Part]) -> int:
    return sum(part.end - part.start for part in batch)


def _count_in_helpers(
    reader: Reader, batches: list[list[Part]], period: Period
) -> Iterator[ProviderCounts]:
    """The results in order. Only a few wait at a time, which bounds the memory."""
    waiting: deque[tuple[list[Part], Future[ProviderCounts]]] = deque()

    def take_first() -> ProviderCounts:
        batch, future = waiting.popleft()
        try:
            return future.result()
        except ProcessDiedError:  # Doing it here either works, or raises the real error.
            return _count(reader, batch, period)

    with closing(ProcessPool()) as helpers:
        for batch in batches:
            waiting.append((batch, helpers.submit(_count, reader, batch, period)))
            if len(waiting) > helpers.count + 1:
                yield take_first()
        while waiting:
            yield take_first()


def _count(
    reader: Reader, batch: list[Part], period: Period, seen: set[int] | None = None
) -> ProviderCounts:
    count = _no_count(reader, batch[0].provider)
    earliest, start, end = period.limits()
    is_unlimited = period == Period()
    for part in batch:
        day_file = day_of(part.path.name)
        if is_unlimited and not part.log.is_shared:
            count.current.day_files.add(day_file)  # Even one with no calls, as it always was.
        for call, place in reader.calls(part, seen, count.damage):
            if (moment := _moment(call.ts)) is None:
                if is_unlimited:
                    count.current.add(call, place, None)
                continue
            if moment > count.last_time:
                count.last_time = moment
            if earliest <= moment < end:
                counts = count.current if moment >= start else count.previous
                counts.day_files.add(day_file)
                counts.add(call, place, moment // DAY)
    return count


def _moment(ts: str) -> float | None:
    try:
        moment = datetime.fromisoformat(ts).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    return moment if 0 <= moment < LATEST_TIME else None
