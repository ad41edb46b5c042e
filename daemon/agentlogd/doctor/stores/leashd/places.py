"""Where leashd's files are. Each generation keeps them elsewhere, and an upgrade moves nothing."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from agentlogd.doctor.scope import existing

FOLDER = ".leashd"
SESSION_STORE = "sessions.db"
MESSAGE_STORE = "messages.db"
CONFIG = "config.yaml"
PID_FILE = "leashd.pid"
ROTATED_LOGS = 5

_APPROVED = re.compile(r"^approved_directories:(.*(?:\n(?:[ \t#\r-].*)?)*)", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*", re.MULTILINE)


def daemon_folders(projects: Iterable[Path]) -> list[Path]:
    """`~/.leashd`, and any folder like it, such as another user's or a copy."""
    others = (
        project / FOLDER
        for project in projects
        if any(os.path.exists(project / FOLDER / name) for name in (CONFIG, PID_FILE))
    )
    return existing([Path.home() / FOLDER, *others])


def session_stores(project: Path) -> list[Path]:
    return [project / FOLDER / SESSION_STORE]


def message_stores(project: Path) -> list[Path]:
    return _with_override(project, MESSAGE_STORE, "LEASHD_STORAGE_PATH")


def audit_logs(project: Path) -> list[Path]:
    return _with_override(project, "audit.jsonl", "LEASHD_AUDIT_LOG_PATH")


def app_logs(project: Path) -> list[Path]:
    """The oldest first."""
    names = [*(f"app.log.{n}" for n in range(ROTATED_LOGS, 0, -1)), "app.log"]
    folders = _with_override(project, "logs", "LEASHD_LOG_DIR")
    return [folder / name for folder in folders for name in names]


def _with_override(project: Path, name: str, variable: str) -> list[Path]:
    """A relative value is taken from the project; an absolute one stands for all of them."""
    moved = os.path.expanduser(os.environ.get(variable, ""))
    return [project / FOLDER / name, *([Path(os.path.abspath(project / moved))] if moved else [])]


def approved_directories(config: str) -> list[str]:
    """That one list of config.yaml. The rest of the file holds keys, and is not looked at."""
    if not (match := _APPROVED.search(config)):
        return []
    block = _COMMENT.sub("", match[1]).strip()
    is_inline = block.startswith("[")
    items = block.strip("[]").split(",") if is_inline else re.split(r"(?m)^[ \t]*- ", block)
    # YAML folds a long path with spaces over several lines.
    paths = (" ".join(map(str.strip, item.split("\n"))).strip().strip("'\"") for item in items)
    return [os.path.expanduser(path) for path in paths if path and "\0" not in path]
