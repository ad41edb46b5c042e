"""What shipping makes of a server's answers, and what it does with credentials."""

import json
import ssl
import subprocess

import pytest
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service

from agentlogd.core.config import load_config
from agentlogd.fleet import scheduled_ship, shipping
from tests.fleet.servers import Relay, free_port
from tests.home import snapshot

pytestmark = pytest.mark.slow

TOKEN = "k9-swordfish"


@pytest.fixture
def configure(home):
    agent = home.agent("codex")
    agent.run(agent.start(), "false", exit_code=1)
    (home.path / "headers").write_text(f"\ufeff# Ours\r\n\r\nAuthorization: Bearer {TOKEN}\r\n")

    def configure(url, kind="clickhouse", more="headers_file = '~/headers'"):
        home.configure(f"[ship.away]\nkind = '{kind}'\n{more}\n" + f"url = '{url}'" * bool(url))

    return configure


def sent(home, code=0):
    return home.json("ship", code=code)["destinations"]["away"]


def log_records(relay):
    bodies = (request.body for request in relay.requests if "logs" in request.path)
    requests = map(logs_service.ExportLogsServiceRequest.FromString, bodies)
    records = (r for each in requests for r in each.resource_logs[0].scope_logs[0].log_records)
    return [{a.key: a.value.ListFields()[0][1] for a in record.attributes} for record in records]


@pytest.mark.parametrize("kind", ["clickhouse", "otlp"])
def test_only_an_acknowledgement_moves_the_cursor(home, configure, relay, kind):
    configure(relay.url, kind)
    with Relay() as elsewhere:
        for status, headers in (
            (401, {}),
            (400, {}),  # Even to an empty request, so no record is to blame.
            (200, {"Content-Type": "text/html"}),
            (307, {"Location": f"{elsewhere.url}/{TOKEN}"}),
            (302, {"Location": elsewhere.url}),
        ):
            reply = (status, headers, f"<html>{TOKEN}".encode())
            relay.judge = lambda request, reply=reply: reply
            done = home.run("ship", "--json", code=1)
            assert json.loads(done.stdout)["destinations"]["away"]["backlog_records"] == 2
            assert str(status) in done.stderr and TOKEN not in done.stdout + done.stderr
        assert elsewhere.requests == []
    assert not any(TOKEN.encode() in data for data in snapshot(home.path / ".local").values())
    assert TOKEN not in str(home.run("ship", "--dry-run"))

    relay.judge = lambda request: None
    assert sent(home)["calls"] == 1
    assert relay.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_backlog_goes_in_compressed_requests_of_bounded_size(home, configure, relay, monkeypatch):
    configure(relay.url)
    agent = home.agent("claude")
    session = agent.start()
    for number in range(40):
        agent.run(session, f"echo {number}")
    home.run("--once")
    monkeypatch.setattr(shipping, "MAX_REQUEST_BYTES", 3000)

    assert not scheduled_ship(load_config()).failed

    assert {request.headers["Content-Encoding"] for request in relay.requests} == {"gzip"}
    assert max(len(request.body) for request in relay.requests) <= 3000
    calls = b"".join(request.body for request in relay.requests if "calls_v1" in request.path)
    assert calls.count(b"\n") == 41


def test_retry_after_is_honoured_by_later_runs_too(home, configure, relay):
    configure(relay.url)
    relay.faults += [(503, {}, b""), (429, {"Retry-After": 600}, b"")]
    sent(home, code=1)
    sent(home, code=1)
    result = scheduled_ship(load_config())
    assert len(relay.requests) == 2
    assert result.failed and result.by_destination("backlog") == {"away": 2}


def test_one_destination_that_is_down_does_not_stop_another(home, configure, relay):
    configure(relay.url)
    home.env |= {"AGENTLOGD_SHIP_DOWN_KIND": "otlp"}
    assert "ship.down has no url" in home.run("ship", code=1).stderr
    assert len(relay.requests) == 3


