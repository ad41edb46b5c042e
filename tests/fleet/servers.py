"""What is shipped to: real programs on loopback, and a relay that records and misbehaves."""

import gzip
import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

from tests.home import wait_for

ROOT = Path(__file__).parents[2]
# Where `.ci/run` unpacks it, or else where it is installed.
DEBIAN_SERVER = shutil.which(
    "clickhouse-server", path=f"{ROOT}/.venv/clickhouse/usr/sbin:/usr/sbin"
)
SHARD_CONFIG = """<yandex>
<logger><level>warning</level><console>1</console></logger>
<listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<path>{folder}/</path><mark_cache_size>5368709120</mark_cache_size>
<profiles><default/></profiles><quotas><default/></quotas>
<users><default><password/><networks><ip>127.0.0.1</ip></networks>
<profile>default</profile><quota>default</quota></default></users>
<remote_servers><pair>{shards}</pair></remote_servers>
</yandex>"""
# Debian's server is from 2018. It also has no ZooKeeper here, so each shard is told by itself.
FOR_DEBIAN = {
    r" ON CLUSTER `pair`| CODEC\(\S+( LZ4)?\)": "",
    r" SETTINGS min_age_to_force_merge_seconds = \d+": "",
    r"DateTime64\(3, ": "DateTime(",
    r"LowCardinality\(String\)": "String",
    r"\bBool\b": "UInt8",
    r"mapFromArrays\(label_names, label_values\)": "label_values",
    "OR REPLACE VIEW": "VIEW",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def post(port, path, body, headers={}):  # noqa: B006
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3600)
    try:
        connection.request("POST", path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


class Program:
    def __init__(self, folder, port, command):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.log = Path(folder, "output.log")
        self._command = [*map(str, command)]
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self, *prefix):
        env = {"HOME": str(self.log.parent), "TZ": "UTC", "NO_COLOR": "1"}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*prefix, *self._command], cwd=ROOT, env=env, stdout=log, stderr=log
            )

    def wait_until_up(self):
        def listens():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        wait_for(listens, 120)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            return self.wait_until_up()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    def sql(self, text):
        text += " FORMAT JSONEachRow" * text.lstrip().startswith(("SELECT", "WITH"))
        status, reply = post(self.port, "/", text.encode())
        assert status == 200, reply.decode()
        return [json.loads(line) for line in reply.splitlines()]


def engine(folder):
    port = free_port()
    return Program(
        folder, port, [sys.executable, "-m", "tests.fleet.engine", folder / "data", port]
    )


def shards(folder):
    """The two servers of the cluster `pair`."""
    ports = [(free_port(), free_port()) for _ in range(2)]
    replica = "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"
    both = "".join(replica.format(tcp) for _, tcp in ports)
    found = []
    for http_port, tcp in ports:
        (own := folder / str(tcp)).mkdir(parents=True)
        config = own / "config.xml"
        config.write_text(SHARD_CONFIG.format(http=http_port, tcp=tcp, folder=own, shards=both))
        found.append(Program(own, http_port, [DEBIAN_SERVER, f"--config-file={config}"]))
    return found


def create_on_shards(servers, printed):
    for old, new in FOR_DEBIAN.items():
        printed = re.sub(old, new, printed)
    for statement in filter(str.strip, printed.split(";")):
        for server in servers:
            server.sql(statement)


def collector(folder):
    program = Path(find_spec("rotel").origin).with_name("rotel-agent")
    port = free_port()
    words = ["start", "--otlp-http-endpoint", f"127.0.0.1:{port}", "--exporter", "blackhole"]
    words += ["--otlp-grpc-endpoint", f"127.0.0.1:{free_port()}", "--debug-log=logs"]
    words += ["--debug-log=metrics"]
    return Program(folder, port, [program, *words, "--debug-log-verbosity", "detailed"])


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes  # Unpacked.


class Relay(ThreadingHTTPServer):
    """Passes each request on to `upstream`, if there is one, unless a fault is due.

    A fault is "drop" (passed on, but not answered), "hold" (neither), or a reply as
    `(status, headers, body)`. `judge` may give one for a request, once `faults` are used up.
    """

    def __init__(self, upstream=None, tls=None):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.upstream, self.requests, self.held, self.faults = upstream, [], [], deque()
        self.judge = lambda request: None
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # Either side may be killed at any time.

    def pass_on(self, request):
        return post(self.upstream.port, request.path, request.body) if self.upstream else (200, b"")


class _RelayHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        relay, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        is_packed = self.headers["Content-Encoding"] == "gzip"
        request = Request(self.path, self.headers, gzip.decompress(body) if is_packed else body)
        relay.requests.append(request)
        fault = relay.faults.popleft() if relay.faults else relay.judge(request)
        if fault == "hold":
            relay.held.append(request)
            return
        if isinstance(fault, tuple):
            status, headers, reply = fault
        else:
            (status, reply), headers = relay.pass_on(request), {}
        if fault != "drop":
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(reply)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass
