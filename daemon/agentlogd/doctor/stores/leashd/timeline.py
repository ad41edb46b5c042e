"""One session across the stores and logs, in the order of time and without any text."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from agentlogd.core.errors import AgentlogdError
from agentlogd.doctor.findings import Finding, label
from agentlogd.doctor.scope import Scope
from agentlogd.doctor.stores.leashd.files import LeashdState, read_state
from agentlogd.doctor.stores.leashd.records import ChatMessage, ChatTurn
from agentlogd_exporters.values import timestamp


class TimelineStep(Struct):
    ts: str
    source: str
    event: str
    detail: str = ""


class Timeline(Struct):
    session: str
    directory: str | None  # Known only while it is a chat's current session.
    cost_usd: float
    steps: list[TimelineStep]


def timeline(scope: Scope, wanted: str) -> tuple[Timeline, list[Finding]]:
    """Also gives what could not be read. `wanted` is an id, its start, or the agent's id."""
    state = read_state(scope)
    matches = _matching_sessions(state, wanted) if state else []
    if not state or not matches:
        next_step = "`agentlogd doctor --store leashd` lists recent ones. Give a checkout as PATH."
        raise AgentlogdError(f"leashd has no session {wanted}", next_step)
    if len(matches) > 1:
        raise AgentlogdError(f"{len(matches)} sessions start with {wanted}", "Give more of the id.")
    session = matches[0]
    steps = sorted(_steps(state, session), key=lambda step: _moment(step.ts))
    for step in steps:
        step.ts = timestamp(step.ts) or "?"
    steps = [step for step in steps if step.ts >= (scope.since or "")]
    directory = next((row.directory for row in state.all_sessions if row.id == session), None)
    cost = sum(turn.cost for turn in state.app.turns.values() if turn.session == session)
    cost = cost or sum(message.cost for message in _messages(state, session))
    return Timeline(label(session), directory, round(cost, 6), steps), state.report.findings


def _matching_sessions(state: LeashdState, wanted: str) -> list[str]:
    known = {
        *(row.id for row in state.all_sessions),
        *(call.session for call in state.audit.calls),
        *(turn.session for turn in state.app.turns.values() if turn.session),
        *(session for session, _, _ in state.app.session_events),
    }
    if wanted in known:
        return [wanted]
    by_agent = {row.id for row in state.all_sessions if wanted in row.agent_sessions}
    return sorted(by_agent or (session for session in known if session.startswith(wanted)))


def _moment(time: str) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(time).astimezone(UTC)
    return datetime.min.replace(tzinfo=UTC)


def _steps(state: LeashdState, session: str) -> Iterator[TimelineStep]:
    for owner, time, event in state.app.session_events:
        if owner == session:
            yield TimelineStep(time, "app log", event.replace("_", " "))
    for request, turn in state.app.turns.items():
        if turn.session == session and turn.started_in:
            note = "" if turn.outcome else ", with no end on record"
            yield TimelineStep(turn.started_at, "app log", "turn started", label(request) + note)
        if turn.session == session and turn.outcome:
            detail = turn.error or (f"${turn.cost:.4f}" if turn.cost else "")
            yield TimelineStep(turn.ended_at, "app log", f"turn {turn.outcome}", detail)
    for call in state.audit.calls:
        if call.session == session:
            note = ", ungated" if call.ran_ungated else ""
            yield TimelineStep(call.time, "audit log", f"tool {call.tool}", call.state + note)
    for message in _messages(state, session):
        yield TimelineStep(message.time, "messages", f"{message.role} message", f"row {message.id}")


def _messages(state: LeashdState, session: str) -> Iterator[ChatMessage]:
    """A message row lacks leashd's id. It belongs to the turn that its chat started last.

    Where the app log no longer reaches, a reply's agent session tells, and its prompts follow it.
    """
    turns: dict[str, list[ChatTurn]] = {}
    for turn in sorted(state.app.turns.values(), key=lambda turn: _moment(turn.started_at)):
        turns.setdefault(turn.chat, []).append(turn)
    own = {name for row in state.all_sessions if row.id == session for name in row.agent_sessions}
    follows: dict[str, bool] = {}
    for message in sorted(state.all_messages, key=lambda row: _moment(row.time), reverse=True):
        if message.agent_session:
            follows[message.chat] = message.agent_session in own
        of_chat = turns.get(message.chat, [])
        place = bisect_right(of_chat, _moment(message.time), key=lambda t: _moment(t.started_at))
        owner = of_chat[place - 1].session if place else None
        if owner == session or (owner is None and follows.get(message.chat)):
            yield message
