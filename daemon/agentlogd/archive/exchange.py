"""Rebasing onto the remote, and pushing to it.

Hosts change different paths, so the rebase works on whole files and never on the work tree. A
conflict or a kill leaves nothing to abort, and this host's large files are not checked out again.
"""

import random
import time
from collections.abc import Callable, Mapping

from agentlogd.archive import layout, remote
from agentlogd.archive.clone import Clone, git_in, nul_split, without_password
from agentlogd.archive.errors import EXIT_CONFLICT, RemoteError, name_some
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import write_file

PUSH_TRIES = 3
MAX_PAUSE_SECONDS = 1.5
# A large first import is pushed one such commit at a time, since git hosts limit a push's size.
BATCH_SUBJECT = "Mirror part of a backlog"
# While the work tree moves to another commit, this file in `Clone.private` names both.
MOVING = "moving-to"
# This file there says that the commits not yet pushed may hold what must now stay here.
RULES_CHANGED = "rules-changed"
AUTHOR_FIELDS = {"GIT_AUTHOR_NAME": "%an", "GIT_AUTHOR_EMAIL": "%ae", "GIT_AUTHOR_DATE": "%aI"}


class Exchange:
    def __init__(self, clone: Clone, url: str) -> None:
        self.clone = clone
        self.url = url
        # The remote's commit as last seen; None while it has none.
        self._tip: str | None = None
        self._refusal = ""

    def pull(self) -> None:
        """Put the local commits on top of the remote's, and check the result out."""
        clone = self.clone
        self._fetch()
        head = clone.resolve("HEAD")
        if not self._tip or self._tip == head:
            return
        base = clone.git("merge-base", head, self._tip, check=False) if head else None
        if base != self._tip:
            move_to(clone, self._tip if base == head else _rebased(clone, self._tip))
            layout.read_manifest(clone.path)  # Nothing may be pushed to a newer format.

    def push(self, after_pull: Callable[[], object] = lambda: None) -> bool:
        """Pull, then push whatever is local. Returns whether there was anything."""
        for attempt in range(PUSH_TRIES):
            _pause(attempt)
            self.pull()
            after_pull()
            self._withdraw_versions()
            head = self.clone.resolve("HEAD")
            if not head or head == self._tip:
                return False
            if all(map(self._send, dict.fromkeys([*self._batches(), head]))):
                return True
        raise self._failure("The commits are safe in the clone, and the next sync pushes them.")

    def publish(self, edit: Callable[[], Mapping[str, bytes]], message: str) -> None:
        """Change shared files on the remote, or else nowhere.

        `edit` gives their new content from the latest state, so a lost race is no conflict.
        """
        clone = self.clone
        for attempt in range(PUSH_TRIES):
            _pause(attempt)
            self.pull()
            entries = {
                path: "100644 " + clone.git("hash-object", "-w", "--stdin", stdin=data)
                for path, data in edit().items()
                if not (clone.path / path).is_file() or (clone.path / path).read_bytes() != data
            }
            if not entries:
                return
            commit = clone.commit_aside(clone.resolve("HEAD"), entries, message)
            if self._send(commit):
                move_to(clone, commit)
                return
        raise self._failure("Nothing was changed.")

    def _fetch(self) -> None:
        clone = self.clone
        advertisement = remote.ask(clone.path, self.url)
        self._tip = advertisement.branches.get(clone.branch)
        if self._tip in (None, clone.resolve(clone.upstream)):
            return
        words = ["fetch", "--no-tags", "--no-write-fetch-head", "--refmap="]
        if clone.sparse:
            remote.require_filter(advertisement, self.url)
            words.append("--filter=blob:none")
        # With no `+` in the refspec, git refuses a history that was rewritten.
        words += ["origin", f"{clone.branch}:{clone.upstream}"]
        done = remote.contact(clone.path, self.url, *words, check=False)
        if b"non-fast-forward" in done.stderr:
            raise AgentlogdError(
                f"the history of {without_password(self.url)} was rewritten",
                f"If that was meant, move {clone.path} away and run `agentlogd archive init` again."
                " If not, that clone still has what the remote lost.",
                EXIT_CONFLICT,
            )
        if done.returncode:
            problem = f"cannot fetch from {without_password(self.url)}: {remote.reason(done)}"
            raise RemoteError(problem)
        self._tip = clone.resolve(clone.upstream)

    def _withdraw_versions(self) -> None:
        """Give this host's files their latest content in every commit that is yet to be pushed."""
        clone, note = self.clone, self.clone.private / RULES_CHANGED
        if self._tip and note.exists():
            latest, onto = _entries(clone, "HEAD"), self._tip
            local = clone.git("rev-list", "--reverse", f"{onto}..HEAD").split()
            # A person's merge cannot be made again.
            if local[1:] and not clone.git("rev-list", "--merges", f"{onto}..HEAD"):
                for commit in local:
                    changed = {
                        path: latest.get(path) if layout.is_own(path, clone.host) else new
                        for path, _, new in clone.edits(commit)
                    }
                    onto = _recommitted(clone, commit, onto, changed)
                clone.git("update-ref", "HEAD", onto)
        note.unlink(missing_ok=True)

    def _batches(self) -> list[str]:
        local = f"{self._tip}..HEAD" if self._tip else "HEAD"
        return self.clone.git("rev-list", "--reverse", f"--grep=^{BATCH_SUBJECT}", local).split()

    def _send(self, commit: str) -> bool:
        words = ("push", "--quiet", "origin", f"{commit}:{self.clone.branch}")
        done = remote.contact(self.clone.path, self.url, *words, check=False)
        self._refusal = remote.reason(done)
        return not done.returncode

    def _failure(self, comfort: str) -> RemoteError:
        return RemoteError(
            f"the push to {without_password(self.url)} failed {PUSH_TRIES} times: {self._refusal}",
            f"Check that this host may write to it. {comfort}",
        )


