"""Exchanging commits with the remote. Every push goes through here, and obeys the privacy rules.

Commits are made again aside from the work tree, so a conflict or a kill leaves nothing to abort,
and this host's large files are not checked out again.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentlogd.archive import layout
from agentlogd.archive.errors import EXIT_CONFLICT, NotIngestHostError, RemoteError, name_some
from agentlogd.archive.git import recovery, remote
from agentlogd.archive.git.clone import (
    AUTHOR,
    INIT_COMMAND,
    Clone,
    archive_lock,
    existing_clone,
    require_git,
    without_password,
)
from agentlogd.archive.git.cloning import require_shape
from agentlogd.archive.git.damage import refuse_damaged
from agentlogd.archive.git.recovery import move_to, working_in
from agentlogd.archive.mirroring.mirror import BATCH_SUBJECT, Mirror
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.projects import is_within
from agentlogd.core.storage import write_file
from agentlogd.privacy.forgotten import forgotten_file
from agentlogd.privacy.verdict import load_privacy_rules

MAX_REFUSALS = 3
# Each race has a winner, so this many hosts can push at the same moment.
MAX_LOST_RACES = 30
# The longest pause grows by this much with each try, for the first few.
MAX_PAUSE_SECONDS = 1.5
GROWING_PAUSES = 4
# In `Clone.private`: the digest of the privacy rules that all unpushed commits obey.
OBEYED_RULES = "obeyed-rules"
AUTHOR_FIELDS = {"GIT_AUTHOR_NAME": "%an", "GIT_AUTHOR_EMAIL": "%ae", "GIT_AUTHOR_DATE": "%aI"}


class UnpushedCleaner:
    """Takes what was forgotten, excluded or made secret out of the commits that wait for a push.

    Nothing is pushed unless they obey the present rules. Make one with the lock held, before any
    session or page is committed.
    """

    def __init__(self, config: Config, clone: Clone) -> None:
        self._config = config
        self._clone = clone
        self._note = clone.private / OBEYED_RULES
        if (rules := load_privacy_rules(config).digest) == self._obeyed():
            return
        if self._is_waiting(clone.resolve(clone.upstream), layout.SESSIONS, layout.WIKI):
            self._note.unlink(missing_ok=True)  # Commits under two sets of rules obey neither.
        else:
            write_file(self._note, rules.encode())

    def is_due(self) -> bool:
        """`forget` takes no lock on the archive, so this can become true at any time."""
        return load_privacy_rules(self._config).digest != self._obeyed()

    def clean(self, tip: str | None) -> None:
        """Make all that HEAD adds to the remote's commit `tip` fit to be pushed, or raise."""
        clone, rules = self._clone, load_privacy_rules(self._config).digest
        pushed = tip or clone.resolve(clone.upstream)
        if not tip and clone.resolve("HEAD") and forgotten_file().exists():
            raise AgentlogdError(
                f"the remote is empty, and the history in {clone.path} may hold what was forgotten",
                "To start afresh, move that folder away and run `agentlogd archive init`."
                " To send the history all the same, `git push` it from there.",
                EXIT_CONFLICT,
            )
        if rules == self._obeyed():
            return
        if pushed and self._is_waiting(pushed, layout.SESSIONS, layout.WIKI):
            if self._is_waiting(pushed, layout.SESSIONS):
                self._mirror_again()
            move_to(clone, _without_earlier_text(clone, pushed))
        write_file(self._note, rules.encode())

    def _mirror_again(self) -> None:
        mirror = Mirror(self._config, self._clone)
        mirror.run()
        mirror.commit(f"Sync {self._clone.host}")
        if mirror.is_paused:
            raise AgentlogdError(
                f"the commits that wait in {self._clone.path} may hold what must now stay here,"
                " and there is too little free disk to clean them",
                "Free some disk space; nothing is pushed until then.",
            )

    def _obeyed(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._note.read_text(errors="replace")
        return None

    def _is_waiting(self, pushed: str | None, *folders: str) -> bool:
        """Whether any commit since `pushed` changes one of the folders."""
        if not self._clone.resolve("HEAD"):
            return False
        return bool(self._clone.commits_since(pushed, "--full-history", "--", *folders))


@dataclass(frozen=True)
class Entry:
    """Content that git has already, so that a sparse clone need not fetch it. None for no file."""

    mode_and_id: str | None


class Exchange:
    def __init__(self, clone: Clone, url: str, cleaner: UnpushedCleaner) -> None:
        self.clone = clone
        self.url = url
        self.cleaner = cleaner
        # The remote's commit as last seen; None while it has none.
        self._tip: str | None = None
        self._refusal = ""
        self.has_fetched = False

    def pull(self) -> None:
        """Put the local commits on top of the remote's, fit to be pushed, and check them out."""
        clone = self.clone
        self._fetch()
        head = clone.resolve("HEAD")
        if self._tip and self._tip != head:
            base = clone.git("merge-base", head, self._tip, check=False) if head else None
            if base != self._tip:
                move_to(clone, self._tip if base == head else _rebased(clone, self._tip))
                layout.read_manifest(clone.path)  # Nothing may be pushed to a newer format.
        self.cleaner.clean(self._tip)

    def push(self, after_pull: Callable[[], object] = lambda: None) -> bool:
        """Pull, then push whatever is local. Returns whether there was anything."""
        for _ in self._tries("The commits are safe in the clone, and the next sync pushes them."):
            after_pull()
            head = self.clone.resolve("HEAD")
            if not head or head == self._tip:
                return False
            if all(map(self._send, dict.fromkeys([*self._batches(), head]))):
                break
        return True

    def publish(self, edit: Callable[[], Mapping[str, bytes | Entry]], message: str) -> None:
        """Change shared files on the remote, or else nowhere.

        `edit` gives their new content from the latest state, so a lost race is no conflict.
        """
        clone = self.clone
        for _ in self._tries("Nothing was changed."):
            entries = {}
            for path, new in edit().items():
                if isinstance(new, Entry):
                    entries[path] = new.mode_and_id
                elif not (clone.path / path).is_file() or (clone.path / path).read_bytes() != new:
                    entries[path] = "100644 " + clone.git("hash-object", "-w", "--stdin", stdin=new)
            if not entries:
                return
            commit = clone.commit_aside(clone.resolve("HEAD"), entries, message)
            if self._send(commit):
                move_to(clone, commit)
                return

    def _tries(self, comfort: str) -> Iterator[None]:
        """Pull before each try to push. Whoever asks for another has failed; in the end, raise."""
        url, lost_races, refusals = without_password(self.url), 0, 0
        self.pull()
        while lost_races < MAX_LOST_RACES and refusals < MAX_REFUSALS:
            yield
            # At random, so that hosts that collided do not collide again.
            steps = min(lost_races + refusals + 1, GROWING_PAUSES)
            time.sleep(random.uniform(0, steps * MAX_PAUSE_SECONDS))
            tip = self._tip
            self.pull()
            # Servers word a lost race in many ways, but all of them have moved the branch.
            lost_races += self._tip != tip
            refusals += self._tip == tip
        if refusals < MAX_REFUSALS:
            raise RemoteError(
                f"other hosts pushed to {url} first, {lost_races} times in a row",
                f"Try again, or give the hosts a longer `interval` under [archive]. {comfort}",
            )
        refuse_damaged(self.clone, thorough=True)
        raise RemoteError(
            f"the push to {url} failed {refusals} times: {self._refusal}",
            f"Check that this host may write to it. {comfort}",
        )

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
            refuse_damaged(clone, thorough=True)
            problem = f"cannot fetch from {without_password(self.url)}: {remote.reason(done)}"
            raise RemoteError(problem)
        self._tip, self.has_fetched = clone.resolve(clone.upstream), True

    def _batches(self) -> list[str]:
        return self.clone.commits_since(self._tip, f"--grep=^{BATCH_SUBJECT}")

    def _send(self, commit: str) -> bool:
        """Every push goes through here."""
        if self.cleaner.is_due():
            self._refusal = "something was forgotten meanwhile"
            return False
        words = ("push", "--quiet", "origin", f"{commit}:{self.clone.branch}")
        done = remote.contact(self.clone.path, self.url, *words, check=False)
        self._refusal = remote.reason(done)
        if not done.returncode:
            self._tip = commit
        return not done.returncode


@contextmanager
def exchanging(config: Config, wait_seconds: float = 0) -> Iterator[Exchange]:
    """Lock the clone and make it ready for commits."""
    clone = existing_clone(config)
    require_git(clone)
    with archive_lock(wait_seconds):
        refuse_damaged(clone)
        require_shape(clone, config.archive.remote)
        with working_in(clone):
            yield Exchange(clone, config.archive.remote, UnpushedCleaner(config, clone))


@dataclass(frozen=True)
class WikiFolder:
    path: Path  # It may not exist yet.
    head: str  # The archive's commit, once it was brought up to date.
    _exchange: Exchange

    def publish(self, message: str) -> bool:
        """Commit what changed under `wiki/`, and push. Returns whether anything had changed."""
        changed = recovery.commit_wiki(self._exchange.clone, message)
        if self._exchange.cleaner.is_due():
            problem = "something was forgotten while the pages were written, so they stay here"
            raise AgentlogdError(problem, "Run `agentlogd wiki ingest` again.")
        self._exchange.push()
        return changed


@contextmanager
def editing_wiki(config: Config, wait_seconds: float = 0) -> Iterator[WikiFolder]:
    """Lock the archive and bring it up to date. Raises AgentlogdError, with the archive's codes.

    If the caller fails or is killed, the next run commits the pages that it had written.
    """
    with exchanging(config, wait_seconds) as exchange:
        clone = exchange.clone
        if config.archive.ingest:
            exchange.pull()
        holder = layout.read_manifest(clone.path).ingest_host
        if not config.archive.ingest or clone.sparse or holder != clone.host:
            raise NotIngestHostError(
                f"the ingest host is {holder or 'not set'}, and this is not set up as it",
                f"Run this there, or run {INIT_COMMAND} here with --ingest.",
            )
        (clone.private / recovery.INGESTING).touch()
        yield WikiFolder(clone.path / layout.WIKI, clone.resolve("HEAD") or "", exchange)
        recovery.commit_wiki(clone, "Keep the pages that an ingest left unpublished")
        (clone.private / recovery.INGESTING).unlink()


def _rebased(clone: Clone, onto: str) -> str:
    """Hosts change different paths, so a file that changed on both sides is a conflict."""
    entries = clone.entries(onto)
    for commit in clone.commits_since(onto, "--no-merges"):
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


def _without_earlier_text(clone: Clone, onto: str) -> str:
    """The commits since `onto`, with only the latest version of each file, and no new page.

    A file that HEAD lacks is in none of them. What a person has added to the wiki stays.
    """
    entries, wanted = clone.entries(onto), clone.entries("HEAD")
    for commit in clone.commits_since(onto, "--fixed-strings", f"--author={AUTHOR} "):
        pages = (edit.path for edit in clone.edits(commit) if is_within(edit.path, layout.WIKI))
        wanted |= {page: entries.get(page) for page in pages}
    # The last edit of a path may be a merge's, which is made again as a plain commit.
    for commit in clone.commits_since(onto):
        paths = (edit.path for edit in clone.edits("-m", commit))
        if changed := {p: wanted.get(p) for p in paths if wanted.get(p) != entries.get(p)}:
            onto = _recommitted(clone, commit, onto, changed)
            entries |= changed
    return onto


def _recommitted(clone: Clone, commit: str, onto: str, changed: Mapping[str, str | None]) -> str:
    """A commit of these changes, with the author and the message of `commit`."""
    fields = "%x00".join([*AUTHOR_FIELDS.values(), "%B"])
    described = clone.git("rev-list", "-1", f"--format={fields}", commit)
    *author, message = described.partition("\n")[2].split("\0")
    return clone.commit_aside(onto, changed, message, dict(zip(AUTHOR_FIELDS, author, strict=True)))
