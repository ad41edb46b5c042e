"""Finding ox's ledgers and reading their sessions. Neither git nor ox runs, so nothing is fetched.

A whole team writes to a ledger, so nothing in it is trusted: no link is followed, and any value
may be of the wrong type.
"""

import hashlib
import os
import re
import stat
import tomllib
from collections.abc import Iterable, Iterator
from enum import StrEnum
from io import BufferedReader
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from agentlogd.core.errors import UsageError
from agentlogd.core.paths import absolute, matching, xdg_base
from agentlogd.core.projects import repository_of
from agentlogd.summarizer import InputCall, InputMessage, InputStep
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.events import Status
from agentlogd_exporters.files import BLANK, open_file
from agentlogd_exporters.values import integer

TRANSCRIPT = "raw.jsonl"
MAX_POINTER_BYTES = 200
MAX_FILE_BYTES = 16 << 20
FAILURE_PREFIXES = (
    "Summary failed content validation",
    "Summary failed richness validation",
    "Summary generation failed",
)

PROJECT_CONFIG = ".sageox/config.json"
A_SESSION = "sessions/????-??-??T??-??-*/meta.json"

_REPO_ID = re.compile(r"\w[\w.-]*")
_SERVICE_PREFIX = re.compile(r"\A(?:api|www|app|git)\.")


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


class OxSession(Struct):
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


def read_sessions(ledger: Path) -> list[OxSession]:
    """Raises OSError only if the sessions cannot be listed."""
    return [*map(read_session, session_folders(ledger))]


def read_session(folder: Path) -> OxSession:
    meta_file, summary_file = folder / "meta.json", folder / "summary.json"
    summary = None if os.path.islink(summary_file) else read_object(summary_file)
    try:
        fields = None if os.path.islink(meta_file) else read_object(meta_file)
        meta = msgspec.convert(fields, Meta, strict=False)
    except msgspec.ValidationError:
        meta = None
    return OxSession(folder, meta, summary, *read_raw(folder))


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


class OxProject(Struct, frozen=True):
    folder: Path
    repo_id: str
    slug: str


class OxLedger(Struct, frozen=True):
    path: Path
    project: OxProject | None = None  # A ledger can outlive its project.


def find_ledgers(folders: Iterable[Path] = ()) -> list[OxLedger]:
    """The ledgers of the projects among `folders`, any that is one, and all in ox's own places."""
    found = []
    for folder in folders:
        if project := read_project(folder):
            found += ledgers_of(project)
        elif os.path.isdir(folder / "sessions") and matching(folder, A_SESSION):
            found.append(OxLedger(folder))
    found += [OxLedger(path) for data in _data_folders() for path in matching(data, "*/ledgers/*")]
    return _existing(sorted(found, key=lambda ledger: ledger.project is None))


def ledgers_of(project: OxProject) -> list[OxLedger]:
    """First the ledger that ox uses, then any that an older ox left behind."""
    checkout = Path(repository_of(str(project.folder)) or project.folder)
    homes = [project.folder, checkout]
    candidates = [
        *filter(None, map(_configured_ledger, homes)),
        *(data / project.slug / "ledgers" / project.repo_id for data in _data_folders()),
        *(Path(f"{home}_sageox", project.slug, "ledger") for home in homes),
        *(Path(f"{home}_sageox_ledger") for home in homes),
    ]
    return _existing(OxLedger(path, project) for path in candidates)


def read_project(folder: Path) -> OxProject | None:
    settings = read_object(folder / PROJECT_CONFIG) or {}
    repo_id = settings.get("repo_id")
    if not (isinstance(repo_id, str) and _REPO_ID.fullmatch(repo_id)):
        return None
    return OxProject(folder, repo_id, _slug(str(settings.get("endpoint") or "sageox.ai")))


def project_around(folder: Path) -> OxProject | None:
    """The project that holds `folder`. A worktree counts as its main checkout."""
    checkout = Path(repository_of(str(folder)) or folder)
    return next(filter(None, map(read_project, [folder, *folder.parents, checkout])), None)


