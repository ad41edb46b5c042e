"""Turning events into redacted records of the log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from hashlib import blake2b
from operator import attrgetter

import orjson

from agentlogd.core import projects
from agentlogd.core.privacy import Privacy
from agentlogd.export.entries import TOKEN_KINDS, Block, Entry, day_name, tool_label
from agentlogd.export.log import RECORD_VERSION, Record, to_line
from agentlogd_exporters.events import Origin, Outcome, ToolCall, Usage

MAX_ERROR_CHARACTERS = 500
MAX_COMMAND_BYTES = 64 << 10
MAX_VALUE_CHARACTERS = 64 << 10
MAX_NAME_CHARACTERS = 1024
OUTCOME_KEYS = ("tool_status", "exit_code", "duration_ms", "error")

_tokens_of = attrgetter(*TOKEN_KINDS)
_tool_and_status = attrgetter("tool", "status")


def make_id(provider: str, kind: str, key: str) -> bytes:
    """Never change this: every log would get each of its calls a second time."""
    return blake2b(f"{provider}\0{kind}\0{key}".encode(errors="replace"), digest_size=16).digest()


def outcome_of(record: Record) -> Record:
    return {key: record[key] for key in OUTCOME_KEYS if key in record}


def origin_of(record: Record) -> Origin:
    """As much of a record's origin as decides whether it may be stored."""
    keys = ("session_id", "cwd", "parent_session_id", "project_hash")
    values = {key: record[key] for key in keys if isinstance(record.get(key), str)}
    return Origin(**{"session_id": "", **values})


def without_empty(record: Record) -> Record:
    return {key: value for key, value in record.items() if value is not None and value != ""}


@dataclass
class Place:
    """What all the records of one origin share, as the ends of their lines."""

    model: str
    end_of_call: bytes
    end_of_usage: bytes


def _end_of_line(keys: Record) -> bytes:
    return b"," + to_line(without_empty(keys))[1:]


class RecordMaker:
    """Makes the records of one source."""

    def __init__(self, provider: str, host: str, path: str, privacy: Privacy) -> None:
        self._provider = provider
        self._host = host
        self._redact = privacy.redact
        self._path = self._redact(path.encode(errors="replace").decode())
        self._native_key = f"{provider}_tool"
        self._name = cache(partial(self._redact, limit=MAX_NAME_CHARACTERS))

    def place(self, origin: Origin, repository: str | None) -> Place:
        project = origin.cwd and projects.folder_name(origin.cwd)
        names = {
            "model": origin.model,
            "project": project,
            "repo": projects.folder_name(repository) if repository else project,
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
        lines = {
            identity: self._call_line(identity, call, place) for identity, call in by_id.items()
        }
        numbers = Counter(map(_tool_and_status, by_id.values()))
        tallies = [(tool_label(tool), status, hour, n) for (tool, status), n in numbers.items()]
        return Block(day_name("session", hour[:10]), lines, tallies)

    def call_entry(self, call: ToolCall, place: Place) -> Entry:
        identity = make_id(self._provider, "call", call.key)
        line = self._call_line(identity, call, place)
        tally = (tool_label(call.tool), call.status, call.ts[:13], 1)
        day = day_name("session", call.ts[:10])
        return Entry(identity, day, line, tally, call.status == "pending", call.copied)

    def usage_block(self, usages: Iterable[Usage], place: Place, hour: str) -> Block:
        by_id: dict[bytes, Usage] = {}
        for usage in usages:
            by_id.setdefault(make_id(self._provider, "usage", usage.key), usage)
        lines = {identity: _usage_line(identity, usage, place) for identity, usage in by_id.items()}
        sums = map(sum, zip(*map(_tokens_of, by_id.values()), strict=True))
        return Block(day_name("usage", hour[:10]), lines, [(place.model, *sums)])

    def usage_entry(self, usage: Usage, place: Place) -> Entry:
        identity, series = make_id(self._provider, "usage", usage.key), None
        counts = _tokens_of(usage)
        if usage.running_total:
            series, identity = identity, make_id(self._provider, "total", f"{usage.key}\0{counts}")
        line = _usage_line(identity, usage, place, series)
        day = day_name("usage", usage.ts[:10])
        return Entry(identity, day, line, (place.model, *counts), False, usage.copied, series)

    def _call_line(self, identity: bytes, call: ToolCall, place: Place) -> bytes:
        native_tool = self._name(call.native_tool)
        record: Record = {
            "v": RECORD_VERSION,
            "id": identity.hex(),
            "ts": call.ts,
            "hook": "post",
            "tool": self._name(call.tool),
            self._native_key: native_tool,
            "native_tool": native_tool,
        }
        self.add_outcome(record, call)
        self._add_arguments(record, call)
        if call.call_id:
            record["tool_call_id"] = call.call_id
        if call.parent_call_id:
            record["parent_call_id"] = call.parent_call_id
        if call.ts_approximate:
            record["ts_approximate"] = True
        return orjson.dumps(record)[:-1] + place.end_of_call

    def add_outcome(self, record: Record, outcome: Outcome | ToolCall) -> Record:
        record["tool_status"] = outcome.status
        if outcome.exit_code is not None:
            record["exit_code"] = outcome.exit_code
        if outcome.duration_ms is not None:
            record["duration_ms"] = outcome.duration_ms
        if outcome.error:
            record["error"] = self._redact(outcome.error, MAX_ERROR_CHARACTERS)
        return record

    def _add_arguments(self, record: Record, call: ToolCall) -> None:
        if call.cmd:
            record["cmd"] = command = self._redact(call.cmd)
            if len(data := command.encode()) > MAX_COMMAND_BYTES:
                record["cmd"] = data[:MAX_COMMAND_BYTES].decode(errors="ignore")
                record["cmd_truncated"] = True
        if call.workdir:
            record["workdir"] = self._redact(call.workdir, MAX_VALUE_CHARACTERS)
        if call.file:
            record["file"] = self._redact(call.file, MAX_VALUE_CHARACTERS)
        if call.files and len(call.files) > 1:
            record["files"] = [self._redact(file, MAX_VALUE_CHARACTERS) for file in call.files]
        if call.query:
            record["query"] = self._redact(call.query, MAX_VALUE_CHARACTERS)
        if call.search_root:
            record["search_root"] = self._redact(call.search_root, MAX_VALUE_CHARACTERS)
        if call.todo_count is not None:
            record["todo_count"] = call.todo_count
        if call.extra:
            for key, value in without_empty(call.extra).items():
                is_text = isinstance(value, str)
                record[key] = self._redact(value, MAX_VALUE_CHARACTERS) if is_text else value


def _usage_line(identity: bytes, usage: Usage, place: Place, series: bytes | None = None) -> bytes:
    record = {
        "v": RECORD_VERSION,
        "id": identity.hex(),
        "ts": usage.ts,
        "input": usage.input,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
        "output": usage.output,
        "reasoning": usage.reasoning,
    }
    if series:
        record["series"] = series.hex()
    return orjson.dumps(record)[:-1] + place.end_of_usage
