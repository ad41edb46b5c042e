"""The Hermes script's lines, which have no call id and no time of their own.

Whenever a session's file changed, the script appended the whole session again. So a session's
lines are a row of exports, each of which starts at its first call.
"""

import re
from contextlib import suppress
from datetime import datetime

from agentlogd.log.old_lines.lines import KnownCall, Line, Pairs, grouped

# A session's id is made at about the time that its lines carry.
START_SLACK_SECONDS = 2

_DAY_IN_NAME = re.compile(r"\d{8}")
_TIME_IN_ID = re.compile(r"(?<![^_])\d{8}_\d{6}(?![^_])")


def match_repeated_sessions(lines: list[Line], calls: list[KnownCall]) -> Pairs:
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


def _match_exports(lines: list[Line], calls: list[KnownCall]) -> dict[Line, KnownCall]:
    """Take off the longest tail that equals the start of the calls, again and again."""
    # For each line, the earliest line from which an export can reach it.
    export_start: dict[int, int] = {}
    for start in range(len(lines)):
        for offset, call in enumerate(calls):
            if start + offset == len(lines) or not call.resembles(lines[start + offset]):
                break
            export_start.setdefault(start + offset, start)
    matched: dict[Line, KnownCall] = {}
    last = len(lines) - 1
    while last >= 0:
        if last in export_start:
            matched.update(zip(lines[export_start[last] : last + 1], calls, strict=False))
        last = export_start.get(last, last) - 1
    return matched


def _match_strays(
    lines: list[Line],
    matched: dict[Line, KnownCall],
    calls: list[KnownCall],
    inherited: list[KnownCall],
) -> dict[Line, KnownCall]:
    """Lines out of step: those after an undone turn, and the copies that a child starts with."""
    covered = set(matched.values())
    candidates = [call for call in calls if call not in covered] + inherited
    strays: dict[Line, KnownCall] = {}
    used: set[KnownCall] = set()
    for line in lines:
        # Without a command or a path, a line is like too many calls to stand for one of them.
        if line in matched or not line.subject.start:
            continue
        if alike := [*filter(line.resembles, candidates)]:
            strays[line] = next((call for call in alike if call not in used), alike[-1])
            used.add(strays[line])
    return strays


def _find_session(lines: list[Line], sessions: list[list[KnownCall]]) -> list[KnownCall]:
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


def _start_of(calls: list[KnownCall]) -> float:
    if found := _TIME_IN_ID.search(calls[0].session):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.strptime(found[0], "%Y%m%d_%H%M%S").astimezone().timestamp()
    return calls[0].time


def _day_in(name: str) -> str:
    found = _DAY_IN_NAME.search(name)
    return found[0] if found else ""
