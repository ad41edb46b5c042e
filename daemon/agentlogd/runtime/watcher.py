"""File events, as hints. Only the folders in use are watched, and none of them recursively."""

import errno
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from agentlogd.runtime import journal
from agentlogd.sources.recent_files import RecentFiles

# watchdog starts a thread for each. Hundreds at once would keep live sessions waiting.
WATCHES_AT_A_TIME = 16
# The same filter for every watch, since watches of one folder share a mask. It leaves out the
# events that our own reads cause.
EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class _Handler(events.FileSystemEventHandler):
    """Does nothing that can fail: an exception here would end the observer's thread."""

    def __init__(self, watcher: "Watcher", folder: str) -> None:
        self._watcher = watcher
        self._folder = folder
        # Events name the real path, and the readers know the one under their root.
        self.real_folder = os.path.realpath(folder)
        self.is_deleted = False

    def dispatch(self, event: events.FileSystemEvent) -> None:
        path = os.fsdecode(event.dest_path or event.src_path)
        if isinstance(event, events.EventsLostEvent):
            self._watcher.on_lost()
        elif isinstance(event, events.DirDeletedEvent):
            self.is_deleted = self.is_deleted or path == self.real_folder
        else:
            self._watcher.on_change(self._folder + path.removeprefix(self.real_folder))


class Watcher:
    """Only the worker's thread calls `watch_only`. The callbacks run in the observer's."""

    def __init__(self, on_change: Callable[[str], None], on_lost: Callable[[], None]) -> None:
        self.on_change = on_change
        self.on_lost = on_lost
        # inotify reports every write. FSEvents reports none to a file that is held open.
        self.sees_every_write = sys.platform == "linux"
        self._observer = Observer()
        self._observer.start()  # While empty, so that one missing folder cannot abort it.
        self._watches: dict[str, tuple[int, _Handler, ObservedWatch]] = {}

    def watch_only(self, inodes: Mapping[str, int]) -> bool:
        """Watch these folders, each given with its inode. Call again while any watch was added."""
        for folder, (inode, handler, watch) in [*self._watches.items()]:
            if inodes.get(folder) != inode or handler.is_deleted:
                del self._watches[folder]
                with suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
        added = 0
        for folder in (folder for folder in inodes if folder not in self._watches):
            handler = _Handler(self, folder)
            try:
                watch = self._observer.schedule(handler, handler.real_folder, event_filter=EVENTS)
            except (OSError, RuntimeError) as error:
                if getattr(error, "errno", None) in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                    continue
                self.sees_every_write = False
                journal.warning(
                    "polling_only",
                    problem=f"cannot watch any more folders: {getattr(error, 'strerror', error)}",
                    next_step="Nothing is lost. For quicker exports, raise the fs.inotify limits.",
                )
                break
            self._watches[folder] = (inodes[folder], handler, watch)
            if (added := added + 1) == WATCHES_AT_A_TIME:
                break
        return added > 0


POLLS_PER_THOROUGH_POLL = 20


class Poller:
    def __init__(self, activities: list[RecentFiles], interval: float) -> None:
        self.due_at = time.monotonic() + interval
        self._activities = activities
        self._interval = interval
        self._rounds = 0

    def hurry(self) -> None:
        """Make the next poll a thorough one, and due now."""
        self.due_at, self._rounds = 0, -1

    def poll(self, is_watching: bool) -> list[str]:
        """The paths that have changed; none unless a poll is due."""
        if (now := time.monotonic()) < self.due_at:
            return []
        # Where watches see every write, only a new root needs more than every fourth interval.
        pace = 2 if is_watching else 1
        self.due_at = now + pace * self._interval
        self._rounds += 1
        polls, is_between = divmod(self._rounds, pace)
        due = (agent for agent in self._activities if not is_between or agent.has_new_root())
        return [path for agent in due for path in agent.poll(polls % POLLS_PER_THOROUGH_POLL == 0)]
