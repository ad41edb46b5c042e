"""OTLP over HTTP: a log record for each call and usage record, and the heartbeat as metrics."""

import os
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_service
from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.logs.v1 import logs_pb2 as logs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from agentlogd import __version__
from agentlogd.core.config import URL_HINT, Config, DestinationConfig, parse_url
from agentlogd.core.errors import UsageError
from agentlogd.core.units import parse_time
from agentlogd.fleet.destination import HostReport, Sender
from agentlogd.fleet.outgoing import Gate, price_series
from agentlogd.fleet.transport import TIMEOUT_SECONDS, Endpoint, checked_header, read_headers
from agentlogd.history import Prices
from agentlogd.log.files import FileKind
from agentlogd.log.record import CallRecord, Record

# The log's keys that the semantic conventions have a name for. The others get `agentlogd.`.
NAMES = {
    "id": "log.record.uid",
    "provider": "gen_ai.agent.name",
    "session_id": "gen_ai.conversation.id",
    "model": "gen_ai.request.model",
    "tool": "gen_ai.tool.name",
    "tool_call_id": "gen_ai.tool.call.id",
    "operation": "gen_ai.operation.name",
    "all_input": "gen_ai.usage.input_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
    "error_type": "error.type",
    "exit_code": "process.exit.code",
    "cmd": "process.command_line",
    "file": "file.path",
    "repo": "vcs.repository.name",
    "remote": "vcs.repository.url.full",
    "branch": "vcs.ref.head.name",
}
CONTENT_TYPES = {"http/protobuf": "application/x-protobuf", "http/json": "application/json"}
SCOPE = InstrumentationScope(name="agentlogd", version=__version__)


class _Signal:
    """Where logs or metrics go. The standard variables fill in what the config leaves out."""

    def __init__(self, name: str, settings: DestinationConfig, signal: str) -> None:
        self._signal = signal
        protocol = self._variable("PROTOCOL") or "http/protobuf"
        if protocol not in CONTENT_TYPES and not settings.url:
            problem = f"OTEL_EXPORTER_OTLP_PROTOCOL is not {' or '.join(CONTENT_TYPES)}"
            raise UsageError(problem, f"Set ship.{name}.url to the collector's HTTP address.")
        self._content_type = CONTENT_TYPES.get(protocol, CONTENT_TYPES["http/protobuf"])
        milliseconds, authority = self._variable("TIMEOUT"), self._variable("CERTIFICATE")
        timeout = min(float(milliseconds), 1e9) / 1000 if milliseconds.isdecimal() else None
        certificate = self._variable("CLIENT_CERTIFICATE")
        self.endpoint = Endpoint(
            self._url(name, settings.url),
            read_headers(settings.headers_file) if settings.headers_file else self._headers(),
            settings.timeout or timeout or TIMEOUT_SECONDS,
            settings.ca_file or (Path(authority) if authority else None),
            (certificate, self._variable("CLIENT_KEY") or None) if certificate else None,
            compresses=self._variable("COMPRESSION") != "none",
        )

    def _variable(self, ending: str) -> str:
        names = (f"OTEL_EXPORTER_OTLP_{part}{ending}" for part in (f"{self._signal.upper()}_", ""))
        return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")

    def _url(self, name: str, configured: str | None) -> str:
        url = configured or self._variable("ENDPOINT")
        try:
            parse_url(url)
        except ValueError:
            problem = f"ship.{name} has no url, and OTEL_EXPORTER_OTLP_ENDPOINT gives none to use"
            raise UsageError(problem, f"Set either to {URL_HINT}.") from None
        own = os.environ.get(f"OTEL_EXPORTER_OTLP_{self._signal.upper()}_ENDPOINT", "").strip()
        if own and not configured:
            return url  # A signal's own variable has the whole path.
        return f"{url.rstrip('/').removesuffix('/v1/logs')}/v1/{self._signal}"

    def _headers(self) -> dict[str, str]:
        items = filter(str.strip, self._variable("HEADERS").split(","))
        place = "an item of OTEL_EXPORTER_OTLP_HEADERS"
        parts = (item.partition("=") for item in items)
        return dict(checked_header((a, b, unquote(c)), place, "name=value") for a, b, c in parts)

    def post(self, request: Message, response: Message) -> None:
        """Fills in `response`. Raises AgentlogdError unless the request was acknowledged."""
        is_json = self._content_type.endswith("json")
        body = _as_json(request).encode() if is_json else request.SerializeToString()
        reply = self.endpoint.post(body, self._content_type)
        if reply.status >= 300 or reply.headers.get_content_subtype() == "html":
            raise self.endpoint.error_for(reply)
        try:
            if reply.body.startswith(b"{"):
                json_format.Parse(reply.body, response, ignore_unknown_fields=True)
            elif reply.body.strip().lower() != b"ok":
                response.ParseFromString(reply.body)
        except (DecodeError, json_format.ParseError, UnicodeError):
            raise self.endpoint.error_for(reply) from None


