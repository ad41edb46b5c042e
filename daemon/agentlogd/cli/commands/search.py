"""`agentlogd search`: find sessions by their words."""

import shlex
from typing import Any

import click

from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import needs_host, query_options, querying
from agentlogd.cli.styled import Paragraph, Span, local_time, print_paragraphs
from agentlogd.core.text import one_line
from agentlogd.history import Hit, find_sessions

TITLE_WIDTH = 76


# With unknown options let through, `search --force` and `search -rf` are queries too.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("text", nargs=-1, required=True)
@click.option(
    "-n", "--limit", type=click.IntRange(min=1), default=10, metavar="N", help="At most N sessions."
)
@click.option("--subagents", is_flag=True, help="List sub-agents apart from their parents.")
@query_options
def command(text: tuple[str, ...], limit: int, as_json: bool, **given: Any) -> None:
    """Search messages, titles, commands, paths and errors.

    A session must hold every word. Put a phrase in double quotes, and end a word with * to find
    all that begin with it:

    \b
      agentlogd search auth bug '"retry loop"' 'migrat*'
    """
    with querying(**given) as (history, wanted):
        hits = find_sessions(history, " ".join(text), wanted, limit)
        ids = [history.short_id(hit.session.session_id) for hit in hits]
        top_ids = [history.short_id((hit.parent or hit.session).session_id) for hit in hits]
    if as_json:
        print_json([hit.as_json() for hit in hits])
    elif not hits:
        say("Nothing found. Try fewer words.")
    else:
        with_host = needs_host([hit.session for hit in hits])
        paragraphs = []
        for hit, own_id, top_id in zip(hits, ids, top_ids, strict=True):
            paragraphs += [Paragraph(), *_describe(hit, own_id, top_id, with_host)]
        print_paragraphs(paragraphs[1:])
        say(f"\nOpen the first: agentlogd show {shlex.quote(ids[0])} --around {hits[0].number}")


def _describe(hit: Hit, own_id: str, top_id: str, with_host: bool) -> list[Paragraph]:
    session = hit.parent or hit.session
    facts = [local_time(hit.ts), session.provider, session.host * with_host, session.repo]
    facts += [
        f"sub-agent {own_id}" if hit.parent else "sub-agent" * hit.subagent,
        f"step {hit.number}",
    ]
    title = one_line(session.title or "Untitled", TITLE_WIDTH - len(top_id))
    return [
        Paragraph([(one_line(top_id), "yellow"), ("  ", ""), (title, "bold")]),
        Paragraph([(one_line(" · ".join(filter(None, facts))), "dim")], indent=2),
        Paragraph([(f"{one_line(hit.where)}: ", "cyan"), *_highlighted(hit)], indent=2),
    ]


def _highlighted(hit: Hit) -> list[Span]:
    spans, done = [], 0
    for start, end in hit.highlights:
        spans += [(hit.snippet[done:start], ""), (hit.snippet[start:end], "bold red")]
        done = end
    return [*spans, (hit.snippet[done:], "")]
