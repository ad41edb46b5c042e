"""What the gateway's two files claim, and whether a live process bears it out."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.units import parse_time
from agentlogd.doctor.logs import Record, error_kind, parse_object, read_text
from agentlogd.doctor.model import Audit, label, shell
from agentlogd.doctor.processes import Process, find_process, start_ticks
from agentlogd.doctor.stores.gormes import rules
from agentlogd.doctor.stores.gormes.homes import GATEWAY_STATES, Home
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.values import integer

CHECK = "gateway state against the live process"
UP_STATES = ("starting", "running", "draining")
SHARED_KEYS = ("kind", "pid", "start_time", "generation", "command")
RENAME_WAIT_SECONDS = 0.1
CLOCK_SLACK_SECONDS = 5
EXPLANATIONS = {
    "missing_pid_file": "its pid file is missing or garbled",
    "stale_pid": "that process is gone, or is not the one in the pid file",
    "permission_denied": "the process belongs to another user",
    "pid_reused": "that pid now belongs to another program",
    "stopped_process": "the process is suspended",
}


@dataclass(frozen=True)
class Gateway:
    state: str
    pid: int | None
    verdict: str  # In Gormes's own words: `live`, or a key of EXPLANATIONS.
    process: Process | None  # Only if it really is the gateway.
    has_stale_code: bool

    @property
    def claims_to_be_up(self) -> bool:
        return self.state in UP_STATES

    def __str__(self) -> str:
        if self.verdict == "live":
            return f"gateway {self.state} as pid {self.pid}"
        if self.claims_to_be_up:
            return f"gateway not at work, though on record as pid {self.pid}"
        return f"gateway {self.state} (last pid {self.pid})"


def audit_gateways(audit: Audit, home: Home) -> list[Gateway]:
    """An upgrade can leave state in both places."""
    found = (_audit_gateway(audit, home.path / name) for name in GATEWAY_STATES)
    return list(filter(None, found))


def _audit_gateway(audit: Audit, state_file: Path) -> Gateway | None:
    pid_file = state_file.with_name("gateway.pid")
    state, record = _read(audit, state_file), _read(audit, pid_file)
    if _disagreements(state, record):  # The files are replaced one after the other.
        time.sleep(RENAME_WAIT_SECONDS)
        state, record = _read(audit, state_file), _read(audit, pid_file)
    if not state:
        return None
    pid = integer(state.get("pid")) or integer(record.get("pid"))
    process = find_process(pid)
    verdict = _verdict(state, record, process)
    stale_code = state.get("stale_code")
    gateway = Gateway(
        label(state.get("gateway_state")),
        pid,
        verdict,
        process if verdict in ("live", "stopped_process") else None,
        stale_code is True or load_object(stale_code).get("status") == "stale",
    )
    audit.counts[str(state_file)] = {
        "gateway_state": gateway.state,
        "pid": pid,
        "validation": verdict,
    }
    if keys := _disagreements(state, record):
        audit.flag(rules.PID_RECORD_MISMATCH, pid_file, detail=", ".join(keys))
    if gateway.claims_to_be_up and verdict != "live":
        detail = f"{gateway.state} as pid {pid}, but {EXPLANATIONS[verdict]} ({verdict})"
        start = shell("env", f"GORMES_HOME={audit.home}", "gormes", "gateway")
        command = shell("kill", "-CONT", pid) if gateway.process else start
        audit.flag(rules.GATEWAY_STALE, state_file, 1, detail, [command])
    _flag_reported_failures(audit, state_file, state)
    return gateway


def _read(audit: Audit, path: Path) -> Record:
    """Empty if the file is absent, empty or unreadable."""
    with audit.checking(path, CHECK):
        if os.path.lexists(path) and (text := read_text(path).strip()):
            if (record := parse_object(text.encode())) is None:
                raise UnreadableError("it is not a JSON object")
            return record
    return {}


def _disagreements(state: Record, record: Record) -> list[str]:
    both = (key for key in SHARED_KEYS if state.get(key) and record.get(key))
    return [key for key in both if state[key] != record[key]]


def _verdict(state: Record, record: Record, process: Process | None) -> str:
    if not record:
        return "missing_pid_file"
    if _disagreements(state, record) or not process:
        return "stale_pid"
    if process.started_at is None:
        return "permission_denied"
    recorded_ticks = state.get("start_time") or record.get("start_time")
    if recorded_ticks and (ticks := start_ticks(process.pid)) is not None:
        if ticks != recorded_ticks:
            return "pid_reused"
    elif not any("gormes" in word for word in (process.name, *process.words)):
        # With no start time on record, as on macOS: a younger process did not write this file.
        with suppress(ValueError, OverflowError):
            if process.started_at > parse_time(str(state.get("updated_at"))) + CLOCK_SLACK_SECONDS:
                return "pid_reused"
    return "stopped_process" if process.is_stopped else "live"


def _flag_reported_failures(audit: Audit, path: Path, state: Record) -> None:
    if state.get("gateway_state") == "startup_failed":
        audit.flag(rules.GATEWAY_STARTUP_FAILED, path, detail=error_kind(state.get("exit_reason")))
    failed = [
        f"{label(name)} ({error_kind(platform.get('error_message'))})"
        for name, platform in load_object(state.get("platforms")).items()
        if isinstance(platform, dict) and platform.get("state") == "failed"
    ]
    audit.flag(rules.PLATFORM_FAILED, path, len(failed), ", ".join(failed[:10]))
    reload = load_object(state.get("config_reload"))
    if reload.get("status") == "failed":
        detail = f"{error_kind(reload.get('error'))}, at {label(reload.get('failed_at'))}"
        audit.flag(rules.RELOAD_FAILED, path, detail=detail)
