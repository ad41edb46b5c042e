"""The part of one session that was asked for: around a hit, in a period, or a page at a time."""

import re
from dataclasses import replace
from typing import Any

from agentlogd.core.errors import AgentlogdError
from agentlogd.core.text import one_line
from agentlogd.history.model import Excerpt, Filter, Session
from agentlogd.history.queries import EVERYTHING, History, StoredStep
from agentlogd.history.search import find_sessions
from agentlogd.log.folder import LogFolder
from agentlogd.log.record import SUCCESS_KEYS, CallRecord, from_raw, to_raw

_TS = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


def load_excerpt(
    history: History,
    prefix: str,
    wanted: Filter = EVERYTHING,
    *,
    around: str | None = None,
    context: int | None = None,
    limit: int | None = None,
    offset: int = 0,
    folded: bool = False,
) -> Excerpt:
    """Of the session whose id begins with `prefix`. Raises AgentlogdError.

    `around` is a step's number, a `ts` or words. With it, `context` steps on each side take the
    place of `limit` and `offset`. If `folded`, the calls that a script made stand for it.
    """
    session = history.find(prefix, replace(wanted, since=None, until=None))
    steps = all_steps(history, session)
    focus = _locate(around, history, session, steps) if around else None
    left_out = _plain_scripts(steps) - {focus} if folded else set()
    numbered = ((n, step) for n, step in enumerate(steps, 1) if n not in left_out)
    shown = in_period = [(n, step) for n, step in numbered if wanted.covers(step.ts)]
    if not (wanted.subagents or session.subagent or (focus and steps[focus - 1].subagent)):
        shown = [(number, step) for number, step in in_period if not step.subagent]
    end = len(shown) if limit is None else offset + limit
    if focus and context is not None:
        position = sum(number < focus for number, _ in shown)
        offset, end = max(position - context, 0), position + context + 1
    return Excerpt(
        session,
        [step.numbered(number) for number, step in shown[offset:end]],
        focus,
        earlier=min(offset, len(shown)),
        later=max(len(shown) - end, 0),
        of_subagents=len(in_period) - len(shown),
    )


def all_steps(history: History, session: Session) -> list[StoredStep]:
    """In the order of their numbers, with the calls that are still open."""
    steps = history.steps(session)
    return steps + _open_calls(history, session, steps)


def _open_calls(history: History, session: Session, steps: list[StoredStep]) -> list[StoredStep]:
    """Those that the export holds for want of a result. They go last, so no step's number moves."""
    if history.output is None:
        return []
    from agentlogd.export.held import load_waitlist  # A search must start without these.
    from agentlogd.history.writer import short_key

    privacy, known = history.privacy, {step.key for step in steps}
    records = (
        from_raw(privacy.redact_record(to_raw(held.record)))
        for held in load_waitlist(LogFolder(history.output), session.provider).held.values()
        if held.record.session_id == session.session_id and not (held.copied or held.has_ended)
    )
    calls = [
        _as_step(call, key)
        for call in records
        if isinstance(call, CallRecord) and not privacy.excludes(call.origin)
        if (key := short_key(call.id)) not in known
    ]
    return sorted(calls, key=lambda call: call.ts)


def _as_step(call: CallRecord, key: int) -> StoredStep:
    files = "\n".join(call.files) if call.files else call.file or call.search_root
    fields: dict[str, Any] = {
        name: getattr(call, name, None) for name in StoredStep.__struct_fields__
    }
    fields |= dict.fromkeys(SUCCESS_KEYS) | {"key": key, "id": 0, "role": "call", "files": files}
    fields |= {"text": call.cmd, "status": call.tool_status}
    return StoredStep(**fields)


def _plain_scripts(steps: list[StoredStep]) -> set[int]:
    """The numbers of the calls that made others, as a cell of Codex does, and say no more."""
    parents = {(step.subagent, step.parent_call_id) for step in steps if step.parent_call_id}
    return {
        number
        for number, step in enumerate(steps, 1)
        if (step.subagent, step.tool_call_id) in parents
        and step.status == "success"
        and not step.searched_text
    }


def _locate(around: str, history: History, session: Session, steps: list[StoredStep]) -> int:
    if re.fullmatch(r"[0-9]{1,9}", around) and 1 <= int(around) <= len(steps):
        return int(around)
    if steps and _TS.fullmatch(around):
        return next((n for n, step in enumerate(steps, 1) if step.ts >= around), len(steps))
    if steps and (hits := find_sessions(history, around, Filter(subagents=True), 1, session)):
        return hits[0].number
    raise AgentlogdError(
        f"{one_line(around, 80)!r} is not a step, a time or words of this session",
        "Give a step that `agentlogd search` has printed, or leave out --around.",
    )
