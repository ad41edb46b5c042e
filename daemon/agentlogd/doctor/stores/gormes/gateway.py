"""What the gateway's files claim, who really has a home open, and which binary that is.

No binary is ever run.
"""

import filecmp
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.paths import abbreviated
from agentlogd.core.processes import start_ticks
from agentlogd.core.units import parse_time
from agentlogd.doctor.findings import Area, Fix, Stage, StoreReport, after_backup, label, shell
from agentlogd.doctor.logs import JsonObject, error_kind, parse_object, read_text
from agentlogd.doctor.processes import Process, describe, find_process, lock_holders
from agentlogd.doctor.scope import existing
from agentlogd.doctor.stores.gormes.homes import GATEWAY_STATES, Home
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.gormes import SESSIONS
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

GATEWAY_STALE = Area.RUNTIME.warning(
    "gateway_stale",
    "the gateway status is out of date",
    Fix.APPROVAL,
    "Start the gateway again, or let it go on if it was suspended.",
    Stage.START,
)
GATEWAY_STARTUP_FAILED = Area.RUNTIME.error(
    "gateway_startup_failed",
    "the gateway could not start",
    Fix.CODE,
    "Read exit_reason in the state file and correct the cause. Start the gateway after this plan.",
)
PLATFORM_FAILED = Area.RUNTIME.warning(
    "platform_failed",
    "a chat platform has failed",
    Fix.CODE,
    "Read its error_message in the state file, and check its token and the network.",
)
PID_RECORD_MISMATCH = Area.RUNTIME.warning(
    "pid_record_mismatch",
    "the pid file and the state file disagree",
    Fix.APPROVAL,
    "Make sure that only one gateway uses this home. Restarting it rewrites both.",
    Stage.START,
)
RELOAD_FAILED = Area.RUNTIME.warning(
    "reload_failed",
    "the gateway refused its changed config",
    Fix.CODE,
    "Read config_reload.error in the state file, correct the config, and reload.",
)

LOCK_HOLDER_MISMATCH = Area.RUNTIME.warning(
    "lock_holder_mismatch",
    "the session database is held by a process that the gateway status does not know",
    Fix.APPROVAL,
    "No gateway can start while it is held. See what the holder is, and stop it only if it is "
    "not in use. Never delete the database to free the lock.",
    Stage.STOP,
)
BINARY_OUTDATED = Area.RUNTIME.warning(
    "binary_outdated",
    "the running program is not the installed one",
    Fix.APPROVAL,
    "Restart it from the installed binary.",
    Stage.START,
)
# These two are never findings, only steps of the plan.
STOP_GATEWAY = Area.RUNTIME.warning(
    "stop_gateway",
    "",
    Fix.APPROVAL,
    "The repairs below need Gormes stopped. If a service manager runs it, stop it there instead.",
    Stage.STOP,
)
START_GATEWAY = Area.RUNTIME.warning(
    "start_gateway", "", Fix.APPROVAL, "Start it again, now that the repairs are made.", Stage.START
)


@dataclass(frozen=True)
class Gateway:
    home: Path
    state: str
    pid: int | None
    verdict: str  # In Gormes's own words: `live`, or a key of EXPLANATIONS.
    process: Process | None  # Only if it really is the gateway.
    has_stale_code: bool

    @property
    def claims_to_be_up(self) -> bool:
        return self.state in UP_STATES

    @property
    def start_command(self) -> str:
        return shell("env", f"GORMES_HOME={self.home}", "gormes", "gateway")

    def __str__(self) -> str:
        if self.verdict == "live":
            return f"gateway {self.state} as pid {self.pid}"
        if self.claims_to_be_up:
            return f"gateway not at work, though on record as pid {self.pid}"
        return f"gateway {self.state} (last pid {self.pid})"


def check_gateways(report: StoreReport, home: Home) -> list[Gateway]:
    """An upgrade can leave state in both places."""
    found = (_check_gateway(report, home.path / name) for name in GATEWAY_STATES)
    return list(filter(None, found))


def _check_gateway(report: StoreReport, state_file: Path) -> Gateway | None:
    pid_file = state_file.with_name("gateway.pid")
    state, record = _read(report, state_file), _read(report, pid_file)
    if _disagreements(state, record):  # The files are replaced one after the other.
        time.sleep(RENAME_WAIT_SECONDS)
        state, record = _read(report, state_file), _read(report, pid_file)
    if not state:
        return None
    pid = integer(state.get("pid")) or integer(record.get("pid"))
    process = find_process(pid)
    verdict = _verdict(state, record, process)
    stale_code = state.get("stale_code")
    gateway = Gateway(
        report.home,
        label(state.get("gateway_state")),
        pid,
        verdict,
        process if verdict in ("live", "stopped_process") else None,
        stale_code is True or load_object(stale_code).get("status") == "stale",
    )
    report.counts[str(state_file)] = {
        "gateway_state": gateway.state,
        "pid": pid,
        "validation": verdict,
    }
    if keys := _disagreements(state, record):
        report.flag(PID_RECORD_MISMATCH, pid_file, detail=", ".join(keys))
    if gateway.claims_to_be_up and verdict != "live":
        detail = f"{gateway.state} as pid {pid}, but {EXPLANATIONS[verdict]} ({verdict})"
        command = shell("kill", "-CONT", pid) if gateway.process else gateway.start_command
        report.flag(GATEWAY_STALE, state_file, 1, detail, [command])
    _flag_reported_failures(report, state_file, state)
    return gateway


def _read(report: StoreReport, path: Path) -> JsonObject:
    """Empty if the file is absent, empty or unreadable."""
    with report.checking(path, CHECK):
        if os.path.lexists(path) and (text := read_text(path).strip()):
            if (record := parse_object(text.encode())) is None:
                raise UnreadableError("it is not a JSON object")
            return record
    return {}


