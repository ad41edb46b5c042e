"""The Markdown of each page: a session's, a project's and the index.

A parameter named `text` is untrusted; any other is Markdown already. However long a session was,
its page stays short. The others are made from the manifest alone, and long lists go on in parts.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from agentlogd.core.tables import markdown_table
from agentlogd.core.text import markdown_block, markdown_text, one_line, printable
from agentlogd.core.units import format_count
from agentlogd.wiki import names
from agentlogd.wiki.manifest import PageEntry
from agentlogd.wiki.summaries import PageSummary
from agentlogd.wiki.topics import Topic, TopicExtract, Turn, ranked, tally

T = TypeVar("T")
Page = tuple[str, list[str]]  # Its path, and its blocks.

UNKNOWN_PROJECT = "Unknown project"
# On a session's page.
MAX_TURNS = 24
MAX_SUBAGENTS = 12
MAX_COMMANDS = 10
MAX_ROWS = 30
MAX_TOOLS = 8
# In characters.
LONG_QUOTE = 2500
SHORT_QUOTE = 400
LINE = 120
# On the others.
LATEST_SESSIONS = 20
TOP_ROWS = 15
ROWS_PER_PART = 200
TITLE_CHARACTERS = 80


def link(label: str, target: str, here: str) -> str:
    """From the page `here` to another. A git host and Obsidian both follow a relative link."""
    folder = posixpath.dirname(here)
    if not folder or target.startswith(f"{folder}/"):
        return f"[{label}]({target.removeprefix(f'{folder}/')})"
    return f"[{label}]({'../' * here.count('/')}{target})"


def project_label(text: str) -> str:
    return markdown_text(text) or UNKNOWN_PROJECT


def trail(here: str, project: str | None = None) -> str:
    """The way back to the index, and to the project's page."""
    links = [link("Index", names.INDEX, here)]
    if project is not None:
        links.append(link(project_label(project), names.project_page(project), here))
    return " / ".join(links)


def moment(text: str) -> str:
    """A `ts` to the minute."""
    return markdown_text(text[: len("2026-03-01T14:30")].replace("T", " "))


def quote(text: str, width: int) -> str:
    """A block quote that keeps the lines and paragraphs of `text`, cut to `width` characters."""
    text = text.strip()
    lines = printable(text[:width] + "…" * (len(text) > width)).split("\n")
    paragraphs = "\n".join(map(markdown_text, lines)).split("\n\n")
    quoted = ("> " + each.strip().replace("\n", "  \n> ") for each in paragraphs if each.strip())
    return "\n>\n".join(quoted)


def section(heading: str, *blocks: str) -> str:
    """Empty if all of its blocks are."""
    return "\n\n".join([f"## {heading}", *filter(None, blocks)]) if any(blocks) else ""


def session_page(
    topic: Topic, entry: PageEntry, found: TopicExtract, account: PageSummary | None
) -> list[str]:
    request, work, outcome = _summarised(account) if account else _extracted(found.turns)
    files = [(markdown_text(path), count) for path, count in ranked(found.changes)]
    failures = [(markdown_text(f.call), markdown_text(f.error), f.times) for f in found.failures]
    return [
        f"# {markdown_text(entry.title)}",
        trail(entry.page, entry.project),
        _facts(topic, entry),
        section("Request", request or "None was recorded."),
        section("What was done", *work),
        section("Sub-agents", *_both_ends(found.subagents, MAX_SUBAGENTS, "sub-agent", _subagent)),
        section("Files", _top_rows(["Changed", "Times"], files) or "No edits were recorded."),
        section("Failures", _top_rows(["Call", "Error", "Times"], failures)),
        section("Outcome", outcome),
    ]


def _facts(topic: Topic, entry: PageEntry) -> str:
    facts = {
        "Time": f"{moment(entry.started_at)} to {moment(entry.ended_at)} UTC",
        "Agent": markdown_text(", ".join(filter(None, [entry.provider, topic.main.model]))),
        "Host": markdown_text(", ".join(entry.hosts)),
        "Folder": markdown_text(topic.main.cwd or ""),
        "Calls": f"{entry.calls:,}" + f", {entry.failed_calls:,} failed" * bool(entry.failed_calls),
        "Session": markdown_text(entry.session_id),
        "Text": "summarised by a model" if entry.is_summarised else "extracted from the transcript",
    }
    return "\n".join(f"- **{name}:** {value}" for name, value in facts.items() if value)


def _summarised(account: PageSummary) -> tuple[str, list[str], str]:
    actions = [markdown_text(action, SHORT_QUOTE) for action in account.actions[:MAX_ROWS]]
    return (
        markdown_text(account.request, LONG_QUOTE),
        ["\n".join(f"- {action}" for action in actions if action)],
        f"**{account.outcome.capitalize()}.** {markdown_text(account.result, LONG_QUOTE)}",
    )


