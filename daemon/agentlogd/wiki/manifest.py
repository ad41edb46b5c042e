"""What the wiki holds: its pages on disk, and the manifest, with an entry for each session.

The entries have all that the index and the project pages show, so those need no session read again.
"""

import html
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from agentlogd.core.storage import JsonFormat, write_file
from agentlogd.core.text import WORD_JOINER
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.wiki import names

T = TypeVar("T")
RequestOutcome = Literal["success", "partial", "failed"]

HEAD_FILE = "manifest.json"
# The entries have a file for each month, so that none grows without end and most never change.
MONTHS_FOLDER = "manifest"
FOOTER = "*Written by `agentlogd wiki ingest`, which overwrites any edit.*"
# Raise it when the pages change enough for those of earlier sessions to be made again.
LAYOUT = 2


class PageSummary(Struct):
    """What the summarizer says of a session."""

    title: str
    request: str
    actions: list[str]
    outcome: RequestOutcome
    result: str

    @property
    def text(self) -> str:
        return "\n".join([self.title, self.request, *self.actions, self.result])


class FailureCount(Struct, frozen=True, array_like=True, gc=False):
    call: str
    error: str  # Its cause. In layout 1, any line of the error.
    times: int


class PageEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    """A session that has a page. The counts include its sub-agents."""

    provider: str
    session_id: str
    content: str  # A digest of the title, messages and calls that the page was made from.
    untitled: str  # The same, without the title.
    steps: int
    calls: int
    failed_calls: int
    started_at: str
    ended_at: str
    hosts: list[str]
    project: str  # Empty if it is not known.
    title: str
    outcome: RequestOutcome | None = None  # Only a summarizer gives one.
    changes: dict[str, int] = {}  # How often each of the project's files was changed.
    failures: list[FailureCount] = []
    # For each file: how many of its changes had their lines counted, and those added and removed.
    lines: dict[str, tuple[int, int, int]] = {}
    summary: PageSummary | None = None
    layout: int = 1

    @property
    def key(self) -> str:
        return names.session_key(self.provider, self.session_id)

    @property
    def page(self) -> str:
        return names.session_page(self.key, self.started_at, self.project)

    @property
    def is_summarised(self) -> bool:
        return self.outcome is not None

    def is_in(self, forgotten: Forgotten) -> bool:
        return forgotten.has_session(self.session_id) or all(
            (until := forgotten.host_until(host)) and self.started_at <= until
            for host in self.hosts
        )


@dataclass
class WikiManifest:
    entries: dict[str, PageEntry] = field(default_factory=dict)
    # The keys of archived sessions that get no page of their own, so that no host waits for one.
    passed_over: set[str] = field(default_factory=set)

    def summaries(self) -> dict[tuple[str, str], str]:
        entries = self.entries.values()
        return {(e.provider, e.session_id): e.summary.text for e in entries if e.summary}


class _Head(Struct):
    passed_over: list[str] = []


class _Month(Struct):
    sessions: list[PageEntry]


_SUMMARY_IN_LAYOUT_1 = re.compile(
    r"^## Request\n\n(.+)\n\n## What was done\n\n((?:- .*\n)+)(?s:.*)"
    r"^## Outcome\n\n\*\*\w+\.\*\* (.*)",
    re.M,
)
_IF_DAMAGED = "Restore it from git, or remove it to have its pages made again. Then commit that."
_HEAD = JsonFormat(_Head, version=1, if_damaged=_IF_DAMAGED)
_MONTH = JsonFormat(_Month, version=1, if_damaged=_IF_DAMAGED)


def read_manifest(wiki: Path) -> WikiManifest:
    """Raises AgentlogdError if it is damaged or of a newer format."""
    head = _HEAD.load_or_empty(wiki / HEAD_FILE)
    months = filter(None, map(_MONTH.load, _month_files(wiki)))
    entries = {entry.key: entry for month in months for entry in month.sessions}
    return WikiManifest(entries, set(head.passed_over))


def recover_summaries(wiki: Path, manifest: WikiManifest) -> None:
    """In layout 1, a summary stood only on its page."""
    for key, entry in manifest.entries.items():
        if entry.outcome and not entry.summary:
            with suppress(FileNotFoundError):
                page = (wiki / entry.page).read_text(errors="replace")
                if found := _SUMMARY_IN_LAYOUT_1.search(page):
                    request, items, result = map(_unescaped, found.groups())
                    actions = [item.removeprefix("- ") for item in items.splitlines()]
                    summary = PageSummary(entry.title, request, actions, entry.outcome, result)
                    manifest.entries[key] = msgspec.structs.replace(entry, summary=summary)


def _unescaped(markdown: str) -> str:
    return html.unescape(re.sub(r"\\(.)", r"\1", markdown)).replace(WORD_JOINER, "")


def write_manifest(wiki: Path, manifest: WikiManifest) -> None:
    months: dict[Path, list[PageEntry]] = defaultdict(list)
    for entry in in_order(manifest):
        months[wiki / MONTHS_FOLDER / f"{names.month_of(entry.started_at)}.json"].append(entry)
    _write(wiki / HEAD_FILE, "passed_over", sorted(manifest.passed_over))
    for path, entries in months.items():
        _write(path, "sessions", entries)
    for path in {*_month_files(wiki)} - {*months}:
        path.unlink()


def in_order(manifest: WikiManifest) -> list[PageEntry]:
    """The earliest first."""
    return sorted(manifest.entries.values(), key=lambda e: (e.started_at, e.provider, e.session_id))


def _month_files(wiki: Path) -> list[Path]:
    return sorted((wiki / MONTHS_FOLDER).glob("[!.]*.json"))


def _write(path: Path, name: str, items: list[T]) -> None:
    """One item a line, for the sake of diffs."""
    lines = b",\n".join(map(msgspec.json.encode, items))
    data = b'{"v":%d,"%b":[\n%b\n]}\n' % (_HEAD.version, name.encode(), lines)
    write_if_different(path, data, durable=True)


def write_page(wiki: Path, page: str, blocks: Iterable[str]) -> None:
    text = "\n\n".join([*filter(None, blocks), FOOTER]) + "\n"
    write_if_different(wiki / page, text.encode())


def write_if_different(path: Path, data: bytes, *, durable: bool = False) -> None:
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return
    write_file(path, data, durable=durable)


def pages_on_disk(wiki: Path) -> set[str]:
    """An empty file is what a power cut leaves, and no page."""
    pages = set()
    for folder, subfolders, files in os.walk(wiki):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(wiki).parts)
        for name in files:
            if name.endswith(".md") and os.lstat(f"{folder}/{name}").st_size:
                pages.add(prefix + name)
    return pages


def remove_pages(wiki: Path, pages: Iterable[str]) -> None:
    """A page that someone else put there is never removed."""
    for path in (wiki / page for page in pages):
        if path.read_bytes().rstrip().endswith(FOOTER.encode()):
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
