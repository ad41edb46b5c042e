"""The index beside the history, and a search on it."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    MB,
    Cost,
    Row,
    agentlogd,
    fastest,
    size_of,
)

SEARCH_SECONDS = 0.5
REPEATS = 5
# These words are common in the generated text, so all but the last match nearly every session.
QUERIES = ("retry", "retry timeout handler", '"git status"', "src/module_12.py")


def times(*costs: Cost) -> str:
    seconds = sum(cost.seconds for cost in costs)
    return f"{seconds:.2f} s ({sum(cost.cpu_seconds for cost in costs):.2f} s of CPU)"


def index_and_search(home: Path, sessions: int, calls: int, export: Cost) -> Iterator[Row]:
    """`home` has been exported, at the cost of `export`, and not indexed."""
    history_bytes = size_of(home) - size_of(home / ".local")
    index = agentlogd(home, "index", "--json", watch_memory=True)
    facts = json.loads(index.stdout)
    yield Row(
        f"First index of {sessions:,} sessions",
        f"{times(index)}, {index.peak_bytes / MB:.0f} MB resident",
        f"their export: {times(export)}",
        "every session and call",
        (facts["sessions"], facts["calls"]) == (sessions, calls),
    )
    yield Row(
        "Size of the index",
        f"{facts['bytes'] / MB:,.0f} MB, {facts['bytes'] / history_bytes:.0%}",
        f"the history: {history_bytes / MB:,.0f} MB",
        "smaller",
        facts["bytes"] < history_bytes,
    )
    start_up = fastest(agentlogd(home, "--version") for _ in range(REPEATS))
    for query in QUERIES:
        words = ("search", query, "--no-sync", "--json")
        search = fastest(agentlogd(home, *words) for _ in range(REPEATS))
        yield Row(
            f"`search {query} --no-sync`",
            times(search),
            f"`--version`: {times(start_up)}",
            f"under {SEARCH_SECONDS} s",
            search.seconds < SEARCH_SECONDS and bool(json.loads(search.stdout)),
        )
