"""Talking to the remote. Every failure here is exit 5, and none repeats a password."""

import re
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

from agentlogd.archive.errors import RemoteError
from agentlogd.archive.git.clone import LONG_TIMEOUT_SECONDS, git_in, without_password
from agentlogd.core.config import Config
from agentlogd.core.git import GitError, complaint
from agentlogd.core.text import one_line

ANSWER_TIMEOUT_SECONDS = 30.0

# In a packet trace: the capability as protocol 2 announces it, or as protocol 0 does.
_OFFERS_FILTER = re.compile(rb"< (?:fetch=|\w+ \S+\\0)(?:.* )?filter(?: |$)", re.M)


class Advertisement(NamedTuple):
    branches: dict[str, str]  # Full ref to commit.
    offers_filter: bool


def contact(
    folder: Path,
    url: str,
    *words: str,
    check: bool = True,
    timeout: float = LONG_TIMEOUT_SECONDS,
    settings: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
) -> CompletedProcess[bytes]:
    """Run a git command that uses the network."""
    try:
        done = git_in(
            folder, *words, check=False, timeout=timeout, settings=settings, variables=variables
        )
    except GitError as error:
        raise RemoteError(f"cannot reach {without_password(url)}: {error.problem}") from None
    if check and done.returncode:
        raise RemoteError(f"cannot reach {without_password(url)}: {reason(done)}")
    return done


def reason(done: CompletedProcess[bytes]) -> str:
    """Why a command failed. What ssh or the server said tells more than git's summary of it."""
    lines = done.stderr.decode(errors="replace").splitlines()
    telling = (line for line in lines if re.match(r"remote: \S|ssh:| ! |Host key|.* denied", line))
    return one_line(without_password(next(telling, complaint(done))), 300).rstrip(".")


def ask(folder: Path, url: str, settings: Mapping[str, str] = {}) -> Advertisement:
    """What the remote has. This comes before any transfer, since it can be given little time."""
    words = ("ls-remote", "--heads", "--", url)
    trace = {"GIT_TRACE_PACKET": "1"}
    done = contact(
        folder, url, *words, timeout=ANSWER_TIMEOUT_SECONDS, settings=settings, variables=trace
    )
    rows = (line.split("\t") for line in done.stdout.decode(errors="replace").splitlines())
    branches = {row[-1]: row[0] for row in rows}
    return Advertisement(branches, bool(_OFFERS_FILTER.search(done.stderr)))


def require_filter(advertisement: Advertisement, url: str) -> None:
    """A server without filters would only warn, and then send every host's transcripts."""
    if not advertisement.offers_filter:
        raise RemoteError(
            f"{without_password(url)} does not offer partial clones, which a sparse host needs",
            "On the server, run `git config uploadpack.allowFilter true` in the repository.",
        )


def check_remote(config: Config) -> None:
    """Raises AgentlogdError if the archive is on and this environment cannot reach its remote."""
    if config.archive.remote:
        clone = config.archive.path
        ask(clone if clone.is_dir() else Path("/"), config.archive.remote)
