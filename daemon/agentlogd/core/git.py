"""Running the `git` program so that it never prompts and never hangs."""

import os
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess, TimeoutExpired

from agentlogd.core.errors import AgentlogdError
from agentlogd.core.processes import run_process

DEFAULT_TIMEOUT_SECONDS = 120.0
# A hook that runs agentlogd passes these on, and they would point git at the wrong repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
NEVER_PROMPT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "true",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": "true",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
# An LFS filter would make content look like its pointer, and write objects while it does.
NO_HELPERS = {
    "filter.lfs.clean": "",
    "filter.lfs.process": "",
    "filter.lfs.required": "false",
    "core.fsmonitor": "false",
}
NO_FETCHES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


class GitError(AgentlogdError):
    pass


def run_git(
    folder: Path,
    *words: str,
    stdin: bytes = b"",
    check: bool = True,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    variables: Mapping[str, str] | None = None,
) -> CompletedProcess[bytes]:
    """Run git in `folder`. Raises GitError if it is missing, too slow or, with `check`, fails."""
    inherited = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
    environment = {**inherited, **NEVER_PROMPT, **(variables or {})}
    try:
        done = run_process(["git", "-C", str(folder), *words], stdin, timeout, environment)
    except FileNotFoundError:
        raise GitError("git was not found", "Install it, or add it to PATH.") from None
    except TimeoutExpired:
        problem = f"git {words[0]} in {folder} did not finish within {timeout:.0f} s"
        raise GitError(problem, "Run it there by hand to see what it waits for.") from None
    if check and done.returncode:
        problem = f"git {words[0]} failed in {folder}: {complaint(done)}"
        raise GitError(problem, "Run `git status` there to see its state.")
    return done


def uncommitted_files(folder: Path, *within: str) -> list[str]:
    """The changed and untracked files, from the root. Writes and fetches nothing."""
    variables = NO_FETCHES | {"GIT_CONFIG_COUNT": str(len(NO_HELPERS))}
    for number, (key, value) in enumerate(NO_HELPERS.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    words = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", *within)
    lines = os.fsdecode(run_git(folder, *words, variables=variables).stdout).split("\0")
    return [line[3:] for line in lines if line]


def complaint(done: CompletedProcess[bytes]) -> str:
    """The line of git's output that says most about a failure."""
    lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit {done.returncode}"]
    return next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
