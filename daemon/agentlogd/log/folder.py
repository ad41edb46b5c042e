"""The layout of an output folder, and its two locks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.locks import is_locked, locked
from agentlogd.core.storage import TEMPORARY_SUFFIX, make_folder, refuse_link_out, sync, write_file

PASS_WAIT_SECONDS = 120.0
# `status` probes the daemon's lock for an instant, which must not turn a starting daemon away.
DAEMON_WAIT_SECONDS = 0.5
REPOSITORY_LOGS = "logs/orchestrator"
REPOSITORY_README = b"""# Agent logs

agentlogd writes one JSON line here for each tool call that a coding agent makes in this repository,
in `<agent>/session_YYYYMMDD.jsonl`. Token usage is in `usage_YYYYMMDD.jsonl` beside it.

Commands can name clients and hosts, so `.gitignore` keeps the logs out of git.

    agentlogd --once --repo .    bring the logs up to date
    agentlogd audit --repo .     write the report
"""
REPOSITORY_GITIGNORE = b"*\n!.gitignore\n!README.md\n"


@dataclass(frozen=True)
class LogFolder:
    path: Path

    @property
    def cache(self) -> Path:
        """What can be rebuilt from the log and the sources. It is safe to delete."""
        return self.path / ".agentlogd"

    @property
    def kept(self) -> Path:
        """What cannot be rebuilt. The locks are here too, since deleting one would break it."""
        return self.path / ".agentlogd-kept"

    @property
    def presence(self) -> Path:
        return self.kept / "daemon.json"

    @property
    def pass_lock_file(self) -> Path:
        return self.kept / "pass.lock"

    @property
    def daemon_lock_file(self) -> Path:
        return self.kept / "daemon.lock"

    def prepare(self) -> None:
        for folder in (self.cache, self.kept):
            if not (folder / ".gitignore").exists():
                write_file(folder / ".gitignore", b"*\n", durable=False)
                sync(self.path)  # Or held calls could vanish with their folder.

    def remove_leftovers(self) -> None:
        """Delete the temporary files of a run that was killed. Call with the pass lock held."""
        for path in self.path.glob(f"*/.*{TEMPORARY_SUFFIX}"):
            if not path.name.startswith(f".{self.presence.name}"):  # Written outside the lock.
                path.unlink(missing_ok=True)

    def prepare_in_repository(self, repository: Path) -> None:
        """Explain and ignore a new folder. One that is already there is the team's to arrange."""
        if self.path.is_relative_to(repository):
            for path in (self.path, *filter(Path.is_symlink, self.path.rglob("*"))):
                refuse_link_out(repository, path)
        if not self.path.exists():
            write_file(make_folder(self.path) / ".gitignore", REPOSITORY_GITIGNORE)
            write_file(self.path / "README.md", REPOSITORY_README)

    @contextmanager
    def pass_lock(self, wait_seconds: float = PASS_WAIT_SECONDS) -> Iterator[None]:
        """The right to change the log and its state."""
        holder = "another export"
        with ExitStack() as stack:
            # Without a place in line, a busy daemon would always take the lock back first.
            with locked(self.kept / "queue.lock", holder, wait_seconds=wait_seconds):
                lock = locked(self.pass_lock_file, holder, wait_seconds=wait_seconds)
                stack.enter_context(lock)
            yield

    def daemon_lock(self) -> AbstractContextManager[None]:
        return locked(
            self.daemon_lock_file,
            "another agentlogd daemon",
            wait_seconds=DAEMON_WAIT_SECONDS,
            next_step="See `agentlogd status`; stop that daemon, or use `agentlogd --once`.",
        )

    def daemon_is_running(self) -> bool:
        return is_locked(self.daemon_lock_file)
