"""Taking the clone for oneself: for a sync, a command, or the wiki."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlogd.archive import layout, recovery
from agentlogd.archive.clone import Clone
from agentlogd.archive.drift import require_shape
from agentlogd.archive.errors import EXIT_FOREIGN_CHANGES, EXIT_NO_ALIAS
from agentlogd.archive.exchange import Exchange
from agentlogd.archive.withdrawal import Withdrawal
from agentlogd.core import paths
from agentlogd.core.config import MINUTE, Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.locks import locked

INIT_COMMAND = "`agentlogd archive init REMOTE --host ALIAS`"
# How long a command waits for a sync to end.
LOCK_WAIT_SECONDS = MINUTE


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
        raise AgentlogdError(problem, "Run `agentlogd archive check --repair`.")
    return clone


@contextmanager
def working_in(clone: Clone) -> Iterator[None]:
    """With the lock held: recover, refuse anyone else's changes, and undo this host's own."""
    if problem := recovery.unsettled_state(clone):
        raise AgentlogdError(problem, recovery.SETTLE_STEP, EXIT_FOREIGN_CHANGES)
    recovery.recover(clone)
    layout.read_manifest(clone.path)
    changes = clone.changes()
    others = [change for change in changes if not layout.is_own(change.path, clone.host)]
    recovery.refuse_foreign(clone, [change.path for change in others if not change.is_ignored])
    (clone.private / recovery.RUNNING).touch()
    try:
        if changes != others:
            recovery.undo_own_changes(clone)
        yield
    finally:
        (clone.private / recovery.RUNNING).unlink(missing_ok=True)


@contextmanager
def exchanging(config: Config, wait_seconds: float = 0) -> Iterator[Exchange]:
    """Lock the clone and make it ready for commits."""
    clone = existing_clone(config)
    with archive_lock(wait_seconds):
        require_shape(clone, config.archive.remote)
        with working_in(clone):
            yield Exchange(clone, config.archive.remote, Withdrawal(config, clone))


@dataclass(frozen=True)
class WikiFolder:
    path: Path  # It may not exist yet.
    head: str  # The archive's commit, once it was brought up to date.
    _exchange: Exchange

    def publish(self, message: str) -> bool:
        """Commit what changed under `wiki/`, and push. Returns whether anything had changed."""
        changed = recovery.commit_wiki(self._exchange.clone, message)
        if self._exchange.withdrawal.is_due():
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
            raise UsageError(
                f"the ingest host is {holder or 'not set'}, and this is not set up as it",
                f"Run this there, or run {INIT_COMMAND} here with --ingest.",
            )
        (clone.private / recovery.INGESTING).touch()
        yield WikiFolder(clone.path / layout.WIKI, clone.resolve("HEAD") or "", exchange)
        recovery.commit_wiki(clone, "Keep the pages that an ingest left unpublished")
        (clone.private / recovery.INGESTING).unlink()
