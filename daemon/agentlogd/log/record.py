"""The two records of the log, and their ids. docs/reference/log-format.md explains each key."""

import re
from hashlib import blake2b
from typing import Annotated, Any, TypeVar

import msgspec
import orjson
from msgspec import Meta, Struct

from agentlogd_exporters.events import Origin
from agentlogd_exporters.values import LARGEST_INTEGER

RECORD_VERSION = 1
ID_BYTES = 16
STATUSES = ("success", "error", "cancelled", "pending", "unknown")
TOKEN_KINDS = ("input", "cache_read", "cache_write", "output", "reasoning")
# A pending call has these from its arguments. They are true only if it then succeeds.
SUCCESS_KEYS = ("background", "lines_added", "lines_removed")
OUTCOME_KEYS = (
    *("tool_status", "exit_code", "duration_ms", "error", "ended_at", "reason", "unclear"),
    *SUCCESS_KEYS,
)

MAX_ERROR_CHARACTERS = 500
ERROR_GAP = "\n…\n"
MAX_VALUE_CHARACTERS = 64 << 10
MAX_NAME_CHARACTERS = 1024

Number = Annotated[int, Meta(gt=-LARGEST_INTEGER, lt=LARGEST_INTEGER)]
Count = Annotated[int, Meta(ge=0, lt=LARGEST_INTEGER)]
# A line as JSON gives it. Whatever rewrites the log uses this, so that no key is lost.
RawRecord = dict[str, Any]

_ID = re.compile(r"[0-9a-f]{32}")
_EMPTY_DIGEST = blake2b(digest_size=ID_BYTES)


class CallRecord(Struct, omit_defaults=True, gc=False):
    """A tool call. A line of the older scripts has no `id`, and may lack any key but `hook`."""

    v: int = 0
    id: str = ""
    ts: str = ""
    hook: str = ""
    tool: str = ""
    native_tool: str = ""
    tool_status: str = ""
    exit_code: Number | None = None
    duration_ms: Number | None = None
    tool_call_id: str | None = None
    ended_at: str | None = None
    reason: str | None = None
    unclear: str | None = None
    background: bool = False
    error: str | None = None
    cmd: str | None = None
    cmd_truncated: bool = False
    workdir: str | None = None
    file: str | None = None
    files: list[str] | None = None
    query: str | None = None
    search_root: str | None = None
    subject: str | None = None
    skill_name: str | None = None
    mcp_server: str | None = None
    lines_added: Number | None = None
    lines_removed: Number | None = None
    todo_count: Number | None = None
    parent_call_id: str | None = None
    ts_approximate: bool = False
    # From here on, the calls of a session mostly agree.
    provider: str = ""
    host: str = ""
    session_id: str = ""
    model: str | None = None
    project: str | None = None
    repo: str | None = None
    branch: str | None = None
    cwd: str | None = None
    parent_session_id: str | None = None
    subagent: bool = False
    project_hash: str | None = None
    session_kind: str | None = None
    session_summary: str | None = None
    native_session_file: str | None = None
    # The keys that only some agents have, such as `codex_tool`. In a line they stand unnested.
    extra: dict[str, Any] | None = None

    @property
    def origin(self) -> Origin:
        """As much of it as decides whether the record may be stored."""
        parent = self.parent_session_id
        return Origin(self.session_id, self.cwd, None, parent, project_hash=self.project_hash)


class UsageRecord(Struct, omit_defaults=True, gc=False):
    """Tokens spent. `input` excludes the cache, and `output` includes `reasoning`."""

    v: int
    id: str
    ts: str
    input: Count
    cache_read: Count
    cache_write: Count
    output: Count
    reasoning: Count
    cache_write_1h: Count = 0
    reported_cost_usd: float | None = None
    tier: str | None = None
    series: str | None = None  # The running total of which this is the growth.
    provider: str = ""
    host: str = ""
    session_id: str = ""
    model: str | None = None
    project: str | None = None
    repo: str | None = None
    branch: str | None = None
    series_before: Count = 0  # The tokens that the series had before this record.

    @property
    def origin(self) -> Origin:
        return Origin(self.session_id)


Record = CallRecord | UsageRecord
R = TypeVar("R", bound=Record)

_CALL_KEYS = frozenset(CallRecord.__struct_fields__) - {"extra"}
_NO_USAGE = {"v": 0, "id": "", "ts": ""} | dict.fromkeys(TOKEN_KINDS, 0)


def tokens_in_series(record: UsageRecord) -> int:
    """What this record adds to `series_before`."""
    return record.input + record.cache_read + record.cache_write + record.output + record.reasoning


def from_raw(raw: RawRecord) -> Record:
    if "hook" not in raw:
        return converted(raw, UsageRecord)
    extra = {key: value for key, value in raw.items() if key not in _CALL_KEYS}
    return converted(raw | {"extra": extra or None}, CallRecord)


def converted(raw: RawRecord, kind: type[R]) -> R:
    """A file may have been edited, so a value of the wrong type is left out."""
    blank = _NO_USAGE if issubclass(kind, UsageRecord) else {}

    def fits(some: RawRecord) -> R | None:
        try:
            return msgspec.convert(blank | some, kind)
        except msgspec.ValidationError:
            return None

    # The older scripts wrote null for what they did not know.
    given = {key: value for key, value in raw.items() if value is not None}
    return fits(given) or msgspec.convert(
        blank | {key: value for key, value in given.items() if fits({key: value})}, kind
    )


def to_raw(record: Record) -> RawRecord:
    raw: RawRecord = msgspec.to_builtins(record)
    raw |= raw.pop("extra", ())
    return raw


def to_line(raw: RawRecord) -> bytes:
    # Adding the newline makes a copy that fits; orjson's own result keeps a 4 KiB buffer.
    return orjson.dumps(raw) + b"\n"


def origin_of(raw: RawRecord) -> Origin:
    return from_raw(raw).origin


def outcome_of(raw: RawRecord) -> RawRecord:
    return {key: raw[key] for key in OUTCOME_KEYS if key in raw}


def make_id(provider: str, kind: str, key: str) -> bytes:
    """Never change this: every log would get each of its calls a second time."""
    digest = _EMPTY_DIGEST.copy()  # Quicker than setting up a new one.
    digest.update(f"{provider}\0{kind}\0{key}".encode("utf-8", "replace"))
    return digest.digest()


def parse_id(text: object) -> bytes | None:
    """None unless it is an id of agentlogd's. The older scripts' lines have none."""
    return bytes.fromhex(text) if isinstance(text, str) and _ID.fullmatch(text) else None


def record_id(raw: RawRecord) -> bytes | None:
    return parse_id(raw.get("id"))


def split_ids(data: bytes) -> list[bytes]:
    return [data[end - ID_BYTES : end] for end in range(ID_BYTES, len(data) + 1, ID_BYTES)]
