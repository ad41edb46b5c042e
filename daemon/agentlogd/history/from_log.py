"""Calls and usage, from an exported log. A file that is deleted takes nothing with it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agentlogd.history.writer import IndexWriter, Row, short_key, stored_origin
from agentlogd.log.files import day_file_names, parse_line, read_lines
from agentlogd.log.record import RECORD_VERSION
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.agent import Agent, Reading, UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS
from agentlogd_exporters.discovery import Source, stat_source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import Position, open_tail
from agentlogd_exporters.values import LARGEST_INTEGER, restore, save

BATCH_BYTES = 4 << 20
BATCH_LINES = 8000

Number = Annotated[int, Meta(gt=-LARGEST_INTEGER, lt=LARGEST_INTEGER)]


class _Record(Struct, gc=False):
    """The keys that the index needs. The older scripts' lines have no id, and are left out.

    Absent text is empty, and flags become numbers: sqlite3 is slow to bind None and bool.
    """

    id: str
    ts: str
    session_id: str
    v: Annotated[int, Meta(le=RECORD_VERSION)] = RECORD_VERSION
    host: str | None = None
    cwd: str | None = None
    project_hash: str | None = None
    repo: str | None = None
    model: str | None = None
    parent_session_id: str | None = None
    subagent: bool = False
    tool: str | None = None
    tool_status: str = "unknown"
    cmd: str = ""
    query: str = ""
    file: str = ""
    files: list[str] | None = None
    search_root: str = ""
    exit_code: Number | None = None
    duration_ms: Number | None = None
    error: str = ""
    ts_approximate: bool = False
    reason: str = ""
    background: bool = False
    skill_name: str = ""
    mcp_server: str = ""
    subject: str = ""
    lines_added: Number | None = None
    lines_removed: Number | None = None
    ended_at: str = ""
    branch: str = ""
    project: str = ""
    series: str | None = None
    input: Number = 0
    cache_read: Number = 0
    cache_write: Number = 0
    output: Number = 0
    reasoning: Number = 0
    cache_write_1h: Number = 0
    tier: str = ""
    reported_cost_usd: float = 0


_DECODER = msgspec.json.Decoder(_Record)


class LogIndexer:
    """The day files of one provider that have changed."""

    def __init__(
        self, writer: IndexWriter, agent: Agent, output: Path, privacy: Privacy, redact: bool
    ) -> None:
        self._writer = writer
        self._provider = agent.name
        self._privacy = privacy
        self._redact = redact
        self._checkpoints = writer.checkpoints(agent, "log")
        folder = str(output / agent.name)
        files = []
        for name in day_file_names(output / agent.name):
            with suppress(FileNotFoundError):
                files.append(stat_source(folder, f"{folder}/{name}"))
        self._changed = self._checkpoints.sweep(files)
        self.bytes = sum(map(self._checkpoints.unread_bytes, self._changed))

    def read(self) -> Iterator[None]:
        """Add their records, and pause after each batch."""
        for source in self._changed:
            unread_bytes = self._checkpoints.unread_bytes(source)
            try:
                yield from self._read_file(source)
            except FileNotFoundError:
                pass  # It has just been gzipped or deleted.
            except (OSError, UnreadableError) as error:
                self._writer.cannot_read(source.path, getattr(error, "strerror", str(error)))
            self.bytes -= unread_bytes

    def _read_file(self, source: Source) -> Iterator[None]:
        path = Path(source.path)
        if path.suffix == ".gz":
            lines = read_lines(path)
            while batch := list(islice(lines, BATCH_LINES)):
                self._add(batch, path)
                yield
            self._checkpoints.save(source, b"", 0, final=True)
            return
        position = restore(self._checkpoints.load(source), Position)
        remaining_bytes = 1
        while remaining_bytes:
            with open_tail(source, position, reading := Reading()) as tail:
                self._add(list(tail.lines(BATCH_BYTES)), path)
                position, remaining_bytes = tail.position(), reading.remaining_bytes
            self._checkpoints.save(source, save(position), remaining_bytes, not remaining_bytes)
            yield

    def _add(self, lines: list[bytes], path: Path) -> None:
        calls: list[Row] = []
        usage: list[Row] = []
        sessions: dict[Row, int | None] = {}
        forgotten = self._privacy.forgotten
        for line in lines:
            if (record := _decode(line, path)) is None:
                continue
            host = self._writer.alias or record.host or self._writer.host
            if forgotten.hosts and record.ts <= forgotten.host_until(host):
                continue
            origin = (record.session_id, record.cwd, record.project_hash, host)
            if origin not in sessions:
                sessions[origin] = self._admit(record, host)
            if (session := sessions[origin]) is None:
                continue
            try:
                if record.tool is None:
                    usage.append(self._usage_row(session, record))
                else:
                    calls.append(self._call_row(session, record))
            except ValueError:
                continue  # Its id is not one of ours.
        self._writer.add_calls(calls)
        self._writer.add_usage(usage)

    def _admit(self, record: _Record, host: str) -> int | None:
        """The row of the record's session, unless it is left out."""
        origin = Origin(
            record.session_id,
            record.cwd,
            record.model,
            record.parent_session_id,
            project_hash=record.project_hash,
        )
        if self._privacy.excludes(origin):
            return None
        place = stored_origin(origin, self._privacy, record.repo)
        return self._writer.session(self._provider, place, host)

    def _call_row(self, session: int, record: _Record) -> Row:
        files = "\n".join(record.files) if record.files else record.file or record.search_root
        texts = (record.cmd, record.query, files, record.error, record.subject)
        names = (record.skill_name, record.mcp_server, record.branch)
        return (
            *(session, short_key(record.id), record.ts, int(record.subagent), record.tool),
            *(record.tool_status, record.reason, int(record.background), record.exit_code),
            *(record.duration_ms, record.ended_at, int(record.ts_approximate)),
            *(record.lines_added, record.lines_removed),
            *self._clean(*texts, *names),
        )

    def _usage_row(self, session: int, record: _Record) -> Row:
        return (
            *(session, short_key(record.id), record.ts, record.model),
            record.series and short_key(record.series),
            *(record.input, record.cache_read, record.cache_write, record.output, record.reasoning),
            *(record.cache_write_1h, record.reported_cost_usd),
            *self._clean(record.tier, record.project, record.repo or "", record.branch),
        )

    def _clean(self, *texts: str) -> Iterable[str]:
        return map(self._privacy.redact, texts) if self._redact else texts


def _decode(line: bytes, path: Path) -> _Record | None:
    try:
        return _DECODER.decode(line)
    except SHAPE_ERRORS:
        record = parse_line(line, path)  # It takes a BOM, and refuses a newer version.
    try:
        return msgspec.convert(record, _Record)
    except msgspec.ValidationError:
        return None
