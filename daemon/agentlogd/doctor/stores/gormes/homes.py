"""Finding Gormes's homes. Each profile is a home of its own."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.paths import absolute, xdg_base
from agentlogd.doctor.scope import existing
from agentlogd_exporters.gormes import AUDIT, MEMORY, PROFILES, SESSIONS, USUAL_HOMES, named_homes
from agentlogd_exporters.gormes.bolt import is_bolt

INDEX = "sessions/index.yaml"
GATEWAY_STATES = ("runtime/gateway_state.json", "gateway_state.json")
DEFAULT_PROFILE = "default"
MAIN_PROFILE = "main"


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def is_profile(self) -> bool:
        return self.path.parent.name == PROFILES

    @property
    def profile(self) -> str:
        return self.path.name if self.is_profile else DEFAULT_PROFILE

    @property
    def databases(self) -> Path:
        """The folder whose databases a process on this home opens."""
        main = self.path / PROFILES / MAIN_PROFILE
        return main if os.path.exists(main / SESSIONS) else self.path

    @property
    def shares_databases_with(self) -> "Home | None":
        """For the main profile, the base home."""
        return Home(self.path.parent.parent) if self.profile == MAIN_PROFILE else None


def old_config_folder() -> Path:
    return xdg_base("XDG_CONFIG_HOME", ".config") / "gormes"


def old_home() -> Path:
    return xdg_base("XDG_DATA_HOME", ".local/share") / "gormes"


def find_homes(folders: Iterable[Path]) -> list[Home]:
    """Those in the default places, and those that are or lie directly in one of `folders`."""
    bases = [*map(absolute, named_homes(os.environ)), *(Path.home() / name for name in USUAL_HOMES)]
    for folder in folders:
        bases += [folder / name for name in USUAL_HOMES]
        if _looks_like_home(folder):
            bases.append(folder)
    paths = (path for base in existing(bases) for path in (base, *_profiles(base)))
    return [Home(path) for path in existing(paths) if os.path.isdir(path)]


def _profiles(base: Path) -> list[Path]:
    with suppress(OSError):
        return sorted((base / PROFILES).iterdir())
    return []


def _looks_like_home(folder: Path) -> bool:
    """Other programs use some of these names too, so one of those alone is not enough."""
    if folder.name == ".gormes" or is_bolt(folder / SESSIONS):
        return True
    names = (SESSIONS, MEMORY, INDEX, *GATEWAY_STATES, "memory/USER.md", AUDIT)
    telling = ("subagents/runs.jsonl", "gormes.log")
    found = {name for name in (*names, *telling) if os.path.exists(folder / name)}
    return len(found) > 1 or not found.isdisjoint(telling)
