"""What gets a page: each archived session, together with its sub-agents.

And what can be said of it without a model: its turns, files and failures.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from agentlogd import archive
from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.text import one_line
from agentlogd.history import CallStep, Filter, History, MessageStep, Session, Step
from agentlogd.wiki import names
from agentlogd.wiki.manifest import FailureCount, PageEntry, RequestOutcome

Conversation = tuple[Session, list[Step]]

# A project's page adds up this much of each session.
MAX_CHANGES = 50
MAX_FAILURES = 10
MAX_TITLE_CHARACTERS = 120
MAX_ERROR_CHARACTERS = 140
MAX_PATH_CHARACTERS = 200

# A program and its subcommand, after any `cd folder &&` or `NAME=value`.
_PROGRAM = re.compile(r"\s*(?:cd \S+ *(?:&&|;) *|\w+=\S* +)*(\S+(?: (?:-m )?[a-z][a-z-]*(?!\S))?)")
_PREAMBLE = re.compile(r"(?:exit code|process exited|command exited|wall time|output:$)", re.I)
_TROUBLE = re.compile(r"error|exception|fatal|fail|panic|denied|not found|no such", re.I)
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")


@dataclass
class Topic:
    key: str
    hosts: list[str]
    sessions: list[Session]  # The main one, then the sub-agents that have an id of their own.

    @property
    def main(self) -> Session:
        return self.sessions[0]

    @property
    def subagent_keys(self) -> list[str]:
        return [names.session_key(each.provider, each.session_id) for each in self.sessions[1:]]

    @property
    def project(self) -> str:
        # Other hosts learn the repository from the log, which has no line on a bare chat.
        is_logged = self.main.calls or self.main.tokens.total
        return (self.main.repo if is_logged else self.main.project) or ""

    @property
    def steps(self) -> int:
        return sum(session.messages + session.calls for session in self.sessions)

    @property
    def ended_at(self) -> str:
        return max(session.ended_at for session in self.sessions)

    @cached_property
    def content(self) -> str:
        return names.digest(*(session.fingerprint for session in self.sessions))

    def supersedes(self, entry: PageEntry) -> bool:
        """Whether the page should be made again.

        Not from less than it has: the index of a new host lacks what an agent has since erased.
        """
        is_poorer = self.steps < entry.steps and self.ended_at <= entry.ended_at
        return self.content != entry.content and not is_poorer

    def has_gone_on(self, entry: PageEntry) -> bool:
        return self.steps > entry.steps and self.ended_at > entry.ended_at

    def load(self, history: History) -> list[Conversation]:
        return [(session, history.conversation(session)) for session in self.sessions]

    def overlook_title(self, history: History, entry: PageEntry) -> None:
        """Count as unchanged if only the title differs, and the page has a better one.

        A summary is not worth buying twice. And a title that an agent keeps in another session's
        file is not found on every host, which then falls back on the first prompt.
        """
        if self.content == entry.content or self.steps != entry.steps:
            return
        conversations = self.load(history)
        said = (step.text for step in conversations[0][1] if isinstance(step, MessageStep))
        opening = self.main.title.removesuffix("…")
        is_better = entry.is_summarised or any(one_line(text).startswith(opening) for text in said)
        if is_better and digest_steps(conversations) == entry.untitled:
            self.content = entry.content


def digest_steps(conversations: list[Conversation]) -> str:
    return names.digest(
        sorted(
            (step.role, step.text, "")
            if isinstance(step, MessageStep)
            else (step.tool_status, step.subject, step.error or "")
            for _, steps in conversations
            for step in steps
        )
    )


def archived_hosts(config: Config) -> dict[str, list[str]]:
    """The key of each session in the archive, and the hosts that have it."""
    hosts: dict[str, list[str]] = {}
    for host, provider, session_id in sorted(archive.archived_sessions(config)):
        hosts.setdefault(names.session_key(provider, session_id), []).append(host)
    return hosts


def find_topics(config: Config, history: History, hosts: dict[str, list[str]]) -> dict[str, Topic]:
    """By key. Only what `hosts` names is taken, since the index also has what stays local."""
    sessions = {
        key: session
        for key, session in _listed(history, None).items()
        if key in hosts and session.messages + session.calls
    }
    if elsewhere := {key for key in sessions if config.host not in hosts[key]}:
        # The index merges a session's copies, and this host's copy of these is not archived.
        for key, own in _listed(history, config.host).items():
            if own.messages and key in elsewhere:
                del sessions[key]
    subagents: dict[str, list[Session]] = {}
    for key, session in sorted(sessions.items(), key=lambda item: (item[1].started_at, item[0])):
        main = _main_session(key, sessions)
        subagents.setdefault(main, []).extend([session] if main != key else [])
    return {key: Topic(key, hosts[key], [sessions[key], *subagents[key]]) for key in subagents}


def _listed(history: History, host: str | None) -> dict[str, Session]:
    sessions = history.sessions(Filter(host=host, subagents=True))
    return {names.session_key(each.provider, each.session_id): each for each in sessions}


def _main_session(key: str, sessions: dict[str, Session]) -> str:
    """A sub-agent whose parent is missing stands for itself, and so does each one in a loop."""
    path = [key]
    while (session := sessions[path[-1]]).subagent and session.parent_session_id:
        parent = names.session_key(session.provider, session.parent_session_id)
        if parent in path:
            return parent
        if parent not in sessions:
            break
        path.append(parent)
    return path[-1]


@dataclass
class Turn:
    """A request, and what the agent did until the next one."""

    ts: str
    request: str = ""
    calls: list[CallStep] = field(default_factory=list)
    answer: str = ""  # Empty if the agent said nothing after its last call.


@dataclass
class TopicExtract:
    turns: list[Turn]
    subagents: list[list[Turn]]
    changes: Counter[str]
    failures: list[FailureCount]
    untitled: str


def extract(topic: Topic, conversations: list[Conversation]) -> TopicExtract:
    (main, steps), *others = conversations
    own = [step for step in steps if not step.subagent] or steps
    delegated = [step for step in steps if step.subagent] if len(own) < len(steps) else []
    # Sub-agents that share their parent's id can be told apart only by their requests.
    subagents = [[turn] for turn in _turns(delegated)]
    subagents += [_turns(steps) for _, steps in others if steps]
    root = _project_folder(main.cwd, topic.project)
    calls = [
        (s.cwd, step) for s, steps in conversations for step in steps if type(step) is CallStep
    ]
    changes = Counter(
        _short_path(path, cwd, root)
        for cwd, call in calls
        if call.tool in ("Write", "Edit") and call.tool_status not in ("error", "cancelled")
        for path in call.files
    )
    sums = tally(_failure(call) for _, call in calls if call.tool_status == "error")
    failures = [failure for failure, _ in sums]
    return TopicExtract(_turns(own), subagents, changes, failures, digest_steps(conversations))


def make_entry(
    topic: Topic, found: TopicExtract, title: str, outcome: RequestOutcome | None
) -> PageEntry:
    in_project = [(path, n) for path, n in ranked(found.changes) if not path.startswith("/")]
    return PageEntry(
        provider=topic.main.provider,
        session_id=topic.main.session_id,
        content=topic.content,
        untitled=found.untitled,
        steps=topic.steps,
        calls=sum(session.calls for session in topic.sessions),
        failed_calls=sum(session.failures for session in topic.sessions),
        started_at=topic.main.started_at,
        ended_at=topic.ended_at,
        hosts=topic.hosts,
        project=topic.project,
        title=one_line(title, MAX_TITLE_CHARACTERS) or "Untitled session",
        outcome=outcome,
        changes=dict(in_project[:MAX_CHANGES]),
        failures=found.failures[:MAX_FAILURES],
    )


def ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def tally(failures: Iterable[FailureCount]) -> list[tuple[FailureCount, int]]:
    """Add up those that differ only in numbers. Gives each sum, and how many went into it."""
    alike: dict[tuple[str, str], list[FailureCount]] = {}
    for failure in failures:
        alike.setdefault((failure.call, _NUMBER.sub("0", failure.error)), []).append(failure)
    sums = [
        (
            FailureCount(group[-1].call, group[-1].error, sum(each.times for each in group)),
            len(group),
        )
        for group in alike.values()
    ]
    return sorted(sums, key=lambda item: (-item[1], -item[0].times, item[0].call, item[0].error))


def _turns(steps: list[Step]) -> list[Turn]:
    turns: list[Turn] = []
    for step in steps:
        is_request = isinstance(step, MessageStep) and step.role == "user"
        if is_request or not turns:
            turns.append(Turn(step.ts))
        turn = turns[-1]
        if isinstance(step, CallStep):
            turn.calls.append(step)
            turn.answer = ""
        elif is_request:
            turn.request = step.text
        else:
            turn.answer = step.text
    return turns


def _failure(call: CallStep) -> FailureCount:
    program = _PROGRAM.match(call.cmd or "") if call.tool == "Bash" else None
    lines = [line.strip() for line in (call.error or "").split("\n")]
    lines = [line for line in lines if line and not _PREAMBLE.match(line)]
    bare = f"exit code {call.exit_code}" if call.exit_code else ""
    error = next(filter(_TROUBLE.search, lines), lines[-1] if lines else bare)
    what = program[1] if program else call.tool
    return FailureCount(
        one_line(what, MAX_ERROR_CHARACTERS), one_line(error, MAX_ERROR_CHARACTERS), 1
    )


def _project_folder(cwd: str | None, project: str) -> str | None:
    """By names alone, since the folder may be another host's."""
    named = (f for f in projects.lineage(cwd or "") if projects.folder_name(f) == project)
    return next(named, cwd)


def _short_path(path: str, cwd: str | None, root: str | None) -> str:
    """Relative to the project, so that it is one file in every checkout."""
    path = posixpath.normpath(posixpath.join(cwd or "", path))
    return one_line(path.removeprefix(f"{root}/") if root else path, MAX_PATH_CHARACTERS)
