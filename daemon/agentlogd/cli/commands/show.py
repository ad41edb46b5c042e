"""`agentlogd show`: read one session."""

import re
from dataclasses import replace
from typing import Any

import click
import msgspec

from agentlogd.cli.conversation import Excerpt, as_markdown, page_conversation, resume_line
from agentlogd.cli.output import print_json, print_text
from agentlogd.cli.querying import query_options, querying, subagents_option
from agentlogd.cli.styled import on_terminal, pager_can_jump
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.text import one_line
from agentlogd.history import Filter, History, Session, Step, find_sessions

CONTEXT_STEPS = 5

_TS = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


@click.command()
@click.argument("prefix", metavar="SESSION")
@click.option("--around", metavar="HIT", help="Open at a search hit: its step, its ts, or words.")
@click.option(
    "-C",
    "--context",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"With --around, only N steps on each side. Without a pager, {CONTEXT_STEPS}.",
)
@click.option("--markdown", is_flag=True, help="Print Markdown, as is done into a pipe or file.")
@subagents_option
@query_options
def command(
    prefix: str,
    around: str | None,
    context: int | None,
    markdown: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Show a session's conversation, with its tool calls and their outcomes.

    SESSION is its id, or enough of the beginning to tell it from the others.
    """
    with querying(**given) as (history, wanted):
        session = history.find(prefix, replace(wanted, since=None, until=None))
        steps = history.conversation(session)
        focus = _locate(around, history, session, steps) if around else None
    excerpt = _excerpt(session, steps, wanted, focus)
    is_paged = on_terminal() and not (as_json or markdown)
    if focus and not (context is None and is_paged and pager_can_jump()):
        _narrow(excerpt, focus, CONTEXT_STEPS if context is None else context)
    if as_json:
        extra = {"resume": resume_line(session), "steps": excerpt.steps}
        print_json(msgspec.structs.asdict(session) | extra)
    elif is_paged:
        page_conversation(excerpt)
    else:
        print_text(as_markdown(excerpt))


def _locate(around: str, history: History, session: Session, steps: list[Step]) -> Step:
    if re.fullmatch(r"[0-9]{1,9}", around) and 1 <= int(around) <= len(steps):
        return steps[int(around) - 1]
    if steps and _TS.fullmatch(around):
        return next((step for step in steps if step.ts >= around), steps[-1])
    if steps and (hits := find_sessions(history, around, Filter(subagents=True), 1, session)):
        return steps[hits[0].number - 1]
    raise AgentlogdError(
        f"{one_line(around, 80)!r} is not a step, a time or words of this session",
        "Give a step that `agentlogd search` has printed, or leave out --around.",
    )


def _excerpt(session: Session, steps: list[Step], wanted: Filter, focus: Step | None) -> Excerpt:
    shown = steps = [step for step in steps if wanted.covers(step.ts)]
    if not (wanted.subagents or session.subagent or (focus and focus.subagent)):
        shown = [step for step in steps if not step.subagent]
    number = focus.number if focus else None
    return Excerpt(session, shown, number, of_subagents=len(steps) - len(shown))


def _narrow(excerpt: Excerpt, focus: Step, context: int) -> None:
    steps = excerpt.steps
    position = sum(step.number < focus.number for step in steps)
    excerpt.earlier = max(position - context, 0)
    excerpt.later = max(len(steps) - position - context - 1, 0)
    excerpt.steps = steps[excerpt.earlier : position + context + 1]
