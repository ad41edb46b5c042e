"""Turning events into redacted records of the log."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter

import msgspec

from agentlogd.core import projects
from agentlogd.core.text import one_line
from agentlogd.export.blocks import TOKEN_KINDS, Block, Entry, day_name, tool_label
from agentlogd.log.record import (
    ERROR_GAP,
    ERROR_START_CHARACTERS,
    MAX_COMMAND_BYTES,
    MAX_ERROR_CHARACTERS,
    MAX_NAME_CHARACTERS,
    MAX_SUBJECT_CHARACTERS,
    MAX_VALUE_CHARACTERS,
    RECORD_VERSION,
    SUCCESS_KEYS,
    CallKeys,
    RawRecord,
    UsageKeys,
    call_keys_of,
    make_id,
    to_line,
)
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.events import Origin, Outcome, ToolCall, Usage

_encode_lines = msgspec.json.Encoder().encode_lines
_tokens_of = attrgetter(*TOKEN_KINDS)
_what_is_counted = attrgetter("tool", "status", "reason", "unclear")


def as_logged(record: RawRecord) -> RawRecord:
    """A call that has waited for its outcome, without what only a success would have made true."""
    if record.get("tool_status") == "success":
        return record
    return {key: value for key, value in record.items() if key not in SUCCESS_KEYS}


def shorten_error(text: str) -> str:
    """Its start says what was tried, but the cause mostly stands at its end."""
    if len(text) <= MAX_ERROR_CHARACTERS:
        return text
    end = MAX_ERROR_CHARACTERS - ERROR_START_CHARACTERS - len(ERROR_GAP)
    return text[:ERROR_START_CHARACTERS] + ERROR_GAP + text[-end:]


def without_empty(record: RawRecord) -> RawRecord:
    return {key: value for key, value in record.items() if value is not None and value != ""}


@dataclass
class Place:
    """What all the records of one origin share, as the ends of their lines."""

    model: str
    end_of_call: bytes
    end_of_usage: bytes


def _end_of_line(keys: RawRecord) -> bytes:
    return b"," + to_line(without_empty(keys))[1:]


def _lines(own_keys: Sequence[object], end: bytes) -> bytes:
    return _encode_lines(own_keys).replace(b"}\n", end)


class RecordMaker:
    """Makes the records of one source."""

    def __init__(self, provider: str, host: str, path: str, privacy: Privacy) -> None:
        self._provider = provider
        self._host = host
        self._redact = privacy.redact
        self._path = self._redact(path.encode(errors="replace").decode())
        self._keys_type = call_keys_of(provider)
        self._name = cache(partial(self._redact, limit=MAX_NAME_CHARACTERS))

    def place(self, origin: Origin, repository: str | None) -> Place:
        project = origin.cwd and projects.folder_name(origin.cwd)
        names = {
            "model": origin.model,
            "project": project,
            "repo": projects.folder_name(repository) if repository else project,
            "branch": origin.branch,
        }
        shared = {"provider": self._provider, "host": self._host, "session_id": origin.session_id}
        shared |= {key: self._name(name) for key, name in names.items() if name}
        summary = origin.session_summary
        call_keys = {
            "cwd": origin.cwd and self._redact(origin.cwd, MAX_VALUE_CHARACTERS),
            "parent_session_id": origin.parent_session_id,
            "subagent": origin.subagent or None,
            "project_hash": origin.project_hash,
            "session_kind": origin.session_kind and self._name(origin.session_kind),
            "session_summary": summary and self._name(summary),
            "native_session_file": self._path,
        }
        model = shared.get("model", "")
        return Place(model, _end_of_line(shared | call_keys), _end_of_line(shared))

    def call_block(self, calls: Iterable[ToolCall], place: Place, hour: str) -> Block:
        """`calls` have different keys, and were all made in this hour."""
        by_id = {make_id(self._provider, "call", call.key): call for call in calls}
        keys = [self._call_keys(identity, call) for identity, call in by_id.items()]
        numbers = Counter(map(_what_is_counted, by_id.values()))
        tallies = [
            (tool_label(tool), status, reason or unclear, hour, number)
            for (tool, status, reason, unclear), number in numbers.items()
        ]
        day = day_name("session", hour[:10])
        return Block(day, [*by_id], _lines(keys, place.end_of_call), tallies)

    def call_entry(self, call: ToolCall, place: Place) -> Entry:
        identity = make_id(self._provider, "call", call.key)
        line = _lines([self._call_keys(identity, call)], place.end_of_call)
        tally = (tool_label(call.tool), call.status, call.reason or call.unclear, call.ts[:13], 1)
        day = day_name("session", call.ts[:10])
        return Entry(identity, day, line, tally, call.status == "pending", call.copied)

    def usage_block(self, usages: Iterable[Usage], place: Place, hour: str) -> Block:
        by_id: dict[bytes, UsageKeys] = {}
        for usage in usages:
            identity = make_id(self._provider, "usage", usage.key)
            by_id.setdefault(identity, self._usage_keys(identity, usage))
        keys = [*by_id.values()]
        tally = (place.model, *map(sum, zip(*map(_tokens_of, keys), strict=True)))
        day = day_name("usage", hour[:10])
        return Block(day, [*by_id], _lines(keys, place.end_of_usage), [tally])

    def usage_entry(self, usage: Usage, place: Place) -> Entry:
        identity, series = make_id(self._provider, "usage", usage.key), None
        counts = _tokens_of(usage)
        if usage.running_total:
            series, identity = identity, make_id(self._provider, "total", f"{usage.key}\0{counts}")
        keys = self._usage_keys(identity, usage)
        keys.series = series.hex() if series else None
        line, day = _lines([keys], place.end_of_usage), day_name("usage", usage.ts[:10])
        entry = Entry(identity, day, line, (place.model, *counts), False, usage.copied, series)
        if series:
            entry.total = (*counts, keys.cache_write_1h, keys.reported_cost_usd or 0)
        if series and usage.former_key:
            entry.former_series = make_id(self._provider, "usage", usage.former_key)
        return entry

    def outcome(self, outcome: Outcome) -> RawRecord:
        return without_empty(
            {
                "tool_status": outcome.status,
                "exit_code": outcome.exit_code,
                "duration_ms": outcome.duration_ms,
                "error": outcome.error and shorten_error(self._redact(outcome.error)),
                "ended_at": outcome.ended_at,
                "reason": outcome.reason,
                "unclear": outcome.unclear,
                "background": outcome.background or None,
                "lines_added": outcome.lines_added,
                "lines_removed": outcome.lines_removed,
            }
        )

    def _call_keys(self, identity: bytes, call: ToolCall) -> CallKeys | RawRecord:
        native_tool = self._name(call.native_tool)
        keys = self._keys_type(
            RECORD_VERSION,
            identity.hex(),
            call.ts,
            "post",
            self._name(call.tool),
            native_tool,
            native_tool,
            call.status,
            call.exit_code,
            call.duration_ms,
            call.call_id or None,
        )
        keys.ended_at = call.ended_at
        if call.status in ("success", "pending"):
            keys.background = call.background
            keys.lines_added, keys.lines_removed = call.lines_added, call.lines_removed
        else:
            keys.reason, keys.unclear = call.reason, call.unclear
        if call.error:
            keys.error = shorten_error(self._redact(call.error))
        if call.skill_name:
            keys.skill_name = self._name(call.skill_name)
        if call.mcp_server:
            keys.mcp_server = self._name(call.mcp_server)
        if call.subject:
            start = self._redact(call.subject, MAX_NAME_CHARACTERS)
            keys.subject = one_line(start, MAX_SUBJECT_CHARACTERS) or None
        if call.parent_call_id:
            keys.parent_call_id = call.parent_call_id
        if call.ts_approximate:
            keys.ts_approximate = True
        self._add_arguments(keys, call)
        return msgspec.to_builtins(keys) | self._extra_keys(call.extra) if call.extra else keys

    def _add_arguments(self, keys: CallKeys, call: ToolCall) -> None:
        if call.cmd:
            keys.cmd = command = self._redact(call.cmd)
            if len(data := command.encode()) > MAX_COMMAND_BYTES:
                keys.cmd = data[:MAX_COMMAND_BYTES].decode(errors="ignore")
                keys.cmd_truncated = True
        if call.workdir:
            keys.workdir = self._redact(call.workdir, MAX_VALUE_CHARACTERS)
        if call.file:
            keys.file = self._redact(call.file, MAX_VALUE_CHARACTERS)
        if call.files and len(call.files) > 1:
            keys.files = [self._redact(file, MAX_VALUE_CHARACTERS) for file in call.files]
        if call.query:
            keys.query = self._redact(call.query, MAX_VALUE_CHARACTERS)
        if call.search_root:
            keys.search_root = self._redact(call.search_root, MAX_VALUE_CHARACTERS)
        if call.todo_count is not None:
            keys.todo_count = call.todo_count

    def _extra_keys(self, extra: RawRecord) -> RawRecord:
        return {
            key: self._redact(value, MAX_VALUE_CHARACTERS) if isinstance(value, str) else value
            for key, value in without_empty(extra).items()
        }

    def _usage_keys(self, identity: bytes, usage: Usage) -> UsageKeys:
        return UsageKeys(
            RECORD_VERSION,
            identity.hex(),
            usage.ts,
            usage.input,
            usage.cache_read,
            usage.cache_write,
            usage.output,
            usage.reasoning,
            usage.cache_write_1h and min(usage.cache_write_1h, usage.cache_write),
            usage.reported_cost_usd,
            usage.tier and self._name(usage.tier),
        )
