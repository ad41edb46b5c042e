"""Following the log for each destination. A cursor moves only once the other side has answered."""

import getpass
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core.config import MINUTE, Config
from agentlogd.core.errors import EXIT_FAILED, AgentlogdError, explain
from agentlogd.core.grouping import in_chunks
from agentlogd.core.host_identity import host_name
from agentlogd.core.tasks import SHIP_HEARTBEAT_SECONDS, TaskResult, scheduled_results
from agentlogd.core.units import format_count, time_or_zero
from agentlogd.fleet.clickhouse.rows import ClickHouse
from agentlogd.fleet.destination import Destination, HostReport, Sender
from agentlogd.fleet.log_facts import LogFacts, log_facts
from agentlogd.fleet.outgoing import Gate
from agentlogd.fleet.state import BLANKS, PROGRESS, ShipFolder
from agentlogd.fleet.transport import BusyError, RefusedError
from agentlogd.health.heartbeat import current_heartbeat
from agentlogd.history import price_list_version
from agentlogd.log.files import FileKind
from agentlogd.log.folder import LogFolder
from agentlogd.log.reader import LogBatch, LogCursor, LogReader
from agentlogd.log.record import Record

T = TypeVar("T")

READ_BYTES = 3 << 20
MAX_BATCHES = 200  # Each has a cursor of its own, which is not small.
MAX_REQUEST_BYTES = 4_000_000
RETRY_PAUSES = (0.5, 1.0, 2.0)
FIRST_BACKOFF_SECONDS = 5.0
LONGEST_BACKOFF_SECONDS = 5 * MINUTE
PATIENCE_SECONDS = MINUTE
# The first variable of each that is set names the run, and the second its job.
CI_SYSTEMS = {
    "github": ("GITHUB_RUN_ID", "GITHUB_JOB"),
    "gitlab": ("CI_PIPELINE_ID", "CI_JOB_NAME"),
    "buildkite": ("BUILDKITE_BUILD_ID", "BUILDKITE_LABEL"),
    "circleci": ("CIRCLE_WORKFLOW_ID", "CIRCLE_JOB"),
    "jenkins": ("BUILD_TAG", "JOB_NAME"),
}

_ID = re.compile(r"[0-9a-f]{32}")
_TIME = re.compile(r"(?:19[7-9]|2[01]\d)\d-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z", re.ASCII)


@dataclass(frozen=True)
class ShipOptions:
    names: Sequence[str] = ()  # Empty for all that are enabled.
    is_scheduled: bool = False  # A run by hand does not wait out a backoff.
    is_last_run: bool = False  # Of a CI job or a container.
    again: bool = False
    only_blanks: bool = False
    # For a dry run: takes each record as JSON, in place of the destination.
    show: Callable[[str], object] | None = None


class Shipped(Struct):
    """What one run did for one destination."""

    address: str = ""
    calls: int = 0
    usage_rows: int = 0
    blanked: int = 0
    left_out: int = 0  # Excluded, or without a proper id and time.
    refused: int = 0
    backlog_records: int = 0
    refused_in_all: int = 0
    retry_at: float = 0
    problem: str = ""
    next_step: str = ""
    warnings: list[str] = []


class _Parcel(Struct):
    """What goes of the log up to a cursor."""

    cursor: LogCursor
    items: dict[FileKind, list[bytes]] = {}
    blanks: dict[FileKind, list[bytes]] = {}
    left_out: int = 0
    days_with_gaps: set[str] = set()
    exclusions: str = ""


def ship(config: Config, options: ShipOptions) -> dict[str, Shipped]:
    """One destination's failure is in its result, and does not stop the others."""
    folder, dry_run = ShipFolder(config.output), options.show is not None
    with ExitStack() as stack:
        if not dry_run:
            LogFolder(config.output).prepare()
            stack.enter_context(folder.lock(2 if options.is_scheduled else PATIENCE_SECONDS))
        facts = stack.enter_context(log_facts(folder.facts_file, config.output, dry_run=dry_run))
        gate = Gate(config, facts, dry_run=dry_run)
        runs = [
            _Run(name, config, options, gate, facts)
            for name in options.names or config.destinations()
        ]
        for run in sorted(runs, key=lambda run: run.progress.failures):
            run.run(others_fail=any(other.progress.failures for other in runs if other is not run))
    return {run.name: run.result for run in runs}


