"""Finding what this host could archive, and whose each file is. Nothing is written here."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache, cached_property, partial
from hashlib import sha256
from itertools import chain, count
from typing import Literal

from msgspec import Struct

from agentlogd.archive import layout
from agentlogd.archive.catalog import folder_of_root
from agentlogd.archive.ledger import Database, Ledger, Note
from agentlogd.archive.parts import PART_SUFFIX
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.progress import Progress
from agentlogd.privacy.verdict import PrivacyRules, Selection
from agentlogd.sources.slices import Failure, patiently, read_source
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.agent import Agent, BusyError, Request, UnreadableError
from agentlogd_exporters.discovery import DATABASE_SUFFIX, Source, discover
from agentlogd_exporters.events import Event, Kind, Message, Origin, Outcome, ToolCall

# A smaller file is quicker read again than its checkpoint is loaded at every sync.
MIN_CHECKPOINTED_BYTES = 1 << 20

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,120}", re.ASCII)
# Git refuses its own folder's name in a path, and gives other names that start so a meaning.
_UNSTORABLE = re.compile(r"(?i)(?:^|/)(?:\.git|git~1)|[\x00-\x1f\ud800-\udfff]")


class Item(Struct, gc=False):
    """Something to be stored at `path` in this host's folder."""

    path: str
    provider: str
    role: Literal["transcript", "sidecar", "index", "stored session"]
    source: Source
    stamp: str
    session_name: str = ""  # In its database.


