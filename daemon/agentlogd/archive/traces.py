"""Recognising what was forgotten in a session whose own id and folder do not give it away."""

from dataclasses import dataclass

from agentlogd.core.config import Config
from agentlogd.core.forgotten import Forgotten, forgotten_ids
from agentlogd.core.host import own_names
from agentlogd.export.records import make_id
from agentlogd_exporters.events import Message, ToolCall

# Of a message's id, only the start is known.
COMPARED_BYTES = 7


@dataclass(frozen=True)
class Traces:
    ids: frozenset[bytes]
    until: str  # The `ts` up to which this host is forgotten; empty if it is not.

    def __bool__(self) -> bool:
        return bool(self.ids or self.until)

    def match(self, provider: str, event: ToolCall | Message) -> bool:
        if self.until and event.ts <= self.until:
            return True
        kind = "call" if isinstance(event, ToolCall) else "message"
        return make_id(provider, kind, event.key)[:COMPARED_BYTES] in self.ids


def load_traces(config: Config, forgotten: Forgotten) -> Traces:
    # The host may have been forgotten before it was given its alias.
    ids = frozenset(identity[:COMPARED_BYTES] for identity in forgotten_ids())
    return Traces(ids, max(map(forgotten.host_until, own_names(config))))
