"""Reading the sources for what no single record shows: which sessions are out, and since when.

If any project is excluded, whoever is about to store from a source has it read here first.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentlogd.log.record import make_id
from agentlogd.privacy import excluded_sessions
from agentlogd.privacy.excluded_sessions import SessionSighting, session_key
from agentlogd.privacy.folders import DENIED
from agentlogd.privacy.verdict import Privacy, Selection
from agentlogd.sources.backlog import Backlog
from agentlogd.sources.checkpoints import Checkpoints
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.slices import Failure
from agentlogd_exporters.agent import Agent, Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Message, ToolCall

COMMIT_SECONDS = 5.0


@dataclass
class _SessionFinder:
    provider: str
    selection: Selection

    def request(self) -> Request:
        return self.selection.request(~Kind.DETAILS)

    def digest(self, source: Source, events: list[Event]) -> dict[str, SessionSighting]:
        sessions = self.selection.privacy.sight_sessions(events)
        for event in events:
            if isinstance(event, ToolCall | Message):
                is_call = isinstance(event, ToolCall)
                identity = make_id(self.provider, "call" if is_call else "message", event.key)
                step = (int.from_bytes(identity[:8], signed=True), event.ts, event.copied, is_call)
                sessions[event.origin.session_id].steps.append(step)
        return sessions


def learn_exclusions(
    privacy: Privacy,
    agent: Agent,
    list_all: Callable[[], Sequence[Source]],
    pool: ProcessPool,
    *,
    only: Sequence[Source] | None = None,
    is_worth_trying: Callable[[Source], bool] = bool,
    tick: Callable[[], object] = bool,
    dry_run: bool = False,
    seen: set[int] | None = None,
) -> list[Failure]:
    """Bring `privacy` up to date. Returns the sources of which nothing may be stored for now.

    With `only`, just those are looked at, provided that all the others have been before.
    `seen` is given the key of every session that a source has shown.
    """
    if not privacy.excludes_projects:
        return []

    def learn() -> list[Failure]:
        with excluded_sessions.editing(privacy.excluded_entries, dry_run) as database:
            checkpoints = Checkpoints(database, agent)
            swept = f"swept {agent.name} {agent.version}"
            if only is not None and excluded_sessions.has_mark(database, swept):
                changed = [*filter(checkpoints.has_changed, only)]
            else:
                changed = checkpoints.sweep(list_all())
            backlog = Backlog(_SessionFinder(agent.name, Selection(privacy)), pool)
            for source in agent.order([*filter(is_worth_trying, changed)]):
                backlog.add(source, checkpoints.unread_bytes(source))
            failures = _read(database, backlog, checkpoints, tick)
            excluded_sessions.set_mark(database, swept)
            privacy.sessions = excluded_sessions.load_from(database)
            if seen is not None:
                seen.update(excluded_sessions.seen(database))
        return failures

    try:
        return learn()
    except excluded_sessions.SetAsideError:
        return learn()


def _read(
    database: sqlite3.Connection,
    backlog: Backlog[dict[str, SessionSighting]],
    checkpoints: Checkpoints,
    tick: Callable[[], object],
) -> list[Failure]:
    failures: dict[str, Failure] = {}
    committed_at, has_news = time.monotonic(), False
    for result in backlog.read(checkpoints.load):
        source = result.source
        if isinstance(result, Failure):
            failures[source.path] = result
            continue
        for session_id, sighting in result.found.items():
            has_news |= excluded_sessions.add(database, session_key(session_id), sighting)
            if sighting.waits:
                failures[source.path] = Failure(source, DENIED)
        if source.path not in failures:
            checkpoints.save(source, result.checkpoint, result.remaining_bytes, result.final)
        if time.monotonic() - committed_at > COMMIT_SECONDS:
            excluded_sessions.pass_on_to_children(database)
            database.commit()
            committed_at = time.monotonic()
        tick()
    if has_news:
        excluded_sessions.pass_on_to_children(database)
    return [*failures.values()]
