"""Asking the summarizer, which costs the user money: for which sessions, and how often."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

from msgspec import Struct

from agentlogd import keep_moved_names
from agentlogd.core import paths
from agentlogd.core.config import DAY, Config
from agentlogd.core.progress import Progress
from agentlogd.core.storage import JsonFormat
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count, format_time
from agentlogd.history import MessageStep, open_history
from agentlogd.summarizer import (
    InputCall,
    InputMessage,
    InputStep,
    Summarizer,
    SummarizerError,
    SummarizerMissingError,
)
from agentlogd.wiki.manifest import PageSummary
from agentlogd.wiki.relevance import objection, telling_words
from agentlogd.wiki.topics import Conversation, Topic
from agentlogd_exporters.events import Status

keep_moved_names(__name__)

MAX_TRIES = 3
MAX_FAILURES_IN_A_ROW = 3

INSTRUCTIONS = """\
Write this session's page in a wiki, for the person who ran it and will have forgotten it.
- title: 5 to 10 words that say what was done.
- request: what the user wanted, in one short paragraph.
- actions: what was done and found, in order, in at most 12 sentences.
- outcome: whether the request was met.
- result: where things stand, and what is left to do, in one short paragraph.
Write plain text, with no Markdown, in the user's language, and name the files and commands that \
mattered. Of a tool's output, only errors are shown to you."""


class Spending(Struct):
    """This machine's memory of what it asked. Sessions go by the digest of their content."""

    scheduled_at: list[float] = []
    # How often each session was tried in vain. A run that is killed over it counts too.
    tries: dict[str, int] = {}
    # Replies that are paid for, until they are in the wiki.
    accounts: dict[str, PageSummary] = {}
    # The sessions that were tried since the last good reply, and what was wrong with the last.
    fruitless: list[str] = []
    problem: str = ""
    next_step: str = ""
    cannot_start: bool = False
    scheduled_failure_at: float = 0

    def save(self) -> None:
        _SPENDING.save(_spending_file(), self)

    def keep_only(self, contents: set[str]) -> None:
        """Forget the sessions that have their summary in the wiki, or have changed."""
        if (self.tries.keys() | self.accounts.keys()) - contents:
            self.tries = {key: self.tries[key] for key in self.tries if key in contents}
            self.accounts = {key: self.accounts[key] for key in self.accounts if key in contents}
            self.save()

    def note_failure(self, topic: Topic, error: SummarizerError, *, scheduled: bool) -> None:
        self.fruitless = [*dict.fromkeys([*self.fruitless, topic.key])][-MAX_FAILURES_IN_A_ROW:]
        self.problem, self.next_step = error.problem, error.next_step
        self.cannot_start = isinstance(error, SummarizerMissingError)
        if self.cannot_start:  # That is not this session's fault, and has cost nothing.
            self.tries[topic.content] -= 1
            self.scheduled_at = self.scheduled_at[:-1] if scheduled else self.scheduled_at
        elif scheduled:
            self.scheduled_failure_at = time.time()
        self.save()

    def note_reply(self, topic: Topic, reply: PageSummary) -> None:
        self.accounts[topic.content] = reply
        self.fruitless, self.problem, self.next_step, self.cannot_start = [], "", "", False
        self.save()

    def is_failing(self, *, has_ever_worked: bool) -> bool:
        """Of a summarizer that has worked, one or two hard sessions say little."""
        enough = MAX_FAILURES_IN_A_ROW if has_ever_worked else 1
        return self.cannot_start or len(self.fruitless) >= enough

    def is_given_up(self, topic: Topic) -> bool:
        return self.tries.get(topic.content, 0) >= MAX_TRIES


_SPENDING = JsonFormat(Spending, version=1)


def load_spending() -> Spending:
    return _SPENDING.load_or_empty(_spending_file())


def due_on_schedule(config: Config, spending: Spending, topics: list[Topic]) -> list[Topic]:
    """The quiet sessions that the last 24 hours leave room for."""
    now, settings = time.time(), config.summarizer
    # A failing task is run again within minutes, which must not use up every session's tries.
    if spending.fruitless and abs(now - spending.scheduled_failure_at) < config.wiki.interval / 2:
        return []
    spending.scheduled_at = [at for at in spending.scheduled_at if abs(now - at) < DAY]
    quiet_since = format_time(max(now - settings.quiet_after, 0))
    due = [t for t in topics if t.ended_at <= quiet_since and not spending.is_given_up(t)]
    return first_in_line(spending, due, settings.daily_limit - len(spending.scheduled_at))


def first_in_line(spending: Spending, topics: list[Topic], count: int) -> list[Topic]:
    """The latest sessions, but those that have failed last, so that they hold up no other."""
    unpaid = [topic for topic in topics if topic.content not in spending.accounts]
    unpaid.sort(key=lambda t: (-spending.tries.get(t.content, 0), t.ended_at), reverse=True)
    return unpaid[: max(count, 0)]


def summarise(
    config: Config,
    summarizer: Summarizer,
    spending: Spending,
    topics: list[Topic],
    *,
    scheduled: bool,
    progress: Progress,
) -> list[str]:
    """Add a summary of each topic to `spending`. Returns the warnings."""
    warnings: list[str] = []
    failures_in_a_row = 0
    for done, topic in enumerate(topics):
        if failures_in_a_row == MAX_FAILURES_IN_A_ROW:
            left = format_count(len(topics) - done, "session")
            return [*warnings, f"the summarizer keeps failing, so {left} had no turn this time"]
        progress(done, len(topics))
        with open_history(config) as history:
            conversations = topic.load(history)
        spending.scheduled_at += [time.time()] * scheduled
        spending.tries[topic.content] = spending.tries.get(topic.content, 0) + 1
        spending.save()
        check = partial(objection, telling_words(_texts(conversations)))
        try:
            entries = _entries(conversations)
            summary = summarizer.summarize(entries, INSTRUCTIONS, PageSummary, check)
        except SummarizerError as error:
            spending.note_failure(topic, error, scheduled=scheduled)
            if spending.cannot_start:
                return [*warnings, f"pages are only extracted, since {error}"]
            failures_in_a_row += 1
            session = one_line(topic.main.session_id, 80)
            warnings.append(f"session {session} has the extracted page, since {error}")
        else:
            failures_in_a_row = 0
            spending.note_reply(topic, summary.reply)
    return warnings


def _spending_file() -> Path:
    return paths.state_folder() / "wiki-summaries.json"


def _texts(conversations: list[Conversation]) -> Iterator[str]:
    for _, steps in conversations:
        for step in steps:
            if isinstance(step, MessageStep):
                yield step.text
            else:
                yield from (step.subject, step.error or "")


def _entries(conversations: list[Conversation]) -> Iterator[InputStep]:
    """In the order of time, with a note wherever a sub-agent takes over or hands back."""
    steps = [
        (step, step.subagent or session is not conversations[0][0])
        for session, steps in conversations
        for step in steps
    ]
    if len(conversations) > 1:
        steps.sort(key=lambda item: item[0].ts)
    was_delegated = False
    for step, is_delegated in steps:
        if is_delegated != was_delegated:
            who = "a sub-agent, whose user is the main agent" if is_delegated else "the main agent"
            yield InputMessage("system", f"What follows is the work of {who}.")
            was_delegated = is_delegated
        if isinstance(step, MessageStep):
            yield InputMessage("system" if step.role == "memory" else step.role, step.text)
        else:
            yield InputCall(
                step.tool, step.subject, step.error or "", cast(Status, step.tool_status)
            )
