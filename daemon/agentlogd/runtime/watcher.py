"""Finding what has changed, by file events and by polling.

Events are only hints. The folders in use are watched, and none of them recursively.
"""

import errno
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from agentlogd.core.config import Config
from agentlogd.runtime import journal
from agentlogd.sources.recent_files import MAX_WATCHED_FOLDERS, RecentFiles

# watchdog starts a thread for each. Hundreds at once would keep live sessions waiting.
WATCHES_AT_A_TIME = 16
POLLS_PER_THOROUGH_POLL = 20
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


class ChangedPaths:
    """Collects events and polls for the worker, and calls `wake` when an event has come."""

    def __init__(
        self,
        agents: list[RecentFiles],
        config: Config,
        wake: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.poll_at = time.monotonic() + config.poll_interval
        self._agents = agents
        self._interval = config.poll_interval
        self._wake = wake
        self._watcher = Watcher(self._add, on_lost) if config.watch else None
        self._paths: set[str] = set()
        self._rounds = 0

    def take(self) -> list[str]:
        if time.monotonic() >= self.poll_at:
            self._paths.update(self._poll())
        return [self._paths.pop() for _ in range(len(self._paths))]

    def renew_watches(self) -> None:
        """Watch the folders that were used last."""
        if self._watcher is None:
            return
        ranked = [
            (used_at, folder, stamp.inode)
            for agent in self._agents
            for folder, used_at in agent.recent_folders.items()
            if (stamp := agent.folders.get(folder))
        ]
        ranked.sort(key=lambda row: row[0], reverse=True)
        inodes = {folder: inode for _, folder, inode in ranked[:MAX_WATCHED_FOLDERS]}
        if self._watcher.watch_only(inodes):
            # What was written before a watch began raised no event: poll now, and thoroughly.
            self.poll_at, self._rounds = 0, -1

    def _add(self, path: str) -> None:
        self._paths.add(path)
        self._wake()

    def _poll(self) -> list[str]:
        # Where watches see every write, only a new root needs more than every fourth interval.
        pace = 2 if self._watcher and self._watcher.sees_every_write else 1
        self.poll_at = time.monotonic() + pace * self._interval
        self._rounds += 1
        polls, is_between = divmod(self._rounds, pace)
        due = (agent for agent in self._agents if not is_between or agent.has_new_root())
        paths = [path for agent in due for path in agent.poll(polls % POLLS_PER_THOROUGH_POLL == 0)]
        if self._rounds == 0:
            self.renew_watches()  # They are added a few at a time.
        return paths