class Otlp:
    def __init__(
        self, name: str, settings: DestinationConfig, config: Config, sender: Sender, gate: Gate
    ) -> None:
        self._logs = _Signal(name, settings, "logs")
        self._metrics = partial(_Signal, name, settings, "metrics")
        self.address = self._logs.endpoint.url
        self._name = name
        self._detail = settings.detail
        self._prices = Prices(config.prices)
        self._sender = sender
        self._gate = gate
        own = {
            "service.name": "agentlogd",
            "service.version": __version__,
            "service.instance.id": f"{sender.user}@{sender.host}",
            "host.name": sender.host,
            "user.name": sender.user,
        }
        self._resource = Resource(attributes=_attributes(sender.labels | own))

    def encode(self, records: list[Record], sent_at: int) -> dict[FileKind, list[bytes]]:
        items: dict[FileKind, list[bytes]] = {"session": [], "usage": []}
        for record in records:
            kind: FileKind = "session" if isinstance(record, CallRecord) else "usage"
            items[kind].append(self._log_record(record, sent_at))
        return items

    def encode_blanks(self, records: list[Record]) -> dict[FileKind, list[bytes]]:
        return {}  # OTLP has no way to take a record back.

    def _log_record(self, record: Record, sent_at: int) -> bytes:
        keys = self._gate.keys_of(record, self._detail)
        del keys["ts"]
        if isinstance(record, CallRecord):
            event, body = "agentlogd.tool_call", f"{keys.get('tool')} {record.tool_status}"
            keys["operation"] = "execute_tool"
            if record.tool_status == "error":
                keys["error_type"] = record.reason or "tool_error"
        else:
            event, body = "agentlogd.usage", f"{keys.get('model', record.provider)} usage"
            keys["all_input"] = record.input + record.cache_read + record.cache_write
            if (cost := price_series(self._prices, [record])[0]) is not None:
                keys["cost_usd"] = cost
        if "files" in keys:
            keys["files"] = tuple(keys["files"])
        head = _head(event, body, "error_type" in keys, sent_at)
        moment = logs.LogRecord(time_unix_nano=round(parse_time(record.ts) * 1000) * 10**6)
        # Encoded messages that are joined read as one, so what repeats is encoded only once.
        return b"".join([head, moment.SerializeToString(), *map(_attribute, keys, keys.values())])

    def send(self, kind: FileKind, items: list[bytes]) -> int:
        response = logs_service.ExportLogsServiceResponse()
        self._logs.post(self._request(items), response)
        return min(max(response.partial_success.rejected_log_records, 0), len(items))

    def _request(self, items: list[bytes]) -> Message:
        request = logs_service.ExportLogsServiceRequest()
        scope = request.resource_logs.add(resource=self._resource).scope_logs.add(scope=SCOPE)
        for item in items:
            scope.log_records.add().MergeFromString(item)
        return request

    def encode_report(self, report: HostReport) -> bytes:
        request = metrics_service.ExportMetricsServiceRequest()
        scope = request.resource_metrics.add(resource=self._resource).scope_metrics.add(scope=SCOPE)
        metrics, now = {}, time.time_ns()
        for name, labels, value in self._samples(report):
            if name not in metrics:
                metrics[name] = scope.metrics.add(name=f"agentlogd_{name}")
            points = metrics[name].gauge.data_points
            points.add(attributes=_attributes(labels), time_unix_nano=now, as_double=value)
        return bytes(request.SerializeToString())

    def _samples(self, report: HostReport) -> Iterator[tuple[str, dict[str, str], float]]:
        """Named as the daemon's own metrics are, so that the same alerts fit."""
        heartbeat, host = report.heartbeat, {"host": report.heartbeat.host}
        if self._sender.is_expected_back:
            yield "host_heartbeat_timestamp_seconds", host, parse_time(heartbeat.updated_at)
        for kind, count in heartbeat.problems.items():
            yield "host_problems", host | {"kind": kind}, count
        for (task, provider), moment in report.last_successes.items():
            labels = {"task": task, "provider": provider}
            if self._sender.is_expected_back:
                yield "last_success_timestamp_seconds", labels, moment
            yield "sync_staleness_seconds", labels, max(time.time() - moment, 0)
        for provider, health in heartbeat.providers.items():
            yield "extractor_backlog_files", {"provider": provider}, health.backlog_files
            yield "extractor_backlog_bytes", {"provider": provider}, health.backlog_bytes
            yield "held_calls", {"provider": provider}, health.held_calls
        yield "ship_backlog_records", {"destination": self._name}, 0  # This is sent last.
        yield "ship_refused_records", {"destination": self._name}, report.refused_records

    def send_report(self, item: bytes) -> None:
        request = metrics_service.ExportMetricsServiceRequest.FromString(item)
        self._metrics().post(request, metrics_service.ExportMetricsServiceResponse())

    def as_json(self, kind: FileKind | None, item: bytes) -> str:
        if kind is None:
            return _as_json(metrics_service.ExportMetricsServiceRequest.FromString(item))
        return _as_json(logs.LogRecord.FromString(item))


def _as_json(message: Message) -> str:
    return str(json_format.MessageToJson(message, indent=None, use_integers_for_enums=True))


@lru_cache(1024)
def _head(event: str, body: str, is_error: bool, sent_at: int) -> bytes:
    record = logs.LogRecord(
        observed_time_unix_nano=sent_at * 10**9,
        severity_number=logs.SEVERITY_NUMBER_ERROR if is_error else logs.SEVERITY_NUMBER_INFO,
        severity_text="ERROR" if is_error else "INFO",
        event_name=event,
        body=_value(body),
    )
    return bytes(record.SerializeToString())


@lru_cache(1024, typed=True)
def _attribute(key: str, value: Any) -> bytes:
    record = logs.LogRecord()
    record.attributes.add(key=NAMES.get(key) or f"agentlogd.{key}", value=_value(value))
    return bytes(record.SerializeToString())


def _attributes(values: Mapping[str, str]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in values.items()]


def _value(value: Any) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=min(value, (1 << 63) - 1))
        case float():
            return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_value, value)))
