"""Finding which calls the lines of the older export scripts stand for."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agentlogd.export.log import Record, day_files, parse_line, read_lines, record_id


class OldLine(NamedTuple):
    file_name: str
    number: int  # From 0, counting every line of the file.


def is_old_line(record: Record) -> bool:
    return "hook" in record and record_id(record) is None


def match_old_lines(folder: Path, calls: Iterable[Record]) -> dict[OldLine, bytes]:
    """For each old line in one provider's folder, the id of the call that it stands for.

    `calls` is all that the sources hold now, in their own order. Repeated lines share an id, and
    a line whose call is no longer there is left out.
    """
    by_call_id = {call.get("tool_call_id"): call for call in calls}
    return {
        OldLine(path.name, number): bytes.fromhex(call["id"])
        for path in day_files(folder.parent, folder.name, "session")
        for number, line in enumerate(read_lines(path))
        if (record := parse_line(line, path)) and is_old_line(record)
        if isinstance(call_id := record.get("tool_call_id"), str)
        if (call := by_call_id.get(call_id))
    }
