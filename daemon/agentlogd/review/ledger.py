"""Reading a ledger's sessions from plain files. Neither git nor ox runs, so nothing is fetched.

A whole team writes to a ledger, so nothing in it is trusted: no link is followed, and any value
may be of the wrong type.
"""

import hashlib
import os
import stat
from enum import StrEnum
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec import Struct

from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS, loads
from agentlogd_exporters.files import open_file
from agentlogd_exporters.values import integer

TRANSCRIPT = "raw.jsonl"
MAX_POINTER_BYTES = 200
MAX_FILE_BYTES = 16 << 20
FAILURE_PREFIXES = (
    "Summary failed content validation",
    "Summary failed richness validation",
    "Summary generation failed",
)


class Raw(StrEnum):
    """What stands in the ledger in the place of a session's transcript."""

    POINTER = "pointer"
    CONTENT = "content"
    EMPTY = "empty"
    MISSING = "missing"
    UNREADABLE = "unreadable"

    @property
    def displaces_pointer(self) -> bool:
        return self not in (Raw.POINTER, Raw.MISSING)


class LfsObject(Struct, frozen=True):
    sha256: str
    size: int | None


class Meta(Struct):
    """`meta.json`. What decides a removal must be of the right type, or the file is unreadable."""

    entry_count: int | None = None
    files: dict[str, Any] | None = None
    draft: bool | None = None
    title: Any = None
    summary: Any = None
    username: Any = None


class Session(Struct):
    folder: Path
    meta: Meta | None  # None if it is missing or unreadable, and so is `summary`.
    summary: dict[str, Any] | None
    raw: Raw
    pointer: LfsObject | None

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def entries(self) -> int:
        return (self.meta and self.meta.entry_count) or 0

    @property
    def title(self) -> str:
        return trimmed(self.meta and self.meta.title)

    @property
    def user(self) -> str:
        return trimmed(self.meta and self.meta.username)

    @property
    def manifest(self) -> dict[str, Any]:
        """The session's stored artifacts, by name. These are not the files that it edited."""
        return (self.meta.files if self.meta else None) or {}

    @property
    def is_draft(self) -> bool:
        return bool(self.meta and self.meta.draft)

    def summary_text(self, key: str) -> str:
        return trimmed((self.summary or {}).get(key))

    @property
    def unreadable_files(self) -> list[str]:
        bad_summary = self.summary is None and os.path.lexists(self.folder / "summary.json")
        verdicts = {
            "meta.json": self.meta is None,
            "summary.json": bad_summary,
            TRANSCRIPT: self.raw is Raw.UNREADABLE,
        }
        return [name for name, unreadable in verdicts.items() if unreadable]

    @property
    def has_failure_stub(self) -> bool:
        texts = [self.title, trimmed(self.meta and self.meta.summary)]
        texts += map(self.summary_text, ("title", "summary"))
        return any(text.startswith(FAILURE_PREFIXES) for text in texts)

    @property
    def listed_transcript(self) -> LfsObject | None:
        entry = self.manifest.get(TRANSCRIPT)
        if not (isinstance(entry, dict) and (oid := trimmed(entry.get("oid")))):
            return None
        return LfsObject(_bare_oid(oid), integer(entry.get("size")))

    @property
    def transcript_object(self) -> LfsObject | None:
        return self.listed_transcript or self.pointer

    @property
    def raw_is_lost(self) -> bool:
        return self.raw is Raw.MISSING and TRANSCRIPT in self.manifest

    @property
    def pointer_differs(self) -> bool:
        return bool(self.pointer and self.listed_transcript not in (None, self.pointer))

    @property
    def cache_file(self) -> Path:
        return self.folder.parent.parent / ".sageox/cache/sessions" / self.name / TRANSCRIPT

    @property
    def is_cached(self) -> bool:
        return os.path.lexists(self.cache_file)

    def cache_is_intact(self) -> bool:
        """Whether the cache holds the whole transcript. ox itself compares only the size."""
        if os.path.islink(self.cache_file):
            return False
        try:
            with open_file(str(self.cache_file)) as file:
                if (expected := self.transcript_object) is None:
                    return True
                if expected.size not in (None, os.fstat(file.fileno()).st_size):
                    return False
                digest = hashlib.file_digest(cast(BufferedReader, file), "sha256")
                return digest.hexdigest() == expected.sha256
        except (OSError, UnreadableError):
            return False


def trimmed(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""


def session_folders(ledger: Path) -> list[Path]:
    """Raises OSError if they cannot be listed."""
    try:
        with os.scandir(ledger / "sessions") as entries:
            folders = [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []
    return sorted(folder for folder in folders if not folder.name.startswith("."))


def read_sessions(ledger: Path) -> list[Session]:
    """Raises OSError only if the sessions cannot be listed."""
    return [*map(read_session, session_folders(ledger))]


def read_session(folder: Path) -> Session:
    meta_file, summary_file = folder / "meta.json", folder / "summary.json"
    summary = None if os.path.islink(summary_file) else read_object(summary_file)
    try:
        fields = None if os.path.islink(meta_file) else read_object(meta_file)
        meta = msgspec.convert(fields, Meta, strict=False)
    except msgspec.ValidationError:
        meta = None
    return Session(folder, meta, summary, *read_raw(folder))


def read_raw(folder: Path) -> tuple[Raw, LfsObject | None]:
    try:
        info = os.lstat(folder / TRANSCRIPT)
        if not stat.S_ISREG(info.st_mode):
            return Raw.UNREADABLE, None
        if info.st_size > MAX_POINTER_BYTES:
            return Raw.CONTENT, None
        data = read_small_file(folder / TRANSCRIPT)
    except FileNotFoundError:
        return Raw.MISSING, None
    except (OSError, UnreadableError):
        return Raw.UNREADABLE, None
    if pointer := parse_pointer(data):
        return Raw.POINTER, pointer
    return (Raw.CONTENT if data else Raw.EMPTY), None


def parse_pointer(data: bytes) -> LfsObject | None:
    """The object that an LFS pointer names, as leniently as ox reads it."""
    first, *rest = data.decode("utf-8-sig", "replace").split("\n")
    fields = {key: value.strip() for key, _, value in (line.partition(" ") for line in rest)}
    oid, size = fields.get("oid"), fields.get("size", "")
    if first.startswith("version ") and "git-lfs" in first and oid and size.isdecimal():
        return LfsObject(_bare_oid(oid), int(size)) if int(size) else None
    return None


def _bare_oid(oid: str) -> str:
    return oid.lower().removeprefix("sha256:")


def read_small_file(path: Path) -> bytes:
    """Raises OSError or UnreadableError."""
    with open_file(str(path)) as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise UnreadableError("too large")
        return file.read()


def read_object(path: Path) -> dict[str, Any] | None:
    try:
        value = loads(read_small_file(path))
    except (OSError, UnreadableError, *SHAPE_ERRORS):
        return None
    return value if isinstance(value, dict) else None
