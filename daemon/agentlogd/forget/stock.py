"""Taking stock of the sessions in the logs and in the index."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agentlogd.core.config import Config
from agentlogd.core.storage import refuse_link_out
from agentlogd.export.held import load_waitlist
from agentlogd.forget.secret import Secret
from agentlogd.history import open_history
from agentlogd.log.files import day_files, read_records
from agentlogd.log.folder import REPOSITORY_LOGS, LogFolder
from agentlogd.log.record import CallRecord, RawRecord, from_raw, to_raw
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.events import Origin
from agentlogd_exporters.values import text


@dataclass(eq=False)
class StoredSession:
    provider: str
    session_id: str
    host: str
    ts: str = ""
    last_ts: str = ""
    title: str = ""
    origins: set[Origin] = field(default_factory=set)
    # The older scripts' lines name a project, and not its folder.
    old_project_names: set[str] = field(default_factory=set)
    native_files: set[str] = field(default_factory=set)
    calls: int = 0
    usage_records: int = 0
    counted_in: Path | None = None  # A repository's log repeats the records of the main one.
    holds_secret: bool = False

    def saw(self, ts: str) -> None:
        if ts:
            self.ts, self.last_ts = min(self.ts or ts, ts), max(self.last_ts, ts)


def log_folders(config: Config) -> list[Path]:
    """The configured output, and the logs of `[[repos]]` that exist."""
    folders = {os.path.realpath(config.output): config.output}
    for repo in config.repos:
        if (folder := repo.path / REPOSITORY_LOGS).is_dir():
            for provider in PROVIDERS:
                refuse_link_out(repo.path, folder / provider)
            folders.setdefault(os.path.realpath(folder), folder)
    return list(folders.values())


def host_of(record: RawRecord, this_host: str) -> str:
    return text(record.get("host")) or this_host


def take_stock(config: Config, this_host: str, secret: Secret | None) -> list[StoredSession]:
    """With a secret, only the records that hold it are counted."""
    found: dict[tuple[str, str, str], StoredSession] = {}

    def stored(provider: str, session_id: str, host: str) -> StoredSession:
        if (key := (provider, session_id, host)) not in found:
            found[key] = StoredSession(*key)
        return found[key]

    for folder in log_folders(config):
        for provider, record in _records(folder):
            session_id = text(record.get("session_id")) or ""
            _note(stored(provider, session_id, host_of(record, this_host)), record, secret, folder)
    with open_history(config) as history:
        for session, origin in history.inventory():
            entry = stored(session.provider, session.session_id, session.host)
            entry.origins.add(origin)
            entry.saw(session.started_at)
            entry.saw(session.ended_at)
            entry.calls = entry.calls or (0 if secret else session.calls)
            # A title is cut short, so it could show a part of the secret.
            entry.title = "" if secret else session.title
        for session in history.sessions_with(secret.redact) if secret else ():
            stored(session.provider, session.session_id, session.host).holds_secret = True
    return sorted(found.values(), key=lambda session: session.ts)


def _records(folder: Path) -> Iterator[tuple[str, RawRecord]]:
    for provider in PROVIDERS:
        for record in read_records(day_files(folder, provider)):
            yield provider, record
        for held in load_waitlist(LogFolder(folder), provider).held.values():
            yield provider, to_raw(held.settled())


def _note(session: StoredSession, record: RawRecord, secret: Secret | None, folder: Path) -> None:
    typed = from_raw(record)
    session.origins.add(typed.origin)
    session.saw(text(record.get("ts")) or "")
    if "id" not in record and (name := text(record.get("project"))):
        session.old_project_names.add(name)
    if path := text(record.get("native_session_file")):
        session.native_files.add(path)
    if secret:
        if secret.redact_record(record) == record:
            return
        session.holds_secret = True
    session.counted_in = session.counted_in or folder
    if session.counted_in is not folder:
        return
    if isinstance(typed, CallRecord):
        session.calls += 1
    else:
        session.usage_records += 1
