"""Taking what was forgotten, excluded or made secret out of the commits that wait for a push.

A note in the clone names the privacy rules that all those commits obey. Nothing is pushed unless
they are the present rules.
"""

from contextlib import suppress

from agentlogd.archive import layout, rewriting
from agentlogd.archive.checkout import move_to
from agentlogd.archive.clone import Clone
from agentlogd.archive.errors import EXIT_CONFLICT
from agentlogd.archive.mirror import Mirror
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import write_file
from agentlogd.privacy.forgotten import forgotten_file
from agentlogd.privacy.verdict import load_privacy_rules

NOTE = "obeyed-rules"


class Withdrawal:
    """Make one with the lock held, before any session or page is committed."""

    def __init__(self, config: Config, clone: Clone) -> None:
        self._config = config
        self._clone = clone
        self._note = clone.private / NOTE
        if (rules := load_privacy_rules(config).digest) == self._obeyed():
            return
        if self._is_waiting(clone.resolve(clone.upstream), layout.SESSIONS, layout.WIKI):
            self._note.unlink(missing_ok=True)  # Commits under two sets of rules obey neither.
        else:
            write_file(self._note, rules.encode())

    def is_due(self) -> bool:
        """`forget` takes no lock on the archive, so this can become true at any time."""
        return load_privacy_rules(self._config).digest != self._obeyed()

    def carry_out(self, tip: str | None) -> None:
        """Make all that HEAD adds to the remote's commit `tip` fit to be pushed, or raise."""
        clone, rules = self._clone, load_privacy_rules(self._config).digest
        pushed = tip or clone.resolve(clone.upstream)
        if not tip and clone.resolve("HEAD") and forgotten_file().exists():
            raise AgentlogdError(
                f"the remote is empty, and the history in {clone.path} may hold what was forgotten",
                "To start afresh, move that folder away and run `agentlogd archive init`."
                " To send the history all the same, `git push` it from there.",
                EXIT_CONFLICT,
            )
        if rules == self._obeyed():
            return
        if pushed and self._is_waiting(pushed, layout.SESSIONS, layout.WIKI):
            if self._is_waiting(pushed, layout.SESSIONS):
                self._mirror_again()
            move_to(clone, rewriting.without_earlier_text(clone, pushed))
        write_file(self._note, rules.encode())

    def _mirror_again(self) -> None:
        mirror = Mirror(self._config, self._clone)
        mirror.run()
        mirror.commit(f"Sync {self._clone.host}")
        if mirror.is_paused:
            raise AgentlogdError(
                f"the commits that wait in {self._clone.path} may hold what must now stay here,"
                " and there is too little free disk to clean them",
                "Free some disk space; nothing is pushed until then.",
            )

    def _obeyed(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._note.read_text(errors="replace")
        return None

    def _is_waiting(self, pushed: str | None, *folders: str) -> bool:
        """Whether any commit since `pushed` changes one of the folders."""
        if not self._clone.resolve("HEAD"):
            return False
        return bool(self._clone.commits_since(pushed, "--full-history", "--", *folders))
