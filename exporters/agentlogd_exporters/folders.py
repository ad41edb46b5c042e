"""Learning about a source from the rest of its folder, without a listing for each of thousands."""

import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from agentlogd_exporters.discovery import Source, folder_stamp

T = TypeVar("T")

HOUR = 3600


def shared_by_old_sources(look: Callable[[str, str], T]) -> Callable[[Source, str], T]:
    """`look(root, folder)`, for a source. A recent one may have neighbours still being written."""

    @lru_cache(maxsize=32)
    def look_once(root: str, folder: str, version: Hashable) -> T:
        return look(root, folder)

    def look_for(source: Source, folder: str) -> T:
        now = time.time()
        if now - source.modified_at < 2 * HOUR:
            return look(source.root, folder)
        return look_once(source.root, folder, (now // HOUR, folder_stamp(folder)))

    return look_for
