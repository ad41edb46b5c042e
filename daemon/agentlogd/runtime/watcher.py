"""Finding what has changed, by file events and by polling.

Events are only hints, and only the folders in use are watched. watchdog's `Observer` starts a
thread for each watch, so on Linux its inotify reader is used directly, which serves them all.
"""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from watchdog import events

from agentlogd.core.config import Config
from agentlogd.core.projects import is_within
from agentlogd.runtime import journal
from agentlogd.sources.recent_files import BUSY_POLLED, MAX_WATCHED_FOLDERS, RecentFiles
from agentlogd_exporters.discovery import folder_stamp

if TYPE_CHECKING:
    from watchdog.observers.inotify_c import InotifyEvent

POLLS_PER_THOROUGH_POLL = 20
# While watches see every write, a poll is only for what raises no event.
INTERVALS_PER_RARE_POLL = 10
SWEEPS_PER_THOROUGH_SWEEP = 5
# Where there is no inotify. Each has a thread.
MAX_WATCHED_TREES = 6
# Not the events that our own reads cause.
TREE_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


@dataclass
class _Watch:
    """Hears of one folder, in watchdog's thread. An exception here would end that thread."""

    folder: str
    inode: int
    on_change: Callable[[str], None]
    on_lost: Callable[[], None]
    is_above_a_root: bool  # It then hears only of new names.
    remove: Callable[[], None] = lambda: None
    is_deleted: bool = False

    def on_event(self, event: "InotifyEvent") -> None:
        if event.name:
            self.on_change(os.path.join(self.folder, os.fsdecode(event.name)))

    def on_watch_deleted(self, wd: int) -> None:
        self.is_deleted = True

    def on_queue_overflow(self) -> None:
        """A watch of one folder has nothing to repair."""

    def on_events_lost(self) -> None:
        self.on_lost()


class _TreeHandler(events.FileSystemEventHandler):
    def __init__(self, watch: _Watch) -> None:
        self._watch = watch
        # Events name the real path, and the readers know the one under their root.
        self.real_folder = os.path.realpath(watch.folder)

    def dispatch(self, event: events.FileSystemEvent) -> None:
        watch, path = self._watch, os.fsdecode(event.dest_path or event.src_path)
        if isinstance(event, events.EventsLostEvent):
            watch.on_lost()
        elif isinstance(event, events.DirDeletedEvent):
            watch.is_deleted = watch.is_deleted or path == self.real_folder
        else:
            watch.on_change(watch.folder + path.removeprefix(self.real_folder))


class _Events(Protocol):
    sees_every_write: bool

    def choose(self, folders: Mapping[str, int]) -> Iterable[str]:
        """Those that need a watch, for all to be covered. The latest come first."""

    def add(self, watch: _Watch) -> None:
        """Raises OSError or RuntimeError."""

    def close(self) -> None: ...


class _Inotify:
    sees_every_write = True

    def __init__(self) -> None:
        from watchdog.observers.inotify_c import InotifyFD

        self._reader = InotifyFD()
        self._reader.start()

    def choose(self, folders: Mapping[str, int]) -> Iterable[str]:
        return folders

    def add(self, watch: _Watch) -> None:
        from watchdog.observers.inotify_c import CallbackId, InotifyConstants, Mask

        mask = InotifyConstants.IN_CREATE | InotifyConstants.IN_MOVED_TO
        mask |= InotifyConstants.IN_MASK_ADD  # A link may lead to a folder that is watched already.
        mask |= 0 if watch.is_above_a_root else InotifyConstants.IN_MODIFY
        key = CallbackId(id(watch))
        descriptor = self._reader.add_callback(os.fsencode(watch.folder), Mask(mask), watch, key)
        watch.remove = lambda: self._reader.remove_callbacks([(descriptor, key)])

    def close(self) -> None:
        self._reader.stop()


