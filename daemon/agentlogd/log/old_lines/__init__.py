"""Taking over a folder that the older export scripts and the Claude Code hook wrote."""

from collections.abc import Iterable
from pathlib import Path

from agentlogd.log.old_lines.claude_hook import match_hook_lines
from agentlogd.log.old_lines.hermes_script import match_repeated_sessions
from agentlogd.log.old_lines.identified import match_by_id, match_by_time
from agentlogd.log.old_lines.lines import KnownCall, OldLine, is_old_line, read_old_lines, unspaced
from agentlogd.log.old_lines.writers import OLD_WRITER_ADVICE, find_old_writer
from agentlogd.log.record import RawRecord

__all__ = [
    "OLD_WRITER_ADVICE",
    "OldLine",
    "find_old_writer",
    "is_old_line",
    "match_old_lines",
    "unspaced",
]

# How to match a line that has no call id, by the folder that it is in.
WITHOUT_ID = {"claude": match_hook_lines, "hermes": match_repeated_sessions}


def match_old_lines(folder: Path, calls: Iterable[RawRecord]) -> dict[OldLine, bytes]:
    """For each old line in one provider's folder, the id of the call that it stands for.

    `calls` is all that the sources hold now, in their own order. Repeated lines share an id, and
    a line whose call is no longer there is left out.
    """
    lines = list(read_old_lines(folder))
    if not lines:
        return {}
    known = [KnownCall.of(record) for record in calls]
    match_without_id = WITHOUT_ID.get(folder.name, match_by_time)
    pairs = [
        *match_by_id([line for line in lines if line.call_id and not line.is_pre], known),
        *match_without_id([line for line in lines if not line.call_id], known),
    ]
    return {line.place: call.id for line, call in pairs}