def scheduled_ship(config: Config) -> TaskResult:
    return task_result(ship(config, ShipOptions(is_scheduled=True)))


def task_result(results: dict[str, Shipped]) -> TaskResult:
    task = TaskResult()
    for name, result in results.items():
        task.figures[f"backlog:{name}"] = result.backlog_records
        task.figures[f"refused:{name}"] = result.refused_in_all
        task.warnings += (f"{name}: {warning}" for warning in result.warnings)
    if failed := {name: result for name, result in results.items() if result.problem}:
        task.phase = "send" if len(failed) == len(results) else "send to some"
        task.exit_code, task.failed = EXIT_FAILED, True
        task.figures["retry_at"] = min(result.retry_at for result in failed.values())
        task.problem = "; ".join(f"{name}: {result.problem}" for name, result in failed.items())
        task.next_step = " ".join(dict.fromkeys(result.next_step for result in failed.values()))
    return task


@dataclass
class _Run:
    name: str
    config: Config
    options: ShipOptions
    gate: Gate
    facts: LogFacts
    result: Shipped = field(default_factory=Shipped)

    def __post_init__(self) -> None:
        self.folder = ShipFolder(self.config.output)
        self.progress = PROGRESS.load_or_empty(self.folder.progress_file(self.name))
        self._patience = sum(RETRY_PAUSES) if self.options.is_scheduled else PATIENCE_SECONDS

    def run(self, others_fail: bool) -> None:
        progress, result = self.progress, self.result
        try:
            self._destination = self._connect()
            self._begin()
            if self._wait_for_turn():
                self._send_blanks()
                if not self.options.only_blanks:
                    self._send_log()
                    self._send_report(others_fail)
                progress.failures, progress.problem, progress.next_step = 0, "", ""
        except BrokenPipeError:
            raise  # A dry run's reader has seen enough.
        except (AgentlogdError, OSError) as error:
            self._back_off(explain(error))
        self._save()
        result.refused_in_all = progress.refused
        if progress.failures:
            result.problem, result.next_step = progress.problem, progress.next_step
            result.retry_at = progress.failed_at + progress.pause
            unsent = LogReader(self.config.output, progress.cursor, on_error=id)
            result.backlog_records = sum(batch.text.count(b"\n") for batch in unsent)
        if result.refused:
            records = format_count(result.refused, "record")
            advice = "The server's log says why; `agentlogd ship --again` sends all once more."
            result.warnings.append(f"{records} refused for good. {advice}")

    def _connect(self) -> Destination:
        settings = self.config.ship[self.name]
        sender = _sender(self.config, self.options.is_last_run)
        if settings.kind == "clickhouse":
            return ClickHouse(self.name, settings, self.config, sender, self.gate, self.facts)
        from agentlogd.fleet.otlp import Otlp  # protobuf is slow to import.

        return Otlp(self.name, settings, self.config, sender, self.gate)

    def _begin(self) -> None:
        """Go back to whatever has to be sent again."""
        progress = self.progress
        self.result.address = address = self._destination.address
        if address != progress.address:
            progress.failures, progress.report = 0, ""
        if address != progress.address or self.options.again:
            progress.address, progress.cursor, progress.refused = address, LogCursor(), 0
        if progress.exclusions != self.gate.exclusions:
            self._rewind(progress.days_with_gaps.__contains__)
            progress.exclusions, progress.days_with_gaps = self.gate.exclusions, set()
        if isinstance(self._destination, ClickHouse):  # Where a row can be corrected.
            prices = _digest([sorted(self.config.prices.items()), price_list_version()])
            if progress.prices != prices:
                self._rewind(lambda day: "/usage_" in day)
                progress.prices = prices
        progress.sent_at = max(int(time.time()), progress.sent_at + 1)

    def _rewind(self, is_wanted: Callable[[str], bool]) -> None:
        days = self.progress.cursor.days
        self.progress.cursor = LogCursor({day: days[day] for day in days if not is_wanted(day)})

    def _wait_for_turn(self) -> bool:
        progress = self.progress
        waited = time.time() - progress.failed_at
        if not progress.failures or waited < 0 or self.options.show:
            return True
        if self.options.is_scheduled:
            return waited >= progress.pause
        if (left := progress.retry_after - waited) <= self._patience:
            time.sleep(max(left, 0))
        return left <= self._patience

    def _back_off(self, error: AgentlogdError) -> None:
        """By a random amount, or a fleet would all come back at once."""
        progress = self.progress
        longest = FIRST_BACKOFF_SECONDS * 2 ** min(progress.failures, 16)
        backoff = min(longest, LONGEST_BACKOFF_SECONDS) * random.uniform(0.5, 1)
        progress.retry_after = error.retry_after if isinstance(error, BusyError) else 0
        progress.failed_at, progress.pause = time.time(), max(backoff, progress.retry_after)
        progress.failures += 1
        progress.problem, progress.next_step = error.problem, error.next_step

    def _save(self) -> None:
        if not self.options.show:
            PROGRESS.save(self.folder.progress_file(self.name), self.progress)

    def _send_blanks(self) -> None:
        for path in sorted(self.folder.blanks_folder(self.name).glob("*.json")):
            if (blanks := BLANKS.load(path)) and isinstance(self._destination, ClickHouse):
                rows = {kind: [*map(str.encode, texts)] for kind, texts in blanks.rows.items()}
                self._send_every(rows)
                if not self.options.show:
                    path.unlink()

    def _send_every(self, blanks: dict[FileKind, list[bytes]]) -> None:
        """None of these may be given up."""
        for kind, items in blanks.items():
            for request in in_chunks(items, MAX_REQUEST_BYTES):
                self._post(kind, request)
                self.result.blanked += len(request)

    def _send_log(self) -> None:
        """While one parcel is on its way, the next is made."""
        errors: list[OSError] = []
        reader = LogReader(self.config.output, self.progress.cursor, on_error=errors.append)
        with ThreadPoolExecutor(1) as sender:
            sending = sender.submit(lambda: None)
            for parcel in map(self._parcel, _grouped(reader)):
                sending.result()
                sending = sender.submit(self._send_parcel, parcel)
            sending.result()
        if errors:
            raise explain(errors[0])

    def _parcel(self, batches: list[LogBatch]) -> _Parcel:
        parcel = _Parcel(batches[-1].cursor)
        if not any(batch.text for batch in batches):
            return parcel
        self.gate.prepare(batch.day.partition("/")[0] for batch in batches if batch.text)
        allowed, to_blank = [], []
        for batch in batches:
            for record in batch.records():
                if not is_shippable(record):
                    parcel.left_out += 1
                elif self.gate.allows(record):
                    allowed.append(record)
                else:
                    parcel.left_out += 1
                    parcel.days_with_gaps.add(batch.day)
                    # It may have left before it was excluded, and cannot be sent again cleaned.
                    to_blank += [record] * self.gate.held_forgotten_secret(record)
        parcel.exclusions = self.gate.exclusions
        parcel.blanks = self._destination.encode_blanks(to_blank)
        parcel.items = self._destination.encode(allowed, self.progress.sent_at)
        return parcel

    def _send_parcel(self, parcel: _Parcel) -> None:
        progress, result = self.progress, self.result
        self._send_every(parcel.blanks)
        refused = 0
        for kind, items in parcel.items.items():
            for request in in_chunks(items, MAX_REQUEST_BYTES):
                refused += (count := self._send_all_but_refused(kind, request))
                if kind == "session":
                    result.calls += len(request) - count
                else:
                    result.usage_rows += len(request) - count
        result.left_out += parcel.left_out
        result.refused += refused
        progress.refused += refused
        progress.days_with_gaps |= parcel.days_with_gaps
        if parcel.days_with_gaps and progress.exclusions != parcel.exclusions:
            progress.exclusions = ""  # They changed midway, and may change back.
        progress.cursor = parcel.cursor
        self._save()

    def _send_all_but_refused(
        self, kind: FileKind, items: list[bytes], is_part: bool = False
    ) -> int:
        """Halves a request until the records are found that are refused. Returns how many."""
        try:
            return self._post(kind, items)
        except RefusedError:
            if not (is_part or self._takes_anything(kind, items)):
                raise
        if len(items) == 1:
            return 1
        halves = items[: len(items) // 2], items[len(items) // 2 :]
        return sum(self._send_all_but_refused(kind, half, is_part=True) for half in halves)

    def _takes_anything(self, kind: FileKind, items: list[bytes]) -> bool:
        """If not, no record is to blame. Some servers refuse any empty request."""
        for sample in ([], items[-1:], items[:1]):
            with suppress(RefusedError):
                self._post(kind, sample)
                return True
        return False

    def _post(self, kind: FileKind, items: list[bytes]) -> int:
        if show := self.options.show:
            for item in items:
                show(self._destination.as_json(kind, item))
            return 0
        return self._retrying(partial(self._destination.send, kind, items))

    def _retrying(self, send: Callable[[], T]) -> T:
        started = time.monotonic()
        for pause in RETRY_PAUSES:
            try:
                return send()
            except BusyError as error:
                pause = max(pause, error.retry_after)
                if time.monotonic() - started + pause > self._patience:
                    raise
                time.sleep(pause)
        return send()

    def _send_report(self, others_fail: bool) -> None:
        if (report := _host_report(self.config, self.progress.refused, others_fail)) is None:
            return
        news = [report.heartbeat.problems, report.refused_records, self.config.labels]
        is_recent = 0 <= time.time() - self.progress.reported_at < SHIP_HEARTBEAT_SECONDS / 2
        if self.options.is_scheduled and is_recent and self.progress.report == _digest(news):
            return
        item = self._destination.encode_report(report)
        if self.options.show:
            self.options.show(self._destination.as_json(None, item))
            return
        try:
            self._retrying(partial(self._destination.send_report, item))
        except AgentlogdError as error:
            if isinstance(error, BusyError) or isinstance(self._destination, ClickHouse):
                raise
            # Some backends take only logs.
            self.result.warnings.append(f"the metrics were not taken: {error.problem}")
        self.progress.report, self.progress.reported_at = _digest(news), time.time()


def is_shippable(record: Record) -> bool:
    """The older scripts' lines have no id, so nothing could keep them from being repeated."""
    series = getattr(record, "series", None)
    has_ids = _ID.fullmatch(record.id) and (not series or _ID.fullmatch(series))
    return bool(has_ids and _TIME.fullmatch(record.ts) and time_or_zero(record.ts))


def _grouped(reader: LogReader) -> Iterator[list[LogBatch]]:
    """Many small days go in one request."""
    group, size = [], 0
    for batch in reader:
        group.append(batch)
        if (size := size + len(batch.text)) >= READ_BYTES or len(group) >= MAX_BATCHES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _sender(config: Config, is_last_run: bool) -> Sender:
    user = f"uid-{os.getuid()}"
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
    labels = (_labels_of_ci_run() if is_last_run else {}) | config.labels
    return Sender(
        host_name(config),
        _encodable(config.user or user),
        {_encodable(name): _encodable(value) for name, value in labels.items()},
        is_expected_back=not is_last_run or LogFolder(config.output).daemon_is_running(),
    )


def _labels_of_ci_run() -> dict[str, str]:
    for system, (run, job) in CI_SYSTEMS.items():
        if os.environ.get(run):
            return {"ci": system, "ci_run": os.environ[run], "ci_job": os.environ.get(job, "")}
    return {}


def _host_report(config: Config, refused: int, others_fail: bool) -> HostReport | None:
    """None before the first export."""
    if (heartbeat := current_heartbeat(config)) is None:
        return None
    tasks = scheduled_results(config)
    # That this arrives shows that an earlier failure to ship is over.
    failing = others_fail + sum(result.failed for name, result in tasks.items() if name != "ship")
    heartbeat = replace(heartbeat, problems=heartbeat.problems | {"failing_tasks": failing})
    times = {(name, ""): each.last_success_at for name, each in tasks.items() if name != "export"}
    times |= {("export", name): each.last_success for name, each in heartbeat.providers.items()}
    successes = {key: time_or_zero(moment) for key, moment in times.items() if moment}
    return HostReport(heartbeat, successes, refused)


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