def require_ledgers(folder: Path) -> list[OxLedger]:
    """The ledgers of the project that holds `folder`. Raises UsageError if there is none."""
    if not (project := project_around(folder)):
        raise UsageError(
            f"{folder} is not in an ox project: no {PROJECT_CONFIG} with a repo_id was found",
            "Name the project's folder with --project.",
        )
    if not (ledgers := ledgers_of(project)):
        problem = f"the ledger of {project.folder} is not on this machine"
        raise UsageError(problem, "Run `ox sync` in that folder.")
    return ledgers


def local_recordings(project: OxProject) -> list[Path]:
    """The folders of sessions that were recorded on this machine, shared or not."""
    caches = [xdg_base("XDG_CACHE_HOME", ".cache"), Path.home() / ".cache"]
    pattern = f"sageox/sessions/{project.repo_id}/sessions/*"
    return [folder for cache in dict.fromkeys(caches) for folder in matching(cache, pattern)]


def _slug(endpoint: str) -> str:
    try:
        host = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").hostname or ""
    except ValueError:
        host = ""
    return "localhost" if host == "127.0.0.1" else _SERVICE_PREFIX.sub("", host)


def _configured_ledger(folder: Path) -> Path | None:
    try:
        text = read_small_file(folder / ".sageox/config.local.toml").decode("utf-8-sig")
        path = tomllib.loads(text)["ledger"]["path"]
        return absolute(folder / os.path.expanduser(path)) if path else None
    except (OSError, UnreadableError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _data_folders() -> list[Path]:
    """Both are searched, as a service does not have the variables of the user's shell."""
    folders = [
        xdg_base("XDG_DATA_HOME", ".local/share") / "sageox",
        Path.home() / ".sageox/data",
    ]
    return folders[::-1] if os.environ.get("OX_XDG_DISABLE") else folders


def _existing(ledgers: Iterable[OxLedger]) -> list[OxLedger]:
    distinct: dict[str, OxLedger] = {}
    for ledger in ledgers:
        if os.path.isdir(ledger.path):
            distinct.setdefault(os.path.realpath(ledger.path), ledger)
    return list(distinct.values())


# The content of a session's `raw.jsonl`.

# As the user types it, or as Claude Code records a slash command that has no arguments.
_START_OR_STOP = re.compile(
    r"(?:\s*+(?:</?command-(?:name|message|args)>|/?ox-session-(?:start|stop)))++\s*"
)


def read_entries(path: Path) -> Iterator[InputStep]:
    """Raises OSError or UnreadableError."""
    for record in _records(path):
        kind, seq = record.get("type"), integer(record.get("seq"))
        content = _text(record.get("content"))
        if kind == "tool":
            outputs = filter(None, dict.fromkeys([content, _text(record.get("tool_output"))]))
            status: Status = "error" if record.get("is_error") else "unknown"
            tool, arguments = _text(record.get("tool_name")), _text(record.get("tool_input"))
            yield InputCall(tool, arguments, "\n".join(outputs), status, seq)
        elif kind in ("user", "assistant"):
            yield InputMessage(kind, content, seq)
        else:
            yield InputMessage("system", content or _text(record), seq)


def is_idle(session: OxSession) -> bool:
    """Whether the cache proves that the recording was only started and stopped."""
    commands = 0
    if not session.is_cached or session.cache_file.is_symlink():
        return False
    try:
        for record in _records(session.cache_file):
            kind = record.get("type")
            if kind == "user" and _START_OR_STOP.fullmatch(_text(record.get("content"))):
                commands += 1
            elif kind not in ("assistant", "system"):
                return False
    except (OSError, UnreadableError):
        return False
    # The start of any session looks idle, so a copy that was cut off proves nothing.
    return commands > 0 and session.cache_is_intact()


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """The entries, without header and footer. A damaged line is one with no type."""
    with open_file(str(path)) as file:
        for line in file:
            if not line.strip(BLANK):
                continue
            record = load_object(line) or {"content": line.decode(errors="replace")}
            if isinstance(nested := record.get("data"), dict):
                record = record | nested
            if record.get("type") not in ("header", "footer") and "_meta" not in record:
                yield record


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
