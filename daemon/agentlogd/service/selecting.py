"""Which calls `tail` shows."""

from collections.abc import Callable
from functools import lru_cache

from agentlogd.core import paths, projects
from agentlogd.log.record import RawRecord
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.privacy.verdict import Privacy, Selection
from agentlogd_exporters.events import Origin


def call_filter(repository: str | None, failed: bool) -> Callable[[RawRecord], bool]:
    in_repository = _repository_filter(repository) if repository else None

    def wanted(call: RawRecord) -> bool:
        if failed and call.get("tool_status") != "error":
            return False
        return in_repository is None or in_repository(call)

    return wanted


def _repository_filter(name: str) -> Callable[[RawRecord], bool]:
    """A path takes in what `--once --repo` would: its subfolders and its worktrees."""
    if not paths.is_path(name):
        return lambda call: name in (call.get("repo"), call.get("project"))
    folder = str(paths.absolute(name))
    selection = Selection(Privacy([], [], Forgotten()), folder)
    folder_hash = projects.project_hash(folder)

    @lru_cache
    def holds(cwd: str) -> bool:
        return selection.includes(Origin("", cwd=cwd))

    return lambda call: call.get("project_hash") == folder_hash or holds(str(call.get("cwd", "")))
