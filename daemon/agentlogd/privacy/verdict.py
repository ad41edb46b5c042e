"""What may be stored. The export, the index and the archive all ask here."""

import glob
import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.host_identity import own_names
from agentlogd.log.record import make_id
from agentlogd.privacy.forgotten import Forgotten, load_forgotten
from agentlogd.privacy.redaction import Redactor
from agentlogd_exporters.agent import Request
from agentlogd_exporters.events import Kind, Origin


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
