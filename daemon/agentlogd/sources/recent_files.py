"""Which of an agent's files and folders are in use, and so worth watching and polling."""

import heapq
import os
import time
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from agentlogd_exporters.discovery import FolderStamp, Listing, Source, folder_stamp, stat_source

RECENT_SOURCES = 128
MAX_WATCHED_FOLDERS = 400  # A year of daily folders.
# Every poll looks at the latest few, and at more of them if they were written to within the hour.
ALWAYS_POLLED = 2
BUSY_POLLED = 16
BUSY_SECONDS = 3600

_modified_at = attrgetter("modified_at")


class RecentFiles:
    def __init__(self) -> None:
        self.folders: dict[str, FolderStamp] = {}
        self.sources: dict[str, Source] = {}  # The latest first.
        # When each was last written in. A folder comes after its parents, which it needs watched.
        self.recent_folders: dict[str, float] = {}
        self.roots: list[str] = []
        self._used_at: dict[str, float] = {}

    def replace(self, listing: Listing, roots: list[Path]) -> None:
        self.roots = [*map(str, roots)]
        self.folders, self.sources, self._used_at = {}, {}, {}
        self.add(listing)

    def add(self, listing: Listing) -> None:
        if not (listing.sources or listing.folders):
            return
        self.folders |= listing.folders
        used_at = self._used_at
        for folder, stamp in listing.folders.items():
            used_at[folder] = max(used_at.get(folder, 0), stamp.modified_at)
        newest = heapq.nlargest(RECENT_SOURCES, listing.sources, key=_modified_at)
        for source in newest:
            folder = os.path.dirname(source.path)
            used_at[folder] = max(used_at.get(folder, 0), source.modified_at)
        merged = self.sources | {source.path: source for source in newest}
        ranked = sorted(merged.values(), key=_modified_at, reverse=True)[:RECENT_SOURCES]
        self.sources = {source.path: source for source in ranked}
        self.recent_folders = {}
        for folder in heapq.nlargest(MAX_WATCHED_FOLDERS, used_at, key=used_at.__getitem__):
            self._add_with_parents(folder, used_at[folder])

    def poll(self, thorough: bool) -> list[str]:
        """The paths in use that have changed. Unless `thorough`, only the busiest are looked at."""
        sources = [*self.sources.values()]
        folders: Iterable[str] = self.recent_folders
        if not thorough:
            start = time.time() - BUSY_SECONDS
            busy = [source for source in sources[:BUSY_POLLED] if source.modified_at > start]
            sources = max(busy, sources[:ALWAYS_POLLED], key=len)
            folders = [*self.recent_folders][:BUSY_POLLED]
        changed = [source.path for source in sources if _has_changed(source)]
        for folder in {*self.roots[:BUSY_POLLED], *folders}:
            if (stamp := folder_stamp(folder)) != self.folders.get(folder):
                changed.append(folder)
                if stamp is None:
                    del self.folders[folder]
        return changed

    def _add_with_parents(self, folder: str, used_at: float) -> None:
        if folder in self.folders and folder not in self.recent_folders:
            self._add_with_parents(os.path.dirname(folder), used_at)
            self.recent_folders[folder] = used_at


def _has_changed(source: Source) -> bool:
    try:
        return stat_source(source.root, source.path, source.is_database).stamp != source.stamp
    except OSError:
        return False
