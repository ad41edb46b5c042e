"""Finding what this host could archive, and whose each file is. Nothing is written here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from itertools import chain, count, groupby
from typing import Literal

from msgspec import Struct

from agentlogd.archive import layout
from agentlogd.archive.layout import folder_of_root
from agentlogd.archive.mirroring.state import DatabaseState, FileState, MirrorState, session_digest
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.progress import Progress
from agentlogd.core.storage import mask
from agentlogd.privacy.verdict import PrivacySnapshot, Selection, step_id
from agentlogd.sources.backlog import Backlog
from agentlogd.sources.checkpoints import source_key
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.slices import Failure, Slice, patiently, read_source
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

    def stored_lines(self) -> Iterator[bytes]:
        """Of a stored session. Its database is open until the last is taken."""
        capture = load_agent(self.provider).archiving.capture
        assert capture
        return capture().dump(self.source, self.session_name)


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

    def run(self, progress: Progress, pool: ProcessPool) -> None:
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
        done = count()
        for provider, group in groupby(unread, lambda candidate: candidate.provider):
            waiting = [*group]
            for candidate in self._read_in_bulk(provider, waiting, pool):
                progress(next(done), len(unread))
                self._mark_read(candidate)
            for candidate in waiting:
                if files[candidate.path].read_at != candidate.stamp:
                    progress(next(done), len(unread))
                    self._attribute(candidate)

    def _read_in_bulk(
        self, provider: str, candidates: list[Candidate], pool: ProcessPool
    ) -> Iterator[Candidate]:
        """Gives the transcripts that were read to their end, on all cores if they are many."""
        by_source = {each.source.path: each for each in candidates if each.role == "transcript"}
        files = {path: self.state.files[each.path] for path, each in by_source.items()}
        backlog = Backlog(self._reader(provider), pool)
        for path, candidate in by_source.items():
            backlog.add(candidate.source, 0 if files[path].checkpoint else candidate.source.size)
        for result in backlog.read(lambda source: files[source.path].checkpoint):
            if isinstance(result, Slice):
                self._take(result, files[result.source.path])
                if not result.remaining_bytes:
                    yield by_source[result.source.path]

    def _reader(self, provider: str) -> "_OriginReader":
        return _OriginReader(provider, self._selection, self.rules)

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
            checkpoint = known.checkpoint if known else b""
            try:
                sessions = patiently(partial(agent.archiving.capture().sessions, source))
                known = DatabaseState(source.stamp, sessions)
                self._note_stored_steps(whole, known, checkpoint)
            except (OSError, UnreadableError) as error:
                self.cannot_read(source, error)
                return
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

    def _note_stored_steps(self, whole: Candidate, known: DatabaseState, checkpoint: bytes) -> None:
        """Also while nothing is forgotten, so that a `forget` never has a database read again."""
        path = whole.source.path
        read = FileState(checkpoint=mask(checkpoint, path))
        try:
            self._read_origins(whole, read)
        except UnreadableError:
            if self.rules.forgets_steps:
                raise
        else:
            known.checkpoint, known.has_noted_steps = mask(read.checkpoint, path), True

    def _attribute(self, candidate: Candidate) -> None:
        """A file whose `read_at` stays behind may lack origins."""
        file = self.state.files[candidate.path]
        file.sidecar = candidate.role != "transcript"
        if candidate.role == "sidecar":
            owner = load_agent(candidate.provider).archiving.owner(candidate.source)
            self._add_origins(file, [owner] if owner else [])
        elif candidate.role == "transcript":
            try:
                self._read_origins(candidate, file)
            except UnreadableError as error:
                self.cannot_read(candidate.source, error)
                return
        self._mark_read(candidate)

    def _mark_read(self, candidate: Candidate) -> None:
        file = self.state.files[candidate.path]
        file.sidecar, file.read_at = candidate.role != "transcript", candidate.stamp
        self.has_learnt = True

    def _read_origins(self, candidate: Candidate, file: FileState) -> None:
        reader = self._reader(candidate.provider)
        for result in read_source(reader, candidate.source, file.checkpoint):
            if isinstance(result, Failure):
                raise (BusyError if result.passing else UnreadableError)(result.reason)
            self._take(result, file)

    def _take(self, result: Slice["_Sighting"], file: FileState) -> None:
        self._add_origins(file, result.found.origins)
        self.steps += result.found.steps
        self.state.tainted |= result.found.tainted
        is_worth_keeping = result.remaining_bytes or result.source.size >= MIN_CHECKPOINTED_BYTES
        file.checkpoint = result.checkpoint if is_worth_keeping else b""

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


class _Sighting(Struct, array_like=True):
    """What one slice shows."""

    origins: list[Origin]
    steps: bytearray
    tainted: set[tuple[str, str]]


@dataclass
class _OriginReader:
    """This may run in a helper process."""

    provider: str
    selection: Selection
    rules: PrivacySnapshot

    def request(self) -> Request:
        return self.selection.request(~Kind.DETAILS)

    def digest(self, source: Source, events: list[Event]) -> _Sighting:
        origins = {event.origin: 0 for event in events if not isinstance(event, Outcome | Detail)}
        seen = _Sighting([*origins], bytearray(), set())
        digests = {o.session_id: session_digest(self.provider, o.session_id) for o in origins}
        for event in events:
            if isinstance(event, ToolCall | Message) and (session_id := event.origin.session_id):
                seen.steps += step_id(self.provider, event) + digests[session_id]
                if self.rules.forgets_steps and self.rules.forgets(self.provider, event):
                    seen.tainted.add((self.provider, session_id))
        return seen


def _file_name(session_name: str) -> str:
    is_plain = _PLAIN_NAME.fullmatch(session_name)
    return session_name if is_plain else sha256(session_name.encode()).hexdigest()[:32]