def test_what_was_left_out_goes_once_the_exclusion_is_taken_back(home, configure, relay):
    configure(relay.url)
    home.run("--once")
    home.env["AGENTLOGD_EXCLUDE_PROJECTS"] = "/work"
    assert (sent(home)["left_out"], sent(home)["left_out"]) == (2, 0)
    del home.env["AGENTLOGD_EXCLUDE_PROJECTS"]
    assert sent(home)["calls"] == 1


def test_a_header_that_is_malformed_is_not_repeated(home, configure, relay):
    configure(relay.url)
    (home.path / "headers").write_text(f"Bearer {TOKEN}")
    message = home.run("ship", code=1).stderr
    assert "line 1" in message and TOKEN not in message


def test_tls_is_verified(home, configure, require):
    require("openssl")
    key, certificate = home.path / "key.pem", home.path / "ca.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*words.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Relay(tls=context) as relay:
        configure(relay.url)
        assert "not trusted" in sent(home, code=1)["problem"] and relay.requests == []
        configure(relay.url, more="ca_file = '~/ca.pem'")
        assert sent(home)["calls"] == 1


def test_the_proxy_variables_apply(home, configure, relay):
    configure(url := f"http://127.0.0.1:{free_port()}")
    home.env["http_proxy"] = relay.url
    assert sent(home)["calls"] == 1 and relay.requests[0].path.startswith(url)


def test_otlp_has_the_conventions_names_and_takes_the_standard_variables(home, configure, relay):
    configure("", "otlp", more="")
    home.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = relay.url
    home.env["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"] = f"{relay.url}/own"
    home.env["OTEL_EXPORTER_OTLP_HEADERS"] = f"authorization=Bearer%20{TOKEN}, x-team=a"
    home.run("ship")

    assert [request.path for request in relay.requests] == ["/v1/logs", "/v1/logs", "/own"]
    assert relay.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    (call, usage), (logged,) = log_records(relay), home.records()
    assert call["log.record.uid"] == logged["id"] and call["gen_ai.tool.name"] == "Bash"
    assert (call["error.type"], call["process.exit.code"]) == ("tool_error", 1)
    assert usage["gen_ai.usage.input_tokens"] == 1000 and usage["agentlogd.cost_usd"] > 0
    assert b"agentlogd_host_heartbeat_timestamp_seconds" in relay.requests[-1].body

    home.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "http/json"
    home.run("ship", "--again")
    assert "resourceMetrics" in json.loads(relay.requests[-1].body)


def test_a_partial_success_is_counted_and_not_retried(home, configure, relay):
    configure(relay.url, "otlp")
    reply = logs_service.ExportLogsServiceResponse(partial_success={"rejected_log_records": 1})
    relay.faults += [(200, {}, reply.SerializeToString()), None, (404, {}, b"")]
    result = sent(home)
    assert result["refused"] == 1 and "metrics were not taken" in result["warnings"][0]
    assert len(log_records(relay)) == 2


def test_a_refused_record_blocks_nothing_where_empty_requests_are_refused(home, configure, relay):
    agent = home.agent("codex", seed=1)
    session = agent.start()
    for command in ("poison", "ls"):
        agent.run(session, command)
    configure(relay.url, "otlp", more="detail = 'full'")
    relay.judge = lambda request: (
        (400, {}, b"") if b"poison" in request.body or b"gen_ai" not in request.body else None
    )
    result = sent(home)
    assert (result["calls"], result["usage_rows"], result["refused"]) == (2, 3, 1)


def test_forget_names_a_destination_that_it_cannot_clean(home, configure, relay):
    configure(relay.url, "otlp")
    home.run("ship")
    home.configure("")
    left = home.json("forget", "--project", "/work/demo", "--yes")["left"]
    assert ["away"] in [leftover["paths"] for leftover in left]
