"""Messages and session facts, from the agents' own files."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec import Struct

from agentlogd.core import projects
from agentlogd.history.writer import IndexWriter, Row, StoredOrigin, short_key, stored_origin
from agentlogd.log.record import MAX_NAME_CHARACTERS, make_id
from agentlogd.privacy.verdict import Selection
from agentlogd.sources.backlog import Backlog
from agentlogd.sources.checkpoints import Checkpoints
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.slices import Failure, Slice
from agentlogd_exporters.agent import Agent, Request
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Event, Kind, Message, Origin, SessionFacts
from agentlogd_exporters.values import modified_time

MAX_MESSAGE_CHARACTERS = 1 << 20

_INLINE_IMAGE = re.compile(r"data:image/[\w.+-]{1,20};base64,[A-Za-z0-9+/=]+")


class Prose(Struct, array_like=True):
    """What one slice holds. Each row begins with the position of its origin."""

    origins: list[StoredOrigin] = []
    facts: list[Row] = []
    messages: list[Row] = []


@dataclass
class ProseReader:
    """Selects and redacts. This may run in a helper process."""

    provider: str
    selection: Selection
    forgotten_until: str
    is_local: bool

    def request(self) -> Request:
        return self.selection.request(Kind.MESSAGES | Kind.SESSIONS)

    def digest(self, source: Source, events: list[Event]) -> Prose:
        prose = Prose()
        positions: dict[Origin, int | None] = {}
        for event in self.selection.privacy.without_excluded(events):
            if not isinstance(event, Message | SessionFacts) or self._is_forgotten(event, source):
                continue
            if (origin := event.origin) not in positions:
                positions[origin] = self._add_origin(origin, prose)
            if (position := positions[origin]) is None:
                continue
            if isinstance(event, SessionFacts):
                title = event.title and self._clean(event.title, MAX_NAME_CHARACTERS)
                prose.facts.append((position, title, event.started_at, origin.subagent))
            else:
                key = _message_key(self.provider, event.key)
                text = self._clean(event.text, MAX_MESSAGE_CHARACTERS)
                subagent, copied = int(origin.subagent), int(event.copied)
                prose.messages.append((position, key, event.ts, subagent, event.role, text, copied))
        return prose

    def _is_forgotten(self, event: Message | SessionFacts, source: Source) -> bool:
        if not self.forgotten_until:
            return False
        ts = event.ts if isinstance(event, Message) else event.started_at
        return (ts or modified_time(source.modified_at)) <= self.forgotten_until

    def _add_origin(self, origin: Origin, prose: Prose) -> int | None:
        if not self.selection.includes(origin):
            return None
        repository = self.is_local and self.selection.repository_of(origin)
        repo = projects.folder_name(repository) if repository else None
        prose.origins.append(stored_origin(origin, self.selection.privacy, repo))
        return len(prose.origins) - 1

    def _clean(self, text: str, limit: int) -> str:
        if ";base64," in text:
            text = _INLINE_IMAGE.sub("[image]", text)
        return self.selection.privacy.redact(text, limit).encode(errors="replace").decode()


def _message_key(provider: str, key: str) -> int:
    return short_key(make_id(provider, "message", key).hex())


class TranscriptIndexer:
    """Sources that have changed. `stable` gives the name under which a checkpoint is kept."""

    def __init__(
        self,
        writer: IndexWriter,
        agent: Agent,
        selection: Selection,
        checkpoints: Checkpoints,
        pool: ProcessPool,
        stable: Callable[[Source], Source] = lambda source: source,
    ) -> None:
        forgotten_until = selection.privacy.forgotten_until
        if writer.alias:
            forgotten_until = selection.privacy.forgotten.host_until(writer.host)
        self._reader = ProseReader(agent.name, selection, forgotten_until, not writer.alias)
        self._writer = writer
        self._agent = agent
        self._checkpoints = checkpoints
        self._stable = stable
        self.backlog = Backlog(self._reader, pool)

    def add(self, sources: list[Source]) -> None:
        for source in self._agent.order(sources) if sources else ():  # That may import the reader.
            self.backlog.add(source, self._checkpoints.unread_bytes(self._stable(source)))

    def read_ready(self, seconds: float) -> Iterator[None]:
        """Add slices, pausing after each, until the next is not ready within `seconds`."""
        while ready := list(self.backlog.read(self._load_checkpoint, time.monotonic() + seconds)):
            yield from map(self._take, ready)

    def _load_checkpoint(self, source: Source) -> bytes:
        return self._checkpoints.load(self._stable(source))

    def _take(self, result: Slice[Prose] | Failure) -> None:
        source = self._stable(result.source)
        if isinstance(result, Slice):
            if retracted := result.retracted_messages:
                self._writer.retract_messages(
                    [_message_key(self._agent.name, k) for k in retracted]
                )
            self._store(result.found)
            self._checkpoints.save(source, result.checkpoint, result.remaining_bytes, result.final)
        elif not result.passing:
            self._writer.cannot_read(source.path, result.reason)

    def _store(self, prose: Prose) -> None:
        writer, provider = self._writer, self._agent.name
        sessions = {
            position: writer.session(provider, prose.origins[position])
            for position in dict.fromkeys(row[0] for row in prose.messages)
        }
        writer.add_messages([(sessions[row[0]], *row[1:]) for row in prose.messages])
        # Facts without a start may be a bare title, of a session that was left out.
        privacy = self._reader.selection.privacy
        is_wary = (
            privacy.excludes_projects or privacy.forgotten.sessions or self._reader.forgotten_until
        )
        for position, title, start, subagent in prose.facts:
            origin = prose.origins[position]
            if start or not is_wary or writer.find_session(provider, origin.session_id):
                session = sessions.get(position) or writer.session(provider, origin)
                writer.add_facts(session, origin, title, start, subagent)
