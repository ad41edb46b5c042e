"""The index beside the history, a search on it, and optionally agentsview on the same home.

python -m benchmarks.search [--sessions 15000] [--agentsview PROGRAM]
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    MB,
    Cost,
    Row,
    agentlogd,
    fastest,
    measure,
    print_table,
    scratch_home,
    size_of,
)
from benchmarks.history import make_history

SEARCH_SECONDS = 0.5
SPEEDUP = 3
REPEATS = 5
# The generated text has few different words, so all but the last match nearly every session.
QUERIES = ("retry", "retry timeout handler", '"git status"', "src/module_12.py")
AGENTSVIEW_VARIABLES = {
    "AGENTSVIEW_TELEMETRY_ENABLED": "0",
    "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
    "AGENTSVIEW_NO_DAEMON": "1",
}


def times(*costs: Cost) -> str:
    seconds = sum(cost.seconds for cost in costs)
    return f"{seconds:.2f} s ({sum(cost.cpu_seconds for cost in costs):.2f} s of CPU)"


def rows(home: Path, sessions: int, agentsview: str | None) -> Iterator[Row]:
    calls = sum(make_history(home, sessions).values())
    history_bytes = size_of(home)
    export = agentlogd(home, "--once")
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
    if agentsview:
        theirs = measure([agentsview, "sync"], home, variables=AGENTSVIEW_VARIABLES)
        speedup = theirs.seconds / (export.seconds + index.seconds)
        yield Row(
            "`--once`, then `index`",
            f"{times(export, index)}, {speedup:.1f} times as fast",
            f"`agentsview sync`, which also scores sessions and scans for secrets: {times(theirs)}",
            f"{SPEEDUP} times as fast",
            speedup >= SPEEDUP,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the index and a search.")
    parser.add_argument("--sessions", type=int, default=15_000)
    parser.add_argument("--agentsview", metavar="PROGRAM", help="also time this agentsview")
    arguments = parser.parse_args()
    with scratch_home() as home:
        sys.exit(not print_table(rows(home, arguments.sessions, arguments.agentsview)))


if __name__ == "__main__":
    main()
