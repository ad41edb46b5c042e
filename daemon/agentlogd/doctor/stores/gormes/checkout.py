"""The state of a checkout of Gormes's source, for whoever runs doctor in one."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentlogd.core.git import GitError, run_git, uncommitted_files
from agentlogd.core.paths import abbreviated
from agentlogd.core.units import format_count
from agentlogd.doctor.findings import StoreReport
from agentlogd.doctor.logs import read_text
from agentlogd_exporters.agent import UnreadableError

SHOWN_FILES = 10
BUILT_BINARIES = ("bin/gormes", "gormes")

_MODULE = re.compile(r"^module[ \t].*gormes", re.MULTILINE | re.IGNORECASE)


def find_checkout(paths: Iterable[Path]) -> Path | None:
    """The first that holds one of `paths`, or else the current folder."""
    starts = list(paths)
    with suppress(OSError):
        starts.append(Path.cwd())
    folders = (folder for start in starts for folder in (start, *start.parents))
    return next(filter(_is_checkout, folders), None)


def _is_checkout(folder: Path) -> bool:
    if not any(os.path.exists(above / ".git") for above in (folder, folder.parent)):
        return False
    if os.path.isdir(folder / "cmd/gormes"):
        return True
    with suppress(OSError, UnreadableError):
        return bool(_MODULE.search(read_text(folder / "go.mod")))
    return folder.name.lower().startswith("gormes") and os.path.exists(folder / ".git")


def describe_checkout(report: StoreReport, checkout: Path) -> None:
    report.checks.append("branch and changed files of the checkout")
    try:
        branch = os.fsdecode(run_git(checkout, "branch", "--show-current").stdout).strip()
        changed = uncommitted_files(checkout)
    except GitError as error:  # It says nothing about Gormes's state, so it is no finding.
        report.summary["checkout"] = f"{abbreviated(checkout)}: {error.problem}"
        return
    report.counts.setdefault(str(checkout), {}).update(branch=branch or None, changed_files=changed)
    built = [name for name in BUILT_BINARIES if os.path.isfile(checkout / name)]
    where = f"on branch {branch}" if branch else "on no branch"
    report.summary["checkout"] = f"{abbreviated(checkout)}, {where}" + "".join(
        f"; has built {name}" for name in built
    )
    names = ", ".join(changed[:SHOWN_FILES]) + ", …" * (len(changed) > SHOWN_FILES)
    count = format_count(len(changed), "file")
    report.summary["changed"] = f"{count}: {names}" if changed else "nothing"
