"""The checks of agentlogd's own installation."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentlogd import __version__
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.damage import kept_damaged_files, lost_index
from agentlogd.core.errors import NewerFormatError, UsageError
from agentlogd.core.paths import matching
from agentlogd.core.tasks import latest_file, read_tasks
from agentlogd.core.units import format_size
from agentlogd.doctor.databases import query
from agentlogd.doctor.findings import Area, Fix, Stage, StoreReport, shell, some
from agentlogd.doctor.permissions import check_modes
from agentlogd.doctor.processes import describe, lock_holders, open_descriptors
from agentlogd.doctor.scope import Scope
from agentlogd.doctor.stores.own.log import check_log
from agentlogd.history import check_index, index_file
from agentlogd.log.folder import REPOSITORY_LOGS, LogFolder
from agentlogd.service import Overrides, ServiceState, service_state
from agentlogd.sources.recent_files import MAX_WATCHED_FOLDERS
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.discovery import discover

WATCH_LIMIT_FILE = Path("/proc/sys/fs/inotify/max_user_watches")

MIN_FREE_BYTES = 500 * 10**6

CONFIG_INVALID = Area.RUNTIME.error(
    "config_invalid",
    "the config is refused, so this audit went by the defaults",
    Fix.CODE,
    "Correct the file. Until then the daemon does not start.",
)
NEWER_FORMAT = Area.RUNTIME.error(
    "newer_format", "a newer agentlogd has written here", Fix.CODE, "Upgrade agentlogd."
)
SERVICE_MISSING = Area.RUNTIME.info(
    "service_missing", "no daemon is running; `agentlogd service install` sets one up"
)
SERVICE_STOPPED = Area.RUNTIME.warning(
    "service_stopped",
    "the service is installed, but no daemon is running",
    Fix.APPROVAL,
    "See the end of agentlogd.log for the reason. Installing again starts it.",
    Stage.START,
)
TASK_FAILING = Area.RUNTIME.warning(
    "task_failing",
    "the last run of a task failed",
    Fix.DATA,
    "`agentlogd status` gives the reason and the next step.",
)
WATCH_LIMIT = Area.RUNTIME.warning(
    "watch_limit",
    "there are too few inotify watches, so some calls wait for the next sweep",
    Fix.APPROVAL,
    "Raise the limit, and keep the setting in /etc/sysctl.d.",
)
DISK_SPACE_LOW = Area.DATA.warning(
    "disk_space_low",
    "the disk is nearly full",
    Fix.DATA,
    "Free some space. Old day files may be gzipped, and stay part of the log.",
)
INDEX_DAMAGED = Area.DATA.error(
    "index_damaged",
    "the index is damaged",
    Fix.APPROVAL,
    "Repair it. That keeps this file, and takes what is lost from the agents and the archive.",
)
INDEX_LOST = Area.DATA.error(
    "index_lost",
    "the index has vanished or was emptied, with the sessions that agents have deleted",
    Fix.APPROVAL,
    "Put back a backup if you have one. Either way, repair it.",
)
DAMAGED_FILE_KEPT = Area.DATA.warning(
    "damaged_file_kept",
    "a file that cannot be rebuilt was damaged, and was set aside here",
    Fix.APPROVAL,
    "Take from it what you miss, then delete it.",
)
PATTERN_NOT_APPLIED = Area.PRIVACY.info(
    "pattern_not_applied",
    "what a redaction pattern matches in older sessions is hidden, but may still be stored",
    Fix.APPROVAL,
    "Look at some sessions to see that the pattern is right, then apply it for good.",
)


def check_store(scope: Scope) -> Iterator[StoreReport]:
    config, folder = scope.config, LogFolder(scope.config.output)
    found = StoreReport("agentlogd", paths.data_folder(), {"binary": f"agentlogd {__version__}"})
    _check_config(found, scope)
    daemons = _check_service(found, scope)
    _check_watches(found, config, daemons)
    _check_disk(found, config)
    try:
        _check_tasks(found, config)
        check_log(found, folder, _export_command(scope))
        _check_index(found, scope)
    except NewerFormatError as error:
        found.flag(NEWER_FORMAT, found.home, detail=error.problem)
    for path in kept_damaged_files(folder.kept):
        found.flag(DAMAGED_FILE_KEPT, path)
    private = matching(paths.data_folder(), "history.db")
    check_modes(found, [], private, {folder.path: matching(folder.path, "*/*.jsonl*")})
    yield found


def _check_config(report: StoreReport, scope: Scope) -> None:
    report.checks.append("config")
    path = scope.config_file or paths.config_file()
    report.summary["config"] = paths.abbreviated(path) if os.path.exists(path) else "the defaults"
    if error := scope.config_error:
        # The refused value is left out: it can be a command or a pattern with a secret in it.
        problem, is_quoted, _ = error.problem.removeprefix(f"{path}: ").partition(" cannot be ")
        detail = f"{problem}{' has a wrong value' if is_quoted else ''}. {error.next_step}"
        report.flag(CONFIG_INVALID, path, detail=detail)


def _export_command(scope: Scope) -> tuple[object, ...]:
    """The one that writes the audited log. A repository's must not get other projects' calls."""
    if scope.output is None:
        return (*scope.program, "--once")
    if scope.output.match(REPOSITORY_LOGS):
        return (*scope.program, "--once", "--repo", scope.output.parent.parent)
    return (*scope.program, "--once", "--output", scope.output)


def _check_service(report: StoreReport, scope: Scope) -> list[int]:
    """Returns the daemon's pids. The service need not write the log that is being audited."""
    report.checks.append("service, and the holder of the daemon's lock")
    report.summary["live owner"] = "no daemon"
    service = service_state()
    for output in _outputs(scope, service):
        if daemons := lock_holders(LogFolder(output).daemon_lock_file, "FLOCK"):
            where = "" if output == scope.config.output else f", on {paths.abbreviated(output)}"
            report.summary["live owner"] = f"daemon, {describe(daemons)}{where}"
            break
    if service:
        report.summary["live owner"] += f"; installed for {service.kind}"
        install = service.overrides.install_command
        report.flag(SERVICE_STOPPED, service.path, not daemons, commands=[install])
    else:
        report.flag(SERVICE_MISSING, report.home, not daemons)
    return daemons