def _extracted(turns: list[Turn]) -> tuple[str, list[str], str]:
    first = next((turn for turn in turns if turn.request), turns[0])
    last = next((turn for turn in reversed(turns) if turn.answer or turn.calls), turns[-1])

    def describe(turn: Turn) -> list[str]:
        title = markdown_text(turn.request[:SHORT_QUOTE], LINE) or "Without a request"
        return [
            f"### {title}" if len(turns) > 1 else "",
            f"{moment(turn.ts)}: {_count_calls([turn])}",
            _commands(turn),
            quote(turn.answer, SHORT_QUOTE) if turn is not last else "",
        ]

    if last.answer.strip():
        outcome = f"The agent's last words:\n\n{quote(last.answer, LONG_QUOTE)}"
    elif last.calls:
        tool, status = map(markdown_text, (last.calls[-1].tool, last.calls[-1].tool_status))
        outcome = f"The session ends without an answer, on a call of {tool} ({status})."
    else:
        outcome = "The agent gave no answer."
    if last is not turns[-1]:
        outcome += "\n\nA later request got no answer."
    return quote(first.request, LONG_QUOTE), _both_ends(turns, MAX_TURNS, "turn", describe), outcome


def _subagent(turns: list[Turn]) -> list[str]:
    return [
        f"### {markdown_text(turns[0].request[:SHORT_QUOTE], LINE) or 'Sub-agent'}",
        f"{moment(turns[0].ts)}: {_count_calls(turns)}",
        quote(turns[-1].answer, SHORT_QUOTE),
    ]


def _count_calls(turns: list[Turn]) -> str:
    tools = Counter(call.tool for turn in turns for call in turn.calls)
    counts = [f"{count:,} {markdown_text(tool, LINE)}" for tool, count in ranked(tools)[:MAX_TOOLS]]
    counts += ["…"] * (len(tools) > MAX_TOOLS)
    return f"{format_count(tools.total(), 'call')} ({', '.join(counts)})." if tools else "no calls."


def _commands(turn: Turn) -> str:
    """Each command once, as its last run ended."""
    ended = {call.cmd: call.tool_status for call in turn.calls if call.cmd and call.tool == "Bash"}

    def describe(command: str) -> list[str]:
        mark = "  # failed" * (ended[command] == "error")
        first_line, more, _ = command.strip()[:SHORT_QUOTE].partition("\n")
        return [one_line(first_line + " …" * bool(more), LINE) + mark]

    lines = _both_ends(list(ended), MAX_COMMANDS, "command", describe)
    return markdown_block("\n".join(lines)) if lines else ""


