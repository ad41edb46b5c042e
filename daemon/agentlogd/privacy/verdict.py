"""May this be stored? The export, the index, the archive and `forget` all ask here."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentlogd.core import paths, projects
from agentlogd.core.config import Config
from agentlogd.core.host_identity import own_names
from agentlogd.core.storage import write_file
from agentlogd.log.record import RawRecord, make_id
from agentlogd.privacy import excluded_sessions
from agentlogd.privacy.excluded_sessions import (
    ALWAYS,
    NEVER,
    ExcludedSessions,
    SessionSighting,
    session_key,
)
from agentlogd.privacy.folders import DENIED, ExcludedFolders
from agentlogd.privacy.folders import Verdict as Verdict
from agentlogd.privacy.forgotten import Forgotten, forgotten_ids, load_forgotten
from agentlogd.privacy.redaction import Redactor
from agentlogd_exporters.agent import Request, UnreadableError
from agentlogd_exporters.events import (
    Detail,
    Event,
    Kind,
    Message,
    Origin,
    Outcome,
    SessionFacts,
    ToolCall,
)

KEYS_WITHOUT_TEXT = frozenset(
    {"id", "ts", "ended_at", "hook", "series", "provider", "host", "tool_status", "reason"}
    | {
        "unclear",
        "session_id",
        "parent_session_id",
        "tool_call_id",
        "parent_call_id",
        "project_hash",
    }
)


class Privacy:
    def __init__(
        self, exclude_projects: list[str], redact_patterns: list[str], forgotten: Forgotten
    ) -> None:
        self.exclude_projects = exclude_projects
        self.forgotten = forgotten
        self.forgotten_until = ""  # The `ts` up to which this machine was forgotten, by any name.
        finders = [forgotten.redact] if forgotten.secrets else []
        self.redactor = Redactor(redact_patterns, finders)
        self.redact = self.redactor.redact
        self.folders = ExcludedFolders(exclude_projects, forgotten)
        self.sessions = ExcludedSessions()  # `learn_exclusions` keeps it up to date.

    @property
    def excludes_projects(self) -> bool:
        return bool(self.exclude_projects or self.forgotten.projects)

    @property
    def excluded_entries(self) -> list[str]:
        return [*self.exclude_projects, *self.forgotten.projects]

    @property
    def excluded_folders(self) -> list[str]:
        return self.folders.known

    def redact_record(self, raw: RawRecord) -> RawRecord:
        """A record that is stored already, under the rules as they are now."""

        def clean(value: object) -> object:
            if isinstance(value, list):
                return [*map(clean, value)]
            return self.redact(value) if isinstance(value, str) else value

        return {
            key: value if key in KEYS_WITHOUT_TEXT else clean(value) for key, value in raw.items()
        }

    def excludes_folder(self, folder: str) -> bool:
        return self.folders.verdict(folder) is Verdict.BARRED

    def excludes(self, origin: Origin, ts: str = ALWAYS) -> bool:
        """Whether what a session did at this time stays out; without a time, all that it did."""
        sessions = (origin.session_id, origin.parent_session_id)
        if any(self.forgotten.has_session(session) for session in sessions if session):
            return True
        out_since = self.sessions.out_since
        if out_since and ts >= out_since.get(session_key(origin.session_id), NEVER):
            return True
        return self._of_place(origin) is Verdict.BARRED

    def may_hold_excluded(self, origin: Origin) -> bool:
        """Whether any part of a session is out, be it only what it has copied."""
        key = session_key(origin.session_id)
        return key in self.sessions.out_since or key in self.sessions.with_copies_out

    def must_wait(self, origin: Origin) -> bool:
        is_waiting = session_key(origin.session_id) in self.sessions.waiting
        return is_waiting or self._of_place(origin) is Verdict.UNKNOWN

    def sight_sessions(self, events: Iterable[Event]) -> dict[str, SessionSighting]:
        """What a slice shows, by session id. A session is out from its first excluded folder on."""
        sessions: dict[str, SessionSighting] = defaultdict(SessionSighting)
        of_place = cache(self._of_place)
        for event in events:
            if isinstance(event, Outcome | Detail):
                continue
            origin, verdict = event.origin, of_place(event.origin)
            seen = sessions[origin.session_id]
            if origin.parent_session_id:
                seen.parents.add((origin.parent_session_id, origin.subagent))
            if isinstance(event, SessionFacts):
                is_first = seen.first_ts == NEVER and event.started_at is not None
                seen.out_since = (
                    ALWAYS if is_first and verdict is Verdict.BARRED else seen.out_since
                )
            elif event.copied:
                seen.copies_are_out |= verdict is Verdict.BARRED
            else:
                seen.first_ts = min(seen.first_ts, event.ts)
                if verdict is Verdict.BARRED or seen.out_since != NEVER:
                    seen.out_since = min(seen.out_since, event.ts)
            seen.waits |= verdict is Verdict.UNKNOWN
        for seen in sessions.values():
            seen.waits &= seen.out_since > seen.first_ts or seen.out_since == NEVER
        return dict(sessions)

    def without_excluded(self, events: list[Event]) -> list[Event]:
        """What may be stored of a slice. Raises UnreadableError if that cannot be told yet.

        The slice itself is consulted too: its file may have grown since it was last learnt.
        """
        if not self.excludes_projects:
            return events
        sightings = self.sight_sessions(events)
        for session_id, seen in sightings.items():
            for parent, is_subagent in {*seen.parents, (session_id, True)}:
                since = self.sessions.out_since.get(key := session_key(parent), NEVER)
                seen.out_since = min(seen.out_since, since) if is_subagent else seen.out_since
                seen.copies_are_out |= since != NEVER or key in self.sessions.with_copies_out
                seen.waits |= key in self.sessions.waiting
            if seen.waits and seen.out_since != ALWAYS:
                raise UnreadableError(DENIED)
        return [kept for event in events if (kept := _what_is_left(event, sightings))]

    def _of_place(self, origin: Origin) -> Verdict:
        if origin.project_hash and self.folders.has_hash(origin.project_hash):
            return Verdict.BARRED
        return Verdict.ALLOWED if origin.cwd is None else self.folders.verdict(origin.cwd)


def _what_is_left(event: Event, sightings: dict[str, SessionSighting]) -> Event | None:
    if isinstance(event, Outcome | Detail):
        return event  # It counts only for a call that was stored.
    seen = sightings[event.origin.session_id]
    is_clean = seen.out_since == NEVER and not seen.copies_are_out
    if is_clean:
        return event
    # A title or summary may tell of any part of a session.
    event = replace(event, origin=replace(event.origin, session_summary=None))
    if isinstance(event, SessionFacts):
        return None if seen.out_since != NEVER else replace(event, title=None)
    return None if event.copied or event.ts >= seen.out_since else event


def load_privacy(config: Config) -> Privacy:
    privacy = Privacy(config.exclude_projects, config.redact_patterns, load_forgotten())
    if privacy.excludes_projects:
        privacy.sessions = excluded_sessions.load()
    if privacy.forgotten.hosts:
        privacy.forgotten_until = max(map(privacy.forgotten.host_until, own_names(config)))
    return privacy


@dataclass
class Selection:
    """Which sessions an output takes: all that may be stored, or those of one repository."""

    privacy: Privacy
    repository: str | None = None

    def includes(self, origin: Origin) -> bool:
        if self.privacy.excludes(origin):
            return False
        if self.repository is None:
            return True
        if origin.cwd is None:
            return False
        folders = (origin.cwd, projects.repository_of(origin.cwd) or origin.cwd)
        return any(projects.is_within(name, root) for name in folders for root in self._checkouts)

    def repository_of(self, origin: Origin) -> str | None:
        if self.repository or not origin.cwd:
            return self.repository
        if origin.cwd not in self._repositories:
            self._repositories[origin.cwd] = projects.repository_of(origin.cwd)
        return self._repositories[origin.cwd]

    @property
    def signature(self) -> str:
        """Changes with the selection. Sources must then be read again for what was left out."""
        return make_id(
            "", "selection", repr((self.repository, self.privacy.exclude_projects))
        ).hex()

    def request(self, kinds: Kind) -> Request:
        return Request(kinds, known_folders=self._known_folders, redact=self.privacy.redact)

    @cached_property
    def _repositories(self) -> dict[str, str | None]:
        return {}

    @cached_property
    def _checkouts(self) -> list[str]:
        if self.repository is None:
            return []
        names = {self.repository, os.path.realpath(self.repository)}
        return sorted({*names, *projects.worktrees_of(self.repository)})

    @cached_property
    def _known_folders(self) -> tuple[str, ...]:
        return (*projects.with_subfolders(self._checkouts), *self.privacy.excluded_folders)


SessionKey = tuple[str, str]  # Provider and session id.


class SessionVerdicts:
    """For whole files. One is barred by any part of it, and so are its sessions' descendants."""

    def __init__(
        self,
        privacy: Privacy,
        tainted: Set[SessionKey] = frozenset(),
        known: Set[int] = frozenset(),
    ) -> None:
        """The `tainted` hold something forgotten. The `known` were barred before, by their keys."""
        self._known = known
        self._privacy = privacy
        self.is_strict = privacy.excludes_projects or bool(
            privacy.forgotten.sessions or tainted or known
        )
        self._barred: set[SessionKey] = set(tainted)
        self._placed: set[SessionKey] = set()
        self._children: dict[SessionKey, set[str]] = defaultdict(set)
        # A sync asks about each session several times.
        self._session_key = cache(session_key)
        self._is_excluded = cache(lambda o: privacy.excludes(o) or privacy.may_hold_excluded(o))

    @property
    def stamp(self) -> str:
        """Changes when more becomes known, after which an index must be filtered again."""
        return f"{len(self._barred)}:{len(self._known)}:{len(self._placed)}"

    def learn(self, provider: str, origins: Iterable[Origin]) -> None:
        for origin in (origin for origin in origins if origin.session_id):
            if origin.cwd:
                self._placed.add((provider, origin.session_id))
            parent = (provider, origin.parent_session_id or "")
            if origin.parent_session_id:
                self._children[parent].add(origin.session_id)
            if parent in self._barred or self._is_out(origin):
                self._bar(provider, origin.session_id)

    def verdict(self, provider: str, origins: Sequence[Origin]) -> Verdict:
        """For a file or record that holds all of these."""
        if not self.is_strict:
            return Verdict.ALLOWED
        keys = {(provider, origin.session_id) for origin in origins}
        if keys & self._barred or any(map(self._is_out, origins)):
            return Verdict.BARRED
        if any(map(self._privacy.must_wait, origins)):
            return Verdict.UNKNOWN
        is_placed = keys & self._placed or any(origin.cwd for origin in origins)
        if is_placed or (origins and not self._privacy.excludes_projects):
            return Verdict.ALLOWED
        return Verdict.UNKNOWN

    def allows(self, provider: str, origin: Origin) -> bool:
        return self.verdict(provider, [origin]) is Verdict.ALLOWED

    def _is_out(self, origin: Origin) -> bool:
        sessions = filter(None, (origin.session_id, origin.parent_session_id))
        if self._known and not self._known.isdisjoint(map(self._session_key, sessions)):
            return True
        return self._is_excluded(origin)

    def _bar(self, provider: str, session_id: str) -> None:
        waiting = [session_id]
        while waiting:
            if (key := (provider, waiting.pop())) not in self._barred:
                self._barred.add(key)
                waiting += self._children.get(key, ())