@dataclass
class Survey:
    config: Config
    rules: PrivacyRules
    ledger: Ledger
    roots: dict[str, str]
    items: list[Item] = field(default_factory=list)
    # By the source's path: why it cannot be read.
    unreadable: dict[str, str] = field(default_factory=dict)
    has_learnt: bool = False

    def run(self, progress: Progress) -> None:
        """List the items, and bring the origins in the ledger's notes up to date."""
        for agent in map(load_agent, self.config.enabled_providers()):
            for root in self.config.roots(agent):
                self.items += self._items_under(agent, str(root))
        notes = self.ledger.notes
        unread = [item for item in self.items if notes[item.path].read_at != item.stamp]
        for done, item in enumerate(unread):
            progress(done, len(unread))
            self._attribute(item, notes[item.path], self._reader(item.provider))

    def _reader(self, provider: str) -> "_OriginReader":
        return _OriginReader(provider, self._selection, self.rules, self.ledger.tainted)

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.rules.privacy)

    def _items_under(self, agent: Agent, root: str) -> Iterator[Item]:
        listing = discover(agent.layout, root, sidecars=True)
        self.unreadable |= listing.unreadable
        if not (listing.sources or listing.sidecars):
            return
        folder = self._folder_for(agent.name, root)
        notes, archiving = self.ledger.notes, agent.archiving
        sidecars = {source.path for source in listing.sidecars}
        for source in chain(listing.sources, listing.sidecars):
            name = source.relative_path
            if not may_be_stored(name):
                continue
            item = Item(f"{folder}/{name}", agent.name, "transcript", source, source.stamp)
            if name.endswith(DATABASE_SUFFIX) and archiving.capture and source.path not in sidecars:
                yield from self._stored_sessions(item, agent)
                continue
            if name in archiving.indexes:
                item.role = "index"
            elif source.path in sidecars:
                item.role = "sidecar"
            if item.path not in notes:
                notes[item.path] = Note()
            yield item

    def _folder_for(self, provider: str, root: str) -> str:
        if not (folder := folder_of_root(self.roots, provider, root)):
            names = chain([provider], (f"{provider}-{number}" for number in count(2)))
            folder = next(name for name in names if name not in self.roots)
            self.roots[folder] = paths.abbreviated(root)
        return folder

    def _stored_sessions(self, whole: Item, agent: Agent) -> Iterator[Item]:
        assert agent.archiving.capture
        source, known = whole.source, self.ledger.databases.get(whole.path)
        if not known or known.stamp != source.stamp:
            read = Note(checkpoint=known.checkpoint if known else b"")
            try:
                sessions = patiently(partial(agent.archiving.capture().sessions, source))
                if self.rules.forgets_steps:
                    self._read_origins(source, read, self._reader(agent.name))
            except (OSError, UnreadableError) as error:
                self.cannot_read(source, error)
                return
            known = Database(source.stamp, sessions, read.checkpoint)
            self.ledger.databases[whole.path] = known
            self.has_learnt = True
        for session in known.sessions:
            path = f"{whole.path}{layout.CAPTURE_SUFFIX}/{_file_name(session.name)}.jsonl"
            note = self.ledger.notes.setdefault(path, Note())
            if note.read_at != session.stamp:
                self._add_origins(note, [session.origin])
                note.read_at = session.stamp
            yield Item(path, agent.name, "stored session", source, session.stamp, session.name)

    def _attribute(self, item: Item, note: Note, reader: "_OriginReader") -> None:
        """A note whose `read_at` stays behind may lack origins."""
        note.sidecar = item.role != "transcript"
        if item.role == "sidecar":
            owner = load_agent(item.provider).archiving.owner(item.source)
            self._add_origins(note, [owner] if owner else [])
        elif item.role == "transcript":
            try:
                self._read_origins(item.source, note, reader)
            except UnreadableError as error:
                self.cannot_read(item.source, error)
                return
        note.read_at = item.stamp
        self.has_learnt = True

    def _read_origins(self, source: Source, note: Note, reader: "_OriginReader") -> None:
        for result in read_source(reader, source, note.checkpoint):
            if isinstance(result, Failure):
                raise (BusyError if result.passing else UnreadableError)(result.reason)
            self._add_origins(note, result.found)
            note.checkpoint = result.checkpoint
        if source.size < MIN_CHECKPOINTED_BYTES:
            note.checkpoint = b""

    def _add_origins(self, note: Note, origins: Iterable[Origin]) -> None:
        """Only as much of each is kept as decides whether it may be stored."""
        found = (
            Origin(o.session_id, o.cwd, None, o.parent_session_id, project_hash=o.project_hash)
            for o in origins
        )
        note.origins = list(dict.fromkeys([*note.origins, *found]))

    def cannot_read(self, source: Source, error: OSError | UnreadableError) -> None:
        """What is busy or has just gone is no fault, and the next sync looks again."""
        if not isinstance(error, BusyError | FileNotFoundError):
            self.unreadable[source.path] = getattr(error, "strerror", None) or str(error)


@dataclass
class _OriginReader:
    provider: str
    selection: Selection
    rules: PrivacyRules
    tainted: set[tuple[str, str]]  # Reading adds to it.

    def request(self) -> Request:
        return self.selection.request(~Kind(0))

    def digest(self, source: Source, events: list[Event]) -> list[Origin]:
        steps = (event for event in events if isinstance(event, ToolCall | Message))
        for event in steps if self.rules.forgets_steps else ():
            if event.origin.session_id and self.rules.forgets(self.provider, event):
                self.tainted.add((self.provider, event.origin.session_id))
        return list({event.origin: 0 for event in events if not isinstance(event, Outcome)})


def may_be_stored(name: str) -> bool:
    """Some folders on an allow-list take any file, but a key's file is never a transcript."""
    return not (
        _credential_names().match(os.path.basename(name))
        or _UNSTORABLE.search(name)
        or PART_SUFFIX.search(name)
    )


@cache
def _credential_names() -> re.Pattern[str]:
    globs = (glob for name in PROVIDERS for glob in load_agent(name).credentials)
    return re.compile("|".join(map(translate, {".env.*", *map(os.path.basename, globs)})))


def _file_name(session_name: str) -> str:
    is_plain = _PLAIN_NAME.fullmatch(session_name)
    return session_name if is_plain else sha256(session_name.encode()).hexdigest()[:32]