def _both_ends(
    items: Sequence[T], limit: int, noun: str, describe: Callable[[T], list[str]]
) -> list[str]:
    def described(some: Sequence[T]) -> list[str]:
        return [block for item in some for block in describe(item)]

    if len(items) <= limit:
        return described(items)
    gap = f"… {format_count(len(items) - limit, noun)} left out …"
    return [*described(items[: limit // 2]), gap, *described(items[-limit // 2 :])]


def _top_rows(header: list[str], rows: Sequence[Sequence[str | int]]) -> str:
    more = len(rows) - MAX_ROWS
    return markdown_table(header, rows[:MAX_ROWS]) + f"\n\nAnd {more:,} more." * (more > 0)


def overview_pages(entries: list[PageEntry]) -> Iterator[Page]:
    """`entries` has the earliest first."""
    projects = _grouped(entries, lambda entry: entry.project)
    for project, its_entries in projects.items():
        yield from _project_pages(project, its_entries)
    yield from _index_pages(entries, projects)
    # What a git host shows below the folder's listing.
    yield names.README, ["# Wiki", f"Start at the {link('index', names.INDEX, names.README)}."]


def _index_pages(entries: list[PageEntry], projects: dict[str, list[PageEntry]]) -> Iterator[Page]:
    by_activity = sorted(projects, key=lambda name: (_last_day(projects[name]), name), reverse=True)
    parts = _in_parts(by_activity)
    pages = [names.project_list_page(number) for number in range(1, len(parts) + 1)]
    for here, part in zip(pages, parts, strict=True):
        rows = [
            (link(project_label(name), names.project_page(name), here), *_span(projects[name]))
            for name in part
        ]
        listing = (
            markdown_table(["Project", "Sessions", "First", "Last"], rows),
            _part_links(pages, here),
        )
        if here != names.INDEX:
            yield here, ["# More projects", trail(here), *listing]
            continue
        latest = _timeline(reversed(entries[-LATEST_SESSIONS:]), here, with_project=True)
        sections = [section("Latest sessions", latest), section("Projects", *listing)]
        yield here, ["# Agent sessions", _totals(entries), *sections, _hosts(entries)]


def _hosts(entries: list[PageEntry]) -> str:
    hosts = sorted({host for entry in entries for host in entry.hosts})
    rows = [(markdown_text(h), *_span([e for e in entries if h in e.hosts])) for h in hosts]
    return section("Hosts", markdown_table(["Host", "Sessions", "First", "Last"], rows))


def _project_pages(project: str, entries: list[PageEntry]) -> Iterator[Page]:
    here, label = names.project_page(project), project_label(project)
    timeline = [_timeline(reversed(entries[-LATEST_SESSIONS:]), here)]
    if len(entries) > LATEST_SESSIONS:
        months = _grouped(entries, lambda entry: names.month_of(entry.started_at))
        for month, its_entries in months.items():
            yield from _month_pages(project, month, its_entries)
        links = [
            f"{link(month, names.timeline_page(project, month, 1), here)} ({len(months[month]):,})"
            for month in reversed(months)
        ]
        timeline.append(f"Those are the latest. All sessions, by month: {', '.join(links)}")
    sections = [
        section("Timeline", *timeline),
        section("Files most changed", _most_changed(entries, here) or "No edits were recorded."),
        section("Recurring failures", _recurring(entries, here) or "No failure happened twice."),
    ]
    yield here, [f"# {label}", trail(here), _totals(entries), *sections]


def _month_pages(project: str, month: str, entries: list[PageEntry]) -> Iterator[Page]:
    """The earliest first, so that a new session moves no other to the next part."""
    parts = _in_parts(entries)
    pages = [names.timeline_page(project, month, number) for number in range(1, len(parts) + 1)]
    for here, part in zip(pages, parts, strict=True):
        heading = f"# {project_label(project)}, {month}"
        yield here, [heading, trail(here, project), _part_links(pages, here), _timeline(part, here)]


def _timeline(entries: Iterable[PageEntry], here: str, *, with_project: bool = False) -> str:
    def row(entry: PageEntry) -> list[str | int]:
        title = link(markdown_text(entry.title, TITLE_CHARACTERS), entry.page, here)
        if entry.outcome in ("partial", "failed"):
            title += f" ({entry.outcome})"
        cells = [moment(entry.started_at), title]
        if with_project:
            project = entry.project
            cells.append(link(project_label(project), names.project_page(project), here))
        agent = markdown_text(f"{entry.provider} on {', '.join(entry.hosts)}")
        return [*cells, agent, entry.calls, entry.failed_calls]

    header = ["Started (UTC)", "Session", *["Project"] * with_project, "Agent", "Calls", "Failed"]
    return markdown_table(header, [*map(row, entries)])


def _most_changed(entries: list[PageEntry], here: str) -> str:
    changes: Counter[str] = Counter()
    changed_in: dict[str, list[PageEntry]] = defaultdict(list)
    for entry in entries:
        for path, count in entry.changes.items():
            changes[path] += count
            changed_in[path].append(entry)
    rows = [
        (markdown_text(path), count, len(changed_in[path]), _dated_link(here, changed_in[path][-1]))
        for path, count in ranked(changes)[:TOP_ROWS]
    ]
    return markdown_table(["File", "Changes", "Sessions", "Last"], rows)


def _recurring(entries: list[PageEntry], here: str) -> str:
    last_in = {(each.call, each.error): entry for entry in entries for each in entry.failures}
    sums = tally(failure for entry in entries for failure in entry.failures)
    rows = [
        (
            *(markdown_text(failure.call), markdown_text(failure.error), failure.times, sessions),
            _dated_link(here, last_in[failure.call, failure.error]),
        )
        for failure, sessions in sums[:TOP_ROWS]
        if failure.times > 1
    ]
    return markdown_table(["Call", "Error", "Times", "Sessions", "Last"], rows)


def _dated_link(here: str, entry: PageEntry) -> str:
    return link(names.day_of(entry.started_at), entry.page, here)


def _totals(entries: list[PageEntry]) -> str:
    if not entries:
        return "The archive has no sessions yet."
    count, first, last = _span(entries)
    calls = format_count(sum(entry.calls for entry in entries), "tool call")
    failed = sum(entry.failed_calls for entry in entries)
    period = f"on {first}" if first == last else f"from {first} to {last}"
    return f"{format_count(count, 'session')} {period}, with {calls}, of which {failed:,} failed."


def _span(entries: list[PageEntry]) -> tuple[int, str, str]:
    return len(entries), names.day_of(entries[0].started_at), _last_day(entries)


def _last_day(entries: list[PageEntry]) -> str:
    return names.day_of(max(entry.ended_at for entry in entries))


def _grouped(
    entries: list[PageEntry], name_of: Callable[[PageEntry], str]
) -> dict[str, list[PageEntry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[name_of(entry)].append(entry)
    return groups


def _in_parts(items: list[T]) -> list[list[T]]:
    return [items[at : at + ROWS_PER_PART] for at in range(0, len(items) or 1, ROWS_PER_PART)]


def _part_links(pages: list[str], here: str) -> str:
    links = [
        f"**{number}**" if page == here else link(str(number), page, here)
        for number, page in enumerate(pages, 1)
    ]
    return f"Part {' · '.join(links)}" if len(pages) > 1 else ""