def _outputs(scope: Scope, service: ServiceState | None) -> Iterator[Path]:
    """The audited one, then what it would be without --output, then the service's or the usual."""
    yield scope.config.output
    for overrides in (Overrides(scope.config_file), service.overrides if service else Overrides()):
        with suppress(UsageError):
            yield overrides.load().output


def _check_tasks(report: StoreReport, config: Config) -> None:
    with report.checking(latest_file(), "the last run of each task"):
        failing = [
            name
            for name, result in read_tasks().items()
            if result.failed and config.schedules(name) and name != "doctor"
        ]
        report.flag(TASK_FAILING, latest_file(), len(failing), some(failing, most=6))


def _check_index(report: StoreReport, scope: Scope) -> None:
    path, repair = index_file(), [shell(*scope.program, "index", "--repair")]
    with report.checking(path, "the index: that it is there, and SQLite's integrity check"):
        report.flag(INDEX_LOST, path, bool(lost_index()), commands=repair)
        try:
            unapplied = query(path, partial(check_index, scope.config)) if path.exists() else 0
        except BusyError:
            raise
        except UnreadableError as error:
            report.flag(INDEX_DAMAGED, path, 1, str(error), repair)
        else:
            apply = [shell(*scope.program, "--once", "--all")]
            report.flag(PATTERN_NOT_APPLIED, path, unapplied, commands=apply)


def _check_watches(report: StoreReport, config: Config, daemons: list[int]) -> None:
    if not (config.watch and WATCH_LIMIT_FILE.exists()):
        return
    with report.checking(WATCH_LIMIT_FILE, "watch limit"):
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
        report.flag(WATCH_LIMIT, WATCH_LIMIT_FILE, needed + taken > limit, detail, [command])


def _watches_in_use(excluding: list[int]) -> int:
    """The limit is shared by all of a user's programs, and an editor can take most of it."""
    watches: dict[int, int] = {}
    for pid, descriptor, details in open_descriptors():
        with suppress(OSError):
            is_inotify = pid not in excluding and os.readlink(descriptor) == "anon_inode:inotify"
            if is_inotify and os.stat(f"/proc/{pid}").st_uid == os.getuid():
                listing = details.read_bytes()
                # A child that inherited the descriptor shows the same watches.
                watches[hash(listing)] = listing.count(b"inotify wd:")
    return sum(watches.values())


def _check_disk(report: StoreReport, config: Config) -> None:
    needs = {config.output: MIN_FREE_BYTES}
    if config.archive.remote:
        needs[config.archive.path] = config.archive.min_free_disk
    for path, needed in needs.items():
        with report.checking(path, "disk space"):
            free = shutil.disk_usage(next(filter(os.path.exists, (path, *path.parents)))).free
            report.summary.setdefault("disk", f"{format_size(free)} free")
            detail = f"{format_size(free)} free, and {format_size(needed)} wanted"
            report.flag(DISK_SPACE_LOW, path, free < needed, detail)
