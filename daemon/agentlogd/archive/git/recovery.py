"""Changing the work tree so that a killed run can be cleared up, sparing what a person did."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentlogd.archive import layout
from agentlogd.archive.errors import EXIT_FOREIGN_CHANGES, RemoteError, name_some
from agentlogd.archive.git import remote
from agentlogd.archive.git.clone import Change, Clone, git_in, nul_joined
from agentlogd.archive.parts import files_under
from agentlogd.core.errors import AgentlogdError, LockedError
from agentlogd.core.projects import is_within
from agentlogd.core.storage import TEMPORARY_SUFFIX, make_folder, write_file
from agentlogd.health.hosts import heartbeat_path
from agentlogd_exporters.discovery import DESKTOP_LITTER

# Files in `Clone.private` that outlive only a run that did not end well.
RUNNING = "running"
INGESTING = "ingesting"
SET_ASIDE = "set-aside"
GIT_WAIT_SECONDS = 30.0
POLL_SECONDS = 0.1
SETTLE_STEP = "Run `git status` there, and finish or abort what it names."
OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}
# While the work tree moves to another commit, this file in `Clone.private` names both.
MOVING = "moving-to"


def _operation(clone: Clone) -> str | None:
    return next((name for f, name in OPERATIONS.items() if (clone.git_folder / f).exists()), None)


def unsettled_state(clone: Clone) -> str | None:
    """What a person has begun in the clone and not finished."""
    if operation := _operation(clone):
        return f"a git {operation} is in progress in {clone.path}"
    return None if clone.branch else f"{clone.path} is on no branch"


def git_locks(clone: Clone) -> list[Path]:
    patterns = ("*.lock", "agentlogd/*.lock", "info/*.lock", "refs/**/*.lock")
    return [lock for pattern in patterns for lock in clone.git_folder.glob(pattern)]


def recover(clone: Clone) -> None:
    if git_locks(clone) or (clone.private / RUNNING).exists():
        # Without a lock file it may be only someone's `git log`, waiting in its pager.
        if (process_id := _wait_for_git(clone)) and git_locks(clone):
            problem = f"git (process {process_id}) is at work in {clone.path}"
            raise LockedError(problem, "Wait for it to finish, then try again.")
        for lock in git_locks(clone):
            lock.unlink(missing_ok=True)
    if (clone.private / MOVING).exists():
        _finish_move(clone)
    if (clone.private / INGESTING).exists():
        commit_wiki(clone, "Keep the pages of an ingest that was cut short")
        (clone.private / INGESTING).unlink()


def refuse_foreign(clone: Clone, paths: list[str]) -> None:
    if paths:
        raise AgentlogdError(
            f"{clone.path} has changes that agentlogd did not make: {name_some(paths)}",
            "Commit them there, or undo them; they were left as they are.",
            EXIT_FOREIGN_CHANGES,
        )


def undo_own_changes(clone: Clone) -> None:
    """Go back to HEAD, which the mirror's state describes. The mirror then does the work again.

    A new file is neither committed, since nothing vouches for it, nor deleted.
    """
    own = (layout.host_folder(clone.host), heartbeat_path(clone.host))
    clone.git("reset", "-q", "--", *own)
    changes = [change for change in clone.changes() if layout.is_own(change.path, clone.host)]
    for path in (change.path for change in changes if change.is_untracked):
        if os.path.basename(path) not in DESKTOP_LITTER:
            aside = clone.private / SET_ASIDE / path
            make_folder(aside.parent)
            (clone.path / path).replace(aside)
    tracked = nul_joined(change.path for change in changes if not change.is_untracked)
    clone.git("checkout-index", "-f", "-u", "-z", "--stdin", stdin=tracked)


def leftovers(clone: Clone) -> list[str]:
    """What was set aside and has not been mirrored again. The rest is deleted."""
    folder, left = clone.private / SET_ASIDE, []
    for path in list(files_under(folder)):
        if (clone.path / path).exists():
            (folder / path).unlink()
        else:
            left.append(path)
    if not left:
        shutil.rmtree(folder, ignore_errors=True)
    return left


def commit_wiki(clone: Clone, message: str) -> bool:
    pages = []
    for change in clone.changes():
        if change.path.startswith(f"{layout.WIKI}/"):
            if change.is_untracked and change.path.endswith(TEMPORARY_SUFFIX):
                (clone.path / change.path).unlink()
            elif not (change.is_ignored and "/." in change.path):  # Such as Obsidian's settings.
                pages.append(change.path)
    return bool(pages) and clone.commit(pages, message)


def _wait_for_git(clone: Clone) -> int | None:
    """Git outlives a killed agentlogd. Returns the process that is still there after the wait."""
    deadline = time.monotonic() + GIT_WAIT_SECONDS
    while process_id := _git_process_in(os.path.realpath(clone.path)):
        if time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    return process_id


def _git_process_in(folder: str) -> int | None:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_git = process.name() == "git" and is_within(process.cwd(), folder)
            # A credential cache or a file monitor lives on, and takes no lock.
            if is_git and not any("daemon" in word for word in process.cmdline()[:2]):
                return process.pid
    return None


def _finish_move(clone: Clone) -> None:
    """The work tree is somewhere between HEAD and the commit that it was moving to."""
    note = clone.private / MOVING
    start, _, target = note.read_text().partition(" ")
    head = clone.resolve("HEAD")
    if (head or "") == start:  # Otherwise it arrived, or a person has moved the branch since.
        moved = {edit.path: edit.new for edit in clone.edits(*filter(None, [head, target]))}
        foreign = [
            change.path
            for change in clone.changes()
            if not (change.is_ignored or layout.is_own(change.path, clone.host))
            and not (change.path in moved and _is_half_written(clone, change, moved[change.path]))
        ]
        refuse_foreign(clone, foreign)
        check_out(clone, "--reset", target)
        clone.git("update-ref", "HEAD", target)
    note.unlink()


def _is_half_written(clone: Clone, change: Change, entry: str | None) -> bool:
    file = clone.path / change.path
    if not file.is_file():
        return True
    blob = clone.git("cat-file", "blob", entry.split()[1], check=False) if entry else ""
    return os.fsencode(blob + "\n").startswith(file.read_bytes())


def move_to(clone: Clone, commit: str) -> None:
    """Check out `commit` on the branch. Git refuses if that would overwrite anyone's change."""
    head = clone.resolve("HEAD")
    clone.git("update-index", "-q", "--refresh", check=False)
    write_file(clone.private / MOVING, f"{head or ''} {commit}".encode())
    # Git would take the file that twins share for someone's change, but not a missing one.
    twins = clone.case_twins(head or commit, commit)
    for path in twins:
        if (clone.path / path).is_file():
            (clone.path / path).unlink()
    check_out(clone, "-m", *filter(None, [head, commit]))
    if twins:
        remaining = nul_joined(sorted(twins & clone.entries(commit).keys()))
        clone.git("checkout-index", "-f", "-z", "--stdin", stdin=remaining, check=False)
    clone.git("update-ref", "HEAD", commit)
    (clone.private / MOVING).unlink()


def check_out(clone: Clone, *words: str) -> None:
    """The one local command that may download: a sparse clone gets the files of its cone here."""
    done = git_in(clone.path, "read-tree", "-u", *words, check=not clone.sparse)
    if done.returncode:
        raise RemoteError(f"cannot check out files in {clone.path}: {remote.reason(done)}")


@contextmanager
def working_in(clone: Clone) -> Iterator[None]:
    """With the lock held: recover, refuse anyone else's changes, and undo this host's own."""
    if problem := unsettled_state(clone):
        raise AgentlogdError(problem, SETTLE_STEP, EXIT_FOREIGN_CHANGES)
    recover(clone)
    layout.read_manifest(clone.path)
    changes = clone.changes()
    others = [change for change in changes if not layout.is_own(change.path, clone.host)]
    refuse_foreign(clone, [change.path for change in others if not change.is_ignored])
    (clone.private / RUNNING).touch()
    try:
        if changes != others:
            undo_own_changes(clone)
        yield
    finally:
        (clone.private / RUNNING).unlink(missing_ok=True)
