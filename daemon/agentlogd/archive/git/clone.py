"""The local clone, driven through git's plumbing so that no setting of the user's steers it."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

from agentlogd.archive.errors import EXIT_NO_ALIAS, REPAIR_STEP
from agentlogd.archive.layout import folded
from agentlogd.archive.parts import stored_size
from agentlogd.core import paths
from agentlogd.core.config import HOUR, MINUTE, Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.git import GitError, complaint, run_git
from agentlogd.core.locks import locked
from agentlogd.core.storage import make_folder

LONG_TIMEOUT_SECONDS = HOUR
MIN_LOOSE_OBJECTS = 200
MAX_LOOSE_BYTES = 120 * 10**6  # More than one growing file and its log can be.
PACKS_IN_BULK_SINCE = (2, 37)  # An older `update-index` would write a pack for each file.
# An older git ignores the settings below, which reach it through the environment.
OLDEST_GIT = (2, 31)
OLDEST_GIT_IF_SPARSE = (2, 35)  # An older one takes the options of a cone for folders.
AUTHOR = "agentlogd on"  # And the alias.
# In `Clone.private`. The number is its format: a file of any other is ignored.
MIRROR_STATE = "ledger-v1"
# These are also written into the clone, to protect whoever runs git there by hand.
CLONE_SETTINGS = {
    "core.symlinks": "false",  # A link from the remote becomes a plain file.
    "core.autocrlf": "false",
    "core.protectHFS": "true",
    "index.sparse": "false",
    # A diffstat would make a blobless clone download other hosts' files.
    "merge.stat": "false",
    "rebase.stat": "false",
    "pack.windowMemory": "128m",
}
RUN_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.excludesFile": os.devnull,
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.fsync": "committed",
    "core.fsyncMethod": "batch",
    "init.defaultBranch": "main",
    "commit.gpgSign": "false",
    "push.gpgSign": "false",
    "push.followTags": "false",
    "submodule.recurse": "false",
    "fetch.recurseSubmodules": "no",
    "maintenance.auto": "false",
    "gc.autoDetach": "false",
    "protocol.version": "2",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
# With no protocol allowed, a command cannot fetch a missing blob behind our back.
OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
# Or glibc gives zlib's buffers back after each file, a third of the time for small ones.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(8 << 20), "MALLOC_MMAP_THRESHOLD_": str(1 << 20)}

_USER_IN_URL = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|(?<!ssh://)[^/\s]+)@")
INIT_COMMAND = "`agentlogd archive init REMOTE --host ALIAS`"
# How long a command waits for a sync to end.
LOCK_WAIT_SECONDS = MINUTE


def without_password(text: str) -> str:
    """Text with the credentials of its URLs hidden. Over HTTP, a lone name may be a token."""
    return _USER_IN_URL.sub("***@", text)


def git_in(
    folder: Path,
    *words: str,
    stdin: bytes = b"",
    check: bool = True,
    timeout: float = LONG_TIMEOUT_SECONDS,
    settings: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
) -> CompletedProcess[bytes]:
    """Run git with the archive's settings on top of the user's, which hold the credentials."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    number = int(given) if given.isdecimal() else 0
    environment = {"GIT_LITERAL_PATHSPECS": "1", **variables}
    for key, value in {**CLONE_SETTINGS, **RUN_SETTINGS, **settings}.items():
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        number += 1
    environment["GIT_CONFIG_COUNT"] = str(number)
    done = run_git(folder, *words, stdin=stdin, check=False, timeout=timeout, variables=environment)
    if check and done.returncode:
        problem = f"git {words[0]} failed in {folder}: {without_password(complaint(done))}"
        raise GitError(problem, f"Check the free disk space. {REPAIR_STEP}")
    return done


def git_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(rb"[0-9]+", run_git(Path("/"), "version").stdout)))[:3]


def require_git(clone: "Clone") -> None:
    oldest = OLDEST_GIT_IF_SPARSE if clone.sparse else OLDEST_GIT
    if (found := git_version()) < oldest:
        needed, present = (".".join(map(str, version)) for version in (oldest, found))
        what = "a sparse clone" if clone.sparse else "the archive"
        raise GitError(f"{what} needs git {needed} or later, and this is {present}", "Upgrade git.")


