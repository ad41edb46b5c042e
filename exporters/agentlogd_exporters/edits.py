"""How many lines an edit adds and removes. Each function gives the two numbers in that order."""

import re
from collections import Counter
from collections.abc import Iterable

from agentlogd_exporters.values import count

LineCounts = tuple[int, int]

_FILE_HEADER = re.compile(r"\n--- .*\n\+\+\+ .*(?=\n@@)")


def lines_of_write(content: str) -> LineCounts:
    """For a file that is new, or whose earlier content is not stored."""
    return content.count("\n") + (content[-1:] not in ("", "\n")), 0


def lines_of_replacement(old: str, new: str) -> LineCounts:
    """Lines that both texts have do not count, wherever they stand: a real diff is quadratic."""
    before, after = _lines(old), _lines(new)
    if set(before).isdisjoint(after):
        return len(after), len(before)
    kept = (Counter(before) & Counter(after)).total()
    return len(after) - kept, len(before) - kept


def lines_of_replacements(pairs: Iterable[tuple[object, object]]) -> LineCounts | None:
    """For several edits, each an old and a new text. None if no pair is that."""
    counts = [
        lines_of_replacement(old, new)
        for old, new in pairs
        if type(old) is str and type(new) is str
    ]
    return sum_of_lines(counts) if counts else None


def lines_of_diff(diff: str) -> LineCounts:
    """For a unified diff, or a `*** Begin Patch` text."""
    diff = "\n" + diff
    headers = len(_FILE_HEADER.findall(diff))
    return diff.count("\n+") - headers, diff.count("\n-") - headers


def lines_of_diff_stat(counted: object) -> LineCounts | None:
    """For the `diffStat` that Gemini CLI and its descendants store. None if it is not one."""
    if isinstance(counted, dict) and "model_added_lines" in counted:
        return count(counted["model_added_lines"]), count(counted.get("model_removed_lines"))
    return None


def sum_of_lines(counts: Iterable[LineCounts]) -> LineCounts:
    added = removed = 0
    for more_added, more_removed in counts:
        added, removed = added + more_added, removed + more_removed
    return added, removed


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
