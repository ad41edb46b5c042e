"""File locks. The kernel frees them when their holder dies, so none is ever stale."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentlogd.core.errors import LockedError
from agentlogd.core.storage import FILE_MODE, make_folder

POLL_SECONDS = 0.02


@contextmanager
def locked(
    path: Path,
    holder: str,
    *,
    wait_seconds: float = 0,
    next_step: str = "Wait for it to finish, then try again.",
) -> Iterator[None]:
    """Hold the lock at `path`, or raise LockedError naming `holder`, such as "another sync"."""
    from filelock import FileLock, Timeout  # Slow to import, and most commands take no lock.

    make_folder(path.parent)
    lock = FileLock(path, mode=FILE_MODE, fallback_to_soft=False)
    try:
        lock.acquire(timeout=wait_seconds, poll_interval=POLL_SECONDS)
    except Timeout:
        raise LockedError(f"{holder} holds {path}", next_step) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Whether some process holds the lock. Creates nothing."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False
