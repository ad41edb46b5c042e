"""The report is made of plain JSON values. These are the ways in which it ranks and rounds."""

import heapq
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

Json = dict[str, Any]


def top(counts: Iterable[tuple[str, int]], limit: int) -> list[tuple[str, int]]:
    """By falling count. Equal counts stay in their order."""
    return heapq.nlargest(limit, counts, key=itemgetter(1))


def ratio(part: float, whole: float, scale: int = 100) -> float:
    return round(part / whole * scale, 2) if whole else 0.0
