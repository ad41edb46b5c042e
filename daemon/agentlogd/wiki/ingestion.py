"""`wiki ingest`: pull, index, summarise, write what has changed, and publish.

The clone is locked only to pull and to write, so a slow summarizer holds up no sync.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, convert, field, to_builtins

from agentlogd import archive
from agentlogd.core import paths
from agentlogd.core.config import MINUTE, Config
from agentlogd.core.errors import EXIT_FAILED, AgentlogdError, UsageError
from agentlogd.core.locks import locked
from agentlogd.core.progress import ProgressBar, no_progress_bar
from agentlogd.core.tasks import TaskResult
from agentlogd.core.units import format_count, format_duration
from agentlogd.health.hosts import HostHealth, host_health
from agentlogd.history import History, index_summaries, open_history, update_index
from agentlogd.privacy.forgotten import load_forgotten, unfinished_marker
from agentlogd.privacy.verdict import load_privacy
from agentlogd.summarizer import Summarizer, load_summarizer, redact_value
from agentlogd.wiki import backlog, names, summaries
from agentlogd.wiki.extraction import extract, make_entry
from agentlogd.wiki.manifest import (
    PageSummary,
    in_order,
    pages_on_disk,
    read_manifest,
    recover_summaries,
    remove_pages,
    write_manifest,
    write_page,
)
from agentlogd.wiki.pages import overview_pages, session_page
from agentlogd.wiki.topics import Topic, archived_hosts, find_topics

# Once the work is begun, a sync that got in between is waited for.
WAIT_SECONDS = 10 * MINUTE
MAX_WARNINGS = 20


@dataclass(frozen=True)
class IngestOptions:
    host: str | None = None
    scheduled: bool = False
    summaries: int | None = None  # At most so many, by hand. The default is the daily limit.
    progress_bar: ProgressBar = no_progress_bar


class Ingestion(Struct):
    """What a run did. The numbers count sessions."""

    index: Path
    archive_head: str
    committed: bool = False
    added: int = 0
    updated: int = 0
    removed: int = 0
    summarised: int = 0
    in_wiki: int = 0
    without_summary: int = 0  # 0 if there is no summarizer.
    stale_hosts: list[str] = []
    result: TaskResult = field(default_factory=TaskResult)


def scheduled_ingest(config: Config) -> TaskResult:
    try:
        return ingest(config, IngestOptions(scheduled=True)).result
    except archive.NotIngestHostError:
        return TaskResult()  # The role has moved to another host.


def ingest(config: Config, options: IngestOptions) -> Ingestion:
    """Raises AgentlogdError, with the archive's exit codes."""
    summarizer = load_summarizer(config)
    with locked(paths.state_folder() / "wiki.lock", "another ingest"):
        with archive.editing_wiki(config) as wiki:
            run = _Run(config, options, wiki)
        _refuse_unfinished_forget()
        run.update_index()
        if summarizer:
            run.summarise(summarizer)
        with archive.editing_wiki(config, WAIT_SECONDS) as wiki:
            run.write_pages()
            sessions = format_count(run.report.added + run.report.updated, "session")
            message = f"Ingest {sessions} into the wiki\n\nArchive-Head: {run.report.archive_head}"
            run.report.committed = wiki.publish(message)
        run.index_summaries()
        return run.conclude(has_summarizer=summarizer is not None)


