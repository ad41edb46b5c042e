"""Finding all of an agent's sources, under all its roots."""

import os
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from agentlogd.core.config import Config, expand_root
from agentlogd.core.errors import Notice
from agentlogd.core.projects import is_within
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.discovery import FolderStamp, Listing, discover, discover_path, still_holds

RECENT_SECONDS = 1.0


def list_sources(agent: Agent, roots: Iterable[Path]) -> Listing:
    """What `discover` finds under all the roots. A file under two of them is listed once."""
    whole = Listing()
    known: set[str] = set()
    for root in roots:
        listing = discover(agent.layout, str(root))
        whole.sources += [source for source in listing.sources if source.path not in known]
        known.update(source.path for source in listing.sources)
        whole.folders |= listing.folders
        whole.names |= listing.names
        whole.missing += listing.missing
        whole.unknown += listing.unknown
        whole.unreadable |= listing.unreadable
    return whole


class AgentFiles:
    """An agent's roots, and the last listing of what they hold."""

    def __init__(self, agent: Agent, config: Config) -> None:
        self.roots = config.roots(agent)
        self.listing: Listing | None = None
        self.listed_at = 0.0  # When the last look began, by `time.monotonic()`.
        self.empty_roots: list[str] = []  # Those of the config that hold no source.
        self.quiet_folders: Container[str] = ()  # The next listing need not look at their files.
        self._agent = agent
        self._config = config
        self._was_installed = False

    def list_all(self) -> Listing:
        """The very same listing as before, for as long as nothing in it has changed."""
        self.listed_at = time.monotonic()
        roots = self._config.roots(self._agent)  # A wildcard may match others by now.
        quiet, self.quiet_folders = self.quiet_folders, ()
        if not (self.listing and roots == self.roots and still_holds(self.listing, quiet)):
            self.roots, self.listing = roots, list_sources(self._agent, roots)
            self._was_installed = self.is_installed()
            used = set(map(os.path.realpath, {source.root for source in self.listing.sources}))
            self.empty_roots = [
                os.fsencode(entry).decode(errors="replace")
                for entry in self._config.provider(self._agent.name).roots or ()
                if used.isdisjoint(map(os.path.realpath, expand_root(entry)))
            ]
        return self.listing

    def recent_listing(self) -> Listing | None:
        """The last listing, while it is too young for another to be worth making."""
        return self.listing if time.monotonic() - self.listed_at < RECENT_SECONDS else None

    def list_path(self, path: str, known_folders: Mapping[str, FolderStamp]) -> Iterator[Listing]:
        """What one file or folder is or holds, for each root that it lies in."""
        for root in map(str, self.roots):
            if is_within(path, root):
                yield discover_path(self._agent.layout, root, path, known_folders)

    def is_installed(self) -> bool:
        return any(map(os.path.exists, self.roots))

    def has_come_or_gone(self) -> bool:
        return self.listing is not None and self._was_installed != self.is_installed()

    def notices(self) -> list[Notice]:
        problem = f"this root holds no session of {self._agent.title}"
        next_step = f"If it should, name the folder that is like ~/{self._agent.default_roots[0]}."
        return [Notice("empty_root", root, problem, next_step) for root in self.empty_roots]
