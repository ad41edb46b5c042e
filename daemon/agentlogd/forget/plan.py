"""Working out what is to go and what cannot be cleaned, without changing anything."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from agentlogd import fleet
from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.damage import kept_damaged_files
from agentlogd.core.errors import AgentlogdError, explain
from agentlogd.core.host_identity import host_name, own_names
from agentlogd.core.text import one_line
from agentlogd.core.units import format_time
from agentlogd.export.held import load_waitlist, waitlist_file
from agentlogd.forget.secret import Secret
from agentlogd.history import index_file, match_session_id, open_history
from agentlogd.log.files import DAY_FILE, day_files, parse_line, read_lines
from agentlogd.log.folder import REPOSITORY_LOGS, LogFolder
from agentlogd.log.record import CallRecord, RawRecord, from_raw, to_raw
from agentlogd.privacy.forgotten import Forgotten, forgotten_for_editing, load_unfinished
from agentlogd.privacy.verdict import Privacy
from agentlogd.sources.listing import list_sources
from agentlogd.sources.slices import Slice, read_source
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Detail, Event, Kind, Origin, Outcome
from agentlogd_exporters.values import text

# Beyond this many sessions, the agent's root says more than a list of files.
MAX_SESSIONS_TO_LOCATE = 200


@dataclass(frozen=True)
class Target:
    """One of the four is given."""

    session: str | None = None  # An id, or the beginning of one.
    project: Path | None = None
    host: str | None = None
    secret: Secret | None = None

    @property
    def option(self) -> str:
        return next(name for name, value in vars(self).items() if value)


@dataclass(eq=False)
class StoredSession:
    provider: str
    session_id: str
    host: str
    ts: str = ""
    last_ts: str = ""
    title: str = ""
    origins: set[Origin] = field(default_factory=set)
    # Usage records and the older scripts' lines name a project, and not its folder.
    project_names: set[str] = field(default_factory=set)
    native_files: set[str] = field(default_factory=set)
    calls: int = 0
    usage_records: int = 0
    counted_in: Path | None = None  # A repository's log repeats the records of the main one.
    holds_secret: bool = False

    @property
    def has_folder(self) -> bool:
        return any(origin.cwd for origin in self.origins)

    def saw(self, ts: str) -> None:
        if ts:
            self.ts, self.last_ts = min(self.ts or ts, ts), max(self.last_ts, ts)


@dataclass
class Leftover:
    what: str
    paths: list[str]
    steps: list[str]


@dataclass
class Plan:
    logs: list[Path]
    # What has been forgotten, with the target added. It is not saved yet.
    forgotten: Forgotten
    sessions: list[StoredSession] = field(default_factory=list)
    # All records under these names go, whatever their time.
    hosts: set[str] = field(default_factory=set)
    leftovers: list[Leftover] = field(default_factory=list)
    # What could not be read or cleaned. While there is any, the work is unfinished.
    failures: dict[Path, AgentlogdError] = field(default_factory=dict)
    matched: bool = False  # Whether anything of the target is stored, or an earlier run left any.

    @contextmanager
    def attempt(self, path: Path) -> Iterator[None]:
        """A failure at one place must not keep the others from being cleaned."""
        try:
            yield
        except (OSError, AgentlogdError) as error:
            self.failures.setdefault(path, explain(error, path))

    @property
    def calls(self) -> int:
        return sum(session.calls for session in self.sessions)

    @property
    def usage_records(self) -> int:
        return sum(session.usage_records for session in self.sessions)


def make_plan(config: Config, target: Target) -> Plan:
    """Raises AgentlogdError for what looks like a slip of the finger."""
    plan = Plan([], forgotten_for_editing())
    _add_logs(plan, config)
    stored = _stored_sessions(plan, config, target.secret)
    if target.project or target.session:
        _add_origins_from_sources(config, stored)
    if target.secret:
        plan.sessions = [session for session in stored if session.holds_secret]
        for form in (*target.secret.forms, *target.secret.parts_found):
            plan.forgotten.add_secret(form)
    elif target.host:
        _add_host(plan, target.host, stored, config)
    elif target.project:
        unstored = _add_excluded_origins(config, stored) if config.exclude_projects else []
        _add_project(plan, target.project, [*stored, *unstored])
        plan.sessions = [session for session in plan.sessions if session.host]
    elif target.session:
        _add_session(plan, target.session, stored)
    plan.matched = bool(plan.sessions)
    plan.leftovers = _find_leftovers(config, plan.sessions, plan.logs, target.secret)
    return plan


def _add_session(plan: Plan, prefix: str, stored: list[StoredSession]) -> None:
    session_id, names = prefix, [session.session_id for session in stored]
    if not plan.forgotten.has_session(prefix):
        if not any(name.startswith(prefix) for name in names):
            if plan.failures:
                raise next(iter(plan.failures.values()))  # It may be in there.
            if any(run.option in ("session", "") for run in load_unfinished()):
                return  # Its rows are gone, but perhaps not yet their traces.
        session_id = match_session_id(prefix, names)
    _add_with_descendants(plan, {session_id}, stored)


def _add_project(plan: Plan, project: Path, stored: list[StoredSession]) -> None:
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
        for session in stored
        if any(map(is_inside, session.origins))
        or (project.name in session.project_names and not session.has_folder)
    }
    if not (session_ids or was_forgotten or project.exists() or plan.failures):
        raise AgentlogdError(
            f"no session was in {project}, and there is no such folder",
            "Give the project's path; `agentlogd sessions --json` has it as cwd.",
        )
    _add_with_descendants(plan, session_ids - {""}, stored)


def _add_origins_from_sources(config: Config, stored: list[StoredSession]) -> None:
    """For a session of which only usage is stored, only the source knows the folder and parent."""
    unplaced = [each for each in stored if each.usage_records and not each.has_folder]
    for provider in {session.provider for session in unplaced}:
        origins = _origins_in_sources(config, provider, Kind.USAGE)
        for session in unplaced:
            session.origins |= origins[session.session_id]


def _add_excluded_origins(config: Config, stored: list[StoredSession]) -> list[StoredSession]:
    """A stay in an excluded folder is not stored, so only the sources tell who has been there.

    Returns the sessions of which nothing is stored, with no host. Their descendants may be.
    """
    unstored = []
    for provider in {session.provider for session in stored} & {*config.enabled_providers()}:
        origins = _origins_in_sources(config, provider, ~Kind.DETAILS)
        own = [session for session in stored if session.provider == provider]
        for session in own:
            session.origins |= origins[session.session_id]
        for name in origins.keys() - {session.session_id for session in own}:
            unstored.append(StoredSession(provider, name, "", origins=origins[name]))
    return unstored


def _origins_in_sources(config: Config, provider: str, kinds: Kind) -> dict[str, set[Origin]]:
    agent = load_agent(provider)
    origins: dict[str, set[Origin]] = defaultdict(set)
    for source in list_sources(agent, config.roots(agent)).sources:
        for result in read_source(_OriginFinder(provider, kinds), source):
            for origin in result.found if isinstance(result, Slice) else ():
                origins[origin.session_id].add(origin)
    return origins


@dataclass
class _OriginFinder:
    provider: str
    kinds: Kind

    def request(self) -> Request:
        return Request(self.kinds)

    def digest(self, source: Source, events: list[Event]) -> set[Origin]:
        return {event.origin for event in events if not isinstance(event, Outcome | Detail)}


def _add_host(plan: Plan, host: str, stored: list[StoredSession], config: Config) -> None:
    this_host = host_name(config)
    plan.hosts = own_names(config) if host == this_host else {host}
    plan.sessions = [session for session in stored if session.host in plan.hosts]
    if not (plan.sessions or host == this_host or plan.forgotten.host_until(host) or plan.failures):
        known = ", ".join(sorted({this_host, *(session.host for session in stored)}))
        problem = f"nothing is stored of the host {one_line(host)!r}"
        raise AgentlogdError(problem, f"The known hosts are: {known}.")
    now = format_time(time.time())
    for name in plan.hosts:
        plan.forgotten.add_host(name, now)
    for session in plan.sessions:
        # The time does not cover a session that is dated in the future. And if this is a former
        # name of this machine, a later pass would bring its sessions back under the new.
        may_return = session.last_ts > now or (host != this_host and session.native_files)
        if may_return and session.session_id:
            plan.forgotten.add_session(session.session_id)


def _add_with_descendants(plan: Plan, session_ids: set[str], stored: list[StoredSession]) -> None:
    """A sub-agent was given the session's words, and a fork is a copy of them."""
    children: dict[str | None, set[str]] = {}
    for session in stored:
        for origin in session.origins:
            children.setdefault(origin.parent_session_id, set()).add(session.session_id)
    waiting = list(session_ids)
    while waiting:
        plan.forgotten.add_session(parent := waiting.pop())
        waiting += (new := children.get(parent, set()) - session_ids - {""})
        session_ids = session_ids | new
    plan.sessions = [session for session in stored if session.session_id in session_ids]


