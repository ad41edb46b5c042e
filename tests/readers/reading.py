"""Running one reader over a root, without the rest of the program."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import DEFAULT_BUDGET_BYTES, Request
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind

FIXTURES = Path(__file__).parent.parent / "fixtures"
EVERYTHING = Kind.CALLS | Kind.USAGE | Kind.MESSAGES | Kind.SESSIONS


@dataclass
class Found:
    events: list = field(default_factory=list)
    skipped: Counter = field(default_factory=Counter)
    checkpoints: dict = field(default_factory=dict)

    def of(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]


def read_root(provider, root, checkpoints=None, kinds=EVERYTHING, budget=DEFAULT_BUDGET_BYTES):
    """Read every source to its end, and check that each event has the types it declares."""
    agent = load_agent(provider)
    found = Found(checkpoints=dict(checkpoints or {}))
    for source in agent.order(discover(agent.layout, str(root)).sources):
        while True:
            checkpoint = found.checkpoints.get(source.path, b"")
            reading = agent.read(source, checkpoint, Request(kinds, budget, wants_details_of=bool))
            for event in reading.events:
                assert msgspec.json.decode(msgspec.json.encode(event), type=type(event)) == event
            found.events += reading.events
            found.skipped += reading.skipped
            found.checkpoints[source.path] = reading.checkpoint
            if not reading.remaining_bytes:
                break
    return found
