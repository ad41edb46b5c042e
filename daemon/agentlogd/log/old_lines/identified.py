"""Lines that name their call: by its id (Gemini, the last Codex script) or by its exact time."""

import re
from collections import Counter

from agentlogd.log.old_lines.lines import KnownCall, Line, Pairs, grouped

# Some models count their calls, as `call_0`, so that every session has the same ids.
_RANDOM_ID = re.compile(r"[A-Za-z0-9]{16}")


def match_by_id(lines: list[Line], calls: list[KnownCall]) -> Pairs:
    by_id = grouped(calls, lambda call: call.call_id)
    by_session = grouped(calls, lambda call: (call.call_id, call.session))
    # A fork's lines carry the session id of its parent, but name the fork's own file.
    by_source = grouped(calls, lambda call: (call.call_id, call.source_name))
    taken: Counter[KnownCall] = Counter()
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


def match_by_time(lines: list[Line], calls: list[KnownCall]) -> Pairs:
    """The first Codex script wrote no id, but each call's session, tool and millisecond."""
    by_moment = grouped(calls, lambda call: (call.time, call.tool))
    taken: Counter[KnownCall] = Counter()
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


def _take_turns(candidates: list[KnownCall], taken: Counter[KnownCall]) -> KnownCall:
    """Calls that cannot be told apart are matched one after another, as each export listed them."""
    call = min(candidates, key=taken.__getitem__)
    taken[call] += 1
    return call
