"""The Markdown of each page: a session's, a project's and the index.

A parameter named `text` is untrusted; any other is Markdown already. However long a session was,
its page stays short. The others are made from the manifest alone, and long lists go on in parts.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from agentlogd.core.causes import cause_of
from agentlogd.core.grouping import grouped
from agentlogd.core.markdown import block_quote, markdown_code, markdown_message
from agentlogd.core.tables import Figure, markdown_table
from agentlogd.core.text import markdown_block, markdown_text, one_line
from agentlogd.core.units import format_count
from agentlogd.wiki import names
from agentlogd.wiki.extraction import (
    FailedCall,
    Lines,
    Sequel,
    TopicExtract,
    Turn,
    short_path,
)
from agentlogd.wiki.manifest import FailureCount, PageEntry, PageSummary
from agentlogd.wiki.topics import Topic

T = TypeVar("T")
Page = tuple[str, list[str]]  # Its path, and its blocks.

UNKNOWN_PROJECT = "Unknown project"
NO_CAUSE = "*The output names none*"
SEQUELS: dict[Sequel, str] = {
    "failed again": "still failing",
    "passed": "passed later",
    "not run again": "not run again",
}
COMMAND_MARKS = {"error": "  # failed", "cancelled": "  # cancelled"}
# On a session's page.
MAX_TURNS = 24
MAX_SUBAGENTS = 12
MAX_COMMANDS = 10
MAX_ROWS = 30
MAX_TOOLS = 8
MAX_CAUSES = 12
MAX_CALLS_OF_A_CAUSE = 4
MAX_BRANCHES = 5
# In characters.
LONG_QUOTE = 2500
FINDING = 1200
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
    """A message as a block quote, cut to `width` characters."""
    text = text.strip()
    return block_quote(markdown_message(text[:width] + "…" * (len(text) > width)))


def section(heading: str, *blocks: str) -> str:
    """Empty if all of its blocks are."""
    return "\n\n".join([f"## {heading}", *filter(None, blocks)]) if any(blocks) else ""


def session_page(
    topic: Topic, entry: PageEntry, found: TopicExtract, account: PageSummary | None
) -> list[str]:
    first = next((turn for turn in found.turns if turn.request), found.turns[0])
    return [
        f"# {markdown_text(entry.title)}",
        trail(entry.page, entry.project),
        _facts(topic, entry, found),
        section("Summary", *_summary(account)) if account else "",
        section("Request", quote(first.request, LONG_QUOTE) or "None was recorded."),
        section("What was found", *(quote(text, FINDING) for text in found.findings)),
        section("Outcome", _evidence(found), *_report(found)),
        section("Files changed", _files(found)),
        section("Failures", _failures(topic, found)),
        section("What was done", *_work(found)),
        section("Sub-agents", *_both_ends(found.subagents, MAX_SUBAGENTS, "sub-agent", _subagent)),
    ]


def _facts(topic: Topic, entry: PageEntry, found: TopicExtract) -> str:
    start, end = moment(entry.started_at), moment(entry.ended_at)
    if names.day_of(entry.started_at) == names.day_of(entry.ended_at):
        end = "" if end == start else end.rpartition(" ")[2]
    agent = markdown_text(" with ".join(filter(None, [entry.provider, topic.main.model])))
    ends = [(entry.failed_calls, "failed"), *((n, why) for why, n in _ranked(found.stopped))]
    calls = [f"{entry.calls:,}", *(f"{n:,} {markdown_text(how)}" for n, how in ends if n)]
    facts = {
        "Time": f"{' to '.join(filter(None, [start, end]))} UTC",
        "Agent": f"{agent}, on {markdown_text(', '.join(entry.hosts))}",
        "Folder": markdown_code(topic.main.cwd or ""),
        "Branch": ", ".join(markdown_code(name, LINE) for name in found.branches[:MAX_BRANCHES]),
        "Calls": ", ".join(calls),
        "Session": markdown_code(entry.session_id),
    }
    return "\n".join(f"- **{name}:** {value}" for name, value in facts.items() if value)


def _summary(account: PageSummary) -> list[str]:
    actions = [markdown_text(action, SHORT_QUOTE) for action in account.actions[:MAX_ROWS]]
    return [
        markdown_text(account.request, LONG_QUOTE),
        "\n".join(f"- {action}" for action in actions if action),
        f"**{account.outcome.capitalize()}.** {markdown_text(account.result, LONG_QUOTE)}",
        "*This was summarised by a model. The rest is taken from the transcript.*",
    ]


def _evidence(found: TopicExtract) -> str:
    """What the calls show, whatever the agent says."""
    if not (found.subagents or any(turn.calls for turn in found.turns)):
        return ""
    lines = _lines(found.all_changes)
    changed = f"Changed {format_count(len(found.changes), 'file')}{f' ({lines})' * bool(lines)}."
    sentences = [changed if found.changes else "No edits were recorded."]
    if check := found.last_check:
        command = markdown_code(_first_line(check.call.cmd or ""))
        verdict = "passed" if check.call.tool_status == "success" else "failed"
        caveat = ", but files were edited after it" * check.is_outdated
        sentences.append(f"The last check, {command}, **{verdict}**{caveat}.")
    sequels = Counter(each.sequel for failure in found.failures for each in failure.calls)
    if told := [f"{sequels[name]:,} {words}" for name, words in SEQUELS.items() if sequels[name]]:
        sentences.append(f"Calls that failed: {', '.join(told)}.")
    return " ".join(sentences)


def _report(found: TopicExtract) -> list[str]:
    turn = found.reporting
    if turn.answer.strip():
        which = f" to “{_title(turn)}”" if turn is not found.turns[0] and turn.request else ""
        return [f"The agent's answer{which}:", quote(turn.answer, LONG_QUOTE)]
    if not turn.calls:
        return ["The agent gave no answer."]
    last = turn.calls[-1]
    tool, status = map(markdown_text, (last.tool, last.reason or last.tool_status))
    return [f"The work ends without an answer, on a call of {tool} ({status})."]


def _lines(lines: Lines) -> Figure:
    known = f"+{lines.added:,} \N{MINUS SIGN}{lines.removed:,}"
    return Figure(known + " or more" * (lines.counted < lines.edits) if lines.counted else "")


def _files(found: TopicExtract) -> str:
    rows = [
        (markdown_code(path, in_table=True), lines.edits, _lines(lines))
        for path, lines in found.changes.items()
    ]
    return _table(["File", "Edits", "Lines"], rows[:MAX_ROWS]) + _more(len(rows) - MAX_ROWS)


def _failures(topic: Topic, found: TopicExtract) -> str:
    code = partial(markdown_code, width=LINE, in_table=True)

    def describe(failed: FailedCall) -> list[str]:
        call = failed.call
        if call.cmd:
            what = code(_first_line(call.cmd))
        else:
            files = [short_path(path, topic.main.cwd, found.folder) for path in call.files]
            subject = " ".join(filter(None, [call.query, *files])) or call.subject
            what = f"{markdown_text(call.tool, LINE)} {code(subject)}".strip()
        if ending := call.reason or (f"exit {call.exit_code}" if call.exit_code else ""):
            what += f" ({markdown_text(ending)})"
        sequel = failed.sequel if failed.sequel == "not run again" else f"**{failed.sequel}**"
        if failed.variant:
            sequel += f", but {code(_first_line(failed.variant))} passed"
        return [what, sequel]

    rows = []
    for failure in found.failures[:MAX_CAUSES]:
        cause = markdown_text(failure.wording, 2 * LINE) or NO_CAUSE
        first, *others = map(describe, failure.calls[:MAX_CALLS_OF_A_CAUSE])
        rows.append([cause + f" ({failure.times:,} times)" * (failure.times > 1), *first])
        rows += [["*The same*", *cells] for cells in others]
        if (more := len(failure.calls) - MAX_CALLS_OF_A_CAUSE) > 0:
            rows.append(["*The same*", f"{more:,} more", ""])
    table = markdown_table(["Cause", "Call", "Later"], rows)
    return table + _more(len(found.failures) - MAX_CAUSES)


def _work(found: TopicExtract) -> list[str]:
    if len(turns := found.turns) == 1:
        return [_count_calls(turns), _commands(turns[0])] if turns[0].calls else []

    def describe(turn: Turn) -> list[str]:
        is_shown = turn is found.reporting or turn.answer in found.findings
        return [
            f"### {_title(turn) or 'Without a request'}",
            f"{moment(turn.ts)}: {_count_calls([turn])}",
            _commands(turn),
            "" if is_shown else quote(turn.answer, SHORT_QUOTE),
        ]

    return _both_ends(turns, MAX_TURNS, "turn", describe)


def _title(turn: Turn) -> str:
    return markdown_text(turn.request[:SHORT_QUOTE], LINE)


def _first_line(command: str) -> str:
    first_line, more, _ = command.strip()[:SHORT_QUOTE].partition("\n")
    return one_line(first_line + " …" * bool(more), LINE)


def _subagent(turns: list[Turn]) -> list[str]:
    return [
        f"### {_title(turns[0]) or 'Sub-agent'}",
        f"{moment(turns[0].ts)}: {_count_calls(turns)}",
        quote(turns[-1].answer, SHORT_QUOTE),
    ]


def _count_calls(turns: list[Turn]) -> str:
    tools = Counter(call.tool for turn in turns for call in turn.calls)
    counts = [
        f"{count:,} {markdown_text(tool, LINE)}" for tool, count in _ranked(tools)[:MAX_TOOLS]
    ]
    counts += ["…"] * (len(tools) > MAX_TOOLS)
    return f"{format_count(tools.total(), 'call')} ({', '.join(counts)})." if tools else "no calls."


def _commands(turn: Turn) -> str:
    """Each command once, as its last run ended."""
    ended = {call.cmd: call.tool_status for call in turn.calls if call.cmd and call.tool == "Bash"}

    def describe(command: str) -> list[str]:
        return [_first_line(command) + COMMAND_MARKS.get(ended[command], "")]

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


def _more(count: int) -> str:
    return f"\n\nAnd {count:,} more." * (count > 0)


def _table(header: list[str], rows: Sequence[Sequence[str | int]]) -> str:
    """Without the columns in which no row has anything."""
    filled = [n for n in range(len(header)) if any(row[n] != "" for row in rows)]
    return markdown_table([header[n] for n in filled], [[row[n] for n in filled] for row in rows])


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def overview_pages(entries: list[PageEntry]) -> Iterator[Page]:
    """`entries` has the earliest first."""
    projects = grouped(entries, lambda entry: entry.project)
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
        months = grouped(entries, lambda entry: names.month_of(entry.started_at))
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
        section("Recurring failures", _recurring(entries, here) or "No cause came up twice."),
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

    def row(path: str, edits: int) -> list[str | int]:
        sessions = changed_in[path]
        counts = zip(*(entry.lines.get(path, (0, 0, 0)) for entry in sessions), strict=True)
        lines, last = _lines(Lines(edits, *map(sum, counts))), _dated_link(here, sessions[-1])
        return [markdown_code(path, in_table=True), edits, lines, len(sessions), last]

    rows = [row(*item) for item in _ranked(changes)[:TOP_ROWS]]
    return _table(["File", "Edits", "Lines", "Sessions", "Last"], rows)


def _recurring(entries: list[PageEntry], here: str) -> str:
    """Those in the most sessions first."""
    alike: dict[str, list[tuple[PageEntry, FailureCount]]] = defaultdict(list)
    for entry in entries:
        for failure in entry.failures:
            if cause := cause_of(failure.error) if entry.layout == 1 else failure.error:
                alike[cause].append((entry, failure))
    rows = []
    for cause, group in sorted(alike.items()):
        sessions, times = len({e.key for e, _ in group}), sum(each.times for _, each in group)
        calls = _ranked(Counter(each.call for _, each in group))[:MAX_CALLS_OF_A_CAUSE]
        named = ", ".join(markdown_code(call, in_table=True) for call, _ in calls)
        if times > 1:
            last = _dated_link(here, group[-1][0])
            rows.append((markdown_text(cause), named, times, sessions, last))
    rows.sort(key=lambda row: (-row[3], -row[2]))
    return markdown_table(["Cause", "Seen in", "Times", "Sessions", "Last"], rows[:TOP_ROWS])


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


def _in_parts(items: list[T]) -> list[list[T]]:
    return [items[at : at + ROWS_PER_PART] for at in range(0, len(items) or 1, ROWS_PER_PART)]


def _part_links(pages: list[str], here: str) -> str:
    links = [
        f"**{number}**" if page == here else link(str(number), page, here)
        for number, page in enumerate(pages, 1)
    ]
    return f"Part {' · '.join(links)}" if len(pages) > 1 else ""