def move_to(clone: Clone, commit: str) -> None:
    """Check out `commit` on the branch. Git refuses if that would overwrite anyone's change."""
    head = clone.resolve("HEAD")
    clone.git("update-index", "-q", "--refresh", check=False)
    write_file(clone.private / MOVING, f"{head or ''} {commit}".encode())
    check_out(clone, "-m", *filter(None, [head, commit]))
    clone.git("update-ref", "HEAD", commit)
    (clone.private / MOVING).unlink()


def check_out(clone: Clone, *words: str) -> None:
    """The one local command that may download: a sparse clone gets the files of its cone here."""
    done = git_in(clone.path, "read-tree", "-u", *words, check=not clone.sparse)
    if done.returncode:
        raise RemoteError(f"cannot check out files in {clone.path}: {remote.reason(done)}")


def _entries(clone: Clone, commit: str) -> dict[str, str | None]:
    entries: dict[str, str | None] = {}
    for line in nul_split(clone.git("ls-tree", "-r", "-z", commit)):
        header, _, path = line.partition("\t")
        entries[path] = " ".join(header.split()[::2])
    return entries


def _recommitted(clone: Clone, commit: str, onto: str, changed: Mapping[str, str | None]) -> str:
    """A commit of these changes, with the author and the message of `commit`."""
    fields = "%x00".join([*AUTHOR_FIELDS.values(), "%B"])
    described = clone.git("rev-list", "-1", f"--format={fields}", commit)
    *author, message = described.partition("\n")[2].split("\0")
    return clone.commit_aside(onto, changed, message, dict(zip(AUTHOR_FIELDS, author, strict=True)))


def _rebased(clone: Clone, onto: str) -> str:
    entries = _entries(clone, onto)
    for commit in clone.git("rev-list", "--reverse", "--no-merges", f"{onto}..HEAD").split():
        edits = [edit for edit in clone.edits(commit) if entries.get(edit.path) != edit.new]
        if clashes := [edit.path for edit in edits if entries.get(edit.path) != edit.old]:
            raise AgentlogdError(
                f"{name_some(clashes)} changed both on the remote and in {clone.path}",
                "Run `git pull --rebase` there, resolve the conflict, and sync again.",
                EXIT_CONFLICT,
            )
        if changed := {edit.path: edit.new for edit in edits}:
            onto = _recommitted(clone, commit, onto, changed)
            entries |= changed
    return onto


def _pause(attempt: int) -> None:
    """At random, so that hosts that collided do not collide again."""
    time.sleep(random.uniform(0, attempt * MAX_PAUSE_SECONDS))
