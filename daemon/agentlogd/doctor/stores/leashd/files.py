"""Finding and reading all of leashd's files. Each file can name further projects.

Each generation of leashd keeps them elsewhere, and an upgrade moves nothing.
"""

import heapq
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path

from agentlogd.doctor.databases import query
from agentlogd.doctor.findings import StoreReport
from agentlogd.doctor.logs import read_log, read_text
from agentlogd.doctor.permissions import check_entry
from agentlogd.doctor.processes import check_for_stuck_writer
from agentlogd.doctor.scope import Scope, existing, folders_under
from agentlogd.doctor.stores.leashd.records import (
    AppLogs,
    CallTracker,
    ChatMessage,
    ChatSession,
    read_messages,
    read_sessions,
)

FOLDER = ".leashd"
SESSION_STORE = "sessions.db"
MESSAGE_STORE = "messages.db"
CONFIG = "config.yaml"
PID_FILE = "leashd.pid"
ROTATED_LOGS = 5

_APPROVED = re.compile(r"^approved_directories:(.*(?:\n(?:[ \t#\r-].*)?)*)", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*", re.MULTILINE)

STORE_CHECK = "integrity and rows of the session and message stores"


def daemon_folders(projects: Iterable[Path]) -> list[Path]:
    """`~/.leashd`, and any folder like it, such as another user's or a copy."""
    others = (
        project / FOLDER
        for project in projects
        if any(os.path.exists(project / FOLDER / name) for name in (CONFIG, PID_FILE))
    )
    return existing([Path.home() / FOLDER, *others])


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


@dataclass
class LeashdState:
    report: StoreReport  # Has what could not be read.
    daemon_folders: list[Path]
    files: dict[str, Path] = field(default_factory=dict)  # By real path.
    sessions: dict[Path, list[ChatSession]] = field(default_factory=dict)
    task_phases: Counter[str] = field(default_factory=Counter)
    messages: dict[Path, list[ChatMessage]] = field(default_factory=dict)
    app: AppLogs = field(default_factory=AppLogs)
    audit: CallTracker = field(default_factory=CallTracker)

    @property
    def all_sessions(self) -> list[ChatSession]:
        """The one that was used last comes first."""
        rows = (session for sessions in self.sessions.values() for session in sessions)
        return sorted(rows, key=lambda session: session.last_used, reverse=True)

    @property
    def named_projects(self) -> list[Path]:
        leads = [*(session.directory for session in self.all_sessions), *self.app.directories]
        return [Path(lead) for lead in dict.fromkeys(leads) if os.path.isabs(lead)]

    @property
    def all_messages(self) -> list[ChatMessage]:
        return [message for messages in self.messages.values() for message in messages]


def read_state(scope: Scope) -> LeashdState | None:
    """None if there is no trace of leashd."""
    given = [path.parent if path.name == FOLDER else path for path in scope.folders]
    with suppress(OSError):  # Nothing points to an early checkout, so it may be where we are.
        given.append(Path.cwd())
    state = LeashdState(
        StoreReport("leashd", Path.home() / FOLDER, since=scope.since), daemon_folders(given)
    )
    for folder in state.daemon_folders:
        check_entry(state.report, folder)
    configured = _configured_projects(state)
    projects: dict[Path, None] = {}
    _follow_leads(state, projects, [Path.home(), *given, *configured])
    _follow_leads(state, projects, _abandoned_projects(state, is_configured=bool(configured)))
    named = (_with_override(each, "audit.jsonl", "LEASHD_AUDIT_LOG_PATH") for each in projects)
    logs = list(_new_files(state, chain.from_iterable(named)))
    check = "tool calls in the audit logs"
    lines = (zip(repeat(path), read_log(state.report, path, check)) for path in logs)
    for path, record in heapq.merge(*lines, key=lambda line: str(line[1].get("timestamp"))):
        state.audit.add(path, record)
    folders = [*state.daemon_folders, *(path.parent for path in state.files.values())]
    if not folders:
        return None
    state.report.home = folders[0]
    return state


def _configured_projects(state: LeashdState) -> list[Path]:
    projects = []
    for path in existing(folder / CONFIG for folder in state.daemon_folders):
        with state.report.checking(path, "approved directories"):
            projects += approved_directories(read_text(path))
    return [Path(project) for project in projects if os.path.isabs(project)]


def _follow_leads(state: LeashdState, projects: dict[Path, None], named: list[Path]) -> None:
    while new := [project for project in dict.fromkeys(named) if project not in projects]:
        for project in new:
            projects[project] = None
            _read_project(state, project)
        named = state.named_projects


def _abandoned_projects(state: LeashdState, is_configured: bool) -> list[Path]:
    """Nothing names a project that every chat has left, but it is likely beside the others.

    With no list of approved directories, the top of the home is searched as well.
    """
    parents = dict.fromkeys(project.parent for project in state.named_projects)
    near = [folder for parent in parents for folder in folders_under(parent, max_depth=1)]
    if state.sessions and not is_configured:
        near += folders_under(Path.home())
    # One with a session store is another installation, or a backup of this one.
    return [folder for folder in near if not os.path.exists(folder / FOLDER / SESSION_STORE)]


def _read_project(state: LeashdState, project: Path) -> None:
    report = state.report
    for path in _new_files(state, [project / FOLDER / SESSION_STORE]):
        with report.checking(path, STORE_CHECK):
            state.sessions[path], phases = query(path, read_sessions)
            state.task_phases += phases
            check_for_stuck_writer(report, path)
    for path in _new_files(state, _with_override(project, MESSAGE_STORE, "LEASHD_STORAGE_PATH")):
        with report.checking(path, STORE_CHECK):
            state.messages[path] = query(path, read_messages)
            check_for_stuck_writer(report, path)
    for path in _new_files(state, app_logs(project)):
        for record in read_log(report, path, "turns in the app logs"):
            state.app.add(path, record)


def _new_files(state: LeashdState, candidates: Iterable[Path]) -> Iterator[Path]:
    for path in existing(candidates):
        if (real := os.path.realpath(path)) not in state.files:
            state.files[real] = path
            yield path
