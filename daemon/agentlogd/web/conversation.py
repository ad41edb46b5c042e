"""A session laid out for reading, on its page or in a file of its own."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from agentlogd.details import CallDetails
from agentlogd.history import CallStep, Excerpt, MessageStep, Session, Step
from agentlogd.web.outcomes import TROUBLE, Outcome, outcome_of
from agentlogd.web.rendering import render

MAX_STRIP_CELLS = 120
# Which call stands for a stretch of a long session.
TONES_BY_WEIGHT = (*TROUBLE, "unknown", "started", "good")


class Nest(NamedTuple):
    """Steps in a row that sub-agents took."""

    blocks: list["Block"]
    calls: int
    failures: int


Block = MessageStep | list[CallStep] | Nest | Session


class Ended(NamedTuple):
    call: CallStep
    outcome: Outcome


class Stretch(NamedTuple):
    """Some calls in a row, or in a short session just one."""

    worst: Ended
    calls: int
    trouble: int


class Change(NamedTuple):
    added: int
    removed: int


class Outline(NamedTuple):
    """A whole session at a glance."""

    counts: list[tuple[Outcome, int]]
    strip: list[Stretch]
    trouble: list[Ended]
    changes: dict[str, Change]  # By file.
    branches: list[str]


def outline(steps: Sequence[Step]) -> Outline:
    calls = [
        Ended(step, outcome_of(step.tool_status, step.reason, step.background))
        for step in steps
        if isinstance(step, CallStep)
    ]
    size = math.ceil(len(calls) / MAX_STRIP_CELLS) or 1
    changes: dict[str, Change] = {}
    for call, _ in calls:
        if call.tool in ("Edit", "Write") and call.tool_status == "success":
            for file in call.files:
                added, removed = changes.get(file, (0, 0))
                if len(call.files) == 1:  # A patch's lines are known only for all its files.
                    added += call.lines_added or 0
                    removed += call.lines_removed or 0
                changes[file] = Change(added, removed)
    return Outline(
        Counter(outcome for _, outcome in calls).most_common(),
        [_stretch(calls[start : start + size]) for start in range(0, len(calls), size)],
        [ended for ended in calls if ended.outcome.tone in TROUBLE],
        changes,
        [*dict.fromkeys(call.branch for call, _ in calls if call.branch)],
    )


def _stretch(calls: list[Ended]) -> Stretch:
    tones = [outcome.tone for _, outcome in calls]
    worst = next(tone for tone in TONES_BY_WEIGHT if tone in tones)
    return Stretch(calls[tones.index(worst)], len(calls), sum(map(tones.count, TROUBLE)))


def arrange(
    session: Session, steps: Sequence[Step], subagents: Sequence[Session] = ()
) -> list[Block]:
    """Calls in a row go together, and sub-agents stand where they began."""
    blocks: list[Block] = []
    start = 0
    for subagent in subagents:
        end = bisect_left(steps, subagent.started_at, start, key=lambda step: step.ts)
        blocks += [*_nested(session, steps[start:end]), subagent]
        start = end
    return blocks + _nested(session, steps[start:])


def _nested(session: Session, steps: Sequence[Step]) -> list[Block]:
    blocks: list[Block] = []
    for is_nested, group in groupby(steps, lambda step: step.subagent and not session.subagent):
        run = list(group)
        if is_nested:
            statuses = [step.tool_status for step in run if isinstance(step, CallStep)]
            blocks.append(Nest(_grouped(run), len(statuses), statuses.count("error")))
        else:
            blocks += _grouped(run)
    return blocks


def _grouped(steps: Sequence[Step]) -> list[Block]:
    blocks: list[Block] = []
    for step in steps:
        if isinstance(step, MessageStep):
            blocks.append(step)
        elif blocks and isinstance(blocks[-1], list):
            blocks[-1].append(step)
        else:
            blocks.append([step])
    return blocks


def session_file(excerpt: Excerpt, details: Mapping[int, CallDetails]) -> str:
    """A page that loads nothing and has no script. `details` are by the number of the step."""
    return render(
        "session_file.html",
        excerpt=excerpt,
        session=excerpt.session,
        outline=outline(excerpt.steps),
        blocks=arrange(excerpt.session, excerpt.steps),
        details=details,
    )
