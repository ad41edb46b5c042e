"""What the user told agentlogd to forget, kept in a form that does not give it away."""

import hashlib
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec import Struct, field

from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import JsonFormat, write_file
from agentlogd.log.record import ID_BYTES, split_ids

MIN_SECRET_LENGTH = 6
SKETCH_BITS = 16
HASH_ROUNDS = 200
SECRET_MARKER = b"[REDACTED:forgotten]"


class SecretTrace(Struct):
    """Enough to recognise a secret inside any text.

    Hashing every substring would be far too slow. So the sketch gives away one bit for each of
    the secret's first bytes, and only the places that fit it are hashed.
    """

    length: int
    sketch: str
    digest: str


class Forgotten(Struct, dict=True):
    v: int = 1
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    sessions: set[str] = set()
    projects: set[str] = set()
    # A host goes on working, so it is forgotten up to a time.
    hosts: dict[str, str] = {}
    secrets: list[SecretTrace] = []

    def add_session(self, session_id: str) -> None:
        self.sessions.add(self._digest(session_id))

    def has_session(self, session_id: str) -> bool:
        return bool(self.sessions) and self._digest(session_id) in self.sessions

    def add_project(self, project_hash: str) -> None:
        self.projects.add(self._digest(project_hash))

    def has_project(self, project_hash: str) -> bool:
        return bool(self.projects) and self._digest(project_hash) in self.projects

    def add_host(self, host: str, until: str) -> None:
        self.hosts[self._digest(host)] = until

    def host_until(self, host: str) -> str:
        """The `ts` up to which the host is forgotten; empty if it is not."""
        return self.hosts.get(self._digest(host), "")

    def add_secret(self, secret: str) -> None:
        data = _to_bytes(secret)
        sketch = data[:SKETCH_BITS].translate(self._bit_of_byte).decode()
        trace = SecretTrace(len(data), sketch, self._slow_digest(data))
        if trace not in self.secrets:
            self.secrets.append(trace)

    def redact(self, text: str) -> str:
        data = _to_bytes(text)
        bits = data.translate(self._bit_of_byte)
        for trace in self.secrets:
            sketch = trace.sketch.encode()
            start = bits.find(sketch)
            while start >= 0:
                if self._slow_digest(data[start : start + trace.length]) == trace.digest:
                    data = data[:start] + SECRET_MARKER + data[start + trace.length :]
                    bits = data.translate(self._bit_of_byte)
                    start += len(SECRET_MARKER) - 1
                start = bits.find(sketch, start + 1)
        return data.decode(errors="surrogatepass")

    def fingerprint(self, value: str) -> str:
        """By which a secret or a name is recognised, and which does not give it away."""
        return self._slow_digest(_to_bytes(value))

    @cached_property
    def _bit_of_byte(self) -> bytes:
        return bytes(b"01"[byte & 1] for byte in hashlib.shake_128(self.salt.encode()).digest(256))

    def _digest(self, name: str) -> str:
        return hashlib.sha256(_to_bytes(self.salt + name)).hexdigest()

    def _slow_digest(self, data: bytes) -> str:
        return hashlib.pbkdf2_hmac("sha256", data, self.salt.encode(), HASH_ROUNDS).hex()


_FORGOTTEN = JsonFormat(
    Forgotten,
    version=1,
    without_it="what you had forgotten would come back",
    if_damaged="Restore it from a backup, or delete it and run `agentlogd forget` again.",
)


def _to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def forgotten_file() -> Path:
    return paths.data_folder() / "forgotten.json"


def unfinished_marker() -> Path:
    """Stands from the first change of a `forget` until it has cleaned everything."""
    return paths.data_folder() / "forget.unfinished"


class UnfinishedForget(Struct):
    option: str = ""  # `session`, `project`, `host` or `secret`.
    fingerprint: str = ""  # Of the host or the secret.
    output: str = ""
    started_at: str = ""
    not_cleaned: list[str] = []  # Empty while it runs, and if it was interrupted.
    series: set[str] = set()  # The running totals that it takes out of the log.


class _Unfinished(Struct):
    runs: list[UnfinishedForget] = []


_UNFINISHED = JsonFormat(_Unfinished, version=1)


def load_unfinished() -> list[UnfinishedForget]:
    if not unfinished_marker().exists():
        return []
    # The first release left the file empty.
    return _UNFINISHED.load_or_empty(unfinished_marker()).runs or [UnfinishedForget()]


def save_unfinished(runs: list[UnfinishedForget]) -> None:
    if runs:
        _UNFINISHED.save(unfinished_marker(), _Unfinished(runs))
    else:
        unfinished_marker().unlink(missing_ok=True)


def load_forgotten() -> Forgotten:
    return _FORGOTTEN.load(forgotten_file()) or Forgotten(salt="")


def save_forgotten(forgotten: Forgotten) -> None:
    _FORGOTTEN.save(forgotten_file(), forgotten)


def forgotten_for_editing() -> Forgotten:
    """As `load_forgotten`, but with a fresh salt if nothing has been forgotten yet."""
    return load_forgotten() if forgotten_file().exists() else Forgotten()


def _ids_file() -> Path:
    """Apart from the rest, which every pass loads."""
    return paths.data_folder() / "forgotten-ids-v1"


def forgotten_ids() -> set[bytes]:
    """Of the records and messages that were removed. A fork made later holds them again."""
    if not (forgotten_file().exists() and _ids_file().exists()):
        return set()
    if len(data := _ids_file().read_bytes()) % ID_BYTES:
        raise AgentlogdError(
            f"{_ids_file()} is damaged, and without it a fork could bring back what was forgotten",
            "Restore it from a backup, or delete it to accept that.",
        )
    return set(split_ids(data))


def add_forgotten_ids(ids: Iterable[bytes]) -> None:
    write_file(_ids_file(), b"".join(sorted(forgotten_ids().union(ids))))
