"""The privacy rules as they stand at one moment."""

from dataclasses import dataclass
from hashlib import sha256

import msgspec

from agentlogd.core.config import Config
from agentlogd.log.record import make_id
from agentlogd.privacy.forgotten import forgotten_ids
from agentlogd.privacy.verdict import Privacy, load_privacy
from agentlogd_exporters.events import Message, ToolCall

# Of a message's id, only the start is known.
COMPARED_BYTES = 7


@dataclass(frozen=True)
class Rules:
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


def load_rules(config: Config) -> Rules:
    privacy = load_privacy(config)
    ids = frozenset(identity[:COMPARED_BYTES] for identity in forgotten_ids())
    settings = (config.exclude_projects, config.redact_patterns, config.archive.redact)
    written = msgspec.json.encode([settings, privacy.forgotten, len(ids)], order="deterministic")
    return Rules(privacy, ids, sha256(written).hexdigest())
