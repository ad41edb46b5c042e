"""Print the table of docs/reference/performance.md. Exits 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain

from benchmarks import agentsview, archive, audit, daemon, export, fleet, questions, search, web
from benchmarks.harness import Row, print_table, scratch_home
from benchmarks.history import make_history
from benchmarks.history.sessions import DAYS


def scaled(size: int) -> int:
    return max(round(size * arguments.scale), 4)


def many_sessions() -> Iterator[Row]:
    """The history ends today, since most pages show the last weeks."""
    sessions = scaled(15_000)
    with scratch_home() as home:
        calls = make_history(home, sessions, first_day=datetime.now(UTC) - timedelta(days=DAYS))
        first = export.first_export(home, calls)
        yield from export.nothing_new(home, sessions)
        yield from search.index_and_search(home, sessions, sum(calls.values()), first)
        yield from questions.questions(home)
        yield from web.pages(home, sessions)
        yield from daemon.idle(home, sessions, scaled(300))
        yield from daemon.responsiveness(home, scaled(100))


GROUPS: dict[str, Callable[[], Iterable[Row]]] = {
    "first": lambda: export.first_exports(scaled(2000)),
    "answers": lambda: export.first_answers(scaled(2000)),
    "sweep": lambda: daemon.first_sweep(scaled(15_000)),
    "huge": lambda: chain(
        export.huge_rollout(scaled(2_000_000_000)), export.huge_database(scaled(1_000_000))
    ),
    "opencode": lambda: export.huge_opencode_database(scaled(1_000_000)),
    "many": many_sessions,
    "long": lambda: web.long_session(scaled(20_000)),
    "audit": lambda: audit.measure_audit(scaled(1_000_000)),
    "archive": lambda: chain(
        archive.many_sessions(scaled(15_000)), archive.one_more_call(scaled(20_000))
    ),
    "week": lambda: archive.hourly_syncs(scaled(7 * 24)),
    "ccusage": lambda: questions.beside_ccusage(scaled(2000)),
    "ship": lambda: fleet.one_host(scaled(2000), scaled(20)),
    "fleet": lambda: fleet.whole_fleet(scaled(20_000_000), fleet.IN_ONE_MONTH),
    "months": lambda: fleet.whole_fleet(scaled(20_000_000), fleet.IN_TWO_MONTHS),
    "agentsview": lambda: agentsview.comparison(scaled(2000)),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
parser.add_argument("--scale", type=float, default=1, help="0.1 runs a tenth of every size")
arguments = parser.parse_args()
sys.exit(not print_table(row for name in arguments.only for row in GROUPS[name]()))
