"""Moving the work tree to another commit, so that `recovery` can finish a move cut short."""

from agentlogd.archive import remote
from agentlogd.archive.clone import Clone, git_in
from agentlogd.archive.errors import RemoteError
from agentlogd.core.storage import write_file

# While the work tree moves to another commit, this file in `Clone.private` names both.
MOVING = "moving-to"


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
