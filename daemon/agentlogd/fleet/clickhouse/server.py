"""Talking to ClickHouse over HTTP."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson

from agentlogd.core.config import Config, DestinationConfig
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.fleet.clickhouse import schema
from agentlogd.fleet.transport import TIMEOUT_SECONDS, Endpoint, RefusedError, Reply, read_headers

INSERT_SETTINGS = {
    "date_time_input_format": "best_effort",
    "input_format_skip_unknown_fields": "1",  # This host may be newer than the tables.
    "insert_distributed_sync": "1",  # Or a cluster would acknowledge before a shard has the rows.
}
NO_DATA_TO_INSERT = 108
_RUN_INIT = "Run `agentlogd fleet init` with an administrator's credentials."
_CHECK_CREDENTIALS = "Check the credentials in headers_file."
_CHECK_ROLE = "Use credentials whose role may do this: see docs/reference/clickhouse.md#roles."
# By ClickHouse's error code, which says more than the status that comes with it.
_FAULTS = {
    47: ("a column is missing", _RUN_INIT),
    60: ("a table is missing", _RUN_INIT),
    81: ("the database is missing", _RUN_INIT),
    62: ("it cannot parse the statement", "Upgrade ClickHouse."),
    **dict.fromkeys((192, 193, 194, 516), ("the login failed", _CHECK_CREDENTIALS)),
    **dict.fromkeys((164, 497), ("permission is denied", _CHECK_ROLE)),
    **dict.fromkeys((170, 701), ("there is no such cluster", "See system.clusters for its name.")),
}
# A value that cannot be parsed, is out of range, or breaks a constraint.
_FAULTS_OF_A_ROW = {6, 25, 26, 27, 38, 41, 69, 72, 117, 131, 190, 376, 469}


class Server:
    def __init__(self, name: str, settings: DestinationConfig) -> None:
        """Raises AgentlogdError."""
        if not settings.url:
            raise UsageError(f"ship.{name}.url is missing", "Add that key to the config.")
        self.database = settings.database
        self.address = f"{settings.url.rstrip('/')}, database {self.database}"
        headers = read_headers(settings.headers_file) if settings.headers_file else {}
        timeout = settings.timeout or TIMEOUT_SECONDS
        self._endpoint = Endpoint(
            f"{settings.url.rstrip('/')}/", headers, timeout, settings.ca_file
        )

    def insert(self, table: str, rows: list[bytes]) -> None:
        query = {"query": f"INSERT INTO `{self.database}`.{table} FORMAT JSONEachRow"}
        reply = self._endpoint.post(b"".join(rows), "application/x-ndjson", query | INSERT_SETTINGS)
        is_taken = reply.status == HTTPStatus.OK and reply.body.strip() in (b"", b"Ok.")
        if not is_taken and (rows or _error_code(reply) != NO_DATA_TO_INSERT):
            raise self._error_for(reply)

    def select(self, sql: str, values: Mapping[str, object] = {}) -> list[dict[str, Any]]:
        """`values` fill the `{name:Type}` in the query, and never become part of its text."""
        query = {f"param_{name}": _escaped(str(value)) for name, value in values.items()}
        query["database"] = self.database
        reply = self._endpoint.post(f"{sql} FORMAT JSONEachRow".encode(), "text/plain", query)
        try:
            rows = [orjson.loads(line) for line in reply.body.split(b"\n") if line]
        except orjson.JSONDecodeError:
            raise self._error_for(reply) from None
        # A query that fails midway has had its 200 already.
        if reply.status != HTTPStatus.OK or any(not _is_row(row) for row in rows):
            raise self._error_for(reply)
        return rows

    def create_tables(self, cluster: str | None, replicated: bool) -> None:
        first, *others = schema.statements(self.database, cluster, replicated)
        self._execute(first)
        for table in self.select(
            "SELECT name FROM system.tables WHERE database = currentDatabase()"
        ):
            found = re.fullmatch(r"calls_v(\d+)", table["name"])
            if found and int(found[1]) > schema.SCHEMA_VERSION:
                problem = f"{self.address} has tables of version {found[1]}, from a newer agentlogd"
                raise AgentlogdError(problem, "Upgrade agentlogd; nothing was changed.")
        for statement in others:
            self._execute(statement)

    def _execute(self, statement: str) -> None:
        reply = self._endpoint.post(statement.encode(), "text/plain", {"wait_end_of_query": "1"})
        if reply.status != HTTPStatus.OK or _error_code(reply):
            raise self._error_for(reply)

    def _error_for(self, reply: Reply) -> AgentlogdError:
        code = _error_code(reply)
        if code in _FAULTS:
            problem, next_step = _FAULTS[code]
            return AgentlogdError(f"{self.address}: {problem} (code {code})", next_step)
        error = self._endpoint.error_for(reply, f" with code {code}" if code else "")
        if code in _FAULTS_OF_A_ROW:
            return RefusedError(error.problem)
        if code and isinstance(error, RefusedError):  # No other code is worth losing a row for.
            return AgentlogdError(error.problem, error.next_step)
        return error


def _is_row(row: object) -> bool:
    return isinstance(row, dict) and "exception" not in row


def _error_code(reply: Reply) -> int:
    header = reply.headers.get("X-ClickHouse-Exception-Code", "")
    found = re.fullmatch(r"(\d{1,5})", header) or re.search(
        r"Code: (\d{1,5})[.,]", reply.body.decode(errors="replace")
    )
    return int(found[1]) if found else 0


def _escaped(text: str) -> str:
    """The server reads a parameter as it would a field of a tab-separated file."""
    clean = text.encode(errors="replace").decode()
    return clean.translate({ord("\\"): "\\\\", ord("\t"): "\\t", ord("\n"): "\\n"})


def chosen_destination(config: Config, name: str | None) -> tuple[str, DestinationConfig]:
    """The ClickHouse destination of this name, or else the first. It need not be enabled."""
    known = {key: each for key, each in config.ship.items() if each.kind == "clickhouse"}
    if not known:
        problem = "the config has no ClickHouse destination"
        raise UsageError(problem, 'Add a [ship.NAME] table with kind = "clickhouse" and a url.')
    if name and name not in known:
        problem = f"there is no ClickHouse destination named {name!r}"
        raise UsageError(problem, f"The config has: {', '.join(known)}.")
    name = name or next(iter(known))
    return name, known[name]
