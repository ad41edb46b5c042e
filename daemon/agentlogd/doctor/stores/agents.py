"""What every agent is checked for: loose modes, sessions that it will soon delete, databases."""

import os
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from sqlite3 import Connection

from agentlogd.archive import is_archived
from agentlogd.core.config import DAY
from agentlogd.core.paths import matching
from agentlogd.core.units import format_count, format_duration, format_size
from agentlogd.doctor.databases import check_wal_size, query, require_integrity
from agentlogd.doctor.findings import UNREADABLE, Area, Fix, StoreReport, shell, some
from agentlogd.doctor.permissions import check_modes
from agentlogd.doctor.processes import check_for_stuck_writer
from agentlogd.doctor.scope import Scope, existing
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Agent, DatabaseHealth, Request, UnreadableError
from agentlogd_exporters.discovery import Source, discover
from agentlogd_exporters.events import Kind, SessionFacts

NOTICE = timedelta(days=7)
MAX_UNREADABLE = 10
OPENING_BYTES = 256 << 10
QUIET_SECONDS = DAY

EXPIRING_UNARCHIVED = Area.DATA.warning(
    "expiring_unarchived",
    "the agent will soon delete sessions that are not in the archive",
    Fix.DATA,
    "Sync the archive, or let the agent keep its sessions longer.",
)
EXPIRING = Area.DATA.info(
    "expiring", "the agent will soon delete sessions, and no archive is set up"
)
DUPLICATE_MESSAGES = Area.QUALITY.warning(
    "duplicate_messages",
    "messages stand more than once in a session's live history",
    Fix.CODE,
    "The model is sent each copy. Upgrade the agent, and go on in a new session.",
)
# Neither is a fault: a one-shot query records no end, and cloning a profile is a feature.
SESSIONS_NEVER_ENDED = Area.QUALITY.info(
    "sessions_never_ended", "sessions have been quiet for a day with no end on record"
)
SESSIONS_CLONED = Area.QUALITY.info("sessions_cloned", "sessions are in another profile too")


def check_store(provider: str, scope: Scope) -> Iterator[StoreReport]:
    agent = load_agent(provider)
    for root in _find_roots(agent, scope):
        found = StoreReport(provider, root)
        _check_root(found, agent, scope)
        yield found


def _find_roots(agent: Agent, scope: Scope) -> list[Path]:
    """A PATH can be a root or hold one. A project's folder of that name has only settings."""
    if not scope.config.provider(agent.name).enabled:
        return []
    inside = (path / name for path in scope.paths for name in agent.default_roots)
    named = (path for path in scope.paths if any(map(path.match, agent.default_roots)))
    given = [root for root in (*inside, *named) if discover(agent.layout, str(root)).sources]
    return [*filter(os.path.isdir, existing([*scope.config.roots(agent), *given]))]


def _check_root(report: StoreReport, agent: Agent, scope: Scope) -> None:
    listing = discover(agent.layout, str(report.home))
    root, sources = report.home, listing.sources
    healths = _check_databases(report, agent, sources)
    size = sum(source.size for source in sources)
    report.counts[str(root)] = {"files": len(sources), "bytes": size}
    report.summary["files"] = f"{format_count(len(sources), 'file')}, {format_size(size)}"
    for path, reason in sorted(listing.unreadable.items())[:MAX_UNREADABLE]:
        report.flag(UNREADABLE, Path(path), detail=reason)

    def ages(source: Source) -> list[float]:
        """Pruning takes sessions out of a database that is itself always new."""
        if healths is None:
            return [source.modified_at]
        return healths[source.path].prunable if source.path in healths else []

    with report.checking(root, "retention against the archive"):
        if (retention := agent.retention(root)) is not None:
            report.summary["files"] += f"; kept for {format_duration(retention.total_seconds())}"
            # With a short retention, a week's notice would take in what a sync is about to save.
            limit = time.time() - (retention - min(NOTICE, retention / 2)).total_seconds()
            due = {source: sum(age < limit for age in ages(source)) for source in sources}
            _check_retention(report, agent, due, scope)
    transcripts = {root: (Path(source.path) for source in sources)}
    check_modes(report, matching(root, *agent.credentials), collections=transcripts)


def _check_databases(
    report: StoreReport, agent: Agent, sources: list[Source]
) -> dict[str, DatabaseHealth] | None:
    """The health of each by its path, or None if the agent's reader cannot tell."""
    if not (read_health := agent.database_health):
        return None

    def read(connection: Connection) -> DatabaseHealth:
        require_integrity(connection)
        return read_health(connection)

    healths: dict[str, DatabaseHealth] = {}
    seen: set[str] = set()
    for source in agent.order([source for source in sources if source.is_database]):
        path = Path(source.path)
        with report.checking(path, "integrity, WAL size, unended sessions, duplicated history"):
            health = healths[source.path] = query(path, read)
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
    return healths


def _flag_findings(report: StoreReport, path: Path, health: DatabaseHealth) -> None:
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


def _check_retention(
    report: StoreReport, agent: Agent, due: dict[Source, int], scope: Scope
) -> None:
    config = scope.config
    if not (config.archive.remote and report.home in config.roots(agent)):
        report.flag(EXPIRING, report.home, sum(due.values()))
        return
    privacy = load_privacy(config)
    count = sum(
        sessions
        for source, sessions in due.items()
        if sessions
        and not is_archived(config, agent.name, source)
        and not _is_kept_out(agent, source, privacy)
    )
    sync = shell(*scope.program, "archive", "sync")
    report.flag(EXPIRING_UNARCHIVED, report.home, count, commands=[sync])


def _is_kept_out(agent: Agent, source: Source, privacy: Privacy) -> bool:
    """Whether the user has excluded or forgotten it, so that no sync would ever take it."""
    request = Request(Kind.SESSIONS, OPENING_BYTES, tuple(privacy.excluded_folders))
    try:
        events = agent.read(source, b"", request).events
    except (OSError, UnreadableError):
        return False
    origins = [event.origin for event in events if isinstance(event, SessionFacts)]
    return bool(origins) and privacy.excludes(origins[-1])
