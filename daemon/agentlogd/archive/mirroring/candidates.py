"""Finding what this host could archive, and whose each file is. Nothing is written here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from hashlib import sha256
from itertools import chain, count
from typing import Literal

from msgspec import Struct

from agentlogd.archive import layout
from agentlogd.archive.layout import folder_of_root
from agentlogd.archive.mirroring.state import DatabaseState, FileState, MirrorState, session_digest
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.progress import Progress
from agentlogd.privacy.verdict import PrivacySnapshot, Selection, step_id
from agentlogd.sources.checkpoints import source_key
from agentlogd.sources.slices import Failure, patiently, read_source
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Agent, BusyError, Request, UnreadableError
from agentlogd_exporters.discovery import Source, discover
from agentlogd_exporters.events import Detail, Event, Kind, Message, Origin, Outcome, ToolCall

# A smaller file is quicker read again than its checkpoint is loaded at every sync.
MIN_CHECKPOINTED_BYTES = 1 << 20

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,120}", re.ASCII)


class Candidate(Struct, gc=False):
    """Something to be stored at `path` in this host's folder."""

    path: str
    provider: str
    role: Literal["transcript", "sidecar", "index", "stored session"]
    source: Source
    stamp: str
    session_name: str = ""  # In its database.


@dataclass
class CandidateFinder:
    config: Config
    rules: PrivacySnapshot
    state: MirrorState
    roots: dict[str, str]
    candidates: list[Candidate] = field(default_factory=list)
    # By the source's path: why it cannot be read.
    unreadable: dict[str, str] = field(default_factory=dict)
    credential_files: int = 0
    steps: bytearray = field(default_factory=bytearray)  # For `note_steps`.
    has_learnt: bool = False

    def run(self, progress: Progress) -> None:
        """List the candidates, and bring the origins in the state up to date."""
        for agent in map(load_agent, self.config.enabled_providers()):
            for root in self.config.roots(agent):
                self.candidates += self._candidates_under(agent, str(root))
        files = self.state.files
        unread = [
            candidate
            for candidate in self.candidates
            if files[candidate.path].read_at != candidate.stamp
        ]
        for done, candidate in enumerate(unread):
            progress(done, len(unread))
            self._attribute(candidate, files[candidate.path], self._reader(candidate.provider))

    def _reader(self, provider: str) -> "_OriginReader":
        return _OriginReader(provider, self._selection, self.rules, self.state.tainted, self.steps)

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.rules.privacy)

    def _candidates_under(self, agent: Agent, root: str) -> Iterator[Candidate]:
        listing = discover(agent.layout, root, sidecars=True)
        self.unreadable |= listing.unreadable
        if not (listing.sources or listing.sidecars):
            return
        folder = self._folder_for(agent.name, root)
        files, archiving = self.state.files, agent.archiving
        sidecars = {source.path for source in listing.sidecars}
        for source in chain(listing.sources, listing.sidecars):
            name = source.relative_path
            if layout.is_named_like_a_credential(name):
                self.credential_files += 1
                continue
            path, is_storable = f"{folder}/{name}", layout.is_storable(name)
            # Under an escaped name, it can at least be listed as left out.
            path = (
                self._stored_path(path) if is_storable else path.encode("unicode_escape").decode()
            )
            if self._is_barred(path):
                continue
            candidate = Candidate(path, agent.name, "transcript", source, source.stamp)
            if is_storable and source.path not in sidecars and agent.layout.is_captured(name):
                yield from self._stored_sessions(candidate, agent)
                continue
            if name in archiving.indexes:
                candidate.role = "index"
            elif source.path in sidecars:
                candidate.role = "sidecar"
            if candidate.path not in files:
                files[candidate.path] = FileState()
            yield candidate

    def _is_barred(self, path: str) -> bool:
        return bool(self.state.barred_files) and source_key(path) in self.state.barred_files

    def _stored_path(self, path: str) -> str:
        """A Mac cannot check out two names that differ only in case, so the later one moves."""
        if path in self.state.files:
            return path
        parent = ""
        for name in path.split("/"):
            moved = parent + layout.in_case_folder(name)
            first = self._spellings.setdefault(layout.folded(parent + name), parent + name)
            is_free = first == parent + name and layout.folded(moved) not in self._spellings
            parent = f"{first if is_free else moved}/"
        return parent.removesuffix("/")

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Each file and folder that is known, by its folded path."""
        names = {
            "/".join(steps[:length])
            for steps in (path.split("/") for path in self.state.files)
            for length in range(1, len(steps) + 1)
        }
        return {layout.folded(name): name for name in sorted(names)}

    def _folder_for(self, provider: str, root: str) -> str:
        if not (folder := folder_of_root(self.roots, provider, root)):
            names = chain([provider], (f"{provider}-{number}" for number in count(2)))
            folder = next(name for name in names if name not in self.roots)
            self.roots[folder] = paths.abbreviated(root)
        return folder

    def _stored_sessions(self, whole: Candidate, agent: Agent) -> Iterator[Candidate]:
        if not agent.archiving.capture:
            # Its file may lack the latest commits, and hold keys that redaction cannot see.
            self.unreadable[whole.source.path] = "a database that this reader cannot capture"
            return
        source, known = whole.source, self.state.databases.get(whole.path)
        if not known or known.stamp != source.stamp:
            read = FileState(checkpoint=known.checkpoint if known else b"")
            try:
                sessions = patiently(partial(agent.archiving.capture().sessions, source))
                if self.rules.forgets_steps:
                    self._read_origins(source, read, self._reader(agent.name))
            except (OSError, UnreadableError) as error:
                self.cannot_read(source, error)
                return
            known = DatabaseState(source.stamp, sessions, read.checkpoint, self.rules.forgets_steps)
            self.state.databases[whole.path] = known
            self.has_learnt = True
        for session in known.sessions:
            name = f"{whole.path}{layout.CAPTURE_SUFFIX}/{_file_name(session.name)}.jsonl"
            if self._is_barred(path := self._stored_path(name)):
                continue
            file = self.state.files.setdefault(path, FileState())
            if file.read_at != session.stamp:
                self._add_origins(file, [session.origin, *session.earlier_origins])
                file.read_at = session.stamp
            yield Candidate(path, agent.name, "stored session", source, session.stamp, session.name)

    def _attribute(self, candidate: Candidate, file: FileState, reader: "_OriginReader") -> None:
        """A file whose `read_at` stays behind may lack origins."""
        file.sidecar = candidate.role != "transcript"
        if candidate.role == "sidecar":
            owner = load_agent(candidate.provider).archiving.owner(candidate.source)
            self._add_origins(file, [owner] if owner else [])
        elif candidate.role == "transcript":
            try:
                self._read_origins(candidate.source, file, reader)
            except UnreadableError as error:
                self.cannot_read(candidate.source, error)
                return
        file.read_at = candidate.stamp
        self.has_learnt = True

    def _read_origins(self, source: Source, file: FileState, reader: "_OriginReader") -> None:
        for result in read_source(reader, source, file.checkpoint):
            if isinstance(result, Failure):
                raise (BusyError if result.passing else UnreadableError)(result.reason)
            self._add_origins(file, result.found)
            file.checkpoint = result.checkpoint
        if source.size < MIN_CHECKPOINTED_BYTES:
            file.checkpoint = b""

    def _add_origins(self, file: FileState, origins: Iterable[Origin]) -> None:
        """Only as much of each is kept as decides whether it may be stored."""
        found = (
            Origin(o.session_id, o.cwd, None, o.parent_session_id, project_hash=o.project_hash)
            for o in origins
        )
        file.origins = list(dict.fromkeys([*file.origins, *found]))

    def cannot_read(self, source: Source, error: OSError | UnreadableError) -> None:
        """What is busy or has just gone is no fault, and the next sync looks again."""
        if not isinstance(error, BusyError | FileNotFoundError):
            self.unreadable[source.path] = getattr(error, "strerror", None) or str(error)


@dataclass
class _OriginReader:
    provider: str
    selection: Selection
    rules: PrivacySnapshot
    # Reading adds to these.
    tainted: set[tuple[str, str]]
    steps: bytearray

    def request(self) -> Request:
        return self.selection.request(~Kind.DETAILS)

    def digest(self, source: Source, events: list[Event]) -> list[Origin]:
        digest_of = cache(partial(session_digest, self.provider))
        for event in events:
            if isinstance(event, ToolCall | Message) and (session_id := event.origin.session_id):
                self.steps += step_id(self.provider, event) + digest_of(session_id)
                if self.rules.forgets_steps and self.rules.forgets(self.provider, event):
                    self.tainted.add((self.provider, session_id))
        return list(
            {event.origin: 0 for event in events if not isinstance(event, Outcome | Detail)}
        )


def _file_name(session_name: str) -> str:
    is_plain = _PLAIN_NAME.fullmatch(session_name)
    return session_name if is_plain else sha256(session_name.encode()).hexdigest()[:32]
