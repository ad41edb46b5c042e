"""Shipping from one host, and asking a fleet of a thousand."""

import json
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from benchmarks.daemon import LiveSession, running_daemon
from benchmarks.harness import MB, Cost, Row, agentlogd, scratch_home
from benchmarks.history import make_history
from tests.fleet import servers

HOSTS = 1000
DAYS = 30
IN_ONE_MONTH = datetime(2026, 3, 1, tzinfo=UTC)
# A slower case: the rows of two months are in two parts of equal size.
IN_TWO_MONTHS = datetime(2026, 3, 17, tzinfo=UTC)
BLOCK_ROWS = 1_000_000
REPEATS = 7
QUESTIONS = (
    "usage --fleet",
    "usage --fleet --by label:team",
    "usage --fleet --by user --since 7d",
    "usage --fleet --by session -n 25",
    "calls --fleet -n 25",
    "calls --fleet --failed --host host-7 -n 25",
    "calls --fleet --by tool",
    "calls --fleet --by error --since 7d",
    "fleet hosts",
)
# Sixty calls make a session, and sessions are spread evenly over the hosts and the days.
OF_SESSION = {
    "key": "reinterpretAsUUID(sipHash128(number))",
    # As a host packs it: an outcome, one of three readers, and the second of sending.
    "version": "bitShiftLeft(toUInt64(130 + session % 3), 54) + toUInt32(moment) % 1073741824",
    "provider": "['claude', 'codex', 'gemini'][session % 3 + 1]",
    "host": f"concat('host-', toString(session % {HOSTS}))",
    "user": f"concat('user-', toString(session % {HOSTS}))",
    "session_id": "toString(reinterpretAsUUID(sipHash128(session, 1)))",
    "project": "concat('repo-', toString(session % 300))",
    "repo": "concat('repo-', toString(session % 300))",
    "label_names": "['team']",
    "label_values": "[concat('team-', toString(session % 40))]",
}
OF_CALL = OF_SESSION | {
    "ts": "moment",
    "ended_at": "addMilliseconds(moment, dice % 9000)",
    "duration_ms": "dice % 9000",
    "tool": "['Bash', 'Bash', 'Read', 'Read', 'Edit', 'Grep', 'Write'][dice % 7 + 1]",
    "tool_call_id": "concat('call_', substring(hex(sipHash128(number, 2)), 1, 24))",
    "tool_status": "if(dice % 11 = 0, 'error', 'success')",
    "lines_added": "if(dice % 7 IN (4, 6), dice % 61, NULL)",
    "lines_removed": "if(dice % 7 = 4, dice % 23, NULL)",
    "cause": "if(dice % 11 = 0, concat('exit code ', toString(dice % 5 + 1)), '')",
}
OF_USAGE = OF_SESSION | {
    "last_at": "moment",
    "part.id": "[lower(hex(sipHash128(number, 3)))]",
    "part.ts": "[moment]",
    "part.model": "[concat('model-', toString(session % 8))]",
    "part.tier": "['']",
    **{f"part.{kind}": "[dice % 3000]" for kind in ("input", "cache_write", "output", "reasoning")},
    "part.cache_read": "[dice % 90000]",
    "part.cache_write_1h": "[0]",
    "part.reported_cost_usd": "[NULL]",
    "part.cost_usd": "[dice % 90000 / 1e6]",
}


def configure(home: Path, kind: str, url: str, detail: str = "metadata") -> None:
    (file := home / ".config/agentlogd/config.toml").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"ship.away = {{kind = '{kind}', url = '{url}', detail = '{detail}'}}")


@contextmanager
def home_with_engine() -> Iterator[tuple[Path, servers.Program]]:
    with scratch_home() as home, scratch_home() as folder, servers.engine(folder) as engine:
        configure(home, "clickhouse", engine.url)
        agentlogd(home, "fleet", "init")
        yield home, engine


def one_host(sessions: int, samples: int) -> Iterator[Row]:
    with home_with_engine() as (home, engine):
        yield _latency(home, engine, samples)
        make_history(home, sessions, ["codex", "claude", "gemini"])
        agentlogd(home, "--once")
        for kind, detail in (
            ("clickhouse", "metadata"),
            ("clickhouse", "full"),
            ("otlp", "metadata"),
        ):
            with servers.Relay(engine if kind == "clickhouse" else None) as relay:
                configure(home, kind, relay.url, detail)
                yield _throughput(home, relay, f"{kind}, {detail}")


def _throughput(home: Path, relay: servers.Relay, what: str) -> Row:
    # As after a month offline: nothing is known yet of the log's sessions either.
    (home / ".local/share/agentlogd/logs/.agentlogd-kept/ship/facts.db").unlink(missing_ok=True)
    cost = agentlogd(home, "ship", "--no-sync", "--json", watch_memory=True)
    sent = json.loads(cost.stdout)["destinations"]["away"]
    records = sent["calls"] + sent["usage_rows"]
    wire = sum(int(request.headers["Content-Length"]) for request in relay.requests)
    return Row(
        f"`ship` of {records:,} records ({what})",
        f"{records / cost.seconds:,.0f} a second, or {records / cost.cpu_seconds:,.0f} for each of"
        f" CPU; {cost.peak_bytes / MB:.0f} MB",
        f"{wire / records:.0f} bytes a record on the wire",
        "20,000; 150 MB",
        records / cost.seconds >= 20_000 and cost.peak_bytes < 150 * MB,
    )


