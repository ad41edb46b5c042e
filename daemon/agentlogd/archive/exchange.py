"""Rebasing onto the remote, and pushing to it.

The rebase is done aside, so a conflict or a kill leaves nothing to abort, and this host's large
files are not checked out again.
"""

import random
import time
from collections.abc import Callable, Mapping

from agentlogd.archive import layout, remote
from agentlogd.archive.checkout import move_to
from agentlogd.archive.clone import Clone, without_password
from agentlogd.archive.errors import EXIT_CONFLICT, RemoteError
from agentlogd.archive.mirror import BATCH_SUBJECT
from agentlogd.archive.rewriting import rebased
from agentlogd.archive.withdrawal import Withdrawal
from agentlogd.core.errors import AgentlogdError

PUSH_TRIES = 3
MAX_PAUSE_SECONDS = 1.5


class Exchange:
    def __init__(self, clone: Clone, url: str, withdrawal: Withdrawal) -> None:
        self.clone = clone
        self.url = url
        self.withdrawal = withdrawal
        # The remote's commit as last seen; None while it has none.
        self._tip: str | None = None
        self._refusal = ""

    def pull(self) -> None:
        """Put the local commits on top of the remote's, fit to be pushed, and check them out."""
        clone = self.clone
        self._fetch()
        head = clone.resolve("HEAD")
        if self._tip and self._tip != head:
            base = clone.git("merge-base", head, self._tip, check=False) if head else None
            if base != self._tip:
                move_to(clone, self._tip if base == head else rebased(clone, self._tip))
                layout.read_manifest(clone.path)  # Nothing may be pushed to a newer format.
        self.withdrawal.carry_out(self._tip)

    def push(self, after_pull: Callable[[], object] = lambda: None) -> bool:
        """Pull, then push whatever is local. Returns whether there was anything."""
        for attempt in range(PUSH_TRIES):
            _pause(attempt)
            self.pull()
            after_pull()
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

    def _batches(self) -> list[str]:
        return self.clone.commits_since(self._tip, f"--grep=^{BATCH_SUBJECT}")

    def _send(self, commit: str) -> bool:
        """Every push goes through here."""
        if self.withdrawal.is_due():
            self._refusal = "something was forgotten meanwhile"
            return False
        words = ("push", "--quiet", "origin", f"{commit}:{self.clone.branch}")
        done = remote.contact(self.clone.path, self.url, *words, check=False)
        self._refusal = remote.reason(done)
        return not done.returncode

    def _failure(self, comfort: str) -> RemoteError:
        return RemoteError(
            f"the push to {without_password(self.url)} failed {PUSH_TRIES} times: {self._refusal}",
            f"Check that this host may write to it. {comfort}",
        )


def _pause(attempt: int) -> None:
    """At random, so that hosts that collided do not collide again."""
    time.sleep(random.uniform(0, attempt * MAX_PAUSE_SECONDS))
