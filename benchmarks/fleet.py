"""Shipping from one host, and asking a fleet of a thousand."""

import json
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.daemon import LiveSession, running_daemon
from benchmarks.harness import MB, Row, agentlogd, middle, scratch_home
from benchmarks.history import make_history
from tests.fleet import servers

HOSTS = 1000
DAYS = 30
BLOCK_ROWS = 1_000_000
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
    "version": "1",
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


def whole_fleet(calls: int) -> Iterator[Row]:
    with home_with_engine() as (home, engine):
        _restart(engine, "nice")
        fill(engine, calls)
        _restart(engine)
        process = psutil.Process(engine.process.pid)
        stored = {
            row["table"]: row
            for row in engine.sql(
                "SELECT table, count() AS parts, sum(bytes_on_disk) / sum(rows) AS size"
                " FROM system.parts WHERE active AND database = 'agentlogd' GROUP BY table"
            )
        }
        for question in QUESTIONS:
            words = question.split()
            cpu_before = sum(process.cpu_times()[:2])
            seconds = middle(agentlogd(home, *words, "--json") for _ in range(3)).seconds
            table = stored["hosts_v1" if words[0] == "fleet" else f"{words[0]}_v1"]
            yield Row(
                f"`{question}`, {HOSTS:,} hosts, {calls:,} calls",
                f"{seconds:.2f} s; {(sum(process.cpu_times()[:2]) - cpu_before) / 3:.2f} s of the"
                " engine's CPU",
                f"{table['parts']} parts; {table['size']:.0f} bytes a row on disk",
                "2 s",
                seconds < 2,
            )


def _restart(engine: servers.Program, *prefix: str) -> None:
    engine.kill()
    engine.start(*prefix)
    engine.wait_until_up()


def fill(engine: servers.Program, calls: int) -> None:
    """With a usage record for every second call. One row in a hundred is sent twice."""
    for table, columns, rows in (("calls_v1", OF_CALL, calls), ("usage_v1", OF_USAGE, calls // 2)):
        blocks = [(start, min(BLOCK_ROWS, rows - start)) for start in range(0, rows, BLOCK_ROWS)]
        first = int(time.time()) - DAYS * 86_400
        for start, count in (*blocks, (rows - rows // 100, rows // 100)):
            engine.sql(
                f"INSERT INTO agentlogd.{table} (`{'`, `'.join(columns)}`)"
                f" WITH intDiv(number, {60 * rows // calls}) AS session, intHash32(number) AS dice,"
                f" toDateTime64({first} + number * {DAYS * 86_400 / rows}, 3, 'UTC') AS moment"
                f" SELECT {', '.join(columns.values())} FROM numbers({start}, {count})"
            )
    engine.sql(
        "INSERT INTO agentlogd.hosts_v1 (host, user, updated_at, expected, longest_silence_seconds)"
        f" SELECT concat('host-', toString(number)), 'user', now(), 1, 86400 FROM numbers({HOSTS})"
    )
    while engine.sql("SELECT table FROM system.merges"):
        time.sleep(1)
