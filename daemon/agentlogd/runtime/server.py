"""The daemon's HTTP side: `/`, `/metrics` and `/healthz`. None of them waits for a pass."""

import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from agentlogd.core.config import Address
from agentlogd.core.errors import AgentlogdError, explain
from agentlogd.runtime import journal

PLAIN_TEXT = "text/plain; charset=utf-8"
REQUEST_TIMEOUT_SECONDS = 10
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Reply(NamedTuple):
    body: bytes
    content_type: str = PLAIN_TEXT
    status: HTTPStatus = HTTPStatus.OK


Routes = Mapping[str, Callable[[], Reply]]


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = REQUEST_TIMEOUT_SECONDS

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
    request_queue_size = 64

    def __init__(self, address: Address, routes: Routes) -> None:
        self.routes = routes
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
        # It ends with the process, so it need never wake to look for a shutdown request.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no event either."""
