"""The keys that a record has of its own. docs/log-format.md says what they mean.

Those that it shares with the rest of its session follow them on the line.
"""

import re
from functools import cache
from hashlib import blake2b
from typing import Any

import orjson
from msgspec import Struct, field

from agentlogd_exporters.events import Origin


class CallKeys(Struct, omit_defaults=True, gc=False):
    v: int
    id: str
    ts: str
    hook: str
    tool: str
    providers_tool: str
    native_tool: str
    tool_status: str
    exit_code: int | None = None
    duration_ms: int | None = None
    tool_call_id: str | None = None
    error: str | None = None
    cmd: str | None = None
    cmd_truncated: bool = False
    workdir: str | None = None
    file: str | None = None
    files: list[str] | None = None
    query: str | None = None
    search_root: str | None = None
    todo_count: int | None = None
    parent_call_id: str | None = None
    ts_approximate: bool = False
    ended_at: str | None = None
    reason: str | None = None
    unclear: str | None = None
    background: bool = False
    skill_name: str | None = None
    mcp_server: str | None = None
    subject: str | None = None
    lines_added: int | None = None
    lines_removed: int | None = None


@cache
def call_keys_of(provider: str) -> type[CallKeys]:
    class NamedForProvider(CallKeys):
        providers_tool: str = field(name=f"{provider}_tool")

    return NamedForProvider


class UsageKeys(Struct, omit_defaults=True, gc=False):
    v: int
    id: str
    ts: str
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int
    cache_write_1h: int = 0
    reported_cost_usd: float | None = None
    tier: str | None = None
    series: str | None = None


RawRecord = dict[str, Any]
RECORD_VERSION = 1
RECORD_ID = re.compile(r"[0-9a-f]{32}")


def record_id(record: RawRecord) -> bytes | None:
    """The id of one of agentlogd's records. The older scripts' lines have none."""
    text = record.get("id")
    return bytes.fromhex(text) if isinstance(text, str) and RECORD_ID.fullmatch(text) else None


def to_line(record: RawRecord) -> bytes:
    # Adding the newline makes a copy that fits; orjson's own result keeps a 4 KiB buffer.
    return orjson.dumps(record) + b"\n"


MAX_ERROR_CHARACTERS = 500
ERROR_START_CHARACTERS = 120
ERROR_GAP = "\n…\n"
MAX_SUBJECT_CHARACTERS = 200
MAX_COMMAND_BYTES = 64 << 10
MAX_VALUE_CHARACTERS = 64 << 10
MAX_NAME_CHARACTERS = 1024
# A pending call has these from its arguments. They are true only if it then succeeds.
SUCCESS_KEYS = ("background", "lines_added", "lines_removed")
OUTCOME_KEYS = (
    *("tool_status", "exit_code", "duration_ms", "error", "ended_at", "reason", "unclear"),
    *SUCCESS_KEYS,
)
_EMPTY_DIGEST = blake2b(digest_size=16)


def make_id(provider: str, kind: str, key: str) -> bytes:
    """Never change this: every log would get each of its calls a second time."""
    digest = _EMPTY_DIGEST.copy()  # Quicker than setting up a new one.
    digest.update(f"{provider}\0{kind}\0{key}".encode("utf-8", "replace"))
    return digest.digest()


def outcome_of(record: RawRecord) -> RawRecord:
    return {key: record[key] for key in OUTCOME_KEYS if key in record}


def origin_of(record: RawRecord) -> Origin:
    """As much of a record's origin as decides whether it may be stored."""
    keys = ("session_id", "cwd", "parent_session_id", "project_hash")
    values = {key: record[key] for key in keys if isinstance(record.get(key), str)}
    return Origin(**{"session_id": "", **values})


ID_BYTES = 16


def split_ids(data: bytes) -> list[bytes]:
    return [data[end - ID_BYTES : end] for end in range(ID_BYTES, len(data) + 1, ID_BYTES)]
