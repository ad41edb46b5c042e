"""The audit of agentlogd's own installation."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

from agentlogd import __version__
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.errors import NewerFormatError, UsageError
from agentlogd.core.tasks import latest_file, read_tasks
from agentlogd.core.units import format_size
from agentlogd.doctor.model import Audit, shell, some
from agentlogd.doctor.modes import check_modes
from agentlogd.doctor.processes import describe, lock_holders
from agentlogd.doctor.scope import Scope, matching
from agentlogd.doctor.stores.own import rules
from agentlogd.doctor.stores.own.log import audit_log
from agentlogd.log.folder import REPOSITORY_LOGS, LogFolder
from agentlogd.service import Overrides, ServiceState, service_state
from agentlogd.sources.recent_files import MAX_WATCHED_FOLDERS
from agentlogd_exporters import load_agent
from agentlogd_exporters.discovery import discover

WATCH_LIMIT_FILE = Path("/proc/sys/fs/inotify/max_user_watches")

MIN_FREE_BYTES = 500 * 10**6


def audit(scope: Scope) -> Iterator[Audit]:
    config, folder = scope.config, LogFolder(scope.config.output)
    found = Audit("agentlogd", paths.data_folder(), {"binary": f"agentlogd {__version__}"})
    _check_config(found, scope)
    daemons = _check_service(found, scope)
    _check_watches(found, config, daemons)
    _check_disk(found, config)
    try:
        _check_tasks(found, config)
        audit_log(found, folder, _export_command(scope))
    except NewerFormatError as error:
        found.flag(rules.NEWER_FORMAT, found.home, detail=error.problem)
    private = matching(paths.data_folder(), "history.db")
    check_modes(found, [], private, {folder.path: matching(folder.path, "*/*.jsonl*")})
    yield found


def _check_config(audit: Audit, scope: Scope) -> None:
    audit.checks.append("config")
    path = scope.config_file or paths.config_file()
    audit.summary["config"] = paths.abbreviated(path) if os.path.exists(path) else "the defaults"
    if error := scope.config_error:
        # The refused value is left out: it can be a command or a pattern with a secret in it.
        problem, is_quoted, _ = error.problem.removeprefix(f"{path}: ").partition(" cannot be ")
        detail = f"{problem}{' has a wrong value' if is_quoted else ''}. {error.next_step}"
        audit.flag(rules.CONFIG_INVALID, path, detail=detail)


def _export_command(scope: Scope) -> tuple[object, ...]:
    """The one that writes the audited log. A repository's must not get other projects' calls."""
    if scope.output is None:
        return (*scope.program, "--once")
    if scope.output.match(REPOSITORY_LOGS):
        return (*scope.program, "--once", "--repo", scope.output.parent.parent)
    return (*scope.program, "--once", "--output", scope.output)


def _check_service(audit: Audit, scope: Scope) -> list[int]:
    """Returns the daemon's pids. The service need not write the log that is being audited."""
    audit.checks.append("service, and the holder of the daemon's lock")
    audit.summary["live owner"] = "no daemon"
    service = service_state()
    for output in _outputs(scope, service):
        if daemons := lock_holders(LogFolder(output).daemon_lock_file, "FLOCK"):
            where = "" if output == scope.config.output else f", on {paths.abbreviated(output)}"
            audit.summary["live owner"] = f"daemon, {describe(daemons)}{where}"
            break
    if service:
        audit.summary["live owner"] += f"; installed for {service.kind}"
        install = service.overrides.install_command
        audit.flag(rules.SERVICE_STOPPED, service.path, not daemons, commands=[install])
    else:
        audit.flag(rules.SERVICE_MISSING, audit.home, not daemons)
    return daemons


def _outputs(scope: Scope, service: ServiceState | None) -> Iterator[Path]:
    """The audited one, then what it would be without --output, then the service's or the usual."""
    yield scope.config.output
    for overrides in (Overrides(scope.config_file), service.overrides if service else Overrides()):
        with suppress(UsageError):
            yield overrides.load().output


def _check_tasks(audit: Audit, config: Config) -> None:
    with audit.checking(latest_file(), "the last run of each task"):
        failing = [
            name
            for name, result in read_tasks().items()
            if result.failed and config.schedules(name) and name != "doctor"
        ]
        audit.flag(rules.TASK_FAILING, latest_file(), len(failing), some(failing, most=6))


def _check_watches(audit: Audit, config: Config, daemons: list[int]) -> None:
    if not (config.watch and WATCH_LIMIT_FILE.exists()):
        return
    with audit.checking(WATCH_LIMIT_FILE, "watch limit"):
        limit = int(WATCH_LIMIT_FILE.read_text())
        folders = sum(
            len(discover(agent.layout, str(root)).folders)
            for agent in map(load_agent, config.enabled_providers())
            for root in config.roots(agent)
        )
        needed = min(folders, MAX_WATCHED_FOLDERS)
        taken = _watches_in_use(excluding=daemons) if needed else 0
        detail = f"{needed:,} are needed, and other programs use {taken:,} of {limit:,}"
        command = shell("sudo", "sysctl", f"fs.inotify.max_user_watches={2 * (needed + taken)}")
        audit.flag(rules.WATCH_LIMIT, WATCH_LIMIT_FILE, needed + taken > limit, detail, [command])


def _watches_in_use(excluding: list[int]) -> int:
    """The limit is shared by all of a user's programs, and an editor can take most of it."""
    watches: dict[int, int] = {}
    for descriptor in map(Path, glob("/proc/[0-9]*/fd/*")):
        process = descriptor.parent.parent
        with suppress(OSError):
            if os.readlink(descriptor) != "anon_inode:inotify" or int(process.name) in excluding:
                continue
            if process.stat().st_uid == os.getuid():
                listing = (process / "fdinfo" / descriptor.name).read_bytes()
                # A child that inherited the descriptor shows the same watches.
                watches[hash(listing)] = listing.count(b"inotify wd:")
    return sum(watches.values())


def _check_disk(audit: Audit, config: Config) -> None:
    needs = {config.output: MIN_FREE_BYTES}
    if config.archive.remote:
        needs[config.archive.path] = config.archive.min_free_disk
    for path, needed in needs.items():
        with audit.checking(path, "disk space"):
            free = shutil.disk_usage(next(filter(os.path.exists, (path, *path.parents)))).free
            audit.summary.setdefault("disk", f"{format_size(free)} free")
            detail = f"{format_size(free)} free, and {format_size(needed)} wanted"
            audit.flag(rules.DISK_SPACE_LOW, path, free < needed, detail)
