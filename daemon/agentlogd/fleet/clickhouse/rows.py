"""Records as ClickHouse's rows, each with the version that decides which form of it counts."""

import posixpath
from functools import cache

from msgspec.structs import replace

from agentlogd.core import projects
from agentlogd.core.config import Config, DestinationConfig
from agentlogd.fleet.clickhouse import schema
from agentlogd.fleet.clickhouse.server import Server
from agentlogd.fleet.destination import HostReport, Sender
from agentlogd.fleet.log_facts import LogFacts
from agentlogd.fleet.outgoing import Gate, price_series
from agentlogd.history import Prices
from agentlogd.history.call_names import command_name, failure_name, file_name
from agentlogd.log.files import FileKind
from agentlogd.log.folder import LogFolder
from agentlogd.log.reader_versions import Revision, revision_of
from agentlogd.log.record import (
    CallRecord,
    RawRecord,
    Record,
    UsageRecord,
    to_line,
    tokens_in_series,
)

TABLES = {"session": schema.CALLS_TABLE, "usage": schema.USAGE_TABLE}
WITHOUT_RESULT, HAS_RESULT = {"pending": 0, "unknown": 1}, 2
VERSION_EPOCH = 1_735_689_600  # The start of 2025.


def outcome_rank(call: CallRecord) -> int:
    return HAS_RESULT if call.unclear else WITHOUT_RESULT.get(call.tool_status, HAS_RESULT)


