"""`sessions.db`, and the index that mirrors it."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from agentlogd.core.units import format_count
from agentlogd.doctor.findings import Area, Fix, StoreReport, backup_command, some
from agentlogd.doctor.logs import JsonObject, breakdown, parse_object, read_text
from agentlogd.doctor.processes import lock_holders
from agentlogd.doctor.stores.gormes.homes import INDEX, Home
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.gormes import METADATA_BUCKET, SESSIONS
from agentlogd_exporters.gormes.bolt import read_buckets
from agentlogd_exporters.values import text

CHATS_BUCKET = "sessions_v1"
MIRRORED_KEYS = ("source", "parent_session_id")
# The owner looks every 30 s, and needs a moment to write.
INDEX_LAG_SECONDS = 35
TERMINAL_SOURCE = "tui"

BOLT_META_DAMAGED = Area.DATA.error(
    "bolt_meta_damaged",
    "one of the two meta pages is damaged, so the last change may be lost",
    Fix.APPROVAL,
    "Back it up now, and check the disk. Gormes's next write replaces that page.",
)
BAD_METADATA = Area.DATA.warning(
    "bad_metadata",
    "session records are not JSON objects",
    Fix.APPROVAL,
    "Keep a copy. With Gormes stopped, restore the database from a backup.",
)
LINEAGE_ORPHAN = Area.QUALITY.warning(
    "lineage_orphan",
    "sessions descend from one that has no record",
    Fix.CODE,
    "They still work, without their earlier history. Report how the parent was lost.",
)
LINEAGE_LOOP = Area.QUALITY.warning(
    "lineage_loop",
    "the ancestry of sessions runs in a circle",
    Fix.CODE,
    "Start a new session in those chats, and report the fault to Gormes.",
)
SOURCE_MISMATCH = Area.QUALITY.warning(
    "source_mismatch",
    "sessions are on record for another platform than their chat's",
    Fix.CODE,
    "Check that those chats get the right history; if not, start a new session in them.",
)
TITLES_MISSING = Area.QUALITY.info("titles_missing", "sessions have no title")
_REWRITE_INDEX = "Gormes rewrites the index while it runs. If not, restart it after this plan."
INDEX_STALE = Area.QUALITY.warning(
    "index_stale", "chats differ between the index and the database", Fix.DATA, _REWRITE_INDEX
)
INDEX_LINEAGE_STALE = Area.QUALITY.warning(
    "index_lineage_stale",
    "the index lacks sessions, or gives them another source or parent than the database",
    Fix.DATA,
    _REWRITE_INDEX,
)
INDEX_MISSING = Area.QUALITY.info("index_missing", "there are sessions, but no index of them")


@dataclass
class SessionMap:
    """As the database or the index has them."""

    chats: dict[str, str] = field(default_factory=dict)  # Chat key to its current session.
    metadata: dict[str, JsonObject] = field(default_factory=dict)


def check_sessions(report: StoreReport, home: Home) -> None:
    report.summary["sessions"] = f"no {SESSIONS}"
    sessions = _check_database(report, home.path / SESSIONS)
    mirrored = home.databases / SESSIONS
    if home.databases != home.path:  # That profile's own audit reports on the database.
        report.summary["sessions"] += "; now kept in the main profile"
        sessions = _check_database(StoreReport(report.store, home.databases), mirrored)
    index = home.path / INDEX
    if os.path.lexists(index):
        with report.checking(index, "index against the database"):
            _check_index(report, index, mirrored, sessions)
    elif sessions and sessions.chats and not home.shares_databases_with:
        report.flag(INDEX_MISSING, index)


def _check_database(report: StoreReport, path: Path) -> SessionMap | None:
    if not os.path.lexists(path):
        return None
    report.summary["sessions"] = "unreadable"
    with report.checking(path, "sessions.db as bbolt; lineage, titles and sources"):
        snapshot = read_buckets(path, (CHATS_BUCKET, METADATA_BUCKET))
        chats, stored = snapshot.buckets[CHATS_BUCKET], snapshot.buckets[METADATA_BUCKET]
        records = {_decode(key): parse_object(value) for key, value in stored.items()}
        sessions = SessionMap(
            {_decode(key): _decode(value) for key, value in chats.items()},
            {session: record or {} for session, record in records.items()},
        )
        backup = [backup_command(path)]
        report.flag(BOLT_META_DAMAGED, path, snapshot.has_damaged_meta, commands=backup)
        report.flag(BAD_METADATA, path, [*records.values()].count(None), commands=backup)
        _check_lineage_and_titles(report, path, sessions)
        return sessions
    return None


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")


def _check_lineage_and_titles(report: StoreReport, path: Path, sessions: SessionMap) -> None:
    chats, metadata = sessions.chats, sessions.metadata
    statuses = _lineage(metadata)
    for status, rule in (("orphan", LINEAGE_ORPHAN), ("loop", LINEAGE_LOOP)):
        affected = [session for session in metadata if statuses[session] == status]
        report.flag(rule, path, len(affected), some(affected))
    misplaced = _on_other_platforms(sessions)
    report.flag(SOURCE_MISMATCH, path, len(misplaced), some(misplaced))
    untitled = [session for session, record in metadata.items() if not text(record.get("title"))]
    if len(untitled) < len(metadata):  # Early revisions know no titles.
        report.flag(TITLES_MISSING, path, len(untitled), some(untitled))
    total = len({*chats.values(), *metadata})
    report.counts[str(path)] = {
        "chat_keys": len(chats),
        "metadata_records": len(metadata),
        "sessions": total,
        "untitled": len(untitled),
    }
    report.summary["sessions"] = (
        f"{format_count(total, 'session')} in {format_count(len(chats), 'chat')}; "
        f"{len(metadata):,} with metadata, {len(metadata) - len(untitled):,} with a title"
    )


def _lineage(metadata: dict[str, JsonObject]) -> dict[str, str]:
    """`ok`, `orphan` or `loop` for each session. Each is walked through once."""
    statuses: dict[str, str] = {}
    for start in metadata:
        trail: set[str] = set()
        session: str | None = start
        while session in metadata and session not in statuses and session not in trail:
            trail.add(session)
            session = text(metadata[session].get("parent_session_id"))
        ending = "loop" if session in trail else "orphan"
        statuses |= dict.fromkeys(trail, statuses.get(session, ending) if session else "ok")
    return statuses


def _on_other_platforms(sessions: SessionMap) -> list[str]:
    """Sessions that no chat of their own source has. The terminal may resume any session."""
    platforms: dict[str, set[str]] = {}
    for chat, session in sessions.chats.items():
        platforms.setdefault(session, set()).add(chat.partition(":")[0])
    return [
        session
        for session, found in platforms.items()
        if (source := text(sessions.metadata.get(session, {}).get("source")))
        and source not in found
        and found != {TERMINAL_SOURCE}
    ]


def _check_index(
    report: StoreReport, path: Path, database: Path, sessions: SessionMap | None
) -> None:
    index = _parse_index(read_text(path))
    report.counts[str(path)] = {
        "chat_keys": len(index.chats),
        "lineage_entries": len(index.metadata),
    }
    if sessions is None:
        return
    differences = Counter(
        "missing" if chat not in index.chats else "different" if chat in sessions.chats else "extra"
        for chat in sessions.chats.keys() | index.chats.keys()
        if sessions.chats.get(chat) != index.chats.get(chat)
    )
    outdated = [
        session
        for session, record in sessions.metadata.items()
        if index.metadata and record and not _mirrors(index.metadata.get(session), record)
    ]
    if not (differences or outdated):
        report.summary["sessions"] += "; index in step"
    elif time.time() - database.stat().st_mtime < INDEX_LAG_SECONDS and lock_holders(
        database, "FLOCK"
    ):
        report.summary["sessions"] += "; index catching up"
    else:
        report.summary["sessions"] += "; index stale"
        report.flag(INDEX_STALE, path, differences.total(), breakdown(differences))
        report.flag(INDEX_LINEAGE_STALE, path, len(outdated), some(outdated))


def _mirrors(entry: JsonObject | None, record: JsonObject) -> bool:
    return entry is not None and all(
        text(entry.get(key)) == text(record.get(key)) for key in MIRRORED_KEYS
    )


def _parse_index(content: str) -> SessionMap:
    """It only looks like YAML: nothing is quoted, and keys contain colons."""
    index = SessionMap()
    section, sections = "", set()
    entry: JsonObject = {}
    for line in map(str.rstrip, content.split("\n")):
        if not line or line.startswith("#"):
            continue
        if not line.startswith(" "):
            sections.add(section := line.partition(":")[0])
        elif section == "sessions":
            chat, _, session = f"{line} ".lstrip().rpartition(": ")
            index.chats[chat] = session.strip()
        elif section == "lineage" and not line.startswith("    "):
            entry = index.metadata[line.strip().removesuffix(":")] = {}
        elif section == "lineage":
            key, _, value = line.strip().partition(": ")
            entry[key] = value
    if "sessions" not in sections:
        raise UnreadableError("it has no sessions section")
    return index
