"""The counts of one provider's calls, which can be taken in parts and added up."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

from agentlogd.audit.commands import Meaning, meaning_of
from agentlogd.audit.logs import Call
from agentlogd.audit.places import Kind, Place
from agentlogd.audit.retries import Attempts, Retries
from agentlogd.audit.shell import CUT_MARK
from agentlogd.log.old_lines import unspaced

MAX_COMMAND_CHARACTERS = 500
SYMBOLIC_TOOLS = ("skill_view", "session_search")
# Where each of the older writers cut a command, in bytes or characters.
OLD_COMMAND_LIMITS = {"claude": 149, "hermes": 500, "codex": 1000, "gemini": 1000}
SPACED_COMMAND_LIMIT = 250

# The kind and the name of its target, and its status.
Read = tuple[Kind, str, str]


class Group(NamedTuple):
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


_NO_COMMAND = Meaning()


def _counts() -> defaultdict[Any, int]:
    return defaultdict(int)  # Counter is much slower to add to.


@dataclass
class Tally:
    """Each table keeps the order of first appearance, which breaks ties in the report."""

    provider: str
    redact: Callable[[str, int], str]
    day_files: set[str] = field(default_factory=set)
    sessions: set[str] = field(default_factory=set)
    examples: dict[str, str] = field(default_factory=dict)
    blank_reads: int = 0
    # By the fields of a Group, as a plain tuple.
    calls: dict[tuple[Any, ...], int] = field(default_factory=_counts)
    reads: dict[Read, int] = field(default_factory=_counts)
    shell_reads: dict[Read, int] = field(default_factory=_counts)
    # A part only lists each session's attempts, since a loop may run on into the next part.
    attempts: dict[str, Attempts] = field(default_factory=lambda: defaultdict(list))
    retries: Retries = field(default_factory=Retries)

    @property
    def records(self) -> int:
        return sum(self.calls.values())

    def groups(self) -> list[tuple[Group, int]]:
        return [(Group(*fields), count) for fields, count in self.calls.items()]

    def add(self, call: Call, place: Place, day: float | None) -> None:
        self.sessions.add(call.session_id)
        tool, meaning = call.tool, _NO_COMMAND
        if tool == "Bash" and call.cmd:
            meaning = self._add_command(call, place)
        elif tool == "Read":
            self._add_read(call, place)
        special = (
            call.codex_tool
            or (call.memory_action and f"memory_{call.memory_action}")
            or (call.skill_action and f"skill_{call.skill_action}")
        )
        self.calls[
            tool,
            call.tool_status,
            call.repo,
            day,
            special,
            meaning.family,
            meaning.runs_python3,
            meaning.runs_uv_python,
            not call.id,
        ] += 1

    def extend(self, later: "Tally") -> None:
        """Add the counts of the part that comes next."""
        self.day_files |= later.day_files
        self.sessions |= later.sessions
        self.examples |= {k: text for k, text in later.examples.items() if k not in self.examples}
        self.blank_reads += later.blank_reads
        _add_counts(self.calls, later.calls)
        _add_counts(self.reads, later.reads)
        _add_counts(self.shell_reads, later.shell_reads)
        for session, attempts in later.attempts.items():
            self.retries.follow(session, attempts, self.shown)

    def shown(self, text: str) -> str:
        return self.redact(text.strip(), MAX_COMMAND_CHARACTERS)

    def _add_read(self, call: Call, place: Place) -> None:
        if not (written := call.file.strip()):
            self.blank_reads += 1
        elif call.hermes_tool in SYMBOLIC_TOOLS:
            self.reads["symbolic", written, call.tool_status] += 1
        else:
            kind, name = place.name_or_path(written)
            self.reads[kind, name, call.tool_status] += 1

    def _add_command(self, call: Call, place: Place) -> Meaning:
        command, is_cut = (call.cmd, call.cmd_truncated) if call.id else self._old_command(call)
        meaning = meaning_of(command + CUT_MARK if is_cut else command)
        if meaning.family not in self.examples:
            self.examples[meaning.family] = self.shown(command)
        for written in meaning.reads:
            kind, path = place.path(written)
            self.shell_reads[kind, path, _status_of_read(written, meaning, call)] += 1
        if call.tool_status == "success":
            self.attempts[call.session_id].append(crc32(command.encode()))
        elif call.tool_status == "error":
            self.attempts[call.session_id].append((crc32(command.encode()), command, call.error))
        return meaning

    def _old_command(self, call: Call) -> tuple[str, bool]:
        """The command of an old line, and whether its end may be missing."""
        command, limit = call.cmd, OLD_COMMAND_LIMITS.get(self.provider, math.inf)
        if self.provider == "codex" and not call.tool_call_id:
            command, limit = unspaced(command), SPACED_COMMAND_LIMIT
        return command, len(command.encode()) >= limit


def _add_counts(total: dict[Any, int], more: dict[Any, int]) -> None:
    for key, count in more.items():
        total[key] += count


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
