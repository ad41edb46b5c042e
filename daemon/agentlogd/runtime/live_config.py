"""The daemon's config, which follows its file.

Only the main thread loads it. The others do no work while the file has news that it has not seen.
"""

import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError, explain

# An editor saves in steps, and between them the file is empty or gone: it then excludes nothing.
SETTLE_SECONDS = 0.25

FileStamp = tuple[int, ...] | None
Stamp = dict[Path, FileStamp]


def stamp_of(file: Path) -> Stamp:
    """Of this file, and of the system's beneath it."""
    return {path: _file_stamp(path) for path in (file, paths.system_config_file())}


def _file_stamp(file: Path) -> FileStamp:
    """Differs whenever the file may have changed. None if it is missing or empty."""
    try:
        info = os.stat(file)
    except OSError:
        return None
    if not stat.S_ISREG(info.st_mode):
        return ()  # A pipe can be read only once.
    return (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns) if info.st_size else None


@dataclass(frozen=True)
class LoadedConfig:
    config: Config
    file: Path
    stamp: Stamp

    def is_outdated(self) -> bool:
        """Whether the file has changed since, for better or worse."""
        return stamp_of(self.file) != self.stamp


class LiveConfig:
    def __init__(self, file: Path, load: Callable[[], Config]) -> None:
        """Raises UsageError."""
        self._load = load
        self._seen = stamp_of(file)
        self.loaded = LoadedConfig(load(), file, self._seen)
        self.refusal: AgentlogdError | None = None  # Why the file is not the config in use.

    @property
    def config(self) -> Config:
        return self.loaded.config

    def has_news(self) -> bool:
        return stamp_of(self.loaded.file) != self._seen

    def refresh(self, adopt: Callable[[LoadedConfig], None]) -> bool:
        """Offer any news to `adopt`, which may refuse it too. Returns whether there was some."""
        file = self.loaded.file
        if (stamp := stamp_of(file)) == self._seen:
            return False
        time.sleep(SETTLE_SECONDS)
        try:
            loaded = LoadedConfig(self._read(stamp), file, stamp)
            if loaded.is_outdated():
                return False
            adopt(loaded)
            self.loaded, self.refusal = loaded, None
        except (AgentlogdError, OSError) as error:
            if stamp_of(file) != stamp:
                return False
            self.refusal = explain(error)
        self._seen = stamp
        return True

    def _read(self, stamp: Stamp) -> Config:
        for file, before in self.loaded.stamp.items():
            if stamp[file] is None and before is not None:
                raise AgentlogdError(
                    f"{file} is gone or empty",
                    "Put it back or, to use the defaults, restart the daemon.",
                )
        try:
            return self._load()
        except UsageError:
            # Its words may quote a secret or a private project, and these go into the log.
            files = [str(file) for file in stamp if stamp[file] or file == self.loaded.file]
            problem = f"{' or '.join(files)} cannot be read, or has a mistake"
            raise AgentlogdError(problem, "Run `agentlogd status`, which says what.") from None
