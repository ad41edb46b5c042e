"""Which call each line of an older writer stands for, so that it is not logged again."""

import math
import os
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from sys import intern
from typing import NamedTuple

from agentlogd.core.grouping import grouped
from agentlogd.core.units import parse_time
from agentlogd.log.files import day_files, parse_line, read_lines
from agentlogd.log.record import RawRecord, record_id
from agentlogd_exporters.values import text

# The hook keeps 150 bytes of a command, less any broken character or white space at the cut.
SHORTEST_CUT_BYTES = 140
LONGEST_CUT_CHARACTERS = 1000
REDACTION_MARK = "[REDACTED:"
COMPACTION_MARK = "...[truncated]"
# Where each of the older writers cut a command, in bytes or characters.
COMMAND_LIMITS = {"claude": 149, "codex": 1000, "hermes": 500, "gemini": 1000}
SPACED_COMMAND_LIMIT = 250
# In the order of the older audit, which lists them even with no logs.
OLD_PROVIDERS = tuple(COMMAND_LIMITS)


class OldLine(NamedTuple):
    file_name: str
    number: int  # From 0, counting every line of the file.


class CommandOrPath(NamedTuple):
    """A call's command or path without its white space, as far as it is known."""

    start: str
    is_whole: bool

    @classmethod
    def of(cls, value: str, may_be_cut: bool) -> "CommandOrPath":
        known = value.partition(REDACTION_MARK)[0].removesuffix(COMPACTION_MARK)
        known = known[:LONGEST_CUT_CHARACTERS]
        is_whole = bool(value) and known == value and not may_be_cut
        return cls("".join(known.split()).rstrip("\ufffd"), is_whole)

    def may_equal(self, other: "CommandOrPath") -> bool:
        return (
            self.start == other.start
            or (not self.is_whole and other.start.startswith(self.start))
            or (not other.is_whole and self.start.startswith(other.start))
        )


@dataclass(slots=True, eq=False)
class CallFacts:
    """What an old line and a call both say. Text that is not given is empty."""

    session: str
    source_name: str
    call_id: str
    tool: str  # The agent's own name for it.
    time: float  # NaN if it is not given, which is neither before, at nor after any time.
    subject: CommandOrPath

    def resembles(self, other: "CallFacts") -> bool:
        return self.tool == other.tool and self.subject.may_equal(other.subject)


@dataclass(slots=True, eq=False)
class OldCall(CallFacts):
    place: OldLine
    is_pre: bool


@dataclass(slots=True, eq=False)
class SourceCall(CallFacts):
    id: bytes
    parent_session: str
    by_subagent: bool

    @classmethod
    def of(cls, record: RawRecord) -> "SourceCall":
        return cls(
            # The scripts did not look behind a tool through which another was called.
            *_shared_fields(record, text(record.get("via")) or record["native_tool"]),
            CommandOrPath.of(_subject_text(record), may_be_cut=False),
            bytes.fromhex(record["id"]),
            _name(record, "parent_session_id"),
            "subagent" in record,
        )


Pairs = Iterator[tuple[OldCall, SourceCall]]


def match_old_lines(folder: Path, calls: Iterable[RawRecord]) -> dict[OldLine, bytes]:
    """For each old line in one provider's folder, the id of the call that it stands for.

    `calls` is all that the sources hold now, in their own order. Repeated lines share an id, and
    a line whose call is no longer there is left out.
    """
    lines = list(_read_old_lines(folder))
    if not lines:
        return {}
    known = [SourceCall.of(record) for record in calls]
    by_writer = {"claude": _match_hook_lines, "hermes": _match_repeated_sessions}
    match_without_id = by_writer.get(folder.name, _match_by_time)
    pairs = [
        *_match_by_id([line for line in lines if line.call_id and not line.is_pre], known),
        *match_without_id([line for line in lines if not line.call_id], known),
    ]
    return {line.place: call.id for line, call in pairs}


def is_old_line(record: RawRecord) -> bool:
    return "hook" in record and record_id(record) is None


def old_command(provider: str, written: str, call_id: str | None) -> tuple[str, bool]:
    """The command of an old line, and whether its end may be missing."""
    command, limit = written, COMMAND_LIMITS.get(provider)
    if provider == "codex" and not call_id:
        command, limit = unspaced(command), SPACED_COMMAND_LIMIT
    return command, limit is not None and len(command.encode()) >= limit


def unspaced(command: str) -> str:
    """Undo the space that the first Codex script put before every character, if it did so here."""
    is_spaced = command.startswith(" ") and not command[::2].strip(" ")
    return command[1::2] if is_spaced else command


def _read_old_lines(folder: Path) -> Iterator[OldCall]:
    for path in day_files(folder.parent, folder.name, "session"):
        name = path.name
        for number, data in enumerate(read_lines(path)):
            record = parse_line(data, path)
            if not record or not is_old_line(record) or record["hook"] not in ("pre", "post"):
                continue
            tool = _name(record, f"{folder.name}_tool") or _name(record, "tool")
            value = unspaced(_subject_text(record))
            yield OldCall(
                *_shared_fields(record, tool),
                CommandOrPath.of(value, may_be_cut=len(value.encode()) >= SHORTEST_CUT_BYTES),
                OldLine(name, number),
                record["hook"] == "pre",
            )


