"""`--config` and `--output`, as given to this run or to the service."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

from msgspec.structs import replace

from agentlogd.core.config import Config, load_config


@dataclass(frozen=True)
class Overrides:
    config_file: Path | None = None
    output: Path | None = None

    @classmethod
    def in_command(cls, command: Sequence[str]) -> "Overrides":
        """A service starts in the home, so that is where a relative path begins."""
        words = (word.split("=", 1) if word.startswith("--") else [word] for word in command)
        values = dict(pairwise(chain.from_iterable(words)))

        def path(option: str) -> Path | None:
            return Path.home() / os.path.expanduser(values[option]) if option in values else None

        return cls(path("--config"), path("--output"))

    @property
    def words(self) -> list[str]:
        given = (("--config", self.config_file), ("--output", self.output))
        return [word for option, path in given if path for word in (option, str(path))]

    @property
    def install_command(self) -> str:
        return shlex.join(["agentlogd", "service", "install", *self.words])

    def apply(self, config: Config) -> Config:
        return replace(config, output=self.output or config.output)

    def load(self) -> Config:
        """Raises UsageError."""
        return self.apply(load_config(self.config_file))
