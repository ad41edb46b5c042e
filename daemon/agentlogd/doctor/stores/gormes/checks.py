"""The checks of each Gormes home."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from agentlogd.core.paths import matching
from agentlogd.core.units import format_size
from agentlogd.doctor.databases import (
    check_wal_size,
    checkpoint_commands,
    query,
    wal_bytes,
    wal_file,
)
from agentlogd.doctor.findings import Area, Fix, StoreReport, backup_command, label
from agentlogd.doctor.logs import breakdown, error_kind, read_log, time_of
from agentlogd.doctor.permissions import check_entry, check_modes
from agentlogd.doctor.processes import check_for_stuck_writer, lock_holders
from agentlogd.doctor.scope import Scope, existing
from agentlogd.doctor.stores.gormes.checkout import describe_checkout, find_checkout
from agentlogd.doctor.stores.gormes.gateway import check_owner, stop_gateways_for_repairs
from agentlogd.doctor.stores.gormes.homes import (
    INDEX,
    Home,
    find_homes,
    old_config_folder,
    old_home,
)
from agentlogd.doctor.stores.gormes.memory import read_memory, report_memory
from agentlogd.doctor.stores.gormes.sessions import check_sessions
from agentlogd_exporters.files import open_file
from agentlogd_exporters.gormes import AUDIT, MEMORY, SECRETS, SESSIONS

JSON_LOGS = (AUDIT, "subagents/runs.jsonl", "lifecycle/install.log.jsonl")
TEXT_LOGS = ("gormes.log", "gateway.log", "runtime/*.log")
PRIVATE = (SESSIONS, MEMORY, f"{MEMORY}-wal", INDEX, "memory/*.md", *JSON_LOGS, *TEXT_LOGS)
BACKUPS = ("backup*/*", f"{SESSIONS}.*", f"{MEMORY}.*", "*.bak")
FAILED_STATUSES = ("failed", "error")
LOG_TAIL_BYTES = 1 << 20

_FAILED_RELOAD = re.compile(rb"reload.{0,40}fail|fail.{0,40}reload", re.IGNORECASE)

RELOAD_FAILURES_LOGGED = Area.RUNTIME.info(
    "reload_failures_logged", "recent log lines tell of a failed reload"
)
NO_BACKUP = Area.DATA.info(
    "no_backup",
    "no backup of the databases is kept in this home",
    Fix.DATA,
    "Unless they are backed up elsewhere, copy them while Gormes is stopped.",
)
FAILED_RECORDS = Area.RUNTIME.warning(
    "failed_records",
    "the log records failures",
    Fix.CODE,
    "Read the error of each failed line in the log. It can quote private text.",
)

WAL_LEFT_BEHIND = Area.DATA.warning(
    "wal_left_behind",
    "changes exist only in the write-ahead log of a database that nobody has open",
    Fix.APPROVAL,
    "Never delete it. Back up both files, then checkpoint it.",
)


def check_store(scope: Scope) -> Iterator[StoreReport]:
    for number, home in enumerate(find_homes(scope.folders)):
        found = StoreReport("gormes", home.path, since=scope.since)
        check_entry(found, home.path)
        has_owner, gateways = check_owner(found, home)
        if not number and (checkout := find_checkout(scope.paths)):
            describe_checkout(found, checkout)
        check_sessions(found, home)
        _check_memory(found, home.path / MEMORY, has_owner)
        stop_gateways_for_repairs(found, gateways)
        for path in existing(home.path / name for name in JSON_LOGS):
            _check_json_log(found, path)
        for path in matching(home.path, *TEXT_LOGS):
            _check_text_log(found, path)
        _check_backups(found, home)
        _check_privacy(found, home)
        yield found


def _check_json_log(report: StoreReport, path: Path) -> None:
    statuses: Counter[str] = Counter()
    events: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    for record in read_log(report, path, "validity and failures of the JSONL logs"):
        statuses[status := label(record.get("status"))] += 1
        if "event" in record:
            events[label(record["event"])] += 1
        if status in FAILED_STATUSES and report.counts_event(time_of(record, path)):
            errors[error_kind(record.get("error") or record.get("exit_reason"))] += 1
    counts = report.counts[str(path)]
    counts |= {"records": statuses.total(), "statuses": dict(statuses)}
    if events:
        counts["events"] = dict(events)
    report.flag(FAILED_RECORDS, path, errors.total(), breakdown(errors))


def _check_text_log(report: StoreReport, path: Path) -> None:
    with report.checking(path, "failed reloads in the text logs"), open_file(str(path)) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - LOG_TAIL_BYTES, 0))
        lines = file.read(LOG_TAIL_BYTES).split(b"\n")
        failures = sum(1 for line in lines if _FAILED_RELOAD.search(line))
        report.flag(RELOAD_FAILURES_LOGGED, path, failures)


def _check_backups(report: StoreReport, home: Home) -> None:
    report.checks.append("backups")
    databases = matching(home.path, SESSIONS, MEMORY)
    if databases and not matching(home.path, *BACKUPS):
        report.flag(NO_BACKUP, home.path, commands=[*map(backup_command, databases)])


def _check_privacy(report: StoreReport, home: Home) -> None:
    secrets = matching(home.path, *SECRETS)
    if home.path == old_home():
        secrets += matching(old_config_folder(), *SECRETS)
    audio = home.path / "cache/audio"
    private = [home.path, *matching(home.path, *PRIVATE)]
    check_modes(report, secrets, private, {audio: matching(audio, "*")})


def _check_memory(report: StoreReport, path: Path, has_owner: bool) -> None:
    if not os.path.lexists(path):
        report.summary["memory"] = f"no {path.name}"
        return
    report.summary["memory"] = "unreadable"
    with report.checking(path, "memory.db: integrity, duplicates, extractor, summaries, WAL"):
        memory = query(path, read_memory)
        check_for_stuck_writer(report, path)
        report_memory(report, path, memory)
    check_wal_size(report, path)
    if not (has_owner or lock_holders(path, "POSIX", shared=True)) and (size := wal_bytes(path)):
        commands = checkpoint_commands(path)
        report.flag(WAL_LEFT_BEHIND, wal_file(path), 1, format_size(size), commands)
