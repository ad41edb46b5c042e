"""The daemon's HTTP side: `/`, `/metrics` and `/healthz`. None of them waits for a pass."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from agentlogd.core.config import Address
from agentlogd.core.errors import AgentlogdError, explain
from agentlogd.runtime import journal

PLAIN_TEXT = "text/plain; charset=utf-8"
REQUEST_TIMEOUT_SECONDS = 10
MAX_REQUEST_BYTES = 64 << 10
# Each takes a thread and a descriptor, and the export must never run out of either.
MAX_CONNECTIONS = 8
# While all are taken, a client that has not sent its request by then makes room for the next.
CROWDED_TIMEOUT_SECONDS = 0.05
SHUTDOWN_POLL_SECONDS = 2.0
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Reply(NamedTuple):
    body: bytes
    content_type: str = PLAIN_TEXT
    status: HTTPStatus = HTTPStatus.OK


Routes = Mapping[str, Callable[[], Reply]]


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = REQUEST_TIMEOUT_SECONDS

    def handle(self) -> None:
        """Take in the whole request first, so that its size has a limit."""
        request = b""
        while not request.endswith((b"\n\r\n", b"\n\n")):
            if not (line := self.rfile.readline(MAX_REQUEST_BYTES - len(request))):
                return
            request += line
        self.server.silent_since.pop(self.request, None)
        with self.rfile:
            self.rfile = BytesIO(request)
            super().handle()

    def do_HEAD(self) -> None:
        self._send_headers()

    def do_GET(self) -> None:
        self.wfile.write(self._send_headers().body)

    def _send_headers(self) -> Reply:
        reply = self._reply(self.path.partition("?")[0])
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Content-Security-Policy", CONTENT_POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return reply

    def _reply(self, path: str) -> Reply:
        if path not in self.server.routes:
            return Reply(
                f"Try {', '.join(self.server.routes)}\n".encode(), status=HTTPStatus.NOT_FOUND
            )
        try:
            return self.server.routes[path]()
        except Exception as error:
            why = explain(error)
            journal.error(
                "request_failed", route=path, problem=why.problem, next_step=why.next_step
            )
            return Reply(b"See the daemon's log.\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)

    def log_message(self, format: str, *args: Any) -> None:
        """A request is no event."""


class Server(ThreadingTCPServer):
    """Not `HTTPServer`, which looks up the machine's name in DNS before it starts."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, address: Address, routes: Routes) -> None:
        self.routes = routes
        self.silent_since: dict[socket.socket, float] = {}  # Those whose request has not come yet.
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise AgentlogdError(
                f"cannot listen on {address}: {error.strerror}",
                "Free that port, or choose another with --listen HOST:PORT or `listen` in the"
                ' config; "off" serves nothing.',
            ) from None
        self.address = Address(address.host, self.server_address[1])

    def start(self) -> None:
        threading.Thread(
            target=self.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), name="http", daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        while not self._places.acquire(timeout=CROWDED_TIMEOUT_SECONDS):
            for connection, since in self.silent_since.copy().items():
                if time.monotonic() - since >= CROWDED_TIMEOUT_SECONDS:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
        self.silent_since[request] = time.monotonic()
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.silent_since.pop(request, None)
        super().close_request(request)
        self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no event either."""
