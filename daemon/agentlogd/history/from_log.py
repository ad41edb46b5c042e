"""Calls and usage, from an exported log. A file that is deleted takes nothing with it."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from agentlogd.history.writer import IndexWriter, Row, short_key, stored_origin
from agentlogd.log.files import FileKind
from agentlogd.log.reader import LogCursor, LogReader
from agentlogd.log.record import CallRecord, Record, UsageRecord
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.discovery import Source

# The cursor may lag behind the rows, since adding a record twice is harmless.
SAVE_CURSOR_BYTES = 8 << 20


class LogIndexer:
    """What is new in one provider's log. The older scripts' lines have no id, and are left out."""

    def __init__(
        self,
        writer: IndexWriter,
        agent: Agent,
        output: Path,
        privacy: Privacy,
        redact: bool,
        kind: FileKind | None = None,
    ) -> None:
        self._writer = writer
        self._provider = agent.name
        self._privacy = privacy
        self._redact = redact
        # The cursor is the one checkpoint of the provider's whole folder.
        self._folder = Source(str(output), str(output / agent.name), 0, 0, "")
        self._checkpoints = writer.checkpoints(agent, "log")
        self._checkpoints.sweep([self._folder])
        saved = self._checkpoints.load(self._folder)
        cursor = LogCursor.from_json(saved) if saved else None
        self._reader = LogReader(output, cursor, [agent.name], kind, on_error=self._cannot_read)

    @property
    def bytes(self) -> int:
        return self._reader.unread_bytes

    def read(self) -> Iterator[None]:
        """Add the records, and pause after each batch."""
        batch, unsaved_bytes = None, 0
        for batch in self._reader:
            self._add(batch.records())
            if (unsaved_bytes := unsaved_bytes + len(batch.text)) > SAVE_CURSOR_BYTES:
                self._save(batch.cursor)
                unsaved_bytes = 0
            yield
        if batch:
            self._save(batch.cursor)

    def _save(self, cursor: LogCursor) -> None:
        self._checkpoints.save(self._folder, cursor.to_json().encode(), 0, final=True)

    def _cannot_read(self, error: OSError) -> None:
        self._writer.cannot_read(str(error.filename), error.strerror or str(error))

    def _add(self, records: list[Record]) -> None:
        calls: list[Row] = []
        usage: list[Row] = []
        sessions: dict[Row, int | None] = {}
        forgotten = self._privacy.forgotten
        for record in records:
            if not (record.id and record.ts and record.session_id):
                continue
            host = self._writer.alias or record.host or self._writer.host
            if forgotten.hosts and record.ts <= forgotten.host_until(host):
                continue
            if isinstance(record, CallRecord):
                key: Row = (record.session_id, host, record.cwd, record.project_hash)
            else:
                key = (record.session_id, host)
            if key not in sessions:
                sessions[key] = self._admit(record, host)
            if (session := sessions[key]) is None:
                continue
            try:
                if isinstance(record, CallRecord):
                    calls.append(self._call_row(session, record))
                else:
                    usage.append(self._usage_row(session, record))
            except ValueError:
                continue  # Its id is not one of ours.
        if calls:
            self._writer.add_calls(calls)
        if usage:
            self._writer.add_usage(usage)

    def _admit(self, record: Record, host: str) -> int | None:
        """The row of the record's session, unless it is left out."""
        origin = replace(record.origin, model=record.model)
        if self._privacy.excludes(origin):
            return None
        place = stored_origin(origin, self._privacy, record.repo)
        return self._writer.session(self._provider, place, host)

    def _call_row(self, session: int, call: CallRecord) -> Row:
        """Absent text is empty, and flags are numbers: sqlite3 is slow to bind None and bool."""
        row = (
            session, short_key(call.id), call.ts, 1 if call.subagent else 0, call.tool,
            call.tool_status or "unknown", call.reason or "", 1 if call.background else 0,
            call.exit_code, call.duration_ms, call.ended_at or "", 1 if call.ts_approximate else 0,
            call.lines_added, call.lines_removed,
        )  # fmt: skip
        files = "\n".join(call.files) if call.files else call.file or call.search_root or ""
        texts = (
            call.cmd or "", call.query or "", files, call.error or "", call.subject or "",
            call.skill_name or "", call.mcp_server or "", call.branch or "",
            call.tool_call_id or "", call.parent_call_id or "", call.cwd or "", call.repo or "",
            call.workdir or "", "" if call.file or call.files else call.search_root or "",
        )  # fmt: skip
        return row + (self._clean(*texts) if self._redact else texts)

    def _usage_row(self, session: int, usage: UsageRecord) -> Row:
        names = (usage.tier or "", usage.project or "", usage.repo or "", usage.branch or "")
        return (
            *(session, short_key(usage.id), usage.ts, usage.model),
            usage.series and short_key(usage.series),
            *(usage.input, usage.cache_read, usage.cache_write, usage.output, usage.reasoning),
            *(usage.cache_write_1h, usage.reported_cost_usd or 0),
            *self._clean(*names),
        )

    def _clean(self, *texts: str) -> tuple[str, ...]:
        return tuple(map(self._privacy.redact, texts)) if self._redact else texts
