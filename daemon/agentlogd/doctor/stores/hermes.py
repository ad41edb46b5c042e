"""Hermes: what every agent is checked for, and the health of each profile's database."""

import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from agentlogd.core.config import DAY
from agentlogd.core.units import format_count
from agentlogd.doctor.databases import check_wal_size, query, require_integrity
from agentlogd.doctor.findings import Area, Fix, StoreReport, some
from agentlogd.doctor.processes import check_for_stuck_writer
from agentlogd.doctor.scope import Scope
from agentlogd.doctor.stores.agents import check_root, find_roots
from agentlogd_exporters.discovery import DATABASE_SUFFIX, Source, discover
from agentlogd_exporters.hermes import AGENT
from agentlogd_exporters.hermes.health import Health, read_health

QUIET_SECONDS = DAY

DUPLICATE_MESSAGES = Area.QUALITY.warning(
    "duplicate_messages",
    "messages stand more than once in a session's live history",
    Fix.CODE,
    "The model is sent each copy. Upgrade Hermes, and go on in a new session.",
)
# Neither is a fault: a one-shot query records no end, and cloning a profile is a feature.
SESSIONS_NEVER_ENDED = Area.QUALITY.info(
    "sessions_never_ended", "sessions have been quiet for a day with no end on record"
)
SESSIONS_CLONED = Area.QUALITY.info("sessions_cloned", "sessions are in another profile too")


def check_store(scope: Scope) -> Iterator[StoreReport]:
    for root in find_roots(AGENT, scope):
        yield _check_root(root, scope)


def _check_root(root: Path, scope: Scope) -> StoreReport:
    report = StoreReport(AGENT.name, root)
    listing = discover(AGENT.layout, str(root))
    healths: dict[str, Health] = {}
    seen: set[str] = set()
    for source in AGENT.order(listing.sources):
        if source.path.endswith(DATABASE_SUFFIX):
            path = Path(source.path)
            with report.checking(path, "integrity, WAL size, unended sessions, duplicated history"):
                health = healths[source.path] = query(path, _read)
                check_for_stuck_writer(report, path)
                _flag_findings(report, path, health)
                report.flag(SESSIONS_CLONED, path, len(seen & health.session_ids))
                seen |= health.session_ids
            check_wal_size(report, path)
    messages = format_count(sum(health.messages for health in healths.values()), "message")
    report.summary["sessions"] = (
        f"{format_count(len(seen), 'session')} and {messages} "
        f"in {format_count(len(healths), 'database')}"
    )

    def ages(source: Source) -> list[float]:
        """Pruning takes sessions out of a database that is itself always new."""
        return healths[source.path].prunable if source.path in healths else []

    check_root(report, AGENT, listing, scope, ages)
    return report


def _read(connection: sqlite3.Connection) -> Health:
    require_integrity(connection)
    return read_health(connection)


def _flag_findings(report: StoreReport, path: Path, health: Health) -> None:
    repeated = health.repeated_messages
    report.flag(DUPLICATE_MESSAGES, path, sum(repeated.values()), some(repeated))
    quiet = sum(last < time.time() - QUIET_SECONDS for last in health.unended)
    report.flag(SESSIONS_NEVER_ENDED, path, quiet)
    report.counts[str(path)] = {
        "sessions": len(health.session_ids),
        "unended_sessions": len(health.unended),
        "messages": health.messages,
        "compacted_messages": health.compacted_messages,
    }
