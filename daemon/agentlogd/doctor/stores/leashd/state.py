"""Finding and reading all of leashd's files. Each file can name further projects."""

import heapq
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agentlogd.doctor.database_checks import check_for_stuck_writer
from agentlogd.doctor.databases import query
from agentlogd.doctor.logs import Record, read_log, read_text
from agentlogd.doctor.model import Audit
from agentlogd.doctor.modes import check_entry
from agentlogd.doctor.scope import Scope, existing, folders_under
from agentlogd.doctor.stores.leashd import places
from agentlogd.doctor.stores.leashd.calls import Call, read_calls
from agentlogd.doctor.stores.leashd.tables import Message, Session, read_messages, read_sessions
from agentlogd.doctor.stores.leashd.turns import AppLogs

STORE_CHECK = "integrity and rows of the session and message stores"


@dataclass
class State:
    audit: Audit  # Has what could not be read.
    daemon_folders: list[Path]
    files: dict[str, Path] = field(default_factory=dict)  # By real path.
    sessions: dict[Path, list[Session]] = field(default_factory=dict)
    task_phases: Counter[str] = field(default_factory=Counter)
    messages: dict[Path, list[Message]] = field(default_factory=dict)
    app: AppLogs = field(default_factory=AppLogs)
    calls: list[Call] = field(default_factory=list)

    @property
    def all_sessions(self) -> list[Session]:
        """The one that was used last comes first."""
        rows = (session for sessions in self.sessions.values() for session in sessions)
        return sorted(rows, key=lambda session: session.last_used, reverse=True)

    @property
    def named_projects(self) -> list[Path]:
        leads = [*(session.directory for session in self.all_sessions), *self.app.directories]
        return [Path(lead) for lead in dict.fromkeys(leads) if os.path.isabs(lead)]

    @property
    def all_messages(self) -> list[Message]:
        return [message for messages in self.messages.values() for message in messages]


def read_state(scope: Scope) -> State | None:
    """None if there is no trace of leashd."""
    given = [path.parent if path.name == places.FOLDER else path for path in scope.folders]
    with suppress(OSError):  # Nothing points to an early checkout, so it may be where we are.
        given.append(Path.cwd())
    state = State(Audit("leashd", Path.home() / places.FOLDER), places.daemon_folders(given))
    for folder in state.daemon_folders:
        check_entry(state.audit, folder)
    configured = _configured_projects(state)
    projects: dict[Path, None] = {}
    _follow_leads(state, projects, [Path.home(), *given, *configured])
    _follow_leads(state, projects, _abandoned_projects(state, is_configured=bool(configured)))
    logs = [path for project in projects for path in _new_files(state, places.audit_logs, project)]
    lines = (_audit_lines(state.audit, path) for path in logs)
    state.calls = read_calls(heapq.merge(*lines, key=lambda line: str(line[1].get("timestamp"))))
    folders = [*state.daemon_folders, *(path.parent for path in state.files.values())]
    if not folders:
        return None
    state.audit.home = folders[0]
    return state


def _configured_projects(state: State) -> list[Path]:
    projects = []
    for path in existing(folder / places.CONFIG for folder in state.daemon_folders):
        with state.audit.checking(path, "approved directories"):
            projects += places.approved_directories(read_text(path))
    return [Path(project) for project in projects if os.path.isabs(project)]


def _follow_leads(state: State, projects: dict[Path, None], named: list[Path]) -> None:
    while new := [project for project in dict.fromkeys(named) if project not in projects]:
        for project in new:
            projects[project] = None
            _read_project(state, project)
        named = state.named_projects


def _abandoned_projects(state: State, is_configured: bool) -> list[Path]:
    """Nothing names a project that every chat has left, but it is likely beside the others.

    With no list of approved directories, the top of the home is searched as well.
    """
    parents = dict.fromkeys(project.parent for project in state.named_projects)
    near = [folder for parent in parents for folder in folders_under(parent, max_depth=1)]
    if state.sessions and not is_configured:
        near += folders_under(Path.home())
    # One with a session store is another installation, or a backup of this one.
    return [folder for folder in near if not existing(places.session_stores(folder))]


def _read_project(state: State, project: Path) -> None:
    audit = state.audit
    for path in _new_files(state, places.session_stores, project):
        with audit.checking(path, STORE_CHECK):
            state.sessions[path], phases = query(path, read_sessions)
            state.task_phases += phases
            check_for_stuck_writer(audit, path)
    for path in _new_files(state, places.message_stores, project):
        with audit.checking(path, STORE_CHECK):
            state.messages[path] = query(path, read_messages)
            check_for_stuck_writer(audit, path)
    for path in _new_files(state, places.app_logs, project):
        for record in read_log(audit, path, "turns in the app logs"):
            state.app.add(path, record)


def _new_files(state: State, kind: Callable[[Path], list[Path]], project: Path) -> Iterator[Path]:
    for path in existing(kind(project)):
        if (real := os.path.realpath(path)) not in state.files:
            state.files[real] = path
            yield path


def _audit_lines(audit: Audit, path: Path) -> Iterator[tuple[Path, Record]]:
    return ((path, record) for record in read_log(audit, path, "tool calls in the audit logs"))
