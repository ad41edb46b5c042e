"""Where a call was made, and what the target of a read stands for."""

import os
import posixpath
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from agentlogd.audit.repository.rules import PathRules
from agentlogd.core import projects

REPORT_NAME = "provider-session-ecosystem-audit"
OUTPUTS = (
    f"analysis/{REPORT_NAME}.json",
    f"docs/reports/{REPORT_NAME}.md",
    f"docs/reports/{REPORT_NAME}.html",
)

# `elsewhere` is external too, but on another machine, so nobody here can say if it is missing.
TargetKind = Literal["symbolic", "repo", "external", "elsewhere"]
Target = tuple[TargetKind, str]

_NAME = re.compile(r"[A-Za-z0-9_-]++(?:/[A-Za-z0-9_-]++)*+")
_URL = re.compile(r"\w\w://")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]")


class Repository:
    def __init__(self, root: Path, rules: PathRules) -> None:
        self.root = root
        self.rules = rules
        main = ((root / ".git").exists() and projects.repository_of(str(root))) or str(root)
        self.name = projects.folder_name(main)
        aliases = map(os.path.expanduser, rules.repo_aliases)
        worktrees = projects.worktrees_of(main)
        # All the paths that stand for its root.
        self.checkouts = {str(root), os.path.realpath(root), main, *worktrees, *aliases}
        # The report counts as there already, or a second run could differ from the first.
        self._is_missing = {path: False for name in OUTPUTS for path in projects.lineage(name)}

    def checkout_of(self, folder: str) -> str | None:
        holders = (path for path in self.checkouts if projects.is_within(folder, path))
        return max(holders, key=len, default=None)

    @cached_property
    def folders_by_hash(self) -> dict[str, str]:
        """For the records that have only a hash of their folder."""
        folders = projects.with_subfolders(sorted(self.checkouts))
        return {projects.project_hash(folder): folder for folder in folders}

    def lacks(self, target: Target) -> bool:
        kind, path = target
        if kind not in ("repo", "external"):
            return False
        if path not in self._is_missing:
            self._is_missing[path] = is_missing(f"{self.root}/{path}" if kind == "repo" else path)
        return self._is_missing[path]


def is_missing(path: str) -> bool:
    try:
        os.stat(path)
    except PermissionError:
        return False
    except (OSError, ValueError):
        return True
    return False


@dataclass
class WorkingFolder:
    """A folder in which calls were made. Old lines name none, so theirs is the root."""

    repository: Repository
    folder: str
    # The repository's root as these calls saw it, if that is none of its known paths.
    checkout: str | None = None
    is_local: bool = True

    def name_or_path(self, written: str) -> Target:
        """For a read tool, which may also be given the name of a skill."""
        target = self.path(written)
        if "." not in written and _NAME.fullmatch(written) and not self._is_known(written, target):
            return "symbolic", written
        return target

    def absolute(self, written: str) -> str:
        if written[0] == "/":
            return written
        if written[0] == "~":
            return self._expand_home(written)
        if written[1:2] == ":" and _WINDOWS_PATH.match(written):
            return written.replace("\\", "/")
        return f"{self.folder}/{written}"

    def path(self, written: str) -> Target:
        path = self.absolute(written)
        if "/." in path or "//" in path or path[-1] == "/":
            # An address that was tidied like a path would no longer have its password redacted.
            if _URL.search(written):
                return "symbolic", written
            path = posixpath.normpath(path)
        for prefix in self._prefixes:
            if path.startswith(prefix):
                return "repo", path[len(prefix) :]
            if path == prefix[:-1]:
                return "repo", "."
        return "external" if self.is_local and path[0] == "/" else "elsewhere", path

    @cached_property
    def _prefixes(self) -> list[str]:
        """The longest first, since a worktree may lie inside the main checkout."""
        roots = self.repository.checkouts | ({self.checkout} if self.checkout else set())
        return sorted((root.rstrip("/") + "/" for root in roots), key=len, reverse=True)

    def _expand_home(self, path: str) -> str:
        if not path.startswith("~/") and path != "~":
            return path
        if self.is_local:
            return os.path.expanduser(path)
        home = re.match(r"/(?:home|Users)/[^/]+|/root\b", self.folder)
        return home[0] + path[1:] if home else path

    def _is_known(self, written: str, target: Target) -> bool:
        """Whether words like `plan` or `github/code-review` name a file rather than a skill."""
        has_rule = target[0] == "repo" and self.repository.rules.rule_for(target[1]) is not None
        return has_rule or not self.repository.lacks(self.path(written.partition("/")[0]))
