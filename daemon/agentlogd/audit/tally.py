"""Counting one provider's calls as they stream by."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from agentlogd.audit.commands import Meaning, meaning_of
from agentlogd.audit.logs import Call, Damage, Reader
from agentlogd.audit.places import Place, Target
from agentlogd.audit.shell import CUT_MARK
from agentlogd.core.config import DAY, HOUR
from agentlogd.core.units import parse_time
from agentlogd.export.log import day_of
from agentlogd.export.takeover import unspaced

MAX_COMMAND_CHARACTERS = 500
FAILURES_OF_A_LOOP = 3
SYMBOLIC_TOOLS = ("skill_view", "session_search")
# Where each of the older writers cut a command, in bytes or characters.
OLD_COMMAND_LIMITS = {"claude": 149, "hermes": 500, "codex": 1000, "gemini": 1000}
SPACED_COMMAND_LIMIT = 250
LATEST_TIME = 253_402_000_000  # The end of the year 9999.


@dataclass(frozen=True)
class Period:
    """From `since` up to, but not including, `until`. Either is a `ts`, or None for no limit."""

    since: str | None = None
    until: str | None = None

    @property
    def start(self) -> float:
        return parse_time(self.since) if self.since else -math.inf

    @property
    def end(self) -> float:
        return parse_time(self.until) if self.until else math.inf

    def start_of_previous(self) -> float:
        """An open period counts in whole days or hours, so that a second run compares the same."""
        if not self.since or self.until:
            return max(2 * self.start - self.end, 0) if self.since else self.start
        length = time.time() - self.start - 60
        unit = DAY if length > DAY else HOUR
        return max(self.start - max(math.ceil(length / unit), 1) * unit, 0)


def _counts() -> defaultdict[Target, int]:
    return defaultdict(int)


@dataclass
class Reads:
    """Each table keeps the order of first appearance, which breaks ties."""

    all: defaultdict[Target, int] = field(default_factory=_counts)
    succeeded: defaultdict[Target, int] = field(default_factory=_counts)
    failed: defaultdict[Target, int] = field(default_factory=_counts)

    def add(self, target: Target, status: str) -> None:
        self.all[target] += 1
        if status == "success":
            self.succeeded[target] += 1
        elif status == "error":
            self.failed[target] += 1


@dataclass
class Loop:
    """One command that failed again and again in one session, with no success between."""

    command: str
    session_id: str
    failures: int
    error: str


class Tally:
    def __init__(self, provider: str, redact: Callable[[str, int], str]) -> None:
        self.day_files: set[str] = set()
        self.sessions: set[str] = set()
        self.old_records = 0
        self.last_time = 0.0
        # Plain dictionaries, as Counter is much slower to add to. Most are by name and status.
        self.tools: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.families: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.days: defaultdict[tuple[float, str], int] = defaultdict(int)
        self.repos: defaultdict[str, int] = defaultdict(int)
        self.examples: dict[str, str] = {}
        self.python3_calls = 0
        self.uv_python_calls = 0
        self.blank_reads = 0
        self.reads = Reads()
        self.shell_reads = Reads()
        self.loops: list[Loop] = []
        self._special: defaultdict[str, int] = defaultdict(int)
        self._provider = provider
        self._redact = redact
        # By a hash of session and command: the failures since it last worked.
        self._failures: Counter[int] = Counter()
        self._open_loops: dict[int, Loop] = {}

    @property
    def records(self) -> int:
        return sum(self.tools.values())

    def special_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for name, count in self._special.items():
            counts[self._redact(name, MAX_COMMAND_CHARACTERS)] += count
        return dict(counts.most_common())

    def add(self, call: Call, place: Place, moment: float | None) -> None:
        status = call.tool_status
        self.tools[call.tool, status] += 1
        self.repos[call.repo] += 1
        self.sessions.add(call.session_id)
        if not call.id:
            self.old_records += 1
        if moment is not None:
            self.days[moment // DAY, status] += 1
            if moment > self.last_time:
                self.last_time = moment
        if call.codex_tool:
            self._special[call.codex_tool] += 1
        elif call.memory_action:
            self._special[f"memory_{call.memory_action}"] += 1
        elif call.skill_action:
            self._special[f"skill_{call.skill_action}"] += 1
        if call.tool == "Bash" and call.cmd:
            self._add_command(call, place)
        elif call.tool == "Read":
            self._add_read(call, place)

    def _add_read(self, call: Call, place: Place) -> None:
        if not (written := call.file.strip()):
            self.blank_reads += 1
        elif call.hermes_tool in SYMBOLIC_TOOLS:
            self.reads.add(("symbolic", written), call.tool_status)
        else:
            self.reads.add(place.name_or_path(written), call.tool_status)

    def _add_command(self, call: Call, place: Place) -> None:
        command, is_cut = (call.cmd, call.cmd_truncated) if call.id else self._old_command(call)
        meaning = meaning_of(command + CUT_MARK if is_cut else command)
        status = call.tool_status
        if family := meaning.family:
            self.families[family, status] += 1
            if family not in self.examples:
                self.examples[family] = self._redact(command.strip(), MAX_COMMAND_CHARACTERS)
        self.python3_calls += meaning.runs_python3
        self.uv_python_calls += meaning.runs_uv_python
        for path in meaning.reads:
            self.shell_reads.add(place.path(path), _status_of_read(path, meaning, call))
        if status == "error":
            self._add_failure(call, command)
        elif status == "success" and (key := hash((call.session_id, command))) in self._failures:
            self._failures.pop(key)
            self._open_loops.pop(key, None)

    def _old_command(self, call: Call) -> tuple[str, bool]:
        """The command of an old line, and whether its end may be missing."""
        command, limit = call.cmd, OLD_COMMAND_LIMITS.get(self._provider, math.inf)
        if self._provider == "codex" and not call.tool_call_id:
            command, limit = unspaced(command), SPACED_COMMAND_LIMIT
        return command, len(command.encode()) >= limit

    def _add_failure(self, call: Call, command: str) -> None:
        self._failures[key := hash((call.session_id, command))] += 1
        if key in self._open_loops:
            self._open_loops[key].failures += 1
        elif self._failures[key] == FAILURES_OF_A_LOOP:
            shown, error = (self._redact(x, MAX_COMMAND_CHARACTERS) for x in (command, call.error))
            self._open_loops[key] = Loop(shown, call.session_id, FAILURES_OF_A_LOOP, error)
            self.loops.append(self._open_loops[key])


def _status_of_read(path: str, meaning: Meaning, call: Call) -> str:
    """A command has one status, which does not always tell how one of its reads went."""
    if call.tool_status == "success" and meaning.reads_must_succeed:
        return "success"
    if call.tool_status == "error" and (
        meaning.only_reads_one_file or _complains_of(path.rpartition("/")[2], call.error)
    ):
        return "error"
    return ""


def _complains_of(name: str, error: str) -> bool:
    return any(
        name in line and ("No such file" in line or "Permission denied" in line)
        for line in error.split("\n")
    )


@dataclass
class Count:
    """All that was found for one provider."""

    current: Tally
    previous: Tally
    damage: Damage
    has_files: bool
    # Of any call in the logs, in the period or not.
    last_time: float


def count_provider(
    reader: Reader, provider: str, period: Period, tick: Callable[[], object]
) -> Count:
    current, previous = (Tally(provider, reader.privacy.redact) for _ in range(2))
    start, end, earliest = period.start, period.end, period.start_of_previous()
    is_limited = period != Period()
    damage = Damage()
    seen: set[int] = set()
    last_time = 0.0
    files = reader.files(provider, damage)
    for log, path in files:
        tick()
        day = day_of(path.name)
        if not is_limited and not log.is_shared:
            current.day_files.add(day)
        for call, place in reader.calls(log, path, seen, damage):
            tally = current
            moment = _moment(call.ts)
            if is_limited:
                last_time = max(last_time, moment or 0)
                if moment is None or not earliest <= moment < end:
                    continue
                tally = current if moment >= start else previous
            tally.day_files.add(day)
            tally.add(call, place, moment)
    return Count(current, previous, damage, bool(files), max(last_time, current.last_time))


def _moment(ts: str) -> float | None:
    try:
        moment = parse_time(ts)
    except (ValueError, OverflowError, OSError):
        return None
    return moment if 0 <= moment < LATEST_TIME else None