def time_of(record: RawRecord) -> float:
    try:
        return parse_time(record["ts"])
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return math.nan


def _shared_fields(record: RawRecord, tool: str) -> tuple[str, str, str, str, float]:
    source_name = intern(os.path.basename(_name(record, "native_session_file")))
    call_id = text(record.get("tool_call_id")) or ""
    return _name(record, "session_id"), source_name, call_id, intern(tool), time_of(record)


def _name(record: RawRecord, key: str) -> str:
    return intern(text(record.get(key)) or "")


def _subject_text(record: RawRecord) -> str:
    # The hook and the Hermes script put the folder of a search in `file`.
    values = (text(record.get(key)) for key in ("cmd", "file", "search_root"))
    return next(filter(None, values), "")


# Lines that name their call: by its id (Gemini, the last Codex script) or by its exact time.

# Some models count their calls, as `call_0`, so that every session has the same ids.
_RANDOM_ID = re.compile(r"[A-Za-z0-9]{16}")


def _match_by_id(lines: list[OldCall], calls: list[SourceCall]) -> Pairs:
    by_id = grouped(calls, lambda call: call.call_id)
    by_session = grouped(calls, lambda call: (call.call_id, call.session))
    # A fork's lines carry the session id of its parent, but name the fork's own file.
    by_source = grouped(calls, lambda call: (call.call_id, call.source_name))
    taken: Counter[SourceCall] = Counter()
    for line in lines:
        related = (
            by_source[line.call_id, line.source_name] or by_session[line.call_id, line.session]
        )
        if not related and _RANDOM_ID.search(line.call_id):
            related = by_id[line.call_id]
        same_time = [call for call in related if call.time == line.time and call.tool == line.tool]
        alike = [call for call in same_time or related if call.resembles(line)]
        if candidates := alike or same_time:
            yield line, _take_turns(candidates, taken)


def _match_by_time(lines: list[OldCall], calls: list[SourceCall]) -> Pairs:
    """The first Codex script wrote no id, but each call's session, tool and millisecond."""
    by_moment = grouped(calls, lambda call: (call.time, call.tool))
    taken: Counter[SourceCall] = Counter()
    for line in lines:
        if line.is_pre:
            continue
        same_time = by_moment[line.time, line.tool]
        own = [call for call in same_time if call.session == line.session]
        alike = [call for call in own if call.resembles(line)]
        forked = [
            call
            for call in same_time
            if line.session in (call.parent_session, "") and call.resembles(line)
        ]
        if candidates := alike or forked or own:
            yield line, _take_turns(candidates, taken)


def _take_turns(candidates: list[SourceCall], taken: Counter[SourceCall]) -> SourceCall:
    """Calls that cannot be told apart are matched one after another, as each export listed them."""
    call = min(candidates, key=taken.__getitem__)
    taken[call] += 1
    return call


# The Claude Code hook's lines: `pre` as a call starts, and `post` if it finishes. No call ids.
# The hook may have been installed in the middle of a session, and it misses calls that fail, so the
# first line need not stand for the first call. The clock tells equal calls apart.

# The hook drops the fraction of a second.
CLOCK_STEP_SECONDS = 1
# How long before its first line a call may have been asked for. The earliest lines name no
# session, so for them the time is the only evidence, and must be closer.
WAIT_SECONDS = 3600
WAIT_SECONDS_WITHOUT_SESSION = 120
ANY_SESSION = ""


def _match_hook_lines(lines: list[OldCall], calls: list[SourceCall]) -> Pairs:
    openings = _pair_with_pre_lines(lines)
    posts = sorted((line for line in lines if not line.is_pre), key=lambda line: not line.session)
    timelines = _timelines(calls)
    matched: dict[OldCall, SourceCall] = {}
    taken: set[SourceCall] = set()

    def take_first(line: OldCall, candidates: Iterator[SourceCall]) -> None:
        if call := next((c for c in candidates if c not in taken and c.resembles(line)), None):
            matched[line] = call
            taken.add(call)

    for line in posts:
        timeline = timelines[line.session, line.tool]
        take_first(line, _just_before(line, openings.get(line, line), timeline))
    # A hook that is set up twice writes every line twice.
    for twins in grouped(posts, lambda x: (x.session, x.tool, x.subject, x.time)).values():
        if call := next((matched[line] for line in twins if line in matched), None):
            matched |= {line: call for line in twins if line not in matched}
    # Where the two clocks disagree, only the order is left.
    for line in posts:
        if line.session and line not in matched:
            take_first(line, iter(timelines[line.session, line.tool]))
    for line, call in matched.items():
        yield line, call
        if line in openings:
            yield openings[line], call


