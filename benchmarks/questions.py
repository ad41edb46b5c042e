"""The questions about costs and calls, and `usage` beside ccusage, which reads the same files."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, agentlogd, fastest, measure, middle, scratch_home
from benchmarks.history import DEFAULT_PROJECT, make_history
from benchmarks.search import REPEATS, times

ANSWER_SECONDS = 0.5
# An age in hours cuts through the sums, so that part of the answer is made record by record.
QUESTIONS = (
    "usage",
    "usage --by model --since 5767h",
    "usage --by session -n 25",
    "sessions -n 25",
    "calls -n 25",
    "calls --failed -n 25",
    f"calls --file {DEFAULT_PROJECT}/src/module_12.py --by session -n 25",
    "calls --failed --by command -n 25",
    "calls --by error -n 25",
    "calls --by file -n 25",
    "calls --by tool --since 5767h",
    "report --since 7d",
)
# As a user asks them: all but `now` first look for what is new.
WHOLE_QUESTIONS = ("usage", "calls -n 25", "now", QUESTIONS[-1], "sessions -n 25", "search error")


def questions(home: Path) -> Iterator[Row]:
    """`home` has been indexed."""
    start_up = fastest(agentlogd(home, "--version") for _ in range(REPEATS))
    for question in WHOLE_QUESTIONS:
        answer = fastest(agentlogd(home, *question.split()) for _ in range(REPEATS))
        yield Row(
            f"`{question}`, with nothing new",
            times(answer),
            f"`--version`: {times(start_up)}",
            f"under {ANSWER_SECONDS} s",
            answer.seconds < ANSWER_SECONDS,
        )
    for question in QUESTIONS:
        # With no answer, a command prints nothing on stdout.
        answer = fastest(agentlogd(home, *question.split(), "--no-sync") for _ in range(REPEATS))
        yield Row(
            f"`{question} --no-sync`",
            times(answer),
            f"`--version`: {times(start_up)}",
            f"under {ANSWER_SECONDS} s",
            answer.seconds < ANSWER_SECONDS and bool(answer.stdout),
        )


def beside_ccusage(sessions: int) -> Iterator[Row]:
    work, target = f"`usage`, {sessions:,} Claude Code sessions", "half the time; cost within 1%"
    if not (program := shutil.which("ccusage")):
        yield Row(work, "not run", "ccusage is not on PATH", target, False)
        return
    with scratch_home() as home:
        make_history(home, sessions, ["claude"])
        first = agentlogd(home, "usage", "--json")
        ours = middle(agentlogd(home, "usage", "--json") for _ in range(REPEATS))
        words = (program, "daily", "--offline", "--json")
        theirs = middle(measure(words, home) for _ in range(REPEATS))
    our_cost = json.loads(ours.stdout)["totals"]["cost_usd"]
    their_cost = json.loads(theirs.stdout)["totals"]["totalCost"]
    yield Row(
        work,
        f"{times(ours)}, ${our_cost:,.2f}; the first run: {first.seconds:.1f} s",
        f"`ccusage daily --offline`: {times(theirs)}, ${their_cost:,.2f}",
        target,
        2 * ours.seconds <= theirs.seconds and abs(our_cost - their_cost) <= their_cost / 100,
    )
