"""The process behind `agentlogd ui`."""

import errno
import ipaddress
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from agentlogd.core.config import Address, Overrides
from agentlogd.core.errors import AgentlogdError
from agentlogd.web.app import make_app
from agentlogd.web.catching_up import CatchingUp
from agentlogd.web.guards import Guard

USUAL_ADDRESS = Address("127.0.0.1", 19478)
SHUTDOWN_SECONDS = 2


def serve(
    overrides: Overrides,
    address: Address | None,
    *,
    sync: bool,
    open_browser: bool,
    announce: Callable[[str], None],
    warn: Callable[[str], None],
) -> None:
    """Until it is interrupted. `announce` gets the address, once that can be opened."""
    with _listen(address) as listener, closing(CatchingUp(overrides, enabled=sync)) as catching_up:
        bound = Address(*listener.getsockname()[:2])
        reached = ipaddress.ip_address(bound.host)
        named = Address((address or bound).host, bound.port)
        guard = Guard(make_app(overrides, catching_up, warn), named)
        start = f"http://{Address('localhost', bound.port) if reached.is_unspecified else named}/"
        catching_up.ask()
        announce(f"{start}?token={guard.token}")
        if not reached.is_loopback:
            warn(f"{bound} is open to the network without encryption; an SSH tunnel is safer.")
        if open_browser:
            # A browser that runs in the terminal does not return.
            ticket = f"{start}?token={guard.ticket}"
            threading.Thread(target=webbrowser.open, args=(ticket,), daemon=True).start()
        settings = uvicorn.Config(
            guard,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",  # Its lines would hold the token and what was searched for.
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(settings).run([listener])


def _listen(address: Address | None) -> socket.socket:
    """Without an address: on the usual port, so that bookmarks last, or else on any."""
    chosen = address or USUAL_ADDRESS
    try:
        family = socket.AF_INET6 if ":" in chosen.host else socket.AF_INET
        listener = socket.create_server(chosen, family=family)
    except OSError as error:
        if address is None and error.errno == errno.EADDRINUSE:
            return _listen(Address(chosen.host, 0))
        raise AgentlogdError(
            f"cannot listen on {chosen}: {str(error.strerror).partition(' (')[0]}",
            "Free that port, or choose another with --listen HOST:PORT.",
        ) from None
    # Or the body of each reply would wait for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
