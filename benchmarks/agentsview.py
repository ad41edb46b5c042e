"""agentlogd beside agentsview, which also builds a text index of the same files."""

import shutil
from collections.abc import Iterator

from benchmarks.harness import MB, Row, agentlogd, measure, scratch_home, size_of
from benchmarks.history import make_history

QUIET = {
    "AGENTSVIEW_TELEMETRY_ENABLED": "0",
    "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
    "AGENTSVIEW_NO_DAEMON": "1",
}


def comparison(sessions: int) -> Iterator[Row]:
    work = f"`--once` and `index`, {sessions:,} Codex and Gemini sessions"
    if not (program := shutil.which("agentsview")):
        yield Row(work, "not run", "agentsview is not on PATH", "3 times as fast", False)
        return
    with scratch_home() as home:
        make_history(home, sessions, ["codex", "gemini"])
        ours = agentlogd(home, "--once").seconds + agentlogd(home, "index").seconds
        theirs = measure([program, "sync"], home, variables=QUIET).seconds
        our_size, their_size = size_of(home / ".local"), size_of(home / ".agentsview")
    yield Row(
        work,
        f"{ours:.1f} s, {theirs / ours:.1f} times as fast; {our_size / MB:,.0f} MB stored",
        f"`agentsview sync`: {theirs:.1f} s; {their_size / MB:,.0f} MB stored",
        "3 times as fast",
        theirs >= 3 * ours,
    )