def _latency(home: Path, engine: servers.Program, samples: int) -> Row:
    session, waits = LiveSession(home), []
    with running_daemon(home):
        for number in range(1, samples + 1):
            time.sleep(random.random() * 2)  # Just after a run is the worst time.
            logged_after, started = session.seconds_until_logged(), time.perf_counter()
            while len(engine.sql("SELECT id FROM agentlogd.calls")) < number:
                if time.perf_counter() - started > 600:
                    raise SystemExit("an appended call never reached ClickHouse")
                time.sleep(0.1)
            waits.append(logged_after + time.perf_counter() - started)
    return Row(
        f"From an agent's write to ClickHouse, {samples} calls",
        f"{max(waits):.1f} s at most",
        f"the median: {statistics.median(waits):.1f} s",
        "10 s",
        max(waits) < 10,
    )


def whole_fleet(calls: int, first: datetime) -> Iterator[Row]:
    """The calls are those of 30 days from `first`."""
    last_week = f"--since {first + timedelta(DAYS - 7):%Y-%m-%d}"
    questions = {each: each.replace("--since 7d", last_week).split() for each in QUESTIONS}
    with home_with_engine() as (home, engine):
        _restart(engine, "nice")
        load(engine, calls, first)
        _restart(engine)
        unmerged = {each: agentlogd(home, *questions[each], "--json") for each in questions}
        let_hours_pass(engine, calls, first)
        yield from ask(home, engine, questions, unmerged, f"{calls:,} calls from {first:%B %-d}")


def ask(
    home: Path,
    engine: servers.Program,
    questions: dict[str, list[str]],
    unmerged: dict[str, Cost],
    what: str,
) -> Iterator[Row]:
    """In rounds, so that a slow moment of the machine does not take all of one question's runs."""
    process = psutil.Process(engine.process.pid)
    seconds, cpu_seconds = defaultdict(list), defaultdict(list)
    for question in [*questions] * REPEATS:
        cpu_before = sum(process.cpu_times()[:2])
        seconds[question].append(agentlogd(home, *questions[question], "--json").seconds)
        cpu_seconds[question].append(sum(process.cpu_times()[:2]) - cpu_before)
    stored = {
        row["table"]: row
        for row in engine.sql(
            "SELECT table, count() AS parts, sum(bytes_on_disk) / sum(rows) AS size"
            " FROM system.parts WHERE active AND database = 'agentlogd' GROUP BY table"
        )
    }
    for question, (command, *_) in questions.items():
        table = stored["hosts_v1" if command == "fleet" else f"{command}_v1"]
        median = statistics.median(seconds[question])
        yield Row(
            f"`{question}`, {HOSTS:,} hosts, {what}",
            f"{median:.2f} s, and {max(seconds[question]):.2f} s at most;"
            f" {statistics.median(cpu_seconds[question]):.2f} s of the engine's CPU;"
            f" {table['parts']} parts; {table['size']:.0f} bytes a row on disk",
            f"straight after the load: {unmerged[question].seconds:.2f} s",
            "2 s",
            median < 2,
        )


def _restart(engine: servers.Program, *prefix: str) -> None:
    engine.kill()
    engine.start(*prefix)
    engine.wait_until_up()


def load(engine: servers.Program, calls: int, first: datetime) -> None:
    for table, rows in _rows_by_table(calls).items():
        for start in range(0, rows, BLOCK_ROWS):
            _insert(engine, table, range(start, min(start + BLOCK_ROWS, rows)), calls, first)
    engine.sql(
        "INSERT INTO agentlogd.hosts_v1 (host, user, updated_at, expected, longest_silence_seconds)"
        f" SELECT concat('host-', toString(number)), 'user', now(), 1, 86400 FROM numbers({HOSTS})"
    )
    _wait_for_merges(engine)


def let_hours_pass(engine: servers.Program, calls: int, first: datetime) -> None:
    """Merge as the tables do each hour, and leave the last seven hours unmerged, as a repeat."""
    for table, rows in _rows_by_table(calls).items():
        engine.sql(f"OPTIMIZE TABLE agentlogd.{table} FINAL")
        for share in (100, 1000, 10_000):
            _insert(engine, table, range(rows - rows // share, rows), calls, first)
    _wait_for_merges(engine)


def _rows_by_table(calls: int) -> dict[str, int]:
    return {"calls_v1": calls, "usage_v1": calls // 2}


def _insert(
    engine: servers.Program, table: str, numbers: range, calls: int, first: datetime
) -> None:
    columns, rows = OF_CALL if table == "calls_v1" else OF_USAGE, _rows_by_table(calls)[table]
    moment = f"{first.timestamp()} + number * {DAYS * 86_400 / rows}"
    engine.sql(
        f"INSERT INTO agentlogd.{table} (`{'`, `'.join(columns)}`)"
        f" WITH intDiv(number, {60 * rows // calls}) AS session, intHash32(number) AS dice,"
        f" toDateTime64({moment}, 3, 'UTC') AS moment"
        f" SELECT {', '.join(columns.values())} FROM numbers({numbers.start}, {len(numbers)})"
    )


def _wait_for_merges(engine: servers.Program) -> None:
    while engine.sql("SELECT table FROM system.merges"):
        time.sleep(1)
