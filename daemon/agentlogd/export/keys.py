"""The keys that a record has of its own. docs/log-format.md says what they mean.

Those that it shares with the rest of its session follow them on the line.
"""

from functools import cache

from msgspec import Struct, field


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