def _disagreements(state: JsonObject, record: JsonObject) -> list[str]:
    both = (key for key in SHARED_KEYS if state.get(key) and record.get(key))
    return [key for key in both if state[key] != record[key]]


def _verdict(state: JsonObject, record: JsonObject, process: Process | None) -> str:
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


def _flag_reported_failures(report: StoreReport, path: Path, state: JsonObject) -> None:
    if state.get("gateway_state") == "startup_failed":
        report.flag(GATEWAY_STARTUP_FAILED, path, detail=error_kind(state.get("exit_reason")))
    failed = [
        f"{label(name)} ({error_kind(platform.get('error_message'))})"
        for name, platform in load_object(state.get("platforms")).items()
        if isinstance(platform, dict) and platform.get("state") == "failed"
    ]
    report.flag(PLATFORM_FAILED, path, len(failed), ", ".join(failed[:10]))
    reload = load_object(state.get("config_reload"))
    if reload.get("status") == "failed":
        detail = f"{error_kind(reload.get('error'))}, at {label(reload.get('failed_at'))}"
        report.flag(RELOAD_FAILED, path, detail=detail)


def check_owner(report: StoreReport, home: Home) -> tuple[bool, list[Gateway]]:
    """Returns whether some process is at work on this home's own databases, and their gateways."""
    gateways = check_gateways(report, home)
    database = home.databases / SESSIONS
    report.checks.append("holder of the sessions.db lock, without taking it")
    holders = lock_holders(database, "FLOCK", shared=True)
    running = [gateway.process for gateway in gateways if gateway.process]
    running += filter(_is_gormes, filter(None, map(find_process, holders)))
    _check_binary(report, home, running, any(g.process and g.has_stale_code for g in gateways))
    held = f"{SESSIONS} is held by {describe(holders) or 'nobody'}"
    report.summary["live owner"] = "; ".join([*map(str, gateways), held])

    # The base home's gateway and the main profile's own can each be the holder.
    partners = [home.shares_databases_with, Home(home.databases)]
    for partner in filter(None, partners):
        if partner != home:
            gateways = gateways + check_gateways(StoreReport(report.store, partner.path), partner)
    if home.databases != home.path:
        return bool(lock_holders(home.path / SESSIONS, "FLOCK")), []
    _check_holders(report, database, holders, gateways)
    return bool(holders) or any(gateway.process for gateway in gateways), gateways


def stop_gateways_for_repairs(report: StoreReport, gateways: list[Gateway]) -> None:
    """Put a stop before the steps that change the databases, and a start after them."""
    if any(step.fix is Fix.APPROVAL and step.stage is Stage.REPAIR for step in report.steps):
        for gateway in gateways:
            if gateway.verdict == "live":
                wait = f"while kill -0 {gateway.pid} 2>/dev/null; do sleep 1; done"
                report.propose(STOP_GATEWAY, gateway.home, [f"kill {gateway.pid} && {wait}"])
                report.propose(START_GATEWAY, gateway.home, [gateway.start_command])


def _check_holders(
    report: StoreReport, database: Path, holders: list[int], gateways: list[Gateway]
) -> None:
    known = {gateway.pid for gateway in gateways if gateway.process}
    if not holders or known & set(holders):
        return
    # The terminal UI takes the lock too, which is in order while no gateway should be up.
    is_expected_up = any(gateway.claims_to_be_up for gateway in gateways)
    processes = filter(None, map(find_process, holders))
    if is_expected_up or any(not _is_gormes(p) or "gateway" in p.words for p in processes):
        status = "; ".join(map(str, gateways)) or "there is no gateway status"
        commands = [
            shell("ps", "-o", "pid,lstart,comm", "-p", ",".join(map(str, holders))),
            *after_backup(database, "kill", *holders),
        ]
        detail = f"{describe(holders)} holds it; {status}"
        report.flag(LOCK_HOLDER_MISMATCH, database, 1, detail, commands)


def _is_gormes(process: Process) -> bool:
    return process.name.startswith("gormes")


def _check_binary(
    report: StoreReport, home: Home, running: list[Process], has_stale_code: bool
) -> None:
    report.checks.append("installed and running binary")
    base = home.path.parent.parent if home.is_profile else home.path
    on_path = map(Path, filter(None, [shutil.which("gormes")]))
    usual = (Path.home() / ".local/bin", base / "bin", Path.home() / "go/bin")
    installed = existing([*on_path, *(folder / "gormes" for folder in usual)])
    report.counts.setdefault(str(home.path), {})["binaries"] = installed
    summary = ", ".join(map(_with_target, installed)) or "not on PATH or in its usual places"
    if running and (executable := running[0].executable):
        summary += f"; running {abbreviated(executable)}"
        if has_stale_code or (installed and _differs(running[0], executable, installed[0])):
            detail = f"pid {running[0].pid} runs {abbreviated(executable)}"
            report.flag(BINARY_OUTDATED, (installed or [executable])[0], detail=detail)
    report.summary["binary"] = summary


def _with_target(path: Path) -> str:
    target = f" (a link to {abbreviated(os.path.realpath(path))})" if path.is_symlink() else ""
    return abbreviated(path) + target


def _differs(process: Process, executable: Path, installed: Path) -> bool:
    # On Linux this still leads to what the process started from, after that has been replaced.
    image = f"/proc/{process.pid}/exe"
    try:
        return _is_gormes(process) and not filecmp.cmp(
            image if os.path.exists(image) else executable, installed
        )
    except OSError:
        return False
