"""Which private files other users can really get at."""

import grp
import os
import pwd
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentlogd.core.units import format_count
from agentlogd.doctor.findings import UNREADABLE, Area, Fix, StoreReport, shell

READ_OR_WRITE = stat.S_IROTH | stat.S_IWOTH
GROUP_SHIFT = 3

SECRET_EXPOSED = Area.PRIVACY.warning(
    "secret_exposed",
    "other users can read or change a file of keys",
    Fix.APPROVAL,
    "Close the file to others. If anyone else uses this machine, replace the keys too.",
)
LOOSE_MODE = Area.PRIVACY.warning(
    "loose_mode",
    "other users can read or change private files",
    Fix.APPROVAL,
    "Close them to others.",
)
LOOSE_MODE_SHIELDED = Area.PRIVACY.info(
    "loose_mode_shielded", "only a closed parent folder keeps other users from private files"
)


def check_entry(report: StoreReport, folder: Path) -> None:
    """In a folder that we may not enter, every file would seem absent, and so in order."""
    if not os.access(folder, os.R_OK | os.X_OK):
        report.flag(UNREADABLE, folder, detail="this user may not enter it")


def check_modes(
    report: StoreReport,
    secrets: Iterable[Path],
    private: Iterable[Path] = (),
    collections: Mapping[Path, Iterable[Path]] | None = None,
) -> None:
    """Look at modes only. The files of a collection give one finding, under their folder."""
    can_enter = cache(_others_can_enter)
    groups = [
        *((SECRET_EXPOSED, path, [path]) for path in secrets),
        *((LOOSE_MODE, path, [path]) for path in private),
        *((LOOSE_MODE, folder, files) for folder, files in (collections or {}).items()),
    ]
    exposed = shielded = 0
    report.checks.append("file modes")
    for rule, path, files in groups:
        loose = {file: mode for file in files if (mode := _loose_mode(file))}
        hidden = {file for file in loose if not can_enter(file.resolve().parent)}
        for kind, found in ((rule, loose.keys() - hidden), (LOOSE_MODE_SHIELDED, hidden)):
            modes = ", ".join(sorted({f"{loose[file]:04o}" for file in found}))
            report.flag(kind, path, len(found), f"mode {modes}", [shell("chmod", "go-rwx", path)])
        exposed += len(loose) - len(hidden)
        shielded += len(hidden)
    summary = f"{format_count(exposed, 'path') if exposed else 'nothing'} open to other users"
    if shielded:
        summary += f"; a closed parent folder shields {format_count(shielded, 'loose mode')}"
    report.summary["privacy"] = summary


def _loose_mode(path: Path) -> int | None:
    return stat.S_IMODE(info.st_mode) if (info := _granting(path, READ_OR_WRITE)) else None


def _others_can_enter(folder: Path) -> bool:
    return all(_granting(each, stat.S_IXOTH) for each in (folder, *folder.parents))


def _granting(path: Path, bits: int) -> os.stat_result | None:
    """The file's status, if it gives any of these rights to the world or to a shared group."""
    with suppress(OSError):
        info = path.stat()
        to_group = info.st_mode >> GROUP_SHIFT & bits
        if info.st_mode & bits or (to_group and _is_shared(info.st_uid, info.st_gid)):
            return info
    return None


@cache
def _is_shared(uid: int, gid: int) -> bool:
    """Many systems give each user a group of the same name, with nobody else in it."""
    with suppress(KeyError):
        group = grp.getgrgid(gid)
        return {group.gr_name, *group.gr_mem} != {pwd.getpwuid(uid).pw_name}
    return True
