"""What the mirror remembers between runs. It is a cache, and never leaves this machine."""

import os
import struct
from contextlib import suppress
from copy import copy

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentlogd.archive import layout
from agentlogd.archive.git.clone import MIRROR_STATE, Clone
from agentlogd.archive.layout import read_catalog
from agentlogd.archive.parts import read_joined, stored_files, stored_size
from agentlogd.core.storage import write_file
from agentlogd.log.record import make_id
from agentlogd.privacy.excluded_sessions import session_key
from agentlogd.privacy.verdict import (
    COMPARED_BYTES,
    Privacy,
    PrivacySnapshot,
    SessionVerdicts,
    Verdict,
)
from agentlogd.sources.checkpoints import source_key
from agentlogd_exporters.archiving import StoredSession
from agentlogd_exporters.events import Origin

# In `Clone.private`: the id of each call and message that was read, and after each the digest of
# its session. It tells which sessions hold what is forgotten later, without reading them again.
NOTED_STEPS = "steps-v1"


class CopiedPrefix(Struct, array_like=True, gc=False):
    """The whole lines of a source that are in its copy, so that only the rest need be redacted."""

    source_bytes: int = 0
    checksum: int = 0
    stored_bytes: int = 0
    ends: int = 0  # A checksum of the file's inode, and of both ends of those lines.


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
    checkpoint: bytes = b""  # Masked with the path, since it can name any of the sessions.
    has_noted_steps: bool = False


class DayState(Struct, array_like=True, gc=False):
    """One day of one agent's log."""

    stamp: str
    sessions: set[tuple[str, str | None]] = set()  # Those in the copy, each with its parent.
    prefix: CopiedPrefix | None = None  # Only if the copy is just the lines of one plain file.
    damage: str = ""


class MirrorState(Struct):
    # It holds only under these privacy settings, and for this tree of the host's folder.
    rules: str = ""
    tree: str | None = None
    files: dict[str, FileState] = msgspec.field(default_factory=dict, name="notes")
    databases: dict[str, DatabaseState] = {}
    days: dict[str, DayState] = {}
    # With these, a session that is forgotten can be dealt with alone.
    rules_but_sessions: str = ""
    forgotten_sessions: set[str] = set()
    noted_steps_bytes: int = 0
    # The provider and id of each session that holds something forgotten. Saved as barred.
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
            elif not known.archived and (known.sidecar or not known.origins):
                del self.files[path]  # Its path may name a project, and it is quickly found again.
        self.barred_sessions |= {session_key(session_id) for _, session_id in self.tainted}
        self.tainted = set()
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


def load_state(clone: Clone, rules: PrivacySnapshot) -> MirrorState:
    state = MirrorState()
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
        state = msgspec.msgpack.decode(
            (clone.private / MIRROR_STATE).read_bytes(), type=MirrorState
        )
    tree = _own_tree(clone)
    if (state.rules, state.tree) == (rules.digest, tree):
        return state
    forgotten_sessions = rules.privacy.forgotten.sessions
    if (
        (state.rules_but_sessions, state.tree) == (rules.digest_but_sessions, tree)
        and state.forgotten_sessions <= forgotten_sessions
        and _has_noted_steps(clone, state)
    ):
        _find_tainted(clone, state, rules)
        state.rules, state.forgotten_sessions = rules.digest, forgotten_sessions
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
        rules.digest,
        tree,
        {path: files[path] for path in filter(layout.provider_of, files)},
        rules_but_sessions=rules.digest_but_sessions,
        forgotten_sessions=forgotten_sessions,
    )


def session_digest(provider: str, session_id: str) -> bytes:
    return make_id(provider, "session", session_id)[:COMPARED_BYTES]


def note_steps(clone: Clone, state: MirrorState, pairs: bytes) -> None:
    """Add to `NOTED_STEPS`, in place of whatever a run has added that never saved its state."""
    if not _has_noted_steps(clone, state):
        state.rules_but_sessions = ""
        return
    with (clone.private / NOTED_STEPS).open("ab") as file:
        file.truncate(state.noted_steps_bytes)
        state.noted_steps_bytes += file.write(pairs)
        file.flush()
        os.fsync(file.fileno())


def _has_noted_steps(clone: Clone, state: MirrorState) -> bool:
    return stored_size(clone.private / NOTED_STEPS) >= state.noted_steps_bytes


def _find_tainted(clone: Clone, state: MirrorState, rules: PrivacySnapshot) -> None:
    pairs = b"".join(read_joined(clone.private / NOTED_STEPS))[: state.noted_steps_bytes]
    holding = {
        session
        for step, session in struct.iter_unpack(f"{COMPARED_BYTES}s" * 2, pairs)
        if step in rules.forgotten_ids
    }
    for path, known in state.files.items():
        keys = ((layout.provider_of(path) or "", origin.session_id) for origin in known.origins)
        state.tainted.update(key for key in keys if session_digest(*key) in holding)
    for database in state.databases.values():
        if not database.has_noted_steps:
            database.stamp, database.checkpoint = "", b""


def save_state(clone: Clone, state: MirrorState, privacy: Privacy) -> None:
    """Call this only once all that it describes is committed."""
    state.tree = _own_tree(clone)
    state = replace(
        state,
        files={**state.files},
        barred_sessions={*state.barred_sessions},
        databases={path: copy(each) for path, each in state.databases.items()},
    )
    state.drop_names_of_barred(state.verdicts(privacy))
    write_file(clone.private / MIRROR_STATE, msgspec.msgpack.encode(state), durable=False)


def _own_tree(clone: Clone) -> str | None:
    return clone.resolve(f"HEAD:{layout.host_folder(clone.host)}")
