"""The remote of a folder's repository, by which hosts know that they work on the same one."""

import re
from pathlib import Path

from agentlogd.core import projects
from agentlogd.core.git import GitError, run_git

# `scheme://user:password@host/path?query`, or ssh's `user@host:path`. A local path is neither.
_URL = re.compile(r"(?!file:)([a-z][a-z+]*://)(?:.*@)?([^/@?#]+/[^?#]*)(?:[?#].*)?", re.DOTALL)
_SSH = re.compile(r"()(?:[^/]*@)?([\w.-]{2,}:(?![/:]{2}|:)[^@?#]*)")


def remote_of(folder: str) -> str | None:
    """Of `origin`, or else the first, without credentials."""
    repository = projects.repository_of(folder)
    if not (repository and (config := Path(repository, ".git/config")).is_file()):
        return None
    words = ("config", "--file", str(config), "--null", "--get-regexp", r"^remote\..*\.url$")
    try:
        found = run_git(Path("/"), *words, check=False).stdout.decode(errors="replace")
    except GitError:
        return None
    urls = dict(entry.split("\n", 1) for entry in found.split("\0") if "\n" in entry)
    return without_credentials(urls.get("remote.origin.url") or next(iter(urls.values()), ""))


def without_credentials(url: str) -> str | None:
    match = _URL.fullmatch(url[:2000]) or _SSH.fullmatch(url[:2000])
    return match[1] + match[2] if match else None