# Of a message's id, only the start is known.
COMPARED_BYTES = 7


@dataclass(frozen=True)
class PrivacySnapshot:
    privacy: Privacy
    forgotten_ids: frozenset[bytes]
    digest: str  # It changes with any of them.
    digest_but_sessions: str  # This one stays when only a session is forgotten.

    @property
    def forgets_steps(self) -> bool:
        return bool(self.forgotten_ids or self.privacy.forgotten_until)

    def forgets(self, provider: str, step: ToolCall | Message) -> bool:
        """This finds what was forgotten in a session whose id and folder do not give it away."""
        if (until := self.privacy.forgotten_until) and step.ts <= until:
            return True
        return step_id(provider, step) in self.forgotten_ids


def step_id(provider: str, step: ToolCall | Message) -> bytes:
    kind = "call" if isinstance(step, ToolCall) else "message"
    return make_id(provider, kind, step.key)[:COMPARED_BYTES]


def _redact_again_file() -> Path:
    return paths.data_folder() / "redact-again"


def request_redacting_again() -> None:
    """Have the archive's next sync apply the built-in rules anew, as it would a new pattern."""
    write_file(_redact_again_file(), os.urandom(8).hex().encode())


def load_privacy_rules(config: Config) -> PrivacySnapshot:
    privacy = load_privacy(config)
    ids = frozenset(identity[:COMPARED_BYTES] for identity in forgotten_ids())
    settings: list[object] = [
        config.exclude_projects,
        config.redact_patterns,
        config.archive.redact,
    ]
    with suppress(FileNotFoundError):
        settings.append(_redact_again_file().read_bytes())
    forgotten = privacy.forgotten
    whole, but_sessions = (
        sha256(msgspec.json.encode([settings, *rest], order="deterministic")).hexdigest()
        for rest in (
            [forgotten, len(ids)],
            [forgotten.projects, forgotten.hosts, forgotten.secrets],
        )
    )
    return PrivacySnapshot(privacy, ids, whole, but_sessions)
