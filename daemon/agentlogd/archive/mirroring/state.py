"""What the mirror remembers between runs. It is a cache, and never leaves this machine."""

from contextlib import suppress
from copy import copy

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentlogd.archive import layout
from agentlogd.archive.git.clone import MIRROR_STATE, Clone
from agentlogd.archive.layout import read_catalog
from agentlogd.archive.parts import stored_files
from agentlogd.core.storage import write_file
from agentlogd.privacy.excluded_sessions import session_key
from agentlogd.privacy.verdict import Privacy, SessionVerdicts, Verdict
from agentlogd.sources.checkpoints import source_key
from agentlogd_exporters.archiving import StoredSession
from agentlogd_exporters.events import Origin


class CopiedPrefix(Struct, array_like=True, gc=False):
    """The whole lines of a source that are in its copy, so that only the rest need be redacted."""

    source_bytes: int = 0
    checksum: int = 0
    stored_bytes: int = 0


class FileState(Struct, array_like=True, gc=False):
    """One file in this host's folder, or one that would be there if it were allowed."""

    # Every session and folder that it has ever held, and the source's stamp when last looked at.
    origins: list[Origin] = []
    read_at: str = ""
    checkpoint: bytes = b""
    sidecar: bool = False
    # Whether the clone has a copy, and the stamp of the source that it was made from.
    archived: bool = False
    copied_at: str = ""
    prefix: CopiedPrefix | None = None


class DatabaseState(Struct, array_like=True, gc=False):
    stamp: str
    sessions: list[StoredSession]
    checkpoint: bytes = b""


class MirrorState(Struct):
    # It holds only under these privacy settings, and for this tree of the host's folder.
    rules: str = ""
    tree: str | None = None
    files: dict[str, FileState] = msgspec.field(default_factory=dict, name="notes")
    databases: dict[str, DatabaseState] = {}
    log_stamps: dict[str, str] = {}
    # The provider and id of each session that holds something forgotten.
    tainted: set[tuple[str, str]] = set()
    # What is barred is remembered only by hashes: of its path here, and of its sessions' ids.
    barred_files: set[int] = set()
    barred_sessions: set[int] = set()

    def drop_names_of_barred(self, verdicts: SessionVerdicts) -> None:
        for path, known in [*self.files.items()] if verdicts.is_strict else ():
            provider = layout.provider_of(path) or ""
            if not known.archived and verdicts.verdict(provider, known.origins) is Verdict.BARRED:
                self.barred_files.add(source_key(path))
                self.barred_sessions |= {
                    session_key(origin.session_id)
                    for origin in self.files.pop(path).origins
                    if origin.session_id and verdicts.verdict(provider, [origin]) is Verdict.BARRED
                }
        for database in self.databases.values() if self.barred_sessions else ():
            database.sessions = [
                session
                for session in database.sessions
                if session_key(session.origin.session_id) not in self.barred_sessions
            ]

    def verdicts(self, privacy: Privacy) -> SessionVerdicts:
        verdicts = SessionVerdicts(privacy, self.tainted, self.barred_sessions)
        for path, known in self.files.items() if verdicts.is_strict else ():
            verdicts.learn(layout.provider_of(path) or "", known.origins)
        return verdicts


def load_state(clone: Clone, rules: str) -> MirrorState:
    """`rules` is the digest of the present privacy rules."""
    state = MirrorState()
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
        state = msgspec.msgpack.decode(
            (clone.private / MIRROR_STATE).read_bytes(), type=MirrorState
        )
    tree = _own_tree(clone)
    if (state.rules, state.tree) == (rules, tree):
        return state
    # Look at everything again. Only what is known of files whose source has gone is worth keeping.
    files = {
        path: FileState(known.origins, sidecar=known.sidecar) for path, known in state.files.items()
    }
    own = clone.path / layout.host_folder(clone.host)
    for entry in read_catalog(own):
        files.setdefault(entry.path, FileState(entry.origins, sidecar=entry.sidecar))
    for path in filter(layout.provider_of, stored_files(own)):
        files.setdefault(path, FileState()).archived = True
    return MirrorState(
        rules, tree, {path: files[path] for path in filter(layout.provider_of, files)}
    )


def save_state(clone: Clone, state: MirrorState, privacy: Privacy) -> None:
    """Call this only once all that it describes is committed."""
    state.tree = _own_tree(clone)
    state = replace(
        state,
        files={**state.files},
        databases={path: copy(each) for path, each in state.databases.items()},
    )
    state.drop_names_of_barred(state.verdicts(privacy))
    write_file(clone.private / MIRROR_STATE, msgspec.msgpack.encode(state), durable=False)


def _own_tree(clone: Clone) -> str | None:
    return clone.resolve(f"HEAD:{layout.host_folder(clone.host)}")
