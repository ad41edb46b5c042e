"""`agentlogd show`: one session for people to read, on a terminal or as Markdown."""

import re
import shutil
from typing import Any

import click
from msgspec.structs import replace

from agentlogd.cli import options
from agentlogd.cli.output import print_json, print_text, say
from agentlogd.cli.querying import query_options, querying, subagents_option
from agentlogd.cli.styled import (
    Paragraph,
    Span,
    local_time,
    on_terminal,
    page,
    pager_can_jump,
    shortened,
)
from agentlogd.core import paths
from agentlogd.core.text import markdown_block, markdown_text, one_line
from agentlogd.core.units import format_count, format_dollars
from agentlogd.details import CallDetails, DetailPart, details_of_calls
from agentlogd.history import CallStep, Excerpt, History, MessageStep, Step, load_excerpt

CONTEXT_STEPS = 5
MAX_COMMAND_LINES = 8
MAX_ERROR_LINES = 4
SHORTEST_PATH = 40
SPEAKERS = {
    "user": ("You", "bold green"),
    "assistant": ("Assistant", "bold blue"),
    "memory": ("Memory", "bold magenta"),
}
STATUS_MARKS = {"success": ("✓", "green"), "error": ("✗", "bold red"), "cancelled": ("⊘", "yellow")}
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
NO_RESULT_MARK = ("·", "dim")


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
@click.option("--details", is_flag=True, help="Add each call's diff, output and arguments.")
@click.option("--html", is_flag=True, help="Write one page to share, which loads nothing.")
@subagents_option
@query_options
def command(
    prefix: str,
    around: str | None,
    context: int | None,
    markdown: bool,
    details: bool,
    html: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Show a session's conversation, with its tool calls and their outcomes.

    SESSION is its id, enough of the beginning to tell it from the others, or `last`.
    """
    if html and (as_json or markdown):
        raise click.UsageError("--html goes with neither --json nor --markdown.")
    is_paged = on_terminal() and not (as_json or markdown or html)
    if context is None and not (is_paged and pager_can_jump()):
        context = CONTEXT_STEPS
    with querying(**given) as (history, wanted):
        excerpt = load_excerpt(
            history, prefix, wanted, around=around, context=context, folded=not as_json
        )
        found = _load_details(history, excerpt) if details else {}
    if as_json:
        print_json(excerpt.as_json() | ({"details": [*found.values()]} if details else {}))
    elif html:
        _write_html(excerpt, found)
    elif is_paged:
        _page(excerpt, found)
    else:
        print_text(_as_markdown(excerpt, found))


def _load_details(history: History, excerpt: Excerpt) -> dict[int, CallDetails]:
    numbers = [step.number for step in excerpt.steps]
    return details_of_calls(options.current_config(), history, excerpt.session, numbers)


def _steps(excerpt: Excerpt, details: dict[int, CallDetails]) -> list[Step]:
    """A call's error is a piece of its output, and is not printed beside that."""
    whole = {n for n in details if any(p.kind == "output" and p.text for p in details[n].parts)}
    return [replace(step, error=None) if step.number in whole else step for step in excerpt.steps]


def _write_html(excerpt: Excerpt, details: dict[int, CallDetails]) -> None:
    """Into a pipe or file. From a terminal, to a new file in the current folder."""
    from agentlogd.web.conversation import session_file

    html = session_file(excerpt, details).encode()
    if not on_terminal():
        click.echo(html)
        return
    name = re.sub(r"[^\w-]", "_", excerpt.session.session_id[:80]) + ".html"
    with open(name, "xb") as file:
        file.write(html)
    say(f"Wrote {name}. Read it before you share it: redaction finds only secrets that it knows.")


def _facts(excerpt: Excerpt) -> dict[str, str]:
    session = excerpt.session
    start, end = local_time(session.started_at), local_time(session.ended_at)
    same_day = start[:10] == end[:10]
    counts = [format_count(session.messages, "message"), format_count(session.calls, "call")]
    counts += [f"{session.failures:,} failed"] * bool(session.failures)
    counts += [format_count(session.tokens.total, "token")] * bool(session.tokens.total)
    unpriced = ", ".join(session.unpriced_models)
    costs = [f"{format_dollars(session.cost_usd)} at list prices"] * (session.cost_usd is not None)
    costs += [f"no price for {unpriced}"] * bool(unpriced)
    hidden = f"{format_count(excerpt.of_subagents, 'step')} of sub-agents; add --subagents"
    facts = {
        "Session": session.session_id,
        "Agent": ", ".join(filter(None, [session.provider, session.model])) + f" on {session.host}",
        "Folder": session.cwd and paths.abbreviated(session.cwd),
        "Time": start if start == end else f"{start} to {end[11:] if same_day else end}",
        "Parent": session.parent_session_id,
        "Size": ", ".join(counts),
        "Cost": "; ".join(costs),
        "Hidden": hidden if excerpt.of_subagents else None,
    }
    return {name: value for name, value in facts.items() if value}


def _outcome(call: CallStep) -> list[str]:
    words = [] if call.tool_status == "success" else [call.tool_status]
    if call.reason:
        words.append(call.reason)
    if call.background:
        words.append("in the background")
    if call.lines_added is not None:
        words.append(f"+{call.lines_added} -{call.lines_removed or 0}")
    if call.exit_code:
        words.append(f"exit {call.exit_code}")
    if call.duration_ms and call.duration_ms >= 1000:
        words.append(f"{call.duration_ms / 1000:.1f} s")
    return words


def _speaker(said: MessageStep) -> Span:
    if said.subagent:
        return ("To sub-agent" if said.role == "user" else "Sub-agent"), "bold cyan"
    return SPEAKERS[said.role]


def _gap(count: int, which: str) -> str:
    return f"… {format_count(count, f'{which} step')}"


def _as_markdown(excerpt: Excerpt, details: dict[int, CallDetails]) -> str:
    """Text from the transcript is escaped or fenced, so it is never markup."""
    facts = (f"- {name}: {markdown_text(value)}" for name, value in _facts(excerpt).items())
    blocks = [f"# {markdown_text(excerpt.session.title or 'Untitled')}", "\n".join(facts)]
    if resume := excerpt.session.resume_line():
        blocks += ["To resume it:", markdown_block(resume, "sh")]
    if excerpt.earlier:
        blocks.append(_gap(excerpt.earlier, "earlier"))
    for step in _steps(excerpt, details):
        mark = " ◀" * (step.number == excerpt.focus)
        if isinstance(step, MessageStep):
            blocks.append(f"## {_speaker(step)[0]}, {local_time(step.ts)}{mark}")
            blocks.append(markdown_block(step.text))
        else:
            outcome = ", ".join(dict.fromkeys([step.tool_status, *_outcome(step)]))
            by = " by a sub-agent" * step.subagent
            blocks.append(f"**{markdown_text(step.tool)}**{by}: {markdown_text(outcome)}{mark}")
            blocks += [markdown_block(text) for text in (step.subject, step.error) if text]
            if found := details.get(step.number):
                blocks += _details_as_markdown(found)
    if excerpt.later:
        blocks.append(_gap(excerpt.later, "later"))
    return "\n\n".join(blocks)


def _page(excerpt: Excerpt, details: dict[int, CallDetails]) -> None:
    resume = excerpt.session.resume_line()
    facts = _facts(excerpt) | ({"Resume": resume} if resume else {})
    paragraphs = [Paragraph([(excerpt.session.title or "Untitled", "bold")])]
    paragraphs += [
        Paragraph(
            [(f"{name:<9}", "dim"), (one_line(value), "cyan" * (name == "Resume"))], wrap=False
        )
        for name, value in facts.items()
    ]
    if excerpt.earlier:
        paragraphs += [Paragraph(), Paragraph([(_gap(excerpt.earlier, "earlier"), "dim")])]
    open_at, folder = 0, excerpt.session.cwd
    before: Step | None = None
    for step in _steps(excerpt, details):
        if not (isinstance(step, CallStep) and isinstance(before, CallStep)):
            paragraphs.append(Paragraph())
        mark = []
        if step.number == excerpt.focus:
            open_at, mark = len(paragraphs), [("  ", ""), (" ◀ here ", "bold reverse yellow")]
        paragraphs += (
            _said(step, mark) if isinstance(step, MessageStep) else _call(step, mark, folder)
        )
        if found := details.get(step.number):
            paragraphs += _details(found)
        before = step
    if excerpt.later:
        paragraphs += [Paragraph(), Paragraph([(_gap(excerpt.later, "later"), "dim")])]
    page(paragraphs, open_at)


def _said(said: MessageStep, mark: list[Span]) -> list[Paragraph]:
    heading = [_speaker(said), (f"  {local_time(said.ts, '%b %d %H:%M')}", "dim"), *mark]
    return [Paragraph(heading), Paragraph([(said.text, "")], indent=2)]


def _call(call: CallStep, mark: list[Span], folder: str | None) -> list[Paragraph]:
    files = [file.removeprefix(f"{folder}/") for file in call.files]
    if len(files) == 1 and not mark:  # Or it would be broken in the middle of a name.
        room = shutil.get_terminal_size().columns - len(
            f"  ✓ {call.tool}   {', '.join(_outcome(call))}"
        )
        files = [shortened(files[0], max(room, SHORTEST_PATH), keep_end=True)]
    call = replace(call, files=files)
    sign, colour = STATUS_MARKS.get(call.tool_status, NO_RESULT_MARK)
    # A search hit may be anywhere in its command.
    subject = call.subject if mark else _head(call.subject, MAX_COMMAND_LINES)
    first_line, _, rest = subject.partition("\n")
    tool = "↳ " * call.subagent + one_line(call.tool)
    spans = [(f"{sign} ", colour), (tool, "bold"), (first_line and f" {first_line}", "")]
    if outcome := _outcome(call):
        spans.append((f"  {', '.join(outcome)}", "red" if call.tool_status == "error" else "dim"))
    paragraphs = [Paragraph([*spans, *mark], indent=2)]
    if rest:
        paragraphs.append(Paragraph([(rest, "")], indent=6))
    if call.error:
        paragraphs.append(Paragraph([(_ends(call.error, MAX_ERROR_LINES), "dim red")], indent=6))
    return paragraphs


def _details(details: CallDetails) -> list[Paragraph]:
    paragraphs = [Paragraph([(details.note, "dim")], indent=4)] if details.note else []
    for part in details.parts:
        paragraphs.append(Paragraph([(_part_heading(part), "dim")], indent=4))
        colours = DIFF_COLOURS if part.kind == "diff" else {}
        paragraphs += [
            Paragraph([(line, colours.get(line[:1], ""))], indent=6)
            for line in part.text.split("\n")
        ]
    return paragraphs


def _details_as_markdown(details: CallDetails) -> list[str]:
    blocks = [markdown_text(details.note)] if details.note else []
    for part in details.parts:
        blocks.append(_part_heading(part))
        if part.text:
            blocks.append(markdown_block(part.text, "diff" if part.kind == "diff" else "text"))
    return blocks


def _part_heading(part: DetailPart) -> str:
    return f"{part.kind.capitalize()}. {part.note}" if part.note else f"{part.kind.capitalize()}:"


def _ends(text: str, most: int) -> str:
    """The first line, and the last ones, where the cause stands."""
    lines = text.strip().split("\n")
    if len(lines) > most + 1:
        lines[1 : 1 - most] = ["…"]
    return "\n".join(lines)


def _head(text: str, most: int) -> str:
    lines = text.strip().split("\n")
    if len(lines) > most + 1:
        lines[most:] = [f"… {len(lines) - most} more lines"]
    return "\n".join(lines)
