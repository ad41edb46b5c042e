"""What the mirror remembers between runs. It is a cache, and never leaves this machine."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from agentlogd.archive import layout
from agentlogd.archive.catalog import read_catalog
from agentlogd.archive.clone import Clone
from agentlogd.archive.parts import stored_files
from agentlogd.core.storage import write_file
from agentlogd.privacy.verdict import Privacy, SessionVerdicts
from agentlogd_exporters.archiving import StoredSession
from agentlogd_exporters.events import Origin

# A ledger of any other version is thrown away.
FILE_NAME = "ledger-v1"


class Prefix(Struct, array_like=True, gc=False):
    """The whole lines of a source that are in its copy, so that only the rest need be redacted."""

    source_bytes: int = 0
    checksum: int = 0
    stored_bytes: int = 0


class Note(Struct, array_like=True, gc=False):
    """One file in this host's folder, or one that would be there if it were allowed."""

    # Every session and folder that it has ever held, and the source's stamp when last looked at.
    origins: list[Origin] = []
    read_at: str = ""
    checkpoint: bytes = b""
    sidecar: bool = False
    # Whether the clone has a copy, and the stamp of the source that it was made from.
    archived: bool = False
    copied_at: str = ""
    prefix: Prefix | None = None


class Database(Struct, array_like=True, gc=False):
    stamp: str
    sessions: list[StoredSession]
    checkpoint: bytes = b""


class Ledger(Struct):
    # It holds only under these privacy settings, and for this tree of the host's folder.
    rules: str = ""
    tree: str | None = None
    notes: dict[str, Note] = {}
    databases: dict[str, Database] = {}
    log_stamps: dict[str, str] = {}
    # The provider and id of each session that holds something forgotten.
    tainted: set[tuple[str, str]] = set()

    def verdicts(self, privacy: Privacy) -> SessionVerdicts:
        verdicts = SessionVerdicts(privacy, self.tainted)
        for path, note in self.notes.items() if verdicts.is_strict else ():
            verdicts.learn(layout.provider_of(path) or "", note.origins)
        return verdicts


def load_ledger(clone: Clone, rules: str) -> Ledger:
    """`rules` is the digest of the present privacy rules."""
    ledger = Ledger()
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
        ledger = msgspec.msgpack.decode((clone.private / FILE_NAME).read_bytes(), type=Ledger)
    tree = _own_tree(clone)
    if (ledger.rules, ledger.tree) == (rules, tree):
        return ledger
    # Look at everything again. Only what is known of files whose source has gone is worth keeping.
    notes = {path: Note(note.origins, sidecar=note.sidecar) for path, note in ledger.notes.items()}
    own = clone.path / layout.host_folder(clone.host)
    for listed in read_catalog(own):
        notes.setdefault(listed.path, Note(listed.origins, sidecar=listed.sidecar))
    for path in filter(layout.provider_of, stored_files(own)):
        notes.setdefault(path, Note()).archived = True
    return Ledger(rules, tree, {path: notes[path] for path in filter(layout.provider_of, notes)})


def save_ledger(clone: Clone, ledger: Ledger) -> None:
    """Call this only once all that it describes is committed."""
    ledger.tree = _own_tree(clone)
    write_file(clone.private / FILE_NAME, msgspec.msgpack.encode(ledger), durable=False)


def _own_tree(clone: Clone) -> str | None:
    return clone.resolve(f"HEAD:{layout.host_folder(clone.host)}")
