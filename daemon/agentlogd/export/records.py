"""Turning events into redacted records of the log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from agentlogd.core import projects
from agentlogd.core.text import one_line
from agentlogd.export.blocks import Block, day_name, tokens_of, tool_label, total_of
from agentlogd.log.record import (
    ERROR_GAP,
    MAX_ERROR_CHARACTERS,
    MAX_NAME_CHARACTERS,
    MAX_VALUE_CHARACTERS,
    RECORD_VERSION,
    CallRecord,
    RawRecord,
    UsageRecord,
    make_id,
    to_line,
)
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.events import Origin, Outcome, ToolCall, Usage

ERROR_START_CHARACTERS = 120
MAX_SUBJECT_CHARACTERS = 200
MAX_COMMAND_BYTES = 64 << 10

_encode_lines = msgspec.json.Encoder().encode_lines
_what_is_counted = attrgetter("tool", "status", "reason", "unclear")


@dataclass
class SessionKeys:
    """The keys that all the records of one origin share. A block encodes them only once."""

    of_call: RawRecord
    of_usage: RawRecord
    encoded: dict[str, Any] = field(default_factory=dict)  # Those of a call, by its tool.


class RecordMaker:
    """Makes the records of one source."""

    def __init__(self, provider: str, host: str, path: str, privacy: Privacy) -> None:
        self._provider = provider
        self._host = host
        self._redactor = privacy.redactor
        self._redact = privacy.redact
        self._path = self._redact(path.encode(errors="replace").decode())
        self._name = cache(partial(self._redact, limit=MAX_NAME_CHARACTERS))

    def session_keys(self, origin: Origin, repository: str | None) -> SessionKeys:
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
        of_call = {
            "cwd": origin.cwd and self._redact(origin.cwd, MAX_VALUE_CHARACTERS),
            "parent_session_id": origin.parent_session_id,
            "subagent": origin.subagent or None,
            "project_hash": origin.project_hash,
            "session_kind": origin.session_kind and self._name(origin.session_kind),
            "session_summary": summary and self._name(summary),
            "native_session_file": self._path,
        }
        return SessionKeys(_without_empty(shared | of_call), _without_empty(shared))

    def call(self, call: ToolCall, shared: SessionKeys) -> CallRecord:
        identity = make_id(self._provider, "call", call.key)
        record = self._own_keys_of_call(identity, call)
        return replace(record, extra=self._extra_keys(call), **shared.of_call)

    def call_block(self, calls: Iterable[ToolCall], shared: SessionKeys, hour: str) -> Block:
        """`calls` have different keys, and were all made in this hour."""
        by_id = {make_id(self._provider, "call", call.key): call for call in calls}
        records = []
        for identity, call in by_id.items():
            records.append(record := self._own_keys_of_call(identity, call))
            if call.extra or not (rest := shared.encoded.get(call.native_tool)):
                rest = _in_place_of_provider(shared.of_call | self._extra_keys(call))
                if not call.extra:
                    shared.encoded[call.native_tool] = rest
            record.provider = rest
        numbers = Counter(map(_what_is_counted, by_id.values()))
        tallies = [
            (tool_label(tool), status, reason or unclear, hour, number)
            for (tool, status, reason, unclear), number in numbers.items()
        ]
        day = day_name("session", hour[:10])
        return Block(day, [*by_id], _encode_lines(records), tallies)

    def usage(self, usage: Usage, shared: SessionKeys) -> UsageRecord:
        return replace(self._own_keys_of_usage(usage), **shared.of_usage)

    def usage_block(self, usages: Iterable[Usage], shared: SessionKeys, hour: str) -> Block:
        """`usages` have different keys, and were all spent in this hour."""
        records = [*map(self._own_keys_of_usage, usages)]
        ids, totals, rest = [], {}, _in_place_of_provider(shared.of_usage)
        for record in records:
            record.provider = rest
            ids.append(bytes.fromhex(record.id))
            if record.series:
                totals[bytes.fromhex(record.series)] = total_of(record)
        text = _encode_lines(records)
        sums = map(sum, zip(*map(tokens_of, records), strict=True))
        tally = (shared.of_usage.get("model", ""), *sums)
        return Block(day_name("usage", hour[:10]), ids, text, [tally], totals)

    def outcome(self, outcome: Outcome) -> RawRecord:
        return _without_empty(
            {
                "tool_status": outcome.status,
                "exit_code": outcome.exit_code,
                "duration_ms": outcome.duration_ms,
                "error": outcome.error and self._error(outcome.error),
                "ended_at": outcome.ended_at,
                "reason": outcome.reason,
                "unclear": outcome.unclear,
                "background": outcome.background or None,
                "lines_added": outcome.lines_added,
                "lines_removed": outcome.lines_removed,
                "model": outcome.model and self._name(outcome.model),
                "mcp_server": outcome.mcp_server and self._name(outcome.mcp_server),
            }
        )

    def _own_keys_of_call(self, identity: bytes, call: ToolCall) -> CallRecord:
        record = CallRecord(
            RECORD_VERSION,
            identity.hex(),
            call.ts,
            "post",
            self._name(call.tool),
            self._name(call.native_tool),
            call.status,
            call.exit_code,
            call.duration_ms,
            call.call_id or None,
            call.ended_at,
        )
        if call.status in ("success", "pending"):
            record.background = call.background
            record.lines_added, record.lines_removed = call.lines_added, call.lines_removed
        else:
            record.reason, record.unclear = call.reason, call.unclear
        if call.error:
            record.error = self._error(call.error)
        if call.parent_call_id:
            record.parent_call_id = call.parent_call_id
        if call.ts_approximate:
            record.ts_approximate = True
        self._add_arguments(record, call)
        return record

    def _extra_keys(self, call: ToolCall) -> RawRecord:
        return {f"{self._provider}_tool": self._name(call.native_tool)} | {
            key: self._redact(value, MAX_VALUE_CHARACTERS) if isinstance(value, str) else value
            for key, value in _without_empty(call.extra or {}).items()
        }

    def _add_arguments(self, record: CallRecord, call: ToolCall) -> None:
        if call.cmd:
            record.cmd = command = self._redact(call.cmd)
            if len(data := command.encode()) > MAX_COMMAND_BYTES:
                record.cmd = data[:MAX_COMMAND_BYTES].decode(errors="ignore")
                record.cmd_truncated = True
        if call.workdir:
            record.workdir = self._redact(call.workdir, MAX_VALUE_CHARACTERS)
        if call.file:
            record.file = self._redact(call.file, MAX_VALUE_CHARACTERS)
        if call.files and len(call.files) > 1:
            record.files = [self._redact(file, MAX_VALUE_CHARACTERS) for file in call.files]
        if call.query:
            record.query = self._redact(call.query, MAX_VALUE_CHARACTERS)
        if call.search_root:
            record.search_root = self._redact(call.search_root, MAX_VALUE_CHARACTERS)
        if call.subject:
            start = self._redact(call.subject, MAX_NAME_CHARACTERS)
            record.subject = one_line(start, MAX_SUBJECT_CHARACTERS) or None
        if call.skill_name:
            record.skill_name = self._name(call.skill_name)
        if call.mcp_server:
            record.mcp_server = self._name(call.mcp_server)
        record.todo_count = call.todo_count

    def _error(self, output: str) -> str:
        """Its start says what was tried, but the cause mostly stands at its end."""
        end = MAX_ERROR_CHARACTERS - ERROR_START_CHARACTERS - len(ERROR_GAP)
        ends = self._redactor.without_middle(output, ERROR_START_CHARACTERS, end)
        text = self._redact(ends)
        if text != ends and ends != output:  # A secret may run on, or have pulled the middle in.
            text = self._redact(output)
        if len(text) <= MAX_ERROR_CHARACTERS:
            return text
        return text[:ERROR_START_CHARACTERS] + ERROR_GAP + text[-end:]

    def _own_keys_of_usage(self, usage: Usage) -> UsageRecord:
        identity, series = make_id(self._provider, "usage", usage.key).hex(), None
        if usage.running_total:
            total = f"{usage.key}\0{tokens_of(usage)}"
            identity, series = make_id(self._provider, "total", total).hex(), identity
        return UsageRecord(
            RECORD_VERSION,
            identity,
            usage.ts,
            usage.input,
            usage.cache_read,
            usage.cache_write,
            usage.output,
            usage.reasoning,
            usage.cache_write_1h and min(usage.cache_write_1h, usage.cache_write),
            usage.reported_cost_usd,
            usage.tier and self._name(usage.tier),
            series,
        )


def _in_place_of_provider(keys: RawRecord) -> Any:
    """`keys` begin with `provider`. As its value, this puts them all on the line, ready encoded."""
    return msgspec.Raw(to_line(keys)[len(b'{"provider":') : -len(b"}\n")])


def _without_empty(raw: RawRecord) -> RawRecord:
    return {key: value for key, value in raw.items() if value is not None and value != ""}
