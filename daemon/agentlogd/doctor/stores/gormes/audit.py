"""The audit of each Gormes home."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from agentlogd.doctor.logs import error_kind, read_log, tally
from agentlogd.doctor.model import Audit, backup_command, label
from agentlogd.doctor.modes import check_entry, check_modes
from agentlogd.doctor.scope import Scope, existing, matching
from agentlogd.doctor.stores.gormes import rules
from agentlogd.doctor.stores.gormes.homes import (
    INDEX,
    MEMORY,
    SESSIONS,
    Home,
    find_homes,
    old_config_folder,
    old_home,
)
from agentlogd.doctor.stores.gormes.memory import audit_memory
from agentlogd.doctor.stores.gormes.owner import audit_owner
from agentlogd.doctor.stores.gormes.sessions import audit_sessions
from agentlogd_exporters.files import open_file

JSON_LOGS = ("tools/audit.jsonl", "subagents/runs.jsonl", "lifecycle/install.log.jsonl")
TEXT_LOGS = ("gormes.log", "gateway.log", "runtime/*.log")
SECRETS = ("auth.json", ".env", "config.toml", "config.yaml")
PRIVATE = (SESSIONS, MEMORY, f"{MEMORY}-wal", INDEX, "memory/*.md", *JSON_LOGS, *TEXT_LOGS)
BACKUPS = ("backup*/*", f"{SESSIONS}.*", f"{MEMORY}.*", "*.bak")
FAILED_STATUSES = ("failed", "error")
LOG_TAIL_BYTES = 1 << 20

_FAILED_RELOAD = re.compile(rb"reload.{0,40}fail|fail.{0,40}reload", re.IGNORECASE)


def audit(scope: Scope) -> Iterator[Audit]:
    for home in find_homes(scope.folders):
        found = Audit("gormes", home.path)
        check_entry(found, home.path)
        has_owner = audit_owner(found, home)
        audit_sessions(found, home)
        audit_memory(found, home.path / MEMORY, has_owner)
        for path in existing(home.path / name for name in JSON_LOGS):
            _audit_json_log(found, path)
        for path in matching(home.path, *TEXT_LOGS):
            _audit_text_log(found, path)
        _check_backups(found, home)
        _check_privacy(found, home)
        yield found


def _audit_json_log(audit: Audit, path: Path) -> None:
    statuses: Counter[str] = Counter()
    events: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    for record in read_log(audit, path, "validity and failures of the JSONL logs"):
        statuses[status := label(record.get("status"))] += 1
        if "event" in record:
            events[label(record["event"])] += 1
        if status in FAILED_STATUSES:
            errors[error_kind(record.get("error") or record.get("exit_reason"))] += 1
    counts = audit.counts[str(path)]
    counts |= {"records": statuses.total(), "statuses": dict(statuses)}
    if events:
        counts["events"] = dict(events)
    audit.flag(rules.FAILED_RECORDS, path, errors.total(), tally(errors))


def _audit_text_log(audit: Audit, path: Path) -> None:
    with audit.checking(path, "failed reloads in the text logs"), open_file(str(path)) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - LOG_TAIL_BYTES, 0))
        lines = file.read(LOG_TAIL_BYTES).split(b"\n")
        failures = sum(1 for line in lines if _FAILED_RELOAD.search(line))
        audit.flag(rules.RELOAD_FAILURES_LOGGED, path, failures)


def _check_backups(audit: Audit, home: Home) -> None:
    audit.checks.append("backups")
    databases = matching(home.path, SESSIONS, MEMORY)
    if databases and not matching(home.path, *BACKUPS):
        audit.flag(rules.NO_BACKUP, home.path, commands=[*map(backup_command, databases)])


def _check_privacy(audit: Audit, home: Home) -> None:
    secrets = matching(home.path, *SECRETS)
    if home.path == old_home():
        secrets += matching(old_config_folder(), *SECRETS)
    audio = home.path / "cache/audio"
    private = [home.path, *matching(home.path, *PRIVATE)]
    check_modes(audit, secrets, private, {audio: matching(audio, "*")})
