"""Asking a running daemon whether it is well."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Literal

from agentlogd.export.presence import Presence

TIMEOUT_SECONDS = 3.0

Answer = Literal["running", "stuck", "silent"]


def ask_daemon(daemon: Presence) -> Answer:
    """One that serves nothing is known only by the lock that it holds."""
    if daemon.address is None:
        return "running"
    try:
        with closing(HTTPConnection(daemon.address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", "/healthz")
            return "running" if connection.getresponse().status == HTTPStatus.OK else "stuck"
    except (OSError, HTTPException):
        return "silent"
