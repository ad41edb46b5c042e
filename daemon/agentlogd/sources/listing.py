"""Listing all of an agent's sources."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agentlogd_exporters.agent import Agent
from agentlogd_exporters.discovery import Listing, discover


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


class Census(NamedTuple):
    listing: Listing
    digest: str  # Differs whenever any of the sources may, or their reader does.
    is_installed: bool


def take_census(agent: Agent, roots: list[Path]) -> Census:
    listing = list_sources(agent, roots)
    stamps = [source.path + source.stamp for source in listing.sources]
    digest = hashlib.sha256(os.fsencode("\0".join([str(agent.version), *stamps]))).hexdigest()
    return Census(listing, digest, is_installed=any(map(os.path.exists, roots)))
