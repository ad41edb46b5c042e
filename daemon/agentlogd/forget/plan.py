"""Working out what is to go, without changing anything."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.host_identity import host_name, own_names
from agentlogd.core.text import one_line
from agentlogd.core.units import format_time
from agentlogd.forget.leftovers import Leftover, find_leftovers
from agentlogd.forget.secret import Secret
from agentlogd.forget.stock import StoredSession, log_folders, take_stock
from agentlogd.history import match_session_id
from agentlogd.privacy.forgotten import Forgotten, forgotten_for_editing, unfinished_marker
from agentlogd.privacy.verdict import Privacy


@dataclass(frozen=True)
class Target:
    """One of the four is given."""

    session: str | None = None  # An id, or the beginning of one.
    project: Path | None = None
    host: str | None = None
    secret: Secret | None = None


@dataclass
class Plan:
    logs: list[Path]
    # What has been forgotten, with the target added. It is not saved yet.
    forgotten: Forgotten
    sessions: list[StoredSession] = field(default_factory=list)
    # All records under these names go, whatever their time.
    hosts: set[str] = field(default_factory=set)
    leftovers: list[Leftover] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return sum(session.calls for session in self.sessions)

    @property
    def usage_records(self) -> int:
        return sum(session.usage_records for session in self.sessions)


def make_plan(config: Config, target: Target) -> Plan:
    """Raises AgentlogdError for what looks like a slip of the finger."""
    plan = Plan(log_folders(config), forgotten_for_editing())
    stock = take_stock(config, host_name(config), target.secret)
    if target.secret:
        plan.sessions = [session for session in stock if session.holds_secret]
        for form in target.secret.forms:
            plan.forgotten.add_secret(form)
    elif target.host:
        _add_host(plan, target.host, stock, config)
    elif target.project:
        _add_project(plan, target.project, stock)
    elif target.session:
        _add_session(plan, target.session, stock)
    plan.leftovers = find_leftovers(config, plan.sessions, plan.logs, target.secret)
    return plan


def _add_session(plan: Plan, prefix: str, stock: list[StoredSession]) -> None:
    session_id, stored = prefix, [session.session_id for session in stock]
    if not plan.forgotten.has_session(prefix):
        if unfinished_marker().exists() and not any(name.startswith(prefix) for name in stored):
            return  # Its rows are gone, but perhaps not yet their traces.
        session_id = match_session_id(prefix, stored)
    _add_with_descendants(plan, {session_id}, stock)


def _add_project(plan: Plan, project: Path, stock: list[StoredSession]) -> None:
    folders = {str(project), os.path.realpath(project)}
    was_forgotten = plan.forgotten.has_project(projects.project_hash(str(project)))
    only_this = Forgotten()
    for folder in folders:
        plan.forgotten.add_project(projects.project_hash(folder))
        only_this.add_project(projects.project_hash(folder))
    # Some agents store only a hash of the folder.
    for folder in projects.with_subfolders(folders):
        only_this.add_project(projects.project_hash(folder))
    is_inside = Privacy([], [], only_this).excludes
    session_ids = {
        session.session_id
        for session in stock
        if any(map(is_inside, session.origins))
        or (project.name in session.old_project_names and not any(o.cwd for o in session.origins))
    }
    if not (session_ids or was_forgotten or project.exists()):
        raise AgentlogdError(
            f"no session was in {project}, and there is no such folder",
            "Give the project's path; `agentlogd sessions --json` has it as cwd.",
        )
    _add_with_descendants(plan, session_ids - {""}, stock)


def _add_host(plan: Plan, host: str, stock: list[StoredSession], config: Config) -> None:
    this_host = host_name(config)
    plan.hosts = own_names(config) if host == this_host else {host}
    plan.sessions = [session for session in stock if session.host in plan.hosts]
    if not (plan.sessions or host == this_host or plan.forgotten.host_until(host)):
        known = ", ".join(sorted({this_host, *(session.host for session in stock)}))
        problem = f"nothing is stored of the host {one_line(host)!r}"
        raise AgentlogdError(problem, f"The known hosts are: {known}.")
    until = max([format_time(time.time()), *(session.last_ts for session in plan.sessions)])
    for name in plan.hosts:
        plan.forgotten.add_host(name, until)
    # If it is a former name of this machine, a later pass would bring these back under the new.
    for session in plan.sessions:
        if host != this_host and session.session_id and session.native_files:
            plan.forgotten.add_session(session.session_id)


def _add_with_descendants(plan: Plan, session_ids: set[str], stock: list[StoredSession]) -> None:
    """A sub-agent was given the session's words, and a fork is a copy of them."""
    children: dict[str | None, set[str]] = {}
    for session in stock:
        for origin in session.origins:
            children.setdefault(origin.parent_session_id, set()).add(session.session_id)
    waiting = list(session_ids)
    while waiting:
        plan.forgotten.add_session(parent := waiting.pop())
        waiting += (new := children.get(parent, set()) - session_ids - {""})
        session_ids = session_ids | new
    plan.sessions = [session for session in stock if session.session_id in session_ids]
