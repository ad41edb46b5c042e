"""What gets a page: each archived session, together with its sub-agents."""

from dataclasses import dataclass
from functools import cached_property

from agentlogd import archive
from agentlogd.core.config import Config
from agentlogd.core.text import one_line
from agentlogd.history import Filter, History, MessageStep, Session, Step
from agentlogd.wiki import names
from agentlogd.wiki.manifest import LAYOUT, PageEntry

Conversation = tuple[Session, list[Step]]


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
        """Whether the page tells of an earlier state of the session."""
        return self.content != entry.content and not self._is_poorer(entry)

    def renews(self, entry: PageEntry) -> bool:
        """Whether the page is an older release's, and can be made again without loss.

        A release may read a session differently, so its content tells nothing here.
        """
        has_all = entry.summary is not None or not entry.is_summarised
        is_same = not (self._is_poorer(entry) or self.has_gone_on(entry))
        return entry.layout < LAYOUT and has_all and is_same

    def keeps_summary(self, entry: PageEntry) -> bool:
        """A session that was only read anew, as by `--once --all`, is not paid for again."""
        is_same = (self.steps, self.ended_at) == (entry.steps, entry.ended_at)
        return entry.summary is not None and (is_same or self.renews(entry))

    def _is_poorer(self, entry: PageEntry) -> bool:
        """The index of a new host lacks what an agent has since erased."""
        return self.steps < entry.steps and self.ended_at <= entry.ended_at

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
