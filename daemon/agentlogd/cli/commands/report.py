"""`agentlogd report`: what was done in each repository, on one screen or as Markdown."""

import posixpath
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from agentlogd.cli.output import print_json, print_text, say
from agentlogd.cli.querying import COST_NOTE, query_options, querying, say_what_costs_mean
from agentlogd.cli.styled import (
    Paragraph,
    brief_path,
    local_time,
    on_terminal,
    print_paragraphs,
    shortened,
)
from agentlogd.core.text import markdown_text
from agentlogd.core.units import format_count, format_dollars, parse_since
from agentlogd.history import CallGroup, Report, RepositoryReport, make_report

MAX_LISTED = 15
MAX_LINES_OF_A_TOPIC = 3
LABEL_CELLS = 10
# The notes on the cost, and the prompt.
SPARE_LINES = 4


class Topic(NamedTuple):
    label: str
    summary: str
    items: list[str]
    total: int  # Of which `items` are the first.
    fits_one_line: bool = False


@click.command()
@click.option("--markdown", is_flag=True, help="Print Markdown, as in a pipe.")
@click.option("--subagents", is_flag=True, hidden=True)  # They are always included.
@query_options
def command(markdown: bool, as_json: bool, **given: Any) -> None:
    """Sum up a day or a week, for each repository. The default is today.

    \b
      agentlogd report --since yesterday --until yesterday
      agentlogd report --since week > week.md
    """
    if is_default := not (given["since"] or given["until"]):
        given["since"] = parse_since("today")
    with querying(**given) as (history, wanted):
        report = make_report(history, wanted, None if as_json else MAX_LISTED)
        topics = [] if as_json else [_topics(r, history.short_id) for r in report.repositories]
    if as_json:
        print_json(report.as_json())
    elif not report.repositories:
        say(f"Nothing was done {_period(report)}." + " Try --since week." * is_default)
    elif markdown or not on_terminal():
        print_text(_as_markdown(report, topics))
    else:
        _print_screen(report, topics)
        say_what_costs_mean(report.unpriced_models)


def _period(report: Report) -> str:
    start = report.since and f"since {local_time(report.since).removesuffix(' 00:00')}"
    return " ".join(filter(None, [start, report.until and f"until {local_time(report.until)}"]))


def _overall(report: Report) -> str:
    calls = format_count(sum(each.calls for each in report.repositories), "call")
    cost = format_dollars(report.cost_usd, bool(report.unpriced_models))
    return " · ".join(filter(None, [calls, cost]))


def _figures(repository: RepositoryReport) -> str:
    stopped = {"failed": repository.failures, "declined": repository.declined}
    calls = [format_count(repository.calls, "call")]
    calls += [f"{count:,} {word}" for word, count in stopped.items() if count]
    cost = format_dollars(repository.cost_usd, bool(repository.unpriced_models))
    sessions = format_count(repository.session_count, "session")
    return " · ".join(filter(None, [sessions, ", ".join(calls), cost]))


def _topics(repository: RepositoryReport, short_id: Callable[[str], str]) -> list[Topic]:
    def counted(label: str, groups: list[CallGroup]) -> Topic:
        return Topic(label, "", [f"{g.calls}x {g.key}" for g in groups[:MAX_LISTED]], len(groups))

    sessions = [f"{short_id(each.session_id)} {each.title}" for each in repository.sessions]
    paths = [group.key for group in repository.files]
    changed = format_count(len(paths), "file")
    if repository.lines_added or repository.lines_removed:
        changed += f", +{repository.lines_added:,} -{repository.lines_removed:,}"
    commits = [group.key or "(no message)" for group in repository.commits]
    made = format_count(sum(group.calls for group in repository.commits), "commit")
    topics = [
        Topic("Sessions", "", sessions, repository.session_count),
        Topic("Branches", "", repository.branches, len(repository.branches), True),
        Topic("Changed", changed, _within(repository.repo, paths), len(paths), True),
        Topic("Committed", made, commits, len(commits), True),
        counted("Failing", [group for group in repository.errors if group.calls > 1]),
        counted("Blocked", repository.blocked),
    ]
    return [topic for topic in topics if topic.items]


def _within(repo: str | None, paths: list[str]) -> list[str]:
    """The first few, each from the repository's folder if it is in there."""
    return [path.partition(f"/{repo}/")[2] or brief_path(path) for path in paths[:MAX_LISTED]]


def _as_markdown(report: Report, topics: list[list[Topic]]) -> str:
    blocks = [f"# Agents' work {_period(report)}", _overall(report)]
    for repository, own_topics in zip(report.repositories, topics, strict=True):
        blocks += [f"## {markdown_text(repository.repo or 'No project')}", _figures(repository)]
        for topic in own_topics:
            items = [*map(markdown_text, topic.items[:MAX_LISTED])]
            items += [f"and {topic.total - len(items):,} more"] * (topic.total > len(items))
            blocks.append(f"**{topic.label}** {topic.summary}".rstrip())
            blocks.append("\n".join(f"- {item}" for item in items))
    blocks.append(COST_NOTE)
    if report.unpriced_models:
        blocks.append(f"No price for: {markdown_text(', '.join(report.unpriced_models))}.")
    return "\n\n".join(blocks)


def _print_screen(report: Report, topics: list[list[Topic]]) -> None:
    """As much as fits. Topics get fewer lines, and then the cheapest repositories only one."""
    width, height = shutil.get_terminal_size()
    room = height - SPARE_LINES - 1
    for most in range(MAX_LINES_OF_A_TOPIC, 0, -1):
        details = [[line for t in some for line in _lines(t, most, width)] for some in topics]
        if sum(len(lines) + 2 for lines in details) <= room:
            break
    top = f"{_period(report).capitalize()} · {_overall(report)}"
    paragraphs = [Paragraph([(top, "bold")])]
    room -= len(details) + 1
    was_detailed = True
    for number, (repository, lines) in enumerate(zip(report.repositories, details, strict=True)):
        paragraphs += [Paragraph()] * was_detailed
        figures = f" · {_figures(repository)}"
        name = shortened(repository.repo or "No project", max(width - len(figures), 10))
        paragraphs.append(Paragraph([(name, "bold cyan"), (figures, "")]))
        room -= len(lines) + 1
        if was_detailed := room >= -1 or not number:
            paragraphs += lines
    print_paragraphs(paragraphs)
    if not was_detailed:
        say("For the rest in full, add --project NAME or --markdown.")


def _lines(topic: Topic, most: int, width: int) -> list[Paragraph]:
    texts = topic.items[:most]
    if topic.fits_one_line:
        names = map(posixpath.basename, topic.items) if topic.label == "Changed" else topic.items
        texts = [": ".join(filter(None, [topic.summary, ", ".join(names)]))]
    labels = [topic.label, *[""] * (len(texts) - 1)]
    room = width - LABEL_CELLS - 2
    return [
        Paragraph([(label.ljust(LABEL_CELLS), "dim"), (shortened(text, room), "")], 2, wrap=False)
        for label, text in zip(labels, texts, strict=True)
    ]
