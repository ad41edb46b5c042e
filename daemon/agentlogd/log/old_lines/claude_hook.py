"""The Claude Code hook's lines: `pre` as a call starts, and `post` if it finishes. No call ids.

The hook may have been installed in the middle of a session, and it misses calls that fail, so the
first line need not stand for the first call. The clock tells equal calls apart.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from agentlogd.log.old_lines.lines import KnownCall, Line, Pairs, Subject, grouped

# The hook drops the fraction of a second.
CLOCK_STEP_SECONDS = 1
# How long before its first line a call may have been asked for. The earliest lines name no
# session, so for them the time is the only evidence, and must be closer.
WAIT_SECONDS = 3600
WAIT_SECONDS_WITHOUT_SESSION = 120
ANY_SESSION = ""


def match_hook_lines(lines: list[Line], calls: list[KnownCall]) -> Pairs:
    openings = _pair_with_pre_lines(lines)
    posts = sorted((line for line in lines if not line.is_pre), key=lambda line: not line.session)
    timelines = _timelines(calls)
    matched: dict[Line, KnownCall] = {}
    taken: set[KnownCall] = set()

    def take_first(line: Line, candidates: Iterator[KnownCall]) -> None:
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


def _pair_with_pre_lines(lines: list[Line]) -> dict[Line, Line]:
    """For each `post` line, the latest `pre` line like it. Earlier ones never finished."""
    waiting: dict[tuple[str, str, Subject], list[Line]] = defaultdict(list)
    openings = {}
    for line in lines:
        alike = waiting[line.session, line.tool, line.subject]
        if line.is_pre:
            alike.append(line)
        elif alike:
            openings[line] = alike.pop()
    return openings


def _timelines(calls: list[KnownCall]) -> dict[tuple[str, str], list[KnownCall]]:
    """The calls in order of time, by each session that a line might give and by tool."""
    timelines = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.time):
        parent = call.parent_session if call.by_subagent else ANY_SESSION
        for session in {call.session, parent, ANY_SESSION}:
            timelines[session, call.tool].append(call)
    return timelines


def _just_before(post: Line, first: Line, timeline: list[KnownCall]) -> Iterator[KnownCall]:
    """The calls that were made in time for these lines, the latest first."""
    wait = WAIT_SECONDS if post.session else WAIT_SECONDS_WITHOUT_SESSION
    start, end = (
        bisect_left(timeline, time, key=lambda call: call.time)
        for time in (first.time - wait, post.time + CLOCK_STEP_SECONDS)
    )
    return (timeline[index] for index in reversed(range(start, end)))
