"""Where agentlogd keeps its own files. The XDG variables are honoured on macOS too."""

import glob
import os
from pathlib import Path

XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
SYSTEM_CONFIG_VARIABLE = "AGENTLOGD_SYSTEM_CONFIG"


def xdg_base(variable: str, default: str) -> Path:
    """The folder that an XDG variable names, or else `default` under the home."""
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / default


def config_file() -> Path:
    return xdg_base("XDG_CONFIG_HOME", ".config") / "agentlogd/config.toml"


def system_config_file() -> Path:
    return Path(os.environ.get(SYSTEM_CONFIG_VARIABLE) or "/etc/agentlogd/config.toml")


def data_folder() -> Path:
    return xdg_base("XDG_DATA_HOME", ".local/share") / "agentlogd"


def state_folder() -> Path:
    return xdg_base("XDG_STATE_HOME", ".local/state") / "agentlogd"


def daemon_log() -> Path:
    return state_folder() / "agentlogd.log"


def shipped_file(name: str) -> Path:
    """A file of `config/`, `systemd/` or `launchd/`: in the wheel, or else in the checkout."""
    package = Path(__file__).parent.parent
    shipped = package / "shipped"
    return (shipped if shipped.is_dir() else package.parent.parent) / name


def absolute(path: str | Path) -> Path:
    """A path as the user wrote it, with `~` expanded and symbolic links left alone."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def is_path(text: str) -> bool:
    """Whether an argument that may also be a project's name is meant as a folder."""
    return "/" in text or text in (".", "..", "~")


def abbreviated(path: str | Path) -> str:
    """A path for people to read, with `~` for the home."""
    return (
        f"~/{Path(path).relative_to(home)}"
        if (home := Path.home()) in Path(path).parents
        else str(path)
    )


def matching(folder: Path, *patterns: str) -> list[Path]:
    """What glob patterns find in a folder. One that cannot be entered holds nothing."""
    found = (name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=folder)))
    return [folder / name for name in dict.fromkeys(found)]
