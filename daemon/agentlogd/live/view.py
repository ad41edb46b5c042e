"""What each running session is doing, as far as its agent, its transcript or its process shows."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.core.text import as_title
from agentlogd.core.units import format_time
from agentlogd.export.extraction import open_call_record
from agentlogd.live.processes import find_processes
from agentlogd.live.running import Running, SessionFinder
from agentlogd.log.record import MAX_NAME_CHARACTERS, MAX_VALUE_CHARACTERS, RawRecord
from agentlogd.privacy.verdict import Privacy, PrivacySnapshot, load_privacy_rules
from agentlogd_exporters import load_agent
from agentlogd_exporters.events import Origin, ToolCall
from agentlogd_exporters.liveness import State

STATES: tuple[State, ...] = ("waiting", "working", "idle")
# Few agents note that a reply was broken off, so a turn that is silent for this long has ended.
SILENT_TURN_SECONDS = 300.0


class LiveSession(Struct, frozen=True):
    provider: str
    session_id: str
    title: str
    repo: str | None
    state: State
    since: str  # The `ts` at which it came into this state.
    call: RawRecord | None  # The open call, as the log would have it.
    waiting_for: str | None
    stated: bool  # By the agent. If not, `working` on a call may be a prompt for permission.
    host: str
    project: str | None
    cwd: str | None
    pid: int


class _Standing(NamedTuple):
    state: State
    since: str
    waiting_for: str | None = None


class LiveView:
    """Keep one to look again: only what was written in between is then read. Thread-safe."""

    def __init__(self) -> None:
        self._finders: dict[str, SessionFinder] = {}
        self._lock = threading.Lock()

    def sessions(self, config: Config, providers: Sequence[str] = ()) -> list[LiveSession]:
        """Those that wait come first, the longest on top. Of the others, the latest do."""
        with self._lock:
            if not (running := self._running(config, providers)):
                return []
            rules, host = load_privacy_rules(config), host_name(config)
            found = [
                _describe(provider, each, rules, host)
                for provider, each in running
                if _may_show(each, rules.privacy)
            ]
        waiting = sorted((s for s in found if s.state == "waiting"), key=lambda s: s.since)
        latest = sorted(found, key=lambda session: session.since, reverse=True)
        return waiting + [each for state in STATES[1:] for each in latest if each.state == state]

    def _running(self, config: Config, providers: Sequence[str]) -> list[tuple[str, Running]]:
        found, silent = [], []
        for name in config.enabled_providers():
            if providers and name not in providers:
                continue
            agent = load_agent(name)
            if not (roots := [root for root in config.roots(agent) if root.exists()]):
                continue
            finder = self._finders.setdefault(name, SessionFinder(agent))
            stated = [some for some in map(agent.liveness.statements, roots) if some is not None]
            if stated:
                statements = [statement for some in stated for statement in some]
                found += [(name, each) for each in finder.stated(statements)]
            else:
                silent.append((agent, finder, roots))
        processes = find_processes(agent for agent, _, _ in silent)
        for agent, finder, roots in silent:
            inferred = finder.inferred(processes.get(agent.name, []), roots)
            found += [(agent.name, each) for each in inferred]
        return found


def _may_show(running: Running, privacy: Privacy) -> bool:
    """Not if any part of it is out, nor in doubt."""
    if running.is_unreadable and privacy.excludes_projects:
        return False
    started_in = running.statement.cwd if running.statement else running.process.cwd
    places = {place for trace in running.traces for place in trace.places}
    places |= {Origin(place.parent_session_id) for place in places if place.parent_session_id}
    return not any(
        privacy.excludes(place) or privacy.may_hold_excluded(place) or privacy.must_wait(place)
        for place in (Origin(running.session_id, started_in or None), *places)
    )


def _describe(provider: str, running: Running, rules: PrivacySnapshot, host: str) -> LiveSession:
    def clean(text: str | None, limit: int = MAX_NAME_CHARACTERS) -> str | None:
        return text and rules.privacy.redact(text.encode(errors="replace").decode(), limit)

    call, statement, cwd = _open_call(running), running.statement, running.cwd
    standing = _stated(running) or _inferred(running, call)
    if running.process.is_stopped and standing.state == "working":
        standing = _Standing("idle", running.active_at or standing.since)
    record = None
    if call and standing.state != "idle" and not rules.forgets(provider, call):
        path = next(each.source.path for each in running.traces if call.key in each.open_calls)
        record = open_call_record(call, provider, host, path, rules.privacy)
    repository = cwd and (projects.repository_of(cwd) or cwd)
    return LiveSession(
        provider,
        running.session_id,
        as_title(clean(_title(provider, running, rules)) or ""),
        clean(repository and projects.folder_name(repository)),
        standing.state,
        standing.since,
        record,
        clean(standing.waiting_for),
        stated=bool(statement and statement.state),
        host=host,
        project=clean(cwd and projects.folder_name(cwd)),
        cwd=clean(cwd, MAX_VALUE_CHARACTERS),
        pid=running.process.pid,
    )


def _title(provider: str, running: Running, rules: PrivacySnapshot) -> str | None:
    prompts = [trace.first_prompt for trace in running.own if trace.first_prompt]
    prompt = min(prompts, key=lambda prompt: prompt.ts, default=None)
    if prompt and rules.forgets(provider, prompt):
        return None
    given = (trace.title for trace in running.own)
    return next(filter(None, given), prompt.text if prompt else None)


def _open_call(running: Running) -> ToolCall | None:
    """A question first; then the oldest, since agents ask in order; a sub-agent's task last.

    A call that was killed, or that the conversation has left behind, has no result either.
    """
    started_at = format_time(running.process.started_at)
    said_at = max((trace.said_at for trace in running.own), default="")
    calls = []
    for trace in running.traces:
        # An agent that makes statements also ends each call for as long as it lives.
        oldest = min(started_at, said_at) if running.statement else max(started_at, trace.said_at)
        calls += [call for call in trace.open_calls.values() if call.ts >= oldest]
    return min(calls, key=lambda c: (c.tool != "UserInput", c.tool == "Task", c.ts), default=None)


def _stated(running: Running) -> _Standing | None:
    if not (statement := running.statement) or not statement.state:
        return None
    since = statement.since or format_time(statement.written_at)
    reason = statement.waiting_for if statement.state == "waiting" else None
    return _Standing(statement.state, since, reason)


def _inferred(running: Running, call: ToolCall | None) -> _Standing:
    started_at = format_time(running.process.started_at)
    idle = _Standing("idle", max(running.active_at, started_at))
    if not running.own or running.active_at < started_at:
        return idle
    last = running.own[-1]
    if last.is_turn_stated and not last.in_turn:
        return idle
    if call and call.tool == "UserInput":
        return _Standing("waiting", call.ts, "question")
    written_at = max(trace.source.modified_at for trace in running.traces)
    heard_at = running.active_at if last.source.is_database else format_time(written_at)
    is_fresh = heard_at > format_time(time.time() - SILENT_TURN_SECONDS)
    if call or (last.in_turn and (last.is_turn_stated or is_fresh)):
        return _Standing("working", max(started_at, *(each.prompted_at for each in running.own)))
    return idle