@cache
def record_version(is_cleaned: bool, outcome: int, revision: Revision, sent_at: int) -> int:
    """Each of these counts only where all before it are equal, so sending again undoes nothing."""
    return _packed(
        (is_cleaned, 1),
        (outcome, 2),
        (revision.reader, 6),
        (revision.corrected_minute - VERSION_EPOCH // 60, 24),
        (sent_at - VERSION_EPOCH, 30),
    )


def series_version(parts: list[UsageRecord], is_cleaned: bool, revision: Revision) -> int:
    """A running total only grows, so the largest is the latest, however it is split."""
    return _packed(
        (sum(map(tokens_in_series, parts)), 38),
        (is_cleaned, 1),
        (revision.corrected_minute - VERSION_EPOCH // 60, 24),
    )


def _packed(*numbers_and_bits: tuple[int, int]) -> int:
    version = 0
    for number, bits in numbers_and_bits:
        version = version << bits | min(max(number, 0), (1 << bits) - 1)
    return version


def key_of(record: Record) -> str:
    """As a UUID. The records of a running total share one row."""
    name = (isinstance(record, UsageRecord) and record.series) or record.id
    return f"{name[:8]}-{name[8:12]}-{name[12:16]}-{name[16:20]}-{name[20:]}"


def blank_rows(records: list[Record]) -> dict[FileKind, list[bytes]]:
    """Each tells only the month, which puts it in the partition of the row that it replaces."""
    rows: dict[FileKind, list[bytes]] = {"session": [], "usage": []}
    for record in records:
        is_call = isinstance(record, CallRecord)
        month = {"ts" if is_call else "last_at": f"{record.ts[:7]}-01T00:00:00.000Z"}
        row = {"key": key_of(record), "version": schema.BLANK_VERSION, **month}
        rows["session" if is_call else "usage"].append(to_line(row))
    return rows


class ClickHouse:
    def __init__(
        self,
        name: str,
        settings: DestinationConfig,
        config: Config,
        sender: Sender,
        gate: Gate,
        facts: LogFacts,
    ) -> None:
        self._server = Server(name, settings)
        self.address = self._server.address
        self._settings = settings
        self._folder = LogFolder(config.output)
        self._prices = Prices(config.prices)
        self._sender = sender
        self._gate = gate
        self._facts = facts
        self._of_sender = {
            "user": sender.user,
            "label_names": [*sender.labels],
            "label_values": [*sender.labels.values()],
        }
        self._in_repository = cache(_in_repository)

    def encode(self, records: list[Record], sent_at: int) -> dict[FileKind, list[bytes]]:
        revision = cache(lambda provider: revision_of(self._folder, provider))
        calls = [record for record in records if isinstance(record, CallRecord)]
        usage = [
            self._usage_row(parts, revision(parts[0].provider), sent_at)
            for parts in self._usage_by_row([r for r in records if isinstance(r, UsageRecord)])
            if parts  # Or else its day has just been rewritten, and will be given again.
        ]
        return {
            "session": [to_line(self._call_row(c, revision(c.provider), sent_at)) for c in calls],
            "usage": usage,
        }

    def encode_blanks(self, records: list[Record]) -> dict[FileKind, list[bytes]]:
        return blank_rows(records)

    def _call_row(self, call: CallRecord, revision: Revision, sent_at: int) -> RawRecord:
        row = self._gate.keys_of(call, self._settings.detail)
        del row["id"]
        for flag in schema.FLAGS.intersection(row):
            row[flag] = 1
        # These are made of the row, which has only what may leave.
        if "cmd" in row:
            row["command"] = command_name(row["cmd"])
        if call.tool_status == "error":
            row["cause"] = failure_name(replace(call, error=row.get("error")))
        if paths := row.get("files") or ("file" in row and [row["file"]]):
            place = (row.get("cwd", ""), row.get("workdir", ""))
            row["repo_files"] = sorted({self._in_repository(*place, path) for path in paths})
        is_cleaned = self._gate.held_forgotten_secret(call)
        version = record_version(is_cleaned, outcome_rank(call), revision, sent_at)
        return {"key": key_of(call), "version": version, **row, **self._of_sender}

    def _usage_by_row(self, records: list[UsageRecord]) -> list[list[UsageRecord]]:
        rows = [[record] for record in records if not record.series]
        if totals := {record.series: record for record in records if record.series}:
            self._facts.learn_totals()
            whole = self._facts.whole_series([*totals.values()])
            rows += ([*filter(self._gate.allows, parts)] for parts in whole)
        return rows

    def _usage_row(self, parts: list[UsageRecord], revision: Revision, sent_at: int) -> bytes:
        last = parts[-1]
        is_cleaned = any(map(self._gate.held_forgotten_secret, parts))
        if last.series:
            version = series_version(parts, is_cleaned, revision)
        else:
            version = record_version(is_cleaned, HAS_RESULT, revision, sent_at)
        columns = []
        for part, cost in zip(parts, price_series(self._prices, parts), strict=True):
            keys = _ABSENT_OF_PART | self._gate.keys_of(part, self._settings.detail)
            keys["cost_usd"] = cost
            columns.append([*map(keys.pop, schema.PART_COLUMNS)])
        # What is left of the last part's keys tells of the session.
        keys["is_series"] = int(bool(keys.pop("series", None)))
        keys.update(zip(_PART_NAMES, zip(*columns, strict=True), strict=True))
        keys.update(self._of_sender, key=key_of(last), version=version, last_at=last.ts)
        return to_line(keys)

    def send(self, kind: FileKind, items: list[bytes]) -> int:
        self._server.insert(TABLES[kind], items)
        return 0

    def encode_report(self, report: HostReport) -> bytes:
        heartbeat, providers = report.heartbeat, report.heartbeat.providers.values()
        sums = ("calls", "held_calls", "backlog_files", "backlog_bytes")
        return to_line(
            {
                "host": heartbeat.host,
                "version": heartbeat.version,
                "updated_at": heartbeat.updated_at,
                "expected": int(self._sender.is_expected_back),
                "longest_silence_seconds": self._settings.longest_silence,
                **{key: sum(getattr(each, key) for each in providers) for key in sums},
                "refused_records": report.refused_records,
                **heartbeat.problems,
                **self._of_sender,
            }
        )

    def send_report(self, item: bytes) -> None:
        self._server.insert(schema.HOSTS_TABLE, [item])

    def as_json(self, kind: FileKind | None, item: bytes) -> str:
        return item.decode().rstrip("\n")


_PART_NAMES = [f"part.{key}" for key in schema.PART_COLUMNS]
_ABSENT_OF_PART: RawRecord = {
    key: {schema.NAME: "", schema.DOLLARS: None}.get(kind, 0)
    for key, kind in schema.PART_COLUMNS.items()
}


def _in_repository(cwd: str, workdir: str, path: str) -> str:
    base = posixpath.join(projects.as_posix(cwd), projects.as_posix(workdir))
    return projects.repository_path(file_name(base, path, projects.in_main_checkout))
