"""One HTTP request to a destination.

A server may repeat a credential or a record in its reply, so no error quotes one.
"""

import gzip
import http.client
import re
import ssl
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

from agentlogd import __version__
from agentlogd.core.config import HOUR
from agentlogd.core.errors import AgentlogdError, explain

TIMEOUT_SECONDS = 30.0
LONGEST_RETRY_AFTER_SECONDS = HOUR
MAX_REPLY_BYTES = 256 << 20
GZIP_LEVEL = 1
CONTENT_STATUSES = (400, 413, 422)

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


class BusyError(AgentlogdError):
    """The same request may succeed in a moment."""

    def __init__(self, problem: str, retry_after: float = 0) -> None:
        super().__init__(problem, "Check the server and the network; nothing is lost meanwhile.")
        self.retry_after = retry_after


class RefusedError(AgentlogdError):
    """The server objects to what the request holds."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "Check the destination's kind and url, and the server's log.")


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes = field(repr=False)


@dataclass
class Endpoint:
    url: str
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    ca_file: Path | None = None
    client_certificate: tuple[str, str | None] | None = None  # Its file, and that of its key.
    compresses: bool = True

    def post(self, body: bytes, content_type: str, query: Mapping[str, str] = {}) -> Reply:
        """Any reply, on a new connection. Raises AgentlogdError if none came."""
        headers = {"User-Agent": f"agentlogd/{__version__}", **self.headers}
        headers["Content-Type"] = content_type
        if self.compresses:
            body, headers["Content-Encoding"] = gzip.compress(body, GZIP_LEVEL), "gzip"
        url = f"{self.url}?{urlencode(query)}" if query else self.url
        opener = self._opener
        try:
            request = urllib.request.Request(url, body, headers)
            with opener.open(request, timeout=self.timeout) as reply:
                data = reply.read(MAX_REPLY_BYTES)
                if reply.length or reply.read(1):
                    raise http.client.IncompleteRead(b"")
                return Reply(reply.status, reply.headers, data)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self._no_reply(getattr(error, "reason", None), error) from None

    def error_for(self, reply: Reply, detail: str = "") -> AgentlogdError:
        """What a reply means that is no acknowledgement."""
        problem = f"{self.url} answered {reply.status}{detail}"
        if reply.status >= 500 or reply.status in (408, 429):
            return BusyError(problem, _retry_after(reply.headers))
        if reply.status in CONTENT_STATUSES:
            return RefusedError(problem)
        if reply.status in (401, 403, 407):
            return AgentlogdError(problem, "Check the credentials, and what their role may do.")
        if reply.status < HTTPStatus.MULTIPLE_CHOICES:
            problem += ", but not as this kind of destination does"
        elif reply.status < HTTPStatus.BAD_REQUEST:
            problem += ", and a redirect is not followed, since it would take the credentials along"
        return AgentlogdError(problem, "Check the destination's url, and any proxy on the way.")

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """It has no handler for redirects, and takes the proxy from the usual variables."""
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.UnknownHandler())
        opener.add_handler(urllib.request.HTTPHandler())
        if self.url.startswith("https"):  # Loading the authorities takes a while.
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls()))
        return opener

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.client_certificate:
                context.load_cert_chain(*self.client_certificate, password="")
        except OSError:
            files = ", ".join(
                map(str, filter(None, (self.ca_file, *(self.client_certificate or ()))))
            )
            problem = f"cannot load the certificates in {files}"
            raise AgentlogdError(problem, "Check the path, and that it holds PEM.") from None
        return context

    def _no_reply(self, reason: object, error: Exception) -> AgentlogdError:
        cause = reason if isinstance(reason, OSError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            problem = f"the certificate of {self.url} is not trusted: {cause.verify_message}"
            return AgentlogdError(problem, "If your own authority signed it, set ca_file.")
        # Only the system's own words: the others may quote the reply, or a proxy's password.
        words = cause.strerror if isinstance(cause, OSError) else None
        return BusyError(f"no answer from {self.url}: {words or type(cause).__name__}")


def _retry_after(headers: Message) -> float:
    text, seconds = headers.get("Retry-After", "").strip(), 0.0
    with suppress(ValueError, OverflowError):
        is_number = text.isdecimal()
        seconds = (
            float(text) if is_number else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return min(max(seconds, 0), LONGEST_RETRY_AFTER_SECONDS)


def read_headers(path: Path) -> dict[str, str]:
    """Lines of `Name: value`. Raises AgentlogdError."""
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise explain(error, path) from None
    return dict(
        checked_header(line.partition(":"), f"{path}, line {number},", "Name: value")
        for number, line in enumerate(lines, 1)
        if line.strip() and not line.lstrip().startswith("#")
    )


def checked_header(parts: tuple[str, str, str], place: str, form: str) -> tuple[str, str]:
    name, separator, value = map(str.strip, parts)
    if not (separator and _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
        raise AgentlogdError(f"{place} is not a header", f"Write `{form}`, in ASCII.")
    return name, value
