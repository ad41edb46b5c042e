"""The part of one session that was asked for: around a hit, in a period, or a page at a time."""

import re
from dataclasses import replace

from agentlogd.core.errors import AgentlogdError
from agentlogd.core.text import one_line
from agentlogd.history.model import Excerpt, Filter, Session
from agentlogd.history.queries import EVERYTHING, History, StoredStep
from agentlogd.history.search import find_sessions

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
) -> Excerpt:
    """Of the session whose id begins with `prefix`. Raises AgentlogdError.

    `around` is a step's number, a `ts` or words. With it, `context` steps on each side take the
    place of `limit` and `offset`.
    """
    session = history.find(prefix, replace(wanted, since=None, until=None))
    steps = history.steps(session)
    focus = _locate(around, history, session, steps) if around else None
    shown = in_period = [(n, step) for n, step in enumerate(steps, 1) if wanted.covers(step.ts)]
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