def _add_logs(plan: Plan, config: Config) -> None:
    """The configured output, and the logs of `[[repos]]` that exist."""
    _refuse_links_out(config.output)
    plan.logs.append(config.output)
    for folder in (repo.path / REPOSITORY_LOGS for repo in config.repos):
        with plan.attempt(folder):
            if folder.is_dir() and folder.resolve() not in map(Path.resolve, plan.logs):
                _refuse_links_out(folder)
                plan.logs.append(folder)


def _refuse_links_out(log: Path) -> None:
    """Links are followed, but not those that may have come with a clone."""
    if log.match(REPOSITORY_LOGS) and log.exists():
        LogFolder(log).prepare_in_repository(log.parent.parent)


def host_of(record: RawRecord, this_host: str) -> str:
    return text(record.get("host")) or this_host


def _stored_sessions(plan: Plan, config: Config, secret: Secret | None) -> list[StoredSession]:
    """With a secret, only the records that hold it are counted."""
    found: dict[tuple[str, str, str], StoredSession] = {}
    this_host = host_name(config)

    def stored(provider: str, session_id: str, host: str) -> StoredSession:
        if (key := (provider, session_id, host)) not in found:
            found[key] = StoredSession(*key)
        return found[key]

    for folder in plan.logs:
        for provider, record in stored_records(plan, folder):
            session_id = text(record.get("session_id")) or ""
            _note(stored(provider, session_id, host_of(record, this_host)), record, secret, folder)
    with plan.attempt(index_file()), open_history(config) as history:
        for session, origin in history.inventory():
            entry = stored(session.provider, session.session_id, session.host)
            entry.origins.add(origin)
            entry.saw(session.started_at)
            entry.saw(session.ended_at)
            entry.calls = entry.calls or (0 if secret else session.calls)
            # A title is cut short, so it could show a part of the secret.
            entry.title = "" if secret else session.title
        for session in history.sessions_with(secret.redact) if secret else ():
            stored(session.provider, session.session_id, session.host).holds_secret = True
    return sorted(found.values(), key=lambda session: session.ts)


