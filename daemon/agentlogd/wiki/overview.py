"""The index and the projects' pages, made from the manifest alone. Long lists go on in parts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from agentlogd.core.tables import markdown_table
from agentlogd.core.text import markdown_text
from agentlogd.core.units import format_count
from agentlogd.wiki import names
from agentlogd.wiki.extraction import ranked, tally
from agentlogd.wiki.manifest import Entry
from agentlogd.wiki.markdown import link, moment, project_label, section, trail

T = TypeVar("T")
Page = tuple[str, list[str]]  # Its path, and its blocks.

LATEST_SESSIONS = 20
TOP_ROWS = 15
ROWS_PER_PART = 200
TITLE_CHARACTERS = 80


def overview_pages(entries: list[Entry]) -> Iterator[Page]:
    """`entries` has the earliest first."""
    projects = _grouped(entries, lambda entry: entry.project)
    for project, its_entries in projects.items():
        yield from _project_pages(project, its_entries)
    yield from _index_pages(entries, projects)
    # What a git host shows below the folder's listing.
    yield names.README, ["# Wiki", f"Start at the {link('index', names.INDEX, names.README)}."]


def _index_pages(entries: list[Entry], projects: dict[str, list[Entry]]) -> Iterator[Page]:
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


def _hosts(entries: list[Entry]) -> str:
    hosts = sorted({host for entry in entries for host in entry.hosts})
    rows = [(markdown_text(h), *_span([e for e in entries if h in e.hosts])) for h in hosts]
    return section("Hosts", markdown_table(["Host", "Sessions", "First", "Last"], rows))


def _project_pages(project: str, entries: list[Entry]) -> Iterator[Page]:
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


def _month_pages(project: str, month: str, entries: list[Entry]) -> Iterator[Page]:
    """The earliest first, so that a new session moves no other to the next part."""
    parts = _in_parts(entries)
    pages = [names.timeline_page(project, month, number) for number in range(1, len(parts) + 1)]
    for here, part in zip(pages, parts, strict=True):
        heading = f"# {project_label(project)}, {month}"
        yield here, [heading, trail(here, project), _part_links(pages, here), _timeline(part, here)]


def _timeline(entries: Iterable[Entry], here: str, *, with_project: bool = False) -> str:
    def row(entry: Entry) -> list[str | int]:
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


def _most_changed(entries: list[Entry], here: str) -> str:
    changes: Counter[str] = Counter()
    changed_in: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        for path, count in entry.changes.items():
            changes[path] += count
            changed_in[path].append(entry)
    rows = [
        (markdown_text(path), count, len(changed_in[path]), _dated_link(here, changed_in[path][-1]))
        for path, count in ranked(changes)[:TOP_ROWS]
    ]
    return markdown_table(["File", "Changes", "Sessions", "Last"], rows)


def _recurring(entries: list[Entry], here: str) -> str:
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


def _dated_link(here: str, entry: Entry) -> str:
    return link(names.day_of(entry.started_at), entry.page, here)


def _totals(entries: list[Entry]) -> str:
    if not entries:
        return "The archive has no sessions yet."
    count, first, last = _span(entries)
    calls = format_count(sum(entry.calls for entry in entries), "tool call")
    failed = sum(entry.failed_calls for entry in entries)
    period = f"on {first}" if first == last else f"from {first} to {last}"
    return f"{format_count(count, 'session')} {period}, with {calls}, of which {failed:,} failed."


def _span(entries: list[Entry]) -> tuple[int, str, str]:
    return len(entries), names.day_of(entries[0].started_at), _last_day(entries)


def _last_day(entries: list[Entry]) -> str:
    return names.day_of(max(entry.ended_at for entry in entries))


def _grouped(entries: list[Entry], name_of: Callable[[Entry], str]) -> dict[str, list[Entry]]:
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
