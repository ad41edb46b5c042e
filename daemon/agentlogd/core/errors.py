"""Failures that the user should read about, and the exit codes that go with them."""

import errno
import os
import traceback
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core import paths

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_LOCKED = 75


class AgentlogdError(Exception):
    """`problem` names what failed and where; `next_step` is a sentence that says what to do."""

    def __init__(self, problem: str, next_step: str, exit_code: int = EXIT_FAILED) -> None:
        super().__init__(f"{problem}. {next_step}")
        self.problem = problem
        self.next_step = next_step
        self.exit_code = exit_code


class UsageError(AgentlogdError):
    def __init__(self, problem: str, next_step: str) -> None:
        super().__init__(problem, next_step, EXIT_USAGE)


class LockedError(AgentlogdError):
    def __init__(self, problem: str, next_step: str) -> None:
        super().__init__(problem, next_step, EXIT_LOCKED)


class NewerFormatError(AgentlogdError):
    def __init__(self, path: object, found: object, supported: int) -> None:
        super().__init__(
            f"{path} has format version {found}, and this agentlogd reads up to {supported}",
            "Upgrade agentlogd; the file was left as it is.",
        )


def explain(error: Exception, path: object = None) -> AgentlogdError:
    """Any exception as advice. `path` is used if an operating system error names none."""
    if isinstance(error, AgentlogdError):
        return error
    if not isinstance(error, OSError):
        # Its message is left out, since that may quote a transcript.
        frames = traceback.extract_tb(error.__traceback__)
        where = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
        return AgentlogdError(
            f"a bug in agentlogd: {type(error).__name__}{where}", "Please report it."
        )
    if trouble := _trouble_with_home(error):
        return trouble
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        next_step = "Free some disk space; nothing is lost meanwhile."
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        next_step = "Check its owner and permissions."
    elif error.errno in (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENXIO):
        next_step = "Move away what is in its place, or choose another path."
    else:
        usual = "Check the path and its file system, then try again."
        next_step = getattr(error, "next_step", usual)
    path = error.filename or path
    problem = error.strerror or str(error)
    return AgentlogdError(f"cannot use {path}: {problem}" if path else problem, next_step)


def _trouble_with_home(error: OSError) -> AgentlogdError | None:
    """If one of agentlogd's own folders is out of reach because the whole home is."""
    home = os.path.expanduser("~")
    if not isinstance(error.filename, str | Path) or not os.path.isabs(home):
        return None
    failed = Path(error.filename)
    own = (paths.data_folder(), paths.state_folder(), paths.config_file().parent)
    if not any(
        folder.is_relative_to(home) and (failed in folder.parents or failed.is_relative_to(folder))
        for folder in own
    ):
        return None
    elsewhere = "XDG_DATA_HOME and XDG_STATE_HOME to folders that can be written."
    if not os.path.isdir(home):
        return AgentlogdError(f"there is no home folder at {home}", f"Set HOME, or {elsewhere}")
    if error.errno in (errno.EACCES, errno.EROFS) and not os.access(home, os.W_OK):
        problem = f"the home folder {home} is read-only, so {failed} cannot be written"
        return AgentlogdError(problem, f"Run this outside any sandbox, or set {elsewhere}")
    return None


@dataclass(frozen=True)
class Notice:
    """Something that the user should hear about."""

    event: str
    path: str
    problem: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}. {self.next_step}"