def stored_records(plan: Plan, folder: Path) -> Iterator[tuple[str, RawRecord]]:
    for provider in PROVIDERS:
        with plan.attempt(folder / provider):
            for path in _days_and_broken_links(folder, provider):
                with plan.attempt(path):
                    records = (parse_line(line, path) for line in read_lines(path, strict=True))
                    yield from ((provider, record) for record in records if record)
        with plan.attempt(waitlist_file(LogFolder(folder), provider)):
            for held in load_waitlist(LogFolder(folder), provider).held.values():
                yield provider, to_raw(held.settled())


def _days_and_broken_links(folder: Path, provider: str) -> list[Path]:
    """Such a link may lead to a disk that is not mounted."""
    named = (path for path in (folder / provider).glob("*") if DAY_FILE.fullmatch(path.name))
    links = filter(Path.is_symlink, (folder / provider, *named))
    return [*day_files(folder, provider), *(link for link in links if not link.exists())]


def _note(session: StoredSession, record: RawRecord, secret: Secret | None, folder: Path) -> None:
    typed = from_raw(record)
    session.origins.add(typed.origin)
    session.saw(text(record.get("ts")) or "")
    if not (typed.id and isinstance(typed, CallRecord)):
        session.project_names |= {*filter(None, (typed.project, typed.repo))}
    if path := text(record.get("native_session_file")):
        session.native_files.add(path)
    if secret:
        if secret.redact_record(record) == record:
            return
        session.holds_secret = True
    session.counted_in = session.counted_in or folder
    if session.counted_in is not folder:
        return
    if isinstance(typed, CallRecord):
        session.calls += 1
    else:
        session.usage_records += 1


