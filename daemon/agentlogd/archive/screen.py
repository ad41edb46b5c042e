"""Which sessions may leave this machine."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from agentlogd.archive import layout
from agentlogd.archive.ledger import Ledger
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.events import Origin

SessionKey = tuple[str, str]  # Provider and session id.


class Verdict(Enum):
    ALLOWED = auto()
    # Excluded or forgotten. A copy that the clone already has is taken out.
    BARRED = auto()
    # It might be either, so it stays on this machine.
    UNKNOWN = auto()


class Screen:
    """A session is barred whole, and with it all its descendants: they may hold its text."""

    def __init__(self, privacy: Privacy, ledger: Ledger) -> None:
        self._privacy = privacy
        self.is_strict = privacy.excludes_projects or bool(
            privacy.forgotten.sessions or ledger.tainted
        )
        self._barred: set[SessionKey] = set(ledger.tainted)
        self._placed: set[SessionKey] = set()
        self._children: dict[SessionKey, set[str]] = defaultdict(set)
        for path, note in ledger.notes.items() if self.is_strict else ():
            self.learn(layout.provider_of(path) or "", note.origins)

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
