"""The pages of `agentlogd ui`, asked of the real process."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, agentlogd, environment, scratch_home
from benchmarks.history import make_history
from tests.web.serving import Server, chromium, serving

PAGE_SECONDS = 0.3
LONG_SESSION_SECONDS = 1.0
REPEATS = 5
PATHS = (
    *("/", "/sessions", "/sessions?q=retry+timeout", "/failures", "/files", "/tools", "/calls"),
    *("/cost", "/pulse"),
)
OF_ALL_TIME = ("/failures", "/tools", "/calls", "/cost")


def serving_time(server: Server, path: str) -> float:
    started = time.perf_counter()
    if (status := server.get(path).status) != 200:
        raise SystemExit(f"{path} was answered with {status}")
    return time.perf_counter() - started


def pages(home: Path, sessions: int) -> Iterator[Row]:
    """`home` has been indexed."""
    (last,) = json.loads(agentlogd(home, "sessions", "-n", 1, "--json").stdout)
    own = f"/sessions/{last['provider']}/{last['session_id']}"
    with serving(environment(home)) as server:
        server.wait_for_import()
        for path in (*PATHS, own, *(f"{path}?since=all" for path in OF_ALL_TIME)):
            first, *later = (serving_time(server, path) for _ in range(1 + REPEATS))
            name = "/sessions/AGENT/ID" if path == own else path
            yield Row(
                f"`ui`: `{name}`, {sessions:,} sessions",
                f"{median(later) * 1000:.0f} ms",
                f"the first time: {first * 1000:.0f} ms",
                f"under {PAGE_SECONDS * 1000:.0f} ms",
                median(later) < PAGE_SECONDS,
            )


def long_session(calls: int) -> Iterator[Row]:
    with scratch_home() as home:
        make_history(home, 1, ["claude"], calls)
        (session,) = json.loads(agentlogd(home, "sessions", "--json").stdout)
        path = f"/sessions/claude/{session['session_id']}?step={calls}"
        with serving(environment(home)) as server, chromium() as browser:
            server.wait_for_import()
            page, opened = browser.new_page(), []
            page.goto(server.printed)
            for _ in range(REPEATS):
                started = time.perf_counter()
                page.goto(server.address + path)
                opened.append(time.perf_counter() - started)
            served = median(serving_time(server, path) for _ in range(REPEATS))
            yield Row(
                f"`ui`: a session of {calls:,} calls, opened at its middle in Chromium",
                f"{median(opened):.2f} s",
                f"served in {served:.2f} s",
                f"under {LONG_SESSION_SECONDS:.0f} s",
                median(opened) < LONG_SESSION_SECONDS and bool(page.locator(".focus").count()),
            )
