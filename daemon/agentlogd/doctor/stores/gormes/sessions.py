"""`sessions.db`, and the index that mirrors it."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from agentlogd.core.units import format_count
from agentlogd.doctor.logs import Record, parse_object, read_text, tally
from agentlogd.doctor.model import Audit, backup_command, some
from agentlogd.doctor.processes import lock_holders
from agentlogd.doctor.stores.gormes import rules
from agentlogd.doctor.stores.gormes.bolt import read_buckets
from agentlogd.doctor.stores.gormes.homes import INDEX, SESSIONS, Home
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.values import text

CHATS_BUCKET, METADATA_BUCKET = "sessions_v1", "session_meta_v1"
MIRRORED_KEYS = ("source", "parent_session_id")
# The owner looks every 30 s, and needs a moment to write.
INDEX_LAG_SECONDS = 35
TERMINAL_SOURCE = "tui"


@dataclass
class Sessions:
    """As the database or the index has them."""

    chats: dict[str, str] = field(default_factory=dict)  # Chat key to its current session.
    metadata: dict[str, Record] = field(default_factory=dict)


def audit_sessions(audit: Audit, home: Home) -> None:
    audit.summary["sessions"] = f"no {SESSIONS}"
    sessions = _audit_database(audit, home.path / SESSIONS)
    mirrored = home.databases / SESSIONS
    if home.databases != home.path:  # That profile's own audit reports on the database.
        audit.summary["sessions"] += "; now kept in the main profile"
        sessions = _audit_database(Audit(audit.store, home.databases), mirrored)
    index = home.path / INDEX
    if os.path.lexists(index):
        with audit.checking(index, "index against the database"):
            _audit_index(audit, index, mirrored, sessions)
    elif sessions and sessions.chats and not home.shares_databases_with:
        audit.flag(rules.INDEX_MISSING, index)


def _audit_database(audit: Audit, path: Path) -> Sessions | None:
    if not os.path.lexists(path):
        return None
    audit.summary["sessions"] = "unreadable"
    with audit.checking(path, "sessions.db as bbolt; lineage, titles and sources"):
        snapshot = read_buckets(path, (CHATS_BUCKET, METADATA_BUCKET))
        chats, stored = snapshot.buckets[CHATS_BUCKET], snapshot.buckets[METADATA_BUCKET]
        records = {_decode(key): parse_object(value) for key, value in stored.items()}
        sessions = Sessions(
            {_decode(key): _decode(value) for key, value in chats.items()},
            {session: record or {} for session, record in records.items()},
        )
        backup = [backup_command(path)]
        audit.flag(rules.BOLT_META_DAMAGED, path, snapshot.has_damaged_meta, commands=backup)
        audit.flag(rules.BAD_METADATA, path, [*records.values()].count(None), commands=backup)
        _check_sessions(audit, path, sessions)
        return sessions
    return None


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")


def _check_sessions(audit: Audit, path: Path, sessions: Sessions) -> None:
    chats, metadata = sessions.chats, sessions.metadata
    statuses = _lineage(metadata)
    for status, rule in (("orphan", rules.LINEAGE_ORPHAN), ("loop", rules.LINEAGE_LOOP)):
        affected = [session for session in metadata if statuses[session] == status]
        audit.flag(rule, path, len(affected), some(affected))
    misplaced = _on_other_platforms(sessions)
    audit.flag(rules.SOURCE_MISMATCH, path, len(misplaced), some(misplaced))
    untitled = [session for session, record in metadata.items() if not text(record.get("title"))]
    if len(untitled) < len(metadata):  # Early revisions know no titles.
        audit.flag(rules.TITLES_MISSING, path, len(untitled), some(untitled))
    total = len({*chats.values(), *metadata})
    audit.counts[str(path)] = {
        "chat_keys": len(chats),
        "metadata_records": len(metadata),
        "sessions": total,
        "untitled": len(untitled),
    }
    audit.summary["sessions"] = (
        f"{format_count(total, 'session')} in {format_count(len(chats), 'chat')}; "
        f"{len(metadata):,} with metadata, {len(metadata) - len(untitled):,} with a title"
    )


def _lineage(metadata: dict[str, Record]) -> dict[str, str]:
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


def _on_other_platforms(sessions: Sessions) -> list[str]:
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


def _audit_index(audit: Audit, path: Path, database: Path, sessions: Sessions | None) -> None:
    index = _parse_index(read_text(path))
    audit.counts[str(path)] = {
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
        audit.summary["sessions"] += "; index in step"
    elif time.time() - database.stat().st_mtime < INDEX_LAG_SECONDS and lock_holders(
        database, "FLOCK"
    ):
        audit.summary["sessions"] += "; index catching up"
    else:
        audit.summary["sessions"] += "; index stale"
        audit.flag(rules.INDEX_STALE, path, differences.total(), tally(differences))
        audit.flag(rules.INDEX_LINEAGE_STALE, path, len(outdated), some(outdated))


def _mirrors(entry: Record | None, record: Record) -> bool:
    return entry is not None and all(
        text(entry.get(key)) == text(record.get(key)) for key in MIRRORED_KEYS
    )


def _parse_index(content: str) -> Sessions:
    """It only looks like YAML: nothing is quoted, and keys contain colons."""
    index = Sessions()
    section, sections = "", set()
    entry: Record = {}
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