def nul_joined(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def nul_split(text: str) -> list[str]:
    return text.split("\0")[:-1]


class Change(NamedTuple):
    state: str  # The two letters of `git status --porcelain`.
    path: str

    @property
    def is_ignored(self) -> bool:
        return self.state == "!!"

    @property
    def is_untracked(self) -> bool:
        return self.state in ("??", "!!")


class Edit(NamedTuple):
    """A path's entry before and after a commit: `mode id`, or None where there is no file."""

    path: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Clone:
    path: Path
    host: str
    sparse: bool = False

    @property
    def git_folder(self) -> Path:
        return self.path / ".git"

    @property
    def private(self) -> Path:
        """agentlogd's notes on this clone, where no commit can reach them."""
        return make_folder(self.git_folder / "agentlogd")

    def run(
        self,
        *words: str,
        stdin: bytes = b"",
        check: bool = True,
        settings: Mapping[str, str] = {},
        variables: Mapping[str, str] = {},
    ) -> CompletedProcess[bytes]:
        """Run a command that may not use the network."""
        local = {**OFFLINE, "GIT_CEILING_DIRECTORIES": str(self.path.parent), **variables}
        return git_in(
            self.path, *words, stdin=stdin, check=check, settings=settings, variables=local
        )

    def git(
        self,
        *words: str,
        stdin: bytes = b"",
        check: bool = True,
        settings: Mapping[str, str] = {},
        variables: Mapping[str, str] = {},
    ) -> str:
        """The output of `run`."""
        done = self.run(*words, stdin=stdin, check=check, settings=settings, variables=variables)
        return os.fsdecode(done.stdout).removesuffix("\n")

    @cached_property
    def branch(self) -> str:
        """The checked-out branch as a full ref; empty if there is none."""
        return self.git("symbolic-ref", "-q", "HEAD", check=False)

    @property
    def upstream(self) -> str:
        return self.branch.replace("refs/heads/", "refs/remotes/origin/", 1)

    def resolve(self, name: str) -> str | None:
        return self.git("rev-parse", "-q", "--verify", name, check=False) or None

    def setting(self, key: str) -> str:
        return self.git("config", "--get", key, check=False)

    def changes(self) -> list[Change]:
        """Everything that differs from HEAD, ignored files too: the remote wrote those rules."""
        words = ("--porcelain", "-z", "--untracked-files=all", "--ignored", "--no-renames")
        lines = nul_split(self.git("status", *words, "--ignore-submodules=all"))
        twins = self.case_twins("HEAD") if lines else set()
        return [Change(line[:2], line[3:]) for line in lines if line[3:] not in twins]

    def case_twins(self, *commits: str) -> set[str]:
        """The paths that share one file on this disk, so that some of them always look changed."""
        if self.setting("core.ignoreCase") != "true":
            return set()
        names = {
            path for commit in commits if self.resolve(commit) for path in self.entries(commit)
        }
        counts = Counter(map(folded, names))
        return {path for path in names if counts[folded(path)] > 1}

    def commits_since(self, base: str | None, *selecting: str) -> list[str]:
        """Those that HEAD adds to `base`, each after its parents."""
        span = f"{base}..HEAD" if base else "HEAD"
        return self.git("rev-list", "--reverse", "--topo-order", span, *selecting).split()

    def entries(self, commit: str) -> dict[str, str | None]:
        """`mode id` by path."""
        lines = (line.partition("\t") for line in nul_split(self.git("ls-tree", "-rz", commit)))
        return {path: " ".join(header.split()[::2]) for header, _, path in lines}

    def edits(self, *commits: str) -> list[Edit]:
        """What one commit changed, or what differs between two."""
        words = ("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--no-renames", *commits)
        fields = nul_split(self.git(*words))
        edits = []
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, kind = header[1:].split()
            old = None if kind == "A" else f"{old_mode} {old_id}"
            edits.append(Edit(path, old, None if kind == "D" else f"{new_mode} {new_id}"))
        return edits

    def write(self, path: str, data: bytes) -> None:
        """Replace a file whole. A kill leaves no temporary file among the tracked ones."""
        (scratch := self.private / "scratch").write_bytes(data)
        make_folder((self.path / path).parent)
        scratch.replace(self.path / path)

    def stage(self, paths: Collection[str]) -> str | None:
        """Take these paths as they are, present or not. The new tree, unless it is HEAD's."""
        # Told that links exist, git records a file as a file even where the remote had a link.
        settings = {"core.symlinks": "true"}
        if self._is_bulk(paths) and git_version() >= PACKS_IN_BULK_SINCE:
            # Git then writes one pack, in place of a file for each that `gc` must pack and delete.
            # A push sends it as it is, and does not compare its files with each other.
            settings["core.bigFileThreshold"] = "1"
        words = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        self.git(*words, stdin=nul_joined(paths), settings=settings, variables=KEEP_MEMORY)
        tree = self.git("write-tree", "--missing-ok")
        return None if tree == self.resolve("HEAD^{tree}") else tree

    def _is_bulk(self, paths: Collection[str]) -> bool:
        sizes = (stored_size(self.path / path) for path in paths)
        return len(paths) > MIN_LOOSE_OBJECTS or sum(sizes) > MAX_LOOSE_BYTES

    def commit(self, paths: Collection[str], message: str) -> bool:
        """Commit these paths and what is staged. False if that would change nothing."""
        if tree := self.stage(paths):
            commit = self._commit_tree(tree, self.resolve("HEAD"), message, {})
            self.git("update-ref", "HEAD", commit)
        return bool(tree)

    def pack_when_worthwhile(self) -> None:
        """Until it is packed, each hour's version of a growing file takes its full size.

        Git's own rule goes by the number of objects alone, and would wait for weeks.
        """
        lines = (line.partition(": ") for line in self.git("count-objects", "-v").splitlines())
        figures = {name: int(value) for name, _, value in lines if value.isdecimal()}
        is_due = figures["count"] > MIN_LOOSE_OBJECTS and figures["size"] > figures["size-pack"]
        self.git("gc", "--quiet", *([] if is_due else ["--auto"]), check=False)

    def commit_aside(
        self,
        parent: str | None,
        entries: Mapping[str, str | None],
        message: str,
        author: Mapping[str, str] = {},
    ) -> str:
        """A commit of `parent` with these entries changed. Branch, index and files stay."""
        index = {"GIT_INDEX_FILE": str(self.private / "index")}
        self.git("read-tree", "--no-sparse-checkout", parent or "--empty", variables=index)
        absent = f"0 {'0' * len(parent or '')}"
        lines = nul_joined(f"{entry or absent}\t{path}" for path, entry in entries.items())
        self.git("update-index", "-z", "--index-info", stdin=lines, variables=index)
        tree = self.git("write-tree", "--missing-ok", variables=index)
        return self._commit_tree(tree, parent, message, author)

    def _commit_tree(
        self, tree: str, parent: str | None, message: str, author: Mapping[str, str]
    ) -> str:
        identity = {}
        for role in ("AUTHOR", "COMMITTER"):
            identity[f"GIT_{role}_NAME"] = f"{AUTHOR} {self.host}"
            identity[f"GIT_{role}_EMAIL"] = f"agentlogd@{self.host}.invalid"
        words = ("commit-tree", tree, *(("-p", parent) if parent else ()))
        text = os.fsencode(message.rstrip() + "\n")
        return self.git(*words, stdin=text, variables={**identity, **author})


def archive_lock(wait_seconds: float = 0) -> AbstractContextManager[None]:
    lock = paths.data_folder() / "archive.lock"
    return locked(lock, "another run on the archive", wait_seconds=wait_seconds)


def configured_clone(config: Config) -> Clone:
    if not (config.archive.remote and config.host):
        problem = "this host has no alias in an archive"
        raise AgentlogdError(problem, f"Run {INIT_COMMAND}.", EXIT_NO_ALIAS)
    return Clone(config.archive.path, config.host, config.archive.sparse)


def existing_clone(config: Config) -> Clone:
    clone = configured_clone(config)
    if not clone.git_folder.is_dir():
        problem = f"the archive's clone is missing from {clone.path}"
        raise AgentlogdError(problem, REPAIR_STEP)
    return clone
