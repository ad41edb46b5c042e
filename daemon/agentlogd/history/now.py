"""What is running at this moment. It reads the agents' processes and files, and not the index."""

from functools import cache
from typing import TYPE_CHECKING

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.history.model import Filter
from agentlogd.history.queries import EVERYTHING

if TYPE_CHECKING:
    from agentlogd.live import LiveSession, LiveView


def live_sessions(config: Config, wanted: Filter = EVERYTHING) -> list["LiveSession"]:
    """Those that wait for the user come first. A later call reads only what is new by then.

    The period is that in which a session came into its present state.
    """
    return [
        session
        for session in _view().sessions(config, wanted.providers)
        if wanted.host in (None, session.host)
        and wanted.covers(session.since)
        and (not wanted.project or _is_in_project(session, wanted.project))
    ]


@cache
def _view() -> "LiveView":
    from agentlogd.live import LiveView  # No other question needs psutil or the readers.

    return LiveView()


def _is_in_project(session: "LiveSession", project: str) -> bool:
    if not project.startswith("/"):
        names = (session.project or "", session.repo or "")
        return project.casefold() in map(str.casefold, names)
    folders = (session.cwd, session.cwd and projects.repository_of(session.cwd))
    return any(folder and projects.is_within(folder, project) for folder in folders)
