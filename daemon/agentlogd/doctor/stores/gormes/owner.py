"""Who really has a home open, and which binary that is. No binary is ever run."""

import filecmp
import os
import shutil
from pathlib import Path

from agentlogd.core.paths import abbreviated
from agentlogd.doctor.model import Audit, after_backup, shell
from agentlogd.doctor.processes import Process, describe, find_process, lock_holders
from agentlogd.doctor.scope import existing
from agentlogd.doctor.stores.gormes import rules
from agentlogd.doctor.stores.gormes.gateway import Gateway, audit_gateways
from agentlogd.doctor.stores.gormes.homes import SESSIONS, Home


def audit_owner(audit: Audit, home: Home) -> bool:
    """Returns whether some process is at work on this home's own databases."""
    gateways = audit_gateways(audit, home)
    database = home.databases / SESSIONS
    audit.checks.append("holder of the sessions.db lock, without taking it")
    holders = lock_holders(database, "FLOCK", shared=True)
    running = [gateway.process for gateway in gateways if gateway.process]
    running += filter(_is_gormes, filter(None, map(find_process, holders)))
    _audit_binary(audit, home, running, any(g.process and g.has_stale_code for g in gateways))
    held = f"{SESSIONS} is held by {describe(holders) or 'nobody'}"
    audit.summary["live owner"] = "; ".join([*map(str, gateways), held])

    # The base home's gateway and the main profile's own can each be the holder.
    partners = [home.shares_databases_with, Home(home.databases)]
    for partner in filter(None, partners):
        if partner != home:
            gateways = gateways + audit_gateways(Audit(audit.store, partner.path), partner)
    if home.databases != home.path:
        return bool(lock_holders(home.path / SESSIONS, "FLOCK"))
    _check_holders(audit, database, holders, gateways)
    return bool(holders) or any(gateway.process for gateway in gateways)


def _check_holders(
    audit: Audit, database: Path, holders: list[int], gateways: list[Gateway]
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
        audit.flag(rules.LOCK_HOLDER_MISMATCH, database, 1, detail, commands)


def _is_gormes(process: Process) -> bool:
    return process.name.startswith("gormes")


def _audit_binary(audit: Audit, home: Home, running: list[Process], has_stale_code: bool) -> None:
    audit.checks.append("installed and running binary")
    base = home.path.parent.parent if home.is_profile else home.path
    on_path = map(Path, filter(None, [shutil.which("gormes")]))
    installed = existing([*on_path, Path.home() / ".local/bin/gormes", base / "bin/gormes"])
    summary = ", ".join(map(abbreviated, installed)) or "not installed on this machine"
    if running and (executable := running[0].executable):
        summary += f"; running {abbreviated(executable)}"
        if has_stale_code or (installed and _differs(running[0], executable, installed[0])):
            detail = f"pid {running[0].pid} runs {abbreviated(executable)}"
            audit.flag(rules.BINARY_OUTDATED, (installed or [executable])[0], detail=detail)
    audit.summary["binary"] = summary


def _differs(process: Process, executable: Path, installed: Path) -> bool:
    # On Linux this still leads to what the process started from, after that has been replaced.
    image = f"/proc/{process.pid}/exe"
    try:
        return _is_gormes(process) and not filecmp.cmp(
            image if os.path.exists(image) else executable, installed
        )
    except OSError:
        return False