def _pair_with_pre_lines(lines: list[OldCall]) -> dict[OldCall, OldCall]:
    """For each `post` line, the latest `pre` line like it. Earlier ones never finished."""
    waiting: dict[tuple[str, str, CommandOrPath], list[OldCall]] = defaultdict(list)
    openings = {}
    for line in lines:
        alike = waiting[line.session, line.tool, line.subject]
        if line.is_pre:
            alike.append(line)
        elif alike:
            openings[line] = alike.pop()
    return openings


def _timelines(calls: list[SourceCall]) -> dict[tuple[str, str], list[SourceCall]]:
    """The calls in order of time, by each session that a line might give and by tool."""
    timelines = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.time):
        parent = call.parent_session if call.by_subagent else ANY_SESSION
        for session in {call.session, parent, ANY_SESSION}:
            timelines[session, call.tool].append(call)
    return timelines


def _just_before(post: OldCall, first: OldCall, timeline: list[SourceCall]) -> Iterator[SourceCall]:
    """The calls that were made in time for these lines, the latest first."""
    wait = WAIT_SECONDS if post.session else WAIT_SECONDS_WITHOUT_SESSION
    start, end = (
        bisect_left(timeline, time, key=lambda call: call.time)
        for time in (first.time - wait, post.time + CLOCK_STEP_SECONDS)
    )
    return (timeline[index] for index in reversed(range(start, end)))


# The Hermes script's lines, which have no call id and no time of their own. Whenever a session's
# file changed, the script appended the whole session again. So a session's lines are a row of
# exports, each of which starts at its first call.

# A session's id is made at about the time that its lines carry.
START_SLACK_SECONDS = 2

_DAY_IN_NAME = re.compile(r"\d{8}")
_TIME_IN_ID = re.compile(r"(?<![^_])\d{8}_\d{6}(?![^_])")


def _match_repeated_sessions(lines: list[OldCall], calls: list[SourceCall]) -> Pairs:
    sessions = grouped(calls, lambda call: call.session)
    # The script named its file after the first eight digits of the session's.
    by_day = grouped(sessions.values(), lambda session: _day_in(session[0].session))
    # The time is when the session began or was last resumed, so no export has two.
    batches = grouped(
        (line for line in lines if not line.is_pre),
        lambda line: (line.session, _day_in(line.place.file_name), repr(line.time)),
    )
    for (session_id, day, _), batch in batches.items():
        session = sessions[session_id] if session_id else _find_session(batch, by_day[day])
        if not session:
            continue
        matched = _match_exports(batch, session)
        if matched:
            matched |= _match_strays(batch, matched, session, sessions[session[0].parent_session])
        yield from matched.items()


def _match_exports(lines: list[OldCall], calls: list[SourceCall]) -> dict[OldCall, SourceCall]:
    """Take off the longest tail that equals the start of the calls, again and again."""
    # For each line, the earliest line from which an export can reach it.
    export_start: dict[int, int] = {}
    for start in range(len(lines)):
        for offset, call in enumerate(calls):
            if start + offset == len(lines) or not call.resembles(lines[start + offset]):
                break
            export_start.setdefault(start + offset, start)
    matched: dict[OldCall, SourceCall] = {}
    last = len(lines) - 1
    while last >= 0:
        if last in export_start:
            matched.update(zip(lines[export_start[last] : last + 1], calls, strict=False))
        last = export_start.get(last, last) - 1
    return matched


def _match_strays(
    lines: list[OldCall],
    matched: dict[OldCall, SourceCall],
    calls: list[SourceCall],
    inherited: list[SourceCall],
) -> dict[OldCall, SourceCall]:
    """Lines out of step: those after an undone turn, and the copies that a child starts with."""
    covered = set(matched.values())
    candidates = [call for call in calls if call not in covered] + inherited
    strays: dict[OldCall, SourceCall] = {}
    used: set[SourceCall] = set()
    for line in lines:
        # Without a command or a path, a line is like too many calls to stand for one of them.
        if line in matched or not line.subject.start:
            continue
        if alike := [*filter(line.resembles, candidates)]:
            strays[line] = next((call for call in alike if call not in used), alike[-1])
            used.add(strays[line])
    return strays


def _find_session(lines: list[OldCall], sessions: list[list[SourceCall]]) -> list[SourceCall]:
    """The session of lines that name none: one that began at their time, or else ran through it."""
    time = lines[0].time
    ranked = []
    for calls in sessions:
        started = _start_of(calls)
        gap = min(abs(time - started), abs(time - calls[0].time))
        began_then = gap <= START_SLACK_SECONDS
        if began_then or started <= time <= max(call.time for call in calls):
            count = len(_match_exports(lines, calls))
            if count == len(lines) or (count and began_then):
                ranked.append(((count, -gap), calls))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else []


def _start_of(calls: list[SourceCall]) -> float:
    if found := _TIME_IN_ID.search(calls[0].session):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.strptime(found[0], "%Y%m%d_%H%M%S").astimezone().timestamp()
    return calls[0].time


def _day_in(name: str) -> str:
    found = _DAY_IN_NAME.search(name)
    return found[0] if found else ""