def _find_leftovers(
    config: Config, sessions: list[StoredSession], cleaned: list[Path], secret: Secret | None
) -> list[Leftover]:
    steps = ["Delete each session in its agent: a database holds other sessions too."]
    own = "the agents' own files, here or on another host."
    found = [Leftover(own, _native_files(config, sessions), steps if sessions else [])]
    if others := _other_logs(sessions, cleaned):
        step = "Run this command again with --output for each."
        found.append(Leftover("logs that were written by `--once --repo`.", others, [step]))
    if kept := kept_damaged_files(*(LogFolder(log).kept for log in cleaned), with_index=True):
        found.append(Leftover("damaged files that were kept.", [*map(str, kept)], ["Delete them."]))
    if repositories := [str(repo.path) for repo in config.repos]:
        step = "Run `agentlogd audit` there again, and see whether git has an earlier report."
        found.append(Leftover("the audit's reports, which quote commands.", repositories, [step]))
    if config.archive.remote or config.archive.path.exists():
        steps = [
            "The next `agentlogd archive sync` cleans only this host's files in the latest commit.",
            "Remove it, wiki included, with `git filter-repo` in a new clone; force-push.",
            "Then on each host: delete the clone, and run this command and `archive init`.",
        ]
        what = "the archive and its git history, on the remote and in every clone."
        found.append(Leftover(what, [str(config.archive.path)], steps))
    found += (Leftover(*stays) for stays in fleet.what_stays(config))
    if secret:
        step = "Revoke the secret and make a new one."
        found.append(Leftover("the model's provider has seen it, and so may backups.", [], [step]))
        for leftover in found:
            leftover.paths = [*map(secret.redact, leftover.paths)]
    return found


def _native_files(config: Config, sessions: list[StoredSession]) -> list[str]:
    this_host = host_name(config)
    sessions = [found for found in sessions if found.native_files or found.host == this_host]
    paths: list[str] = []
    for provider in dict.fromkeys(session.provider for session in sessions):
        own = [session for session in sessions if session.provider == provider]
        roots = config.roots(agent := load_agent(provider))
        if len(own) > MAX_SESSIONS_TO_LOCATE:
            paths += map(str, roots)
            continue
        listed = [source.path for source in list_sources(agent, roots).sources]
        for session in own:
            named = [path for path in listed if session.session_id and session.session_id in path]
            paths += sorted({*session.native_files, *named}) or map(str, roots)
    return [*filter(os.path.exists, dict.fromkeys(paths))]


def _other_logs(sessions: list[StoredSession], cleaned: list[Path]) -> list[str]:
    folders = {origin.cwd for session in sessions for origin in session.origins if origin.cwd}
    logs = {Path(projects.repository_of(name) or name, REPOSITORY_LOGS) for name in folders}
    return sorted(str(log) for log in logs - set(cleaned) if os.path.isdir(LogFolder(log).kept))