class _Run:
    def __init__(self, config: Config, options: IngestOptions, wiki: "archive.WikiFolder") -> None:
        self.report = Ingestion(wiki.path / names.INDEX, wiki.head)
        self._config = config
        self._options = options
        self._wiki = wiki.path
        self._manifest = read_manifest(wiki.path)
        recover_summaries(wiki.path, self._manifest)
        self._hosts = archived_hosts(config)
        self._topics: dict[str, Topic] = {}
        self._spending = summaries.load_spending()
        self._warnings: list[str] = []
        known = {each.host for each in host_health(config)}.union(*self._hosts.values())
        if options.host and options.host not in known:
            problem = f"the archive has no host {options.host}"
            raise UsageError(problem, f"Name one of: {', '.join(sorted(known))}.")

    def update_index(self) -> None:
        with self._options.progress_bar("Indexing") as progress:
            self._warnings += update_index(self._config, progress=progress).warnings
            self._warnings += archive.index_other_hosts(self._config).warnings

    def summarise(self, summarizer: Summarizer) -> None:
        config, options, spending = self._config, self._options, self._spending
        with open_history(config) as history:
            wanting = [topic for topic in self._find_topics(history) if self._lacks_summary(topic)]
        if options.scheduled:
            chosen = summaries.due_on_schedule(config, spending, wanting)
        else:
            most = config.summarizer.daily_limit if options.summaries is None else options.summaries
            chosen = summaries.first_in_line(spending, wanting, most)
        with options.progress_bar("Summarising") as progress:
            self._warnings += summaries.summarise(
                config, summarizer, spending, chosen, scheduled=options.scheduled, progress=progress
            )

    def write_pages(self) -> None:
        """The manifest follows the sessions' pages, and all the rest follows from the manifest.

        So wherever this is killed, the next run finds what is left to do.
        """
        forgotten = load_forgotten()
        _refuse_unfinished_forget()
        self._manifest = manifest = read_manifest(self._wiki)
        recover_summaries(self._wiki, manifest)
        redact = load_privacy(self._config).redact
        on_disk = pages_on_disk(self._wiki)
        before = set(manifest.entries)
        manifest.entries = {
            key: entry
            for key, entry in manifest.entries.items()
            if key in self._hosts and entry.page in on_disk and not entry.is_in(forgotten)
        }
        with open_history(self._config) as history, self._options.progress_bar("Writing") as show:
            due = [topic for topic in self._find_topics(history) if self._is_due(topic)]
            for done, topic in enumerate(due):
                show(done, len(due))
                self._write_session(history, topic, redact)
        # A sub-agent has had a page of its own if it reached the archive before its parent.
        for parent in self._topics.keys() & manifest.entries.keys():
            for key in self._topics[parent].subagent_keys:
                manifest.entries.pop(key, None)
        manifest.passed_over = self._hosts.keys() - self._topics.keys() - manifest.entries.keys()
        self.report.removed = len(before - manifest.entries.keys())
        write_manifest(self._wiki, manifest)
        pages = {entry.page for entry in manifest.entries.values()}
        for page, blocks in overview_pages(in_order(manifest)):
            write_page(self._wiki, page, blocks)
            pages.add(page)
        remove_pages(self._wiki, on_disk - pages)

    def index_summaries(self) -> None:
        index_summaries(self._config, self._manifest.summaries())

    def conclude(self, *, has_summarizer: bool) -> Ingestion:
        report, result = self.report, self.report.result
        report.in_wiki = len(self._manifest.entries)
        wanting = [topic for topic in self._topics.values() if self._lacks_summary(topic)]
        self._spending.keep_only({topic.content for topic in wanting})
        if has_summarizer:
            report.without_summary = len(wanting)
            has_worked = any(entry.is_summarised for entry in self._manifest.entries.values())
            if wanting and self._spending.is_failing(has_ever_worked=has_worked):
                # The pages are written all the same, so the exit code stays.
                result.failed, result.phase = True, "summarise"
                result.problem = f"no summary is written, since {self._spending.problem}"
                result.next_step = self._spending.next_step
            given_up = sum(map(self._spending.is_given_up, wanting))
            if given_up and self._options.scheduled:
                self._warnings.append(
                    f"the summarizer was given up on for {format_count(given_up, 'session')}."
                    " Run `agentlogd wiki ingest` by hand to try again."
                )
        result.warnings = self._warnings[-MAX_WARNINGS:]
        if report.committed:
            result.changes = (
                f"pushed the wiki: {report.added:,} added, {report.updated:,} updated,"
                f" {report.removed:,} removed, {report.summarised:,} summarised"
            )
        result.figures = backlog.figures(backlog.note_waiting(self._manifest, self._topics))
        if stale := [each for each in host_health(self._config) if each.is_overdue]:
            report.stale_hosts = [each.host for each in stale]
            result.exit_code = EXIT_FAILED
            result.warnings += [f"{result.problem}. {result.next_step}"] * result.failed
            result.problem = f"the wiki may be incomplete: {'; '.join(map(_silence, stale))}"
            result.next_step = (
                "Run `agentlogd archive sync` there, or `agentlogd archive hosts --retire ALIAS`."
            )
        return report

    def _find_topics(self, history: History) -> list[Topic]:
        """Those of the chosen host. It notes them all."""
        self._topics = find_topics(self._config, history, self._hosts)
        for key in self._topics.keys() & self._manifest.entries.keys():
            self._topics[key].overlook_title(history, self._manifest.entries[key])
        host = self._options.host
        return [topic for topic in self._topics.values() if not host or host in topic.hosts]

    def _lacks_summary(self, topic: Topic) -> bool:
        entry = self._manifest.entries.get(topic.key)
        if entry and topic.keeps_summary(entry):
            return False
        if entry is None or topic.supersedes(entry):
            return True
        return topic.content == entry.content and not entry.is_summarised

    def _is_due(self, topic: Topic) -> bool:
        entry = self._manifest.entries.get(topic.key)
        if entry is None or topic.supersedes(entry) or topic.renews(entry):
            return True
        return topic.content in self._spending.accounts and self._lacks_summary(topic)

    def _write_session(self, history: History, topic: Topic, redact: Callable[[str], str]) -> None:
        entries, report = self._manifest.entries, self.report
        found = extract(topic, topic.load(history))
        if account := self._spending.accounts.get(topic.content):
            report.summarised += 1
        elif (old := entries.get(topic.key)) and topic.keeps_summary(old):
            account = convert(redact_value(redact, to_builtins(old.summary)), PageSummary)
        if account:
            entry = make_entry(topic, found, account.title, account.outcome, account)
        else:
            entry = make_entry(topic, found, topic.main.title, None)
        write_page(self._wiki, entry.page, session_page(topic, entry, found, account))
        report.updated += topic.key in entries
        report.added += topic.key not in entries
        entries[topic.key] = entry


def _refuse_unfinished_forget() -> None:
    if unfinished_marker().exists():
        raise AgentlogdError(
            "`agentlogd forget` has not finished, so the index may still hold what is to go",
            "Wait for it or, if it was interrupted, run it again.",
        )


def _silence(host: "HostHealth") -> str:
    if not host.seen_at:
        return f"{host.host} has never reported"
    return f"{host.host} has been silent for {format_duration(time.time() - host.seen_at)}"
