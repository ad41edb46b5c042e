"""`agentlogd search`: find sessions by their words."""

import shlex
from typing import Any

import click

from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import needs_host, query_options, querying, subagents_option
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
@subagents_option
@query_options
def command(text: tuple[str, ...], limit: int, as_json: bool, **given: Any) -> None:
    """Search messages, titles, commands and paths.

    A session must hold every word. Put a phrase in double quotes, and end a word with * to find
    all that begin with it:

    \b
      agentlogd search auth bug '"retry loop"' migrat*
    """
    with querying(**given) as (history, wanted):
        hits = find_sessions(history, " ".join(text), wanted, limit)
        ids = [history.short_id(hit.session.session_id) for hit in hits]
    if as_json:
        print_json([hit.as_json() for hit in hits])
    elif not hits:
        also = "" if wanted.subagents else ", or add --subagents"
        say(f"Nothing found. Try fewer words{also}.")
    else:
        with_host = needs_host([hit.session for hit in hits])
        paragraphs = []
        for hit, short_id in zip(hits, ids, strict=True):
            paragraphs += [Paragraph(), *_describe(hit, short_id, with_host)]
        print_paragraphs(paragraphs[1:])
        say(f"\nOpen the first: agentlogd show {shlex.quote(ids[0])} --around {hits[0].number}")


def _describe(hit: Hit, short_id: str, with_host: bool) -> list[Paragraph]:
    session = hit.session
    facts = [local_time(hit.ts), session.provider, session.host * with_host, session.project]
    facts += ["sub-agent" * hit.subagent, f"step {hit.number}"]
    title = one_line(session.title or "Untitled", TITLE_WIDTH - len(short_id))
    return [
        Paragraph([(one_line(short_id), "yellow"), ("  ", ""), (title, "bold")]),
        Paragraph([(one_line(" · ".join(filter(None, facts))), "dim")], indent=2),
        Paragraph([(f"{one_line(hit.where)}: ", "cyan"), *_highlighted(hit)], indent=2),
    ]


def _highlighted(hit: Hit) -> list[Span]:
    spans, done = [], 0
    for start, end in hit.highlights:
        spans += [(hit.snippet[done:start], ""), (hit.snippet[start:end], "bold red")]
        done = end
    return [*spans, (hit.snippet[done:], "")]