class _Trees:
    """On macOS a watch hears of its whole tree in any case, so each root gets one."""

    sees_every_write = False  # FSEvents reports none to a file that is held open.

    def __init__(self) -> None:
        from watchdog.observers import Observer

        self._observer = Observer()
        self._observer.start()  # While empty, so that one missing folder cannot abort it.

    def choose(self, folders: Mapping[str, int]) -> Iterable[str]:
        return [each for each in folders if os.path.dirname(each) not in folders][
            :MAX_WATCHED_TREES
        ]

    def add(self, watch: _Watch) -> None:
        handler = _TreeHandler(watch)
        scheduled = self._observer.schedule(
            handler, handler.real_folder, recursive=True, event_filter=TREE_EVENTS
        )
        watch.remove = lambda: self._observer.unschedule(scheduled)

    def close(self) -> None:
        self._observer.stop()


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
        self._config = config
        self._wake = wake
        self._on_lost = on_lost
        self._paths: set[str] = set()
        self._polls = self._sweeps = 0
        self._events: _Events | None = None
        self._watches: dict[str, _Watch] = {}
        self._in_use: dict[str, int] = {}  # The inode of each folder that is to be watched.
        self._roots: list[str] = []
        self._quiet: set[str] = set()  # Watched since the last sweep, and with no event.
        self._sees_every_write = False

    def take(self) -> list[str]:
        if time.monotonic() >= self.poll_at:
            for path in self._poll():
                self._add(path)
        return [self._paths.pop() for _ in range(len(self._paths))]

    def quiet_folders(self) -> set[str]:
        """Those whose files the next sweep may pass over.

        Now and then none, since no event tells of a write through a link or from another machine.
        """
        watched = {folder for folder, watch in self._watches.items() if not watch.is_above_a_root}
        quiet, self._quiet = self._quiet, watched if self._sees_every_write else set()
        self._sweeps += 1
        return quiet if self._sweeps % SWEEPS_PER_THOROUGH_SWEEP else set()

    def renew_watches(self) -> None:
        """Watch the folders that were used last."""
        if not self._config.watch:
            return
        ranked = [
            (used_at, folder, stamp.inode)
            for agent in self._agents
            for folder, used_at in agent.recent_folders.items()
            if (stamp := agent.folders.get(folder))
        ]
        ranked.sort(key=lambda row: row[0], reverse=True)
        self._in_use = {folder: inode for _, folder, inode in ranked[:MAX_WATCHED_FOLDERS]}
        self._roots = [root for agent in self._agents for root in agent.roots[:BUSY_POLLED]]
        try:
            self._events = self._events or (_Inotify() if sys.platform == "linux" else _Trees())
            self._watch_only(self._events)
        except (OSError, RuntimeError) as error:
            self._sees_every_write = False
            journal.warning(
                "polling_only",
                problem=f"cannot watch any more folders: {getattr(error, 'strerror', error)}",
                next_step="Nothing is lost. For quicker exports, raise the fs.inotify limits.",
            )
        else:
            self._sees_every_write = self._events.sees_every_write

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events, self._watches = None, {}

    def _watch_only(self, source: _Events) -> None:
        wanted = {folder: self._in_use[folder] for folder in source.choose(self._in_use)}
        if source.sees_every_write:  # So that a root is heard of as soon as it is made.
            wanted |= dict(map(_folder_above, self._roots))
        for folder, watch in [*self._watches.items()]:
            has_new_role = watch.is_above_a_root != (folder not in self._in_use)
            if wanted.get(folder) != watch.inode or watch.is_deleted or has_new_role:
                del self._watches[folder]
                self._quiet.discard(folder)
                with suppress(KeyError, OSError):
                    watch.remove()
        for folder in [folder for folder in wanted if folder not in self._watches]:
            watch = _Watch(
                folder, wanted[folder], self._hear, self._lose_events, folder not in self._in_use
            )
            try:
                source.add(watch)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                    continue
                raise
            self._watches[folder] = watch
            # What was written before the watch began raised no event: poll now, and thoroughly.
            self.poll_at, self._polls = 0, -1

    def _hear(self, path: str) -> None:
        paths = [root for root in self._roots if is_within(root, path)]
        for each in [*paths, path] if os.path.dirname(path) in self._in_use else paths:
            self._add(each)
            self._wake()

    def _add(self, path: str) -> None:
        self._paths.add(path)
        self._quiet.discard(os.path.dirname(path))

    def _lose_events(self) -> None:
        self._quiet = set()
        self._on_lost()

    def _poll(self) -> list[str]:
        intervals = INTERVALS_PER_RARE_POLL if self._sees_every_write else 1
        self.poll_at = time.monotonic() + intervals * self._config.poll_interval
        self._polls += 1
        is_thorough = self._polls % POLLS_PER_THOROUGH_POLL == 0
        return [path for agent in self._agents for path in agent.poll(is_thorough)]


def _folder_above(root: str) -> tuple[str, int]:
    """The nearest one that exists, and its inode."""
    parent = os.path.dirname(root)
    stamp = folder_stamp(parent)
    return (
        (parent, stamp.inode if stamp else 0) if stamp or parent == root else _folder_above(parent)
    )
