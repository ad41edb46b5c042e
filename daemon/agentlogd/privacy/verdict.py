"""What may be stored. The export, the index and the archive all ask here."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256

import msgspec

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.host_identity import own_names
from agentlogd.log.record import make_id
from agentlogd.privacy.forgotten import Forgotten, forgotten_ids, load_forgotten
from agentlogd.privacy.redaction import Redactor
from agentlogd_exporters.agent import Request
from agentlogd_exporters.events import Kind, Message, Origin, ToolCall


class Privacy:
    def __init__(
        self, exclude_projects: list[str], redact_patterns: list[str], forgotten: Forgotten
    ) -> None:
        self.exclude_projects = exclude_projects
        self.forgotten = forgotten
        self.forgotten_until = ""  # The `ts` up to which this machine was forgotten, by any name.
        finders = [forgotten.redact] if forgotten.secrets else []
        self.redact = Redactor(redact_patterns, finders).redact
        self._excluded_by_folder: dict[str, bool] = {}

    @property
    def excludes_projects(self) -> bool:
        return bool(self.exclude_projects or self.forgotten.projects)

    def excludes(self, origin: Origin) -> bool:
        """Whether a session is in an excluded project, or it or its parent was forgotten."""
        sessions = (origin.session_id, origin.parent_session_id)
        if any(self.forgotten.has_session(session) for session in sessions if session):
            return True
        if origin.project_hash and (
            self.forgotten.has_project(origin.project_hash)
            or origin.project_hash in self._excluded_hashes
        ):
            return True
        return origin.cwd is not None and self.excludes_folder(origin.cwd)

    def excludes_folder(self, folder: str) -> bool:
        if not self.excludes_projects:
            return False
        if folder not in self._excluded_by_folder:
            names = {folder, projects.repository_of(folder) or folder}
            if os.path.isabs(folder) and os.path.exists(folder):
                names.add(os.path.realpath(folder))
            self._excluded_by_folder[folder] = any(
                self._matches(parent) for name in names for parent in projects.lineage(name)
            )
        return self._excluded_by_folder[folder]

    @cached_property
    def excluded_folders(self) -> list[str]:
        """Excluded folders that can be named, for agents that store only a hash of theirs."""
        found = []
        for pattern in self._patterns:
            if os.path.isabs(pattern):
                found += glob.glob(pattern, include_hidden=True) or [pattern]
        parents = filter(self._matches, dict.fromkeys(map(os.path.dirname, found)))
        return [*projects.with_subfolders(found), *parents]

    @cached_property
    def _excluded_hashes(self) -> set[str]:
        return set(map(projects.project_hash, self.excluded_folders))

    @cached_property
    def _patterns(self) -> list[str]:
        # Agents store the real path of a folder, and the user may know it by a link.
        real = [os.path.realpath(name) for name in self.exclude_projects if os.path.isabs(name)]
        return list(dict.fromkeys([*self.exclude_projects, *real]))

    def _matches(self, folder: str) -> bool:
        return self.forgotten.has_project(projects.project_hash(folder)) or any(
            # With the slash, `~/private/*` and `*/private/` take in that folder itself.
            folder == pattern or fnmatchcase(folder, pattern) or fnmatchcase(f"{folder}/", pattern)
            for pattern in self._patterns
        )


def load_privacy(config: Config) -> Privacy:
    privacy = Privacy(config.exclude_projects, config.redact_patterns, load_forgotten())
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
        return self.repository or (origin.cwd and projects.repository_of(origin.cwd))

    @property
    def signature(self) -> str:
        """Changes with the selection. Sources must then be read again for what was left out."""
        return make_id(
            "", "selection", repr((self.repository, self.privacy.exclude_projects))
        ).hex()

    def request(self, kinds: Kind) -> Request:
        return Request(kinds, known_folders=self._known_folders, redact=self.privacy.redact)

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


class Verdict(Enum):
    ALLOWED = auto()
    # Excluded or forgotten. A copy that the clone already has is taken out.
    BARRED = auto()
    # It might be either, so it stays on this machine.
    UNKNOWN = auto()


class SessionVerdicts:
    """A session is barred whole, and with it all its descendants: they may hold its text."""

    def __init__(self, privacy: Privacy, tainted: Set[SessionKey] = frozenset()) -> None:
        """The `tainted` sessions are known to hold something that was forgotten."""
        self._privacy = privacy
        self.is_strict = privacy.excludes_projects or bool(privacy.forgotten.sessions or tainted)
        self._barred: set[SessionKey] = set(tainted)
        self._placed: set[SessionKey] = set()
        self._children: dict[SessionKey, set[str]] = defaultdict(set)

    @property
    def stamp(self) -> str:
        """Changes when more becomes known, after which an index must be filtered again."""
        return f"{len(self._barred)}:{len(self._placed)}"

    def learn(self, provider: str, origins: Iterable[Origin]) -> None:
        for origin in (origin for origin in origins if origin.session_id):
            if origin.cwd:
                self._placed.add((provider, origin.session_id))
            parent = (provider, origin.parent_session_id or "")
            if origin.parent_session_id:
                self._children[parent].add(origin.session_id)
            if parent in self._barred or self._privacy.excludes(origin):
                self._bar(provider, origin.session_id)

    def verdict(self, provider: str, origins: Sequence[Origin]) -> Verdict:
        """For a file or record that holds all of these."""
        if not self.is_strict:
            return Verdict.ALLOWED
        keys = {(provider, origin.session_id) for origin in origins}
        if keys & self._barred or any(map(self._privacy.excludes, origins)):
            return Verdict.BARRED
        is_placed = keys & self._placed or any(origin.cwd for origin in origins)
        if is_placed or (origins and not self._privacy.excludes_projects):
            return Verdict.ALLOWED
        return Verdict.UNKNOWN

    def allows(self, provider: str, origin: Origin) -> bool:
        return self.verdict(provider, [origin]) is Verdict.ALLOWED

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

    @property
    def forgets_steps(self) -> bool:
        return bool(self.forgotten_ids or self.privacy.forgotten_until)

    def forgets(self, provider: str, step: ToolCall | Message) -> bool:
        """This finds what was forgotten in a session whose id and folder do not give it away."""
        if (until := self.privacy.forgotten_until) and step.ts <= until:
            return True
        kind = "call" if isinstance(step, ToolCall) else "message"
        return make_id(provider, kind, step.key)[:COMPARED_BYTES] in self.forgotten_ids


def load_privacy_rules(config: Config) -> PrivacySnapshot:
    privacy = load_privacy(config)
    ids = frozenset(identity[:COMPARED_BYTES] for identity in forgotten_ids())
    settings = (config.exclude_projects, config.redact_patterns, config.archive.redact)
    written = msgspec.json.encode([settings, privacy.forgotten, len(ids)], order="deterministic")
    return PrivacySnapshot(privacy, ids, sha256(written).hexdigest())
