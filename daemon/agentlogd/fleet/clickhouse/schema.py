"""The tables and the three views. docs/reference/clickhouse.md explains them.

A table has a row for each time that something was sent, and a view shows only the row with the
highest `version` of each key. A table's name has its version: hosts upgrade one by one, so within
a version columns are only added.
"""

from agentlogd.log.record import TOKEN_KINDS

SCHEMA_VERSION = 1
CALLS_TABLE, USAGE_TABLE, HOSTS_TABLE = (
    f"{name}_v{SCHEMA_VERSION}" for name in ("calls", "usage", "hosts")
)
BLANK_VERSION = 1 << 63  # Above any other, so what is forgotten stays blank.

NAME = "LowCardinality(String)"
TEXT = "String CODEC(ZSTD(1))"
TIME = "DateTime64(3, 'UTC')"
NUMBER = "Nullable(Int64)"
DOLLARS = "Nullable(Float64)"
# Rows are in no order, so LZ4 alone finds only short repeats in numbers, which are slow to read.
_PACKED_KINDS = (TIME, NUMBER, "UInt64")

FLAGS = frozenset({"subagent", "background", "ts_approximate", "cmd_truncated"})
_LABELS = dict.fromkeys(("label_names", "label_values"), f"Array({NAME})")
LABELS_AS_MAP = "mapFromArrays(label_names, label_values) AS labels"
_AS_ID = "replaceAll(toString(key), '-', '')"
_VERSIONED = {"key": "UUID CODEC(NONE)", "version": "UInt64"}
_OF_SESSION = {
    **dict.fromkeys(("provider", "host", "user", "project", "repo", "remote", "branch"), NAME),
    "session_id": TEXT,
    # Sessions are counted and added up by this, which is far quicker to read than their ids.
    "session_hash": "UInt64 DEFAULT cityHash64(provider, session_id) CODEC(NONE)",
}
CALL_COLUMNS = {
    "ts": TIME,
    **_OF_SESSION,
    **dict.fromkeys(("tool", "native_tool", "tool_status", "reason", "unclear"), NAME),
    **dict.fromkeys(("model", "skill_name", "mcp_server"), NAME),
    **dict.fromkeys(("tool_call_id", "parent_call_id", "parent_session_id"), TEXT),
    **dict.fromkeys(sorted(FLAGS), "Bool"),
    **dict.fromkeys(("exit_code", "duration_ms", "lines_added", "lines_removed"), NUMBER),
    "todo_count": NUMBER,
    "ended_at": f"Nullable({TIME})",
    **dict.fromkeys(("cmd", "cwd", "workdir", "file", "query", "search_root"), TEXT),
    "files": "Array(String)",
    **dict.fromkeys(("subject", "error"), TEXT),
    # What `calls --by` groups by.
    **dict.fromkeys(("command", "cause"), TEXT),
    "repo_files": "Array(String)",
}
PART_COLUMNS = {
    "id": "String",
    "ts": TIME,
    **dict.fromkeys(("model", "tier"), NAME),
    **dict.fromkeys((*TOKEN_KINDS, "cache_write_1h"), "UInt64"),
    **dict.fromkeys(("reported_cost_usd", "cost_usd"), DOLLARS),
}
HOST_COUNTS = (
    *("calls", "held_calls", "backlog_files", "backlog_bytes"),
    *("refused_records", "unreadable_sources", "unknown_types", "failing_tasks"),
)
HOST_COLUMNS = {
    **dict.fromkeys(("host", "user", "version"), "String"),
    "updated_at": TIME,
    "expected": "Bool",
    "longest_silence_seconds": "Float64",
    **dict.fromkeys(HOST_COUNTS, "UInt64"),
}

# A view reads parts of like size at a third of the speed of one large part and a few small ones.
# A merge is also what takes a forgotten row off the disk.
_MERGED_HOURLY = "SETTINGS min_age_to_force_merge_seconds = 3600"
# Each table's columns, version column, layout, and the key that picks its shard. The time is no
# part of a key: two hosts may give one call different times.
_TABLES = {
    CALLS_TABLE: (
        _VERSIONED | CALL_COLUMNS | _LABELS,
        "version",
        f"PARTITION BY toYYYYMM(ts) ORDER BY key {_MERGED_HOURLY}",
        "toString(key)",
    ),
    # A row holds a whole running total, so the host that has seen the most of it stands for it.
    USAGE_TABLE: (
        _VERSIONED
        | {"last_at": TIME, "is_series": "Bool"}
        | _OF_SESSION
        | _LABELS
        | {f"part.{name}": kind for name, kind in PART_COLUMNS.items()},
        "version",
        f"PARTITION BY toYYYYMM(last_at) ORDER BY key {_MERGED_HOURLY}",
        "toString(key)",
    ),
    HOSTS_TABLE: (HOST_COLUMNS | _LABELS, "", "ORDER BY (host, user)", "host"),
}
_SILENCE = "toInt64(toUInt32(now())) - toUInt32(toDateTime(updated_at))"
_VIEWS = {
    "calls": (
        [f"{_AS_ID} AS id", *CALL_COLUMNS, LABELS_AS_MAP, "key"],
        f"{CALLS_TABLE} FINAL\nWHERE version < {BLANK_VERSION}",
    ),
    "usage": (
        [
            *(f"part.{name} AS {name}" for name in PART_COLUMNS),
            f"if(is_series, {_AS_ID}, '') AS series",
            *_OF_SESSION,
            LABELS_AS_MAP,
            "last_at",
        ],
        f"{USAGE_TABLE} FINAL\nARRAY JOIN part",  # A blank row has no parts.
    ),
    "hosts": (
        [
            *HOST_COLUMNS,
            LABELS_AS_MAP,
            f"{_SILENCE} AS age_seconds",
            "multiIf(NOT expected, 'not expected', age_seconds > longest_silence_seconds,"
            " 'silent', 'ok') AS state",
        ],
        f"{HOSTS_TABLE} FINAL",
    ),
}


def statements(database: str, cluster: str | None = None, replicated: bool = False) -> list[str]:
    """They can be run again at any time. The names have been checked by `parse_sql_name`."""
    on_cluster = f" ON CLUSTER `{cluster}`" if cluster else ""
    found = [f"CREATE DATABASE IF NOT EXISTS `{database}`{on_cluster}"]
    for table, (columns, version, layout, shard_key) in _TABLES.items():
        lines = ",\n".join(_column(name, kind) for name, kind in columns.items())
        local = f"{table}_local" if cluster else table
        engines = {local: f"{'Replicated' * replicated}ReplacingMergeTree({version}) {layout}"}
        if cluster:
            shards = f"'{cluster}', '{database}', '{local}', cityHash64({shard_key})"
            engines[table] = f"Distributed({shards})"
        found += (
            f"CREATE TABLE IF NOT EXISTS `{database}`.{name}{on_cluster} (\n{lines}\n)"
            f" ENGINE = {engine}"
            for name, engine in engines.items()
        )
    for view, (selected, source) in _VIEWS.items():
        lines = ",\n    ".join(selected)
        found.append(
            f"CREATE OR REPLACE VIEW `{database}`.{view}{on_cluster} AS SELECT\n    {lines}"
            f"\nFROM `{database}`.{source}"
        )
    return found


def _column(name: str, kind: str) -> str:
    """The columns named `part.*` make up one nested table."""
    codec = " CODEC(T64, LZ4)" if kind in _PACKED_KINDS else ""
    return f"    `{name}` {f'Array({kind})' if name.startswith('part.') else kind}{codec}"
