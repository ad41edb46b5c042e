"""Who gets in, and what a page may do once it is in the browser."""

import secrets
from http import HTTPStatus
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentlogd.core.config import Address
from agentlogd.web.rendering import inline_asset, render

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
HEADERS = {
    # A refusal has the style sheet inside it, since whoever is refused can load nothing.
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {inline_asset('style.css').hash};"
        " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
        " frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Stands before every route, static files included."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self.token = secrets.token_urlsafe(32)
        # For the browser that is started. Other users can read its command line, so it works once.
        self.ticket: str | None = secrets.token_urlsafe(32)
        self._app = app
        self._address = address
        # A browser keeps one jar for all ports of a host.
        self._cookie = f"agentlogd-{address.port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = self._stop(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _stop(self, request: Request) -> Response | None:
        if not self._is_own_host(request):
            problem = "This is not the name under which agentlogd listens"
            return _refusal(problem, "Use the address that `agentlogd ui` has printed.")
        if request.method not in ("GET", "HEAD"):
            status = HTTPStatus.METHOD_NOT_ALLOWED
            refusal = _refusal("Nothing can be changed here", "Use the command line.", status)
            refusal.headers["Allow"] = "GET, HEAD"
            return refusal
        if _is_embedded_elsewhere(request):
            return _refusal("Another site has asked for this", "Open it in a tab of its own.")
        given = request.query_params.get("token")
        if _matches(given, self.ticket):
            self.ticket = None
            return self._admit(request)
        has_cookie = _matches(request.cookies.get(self._cookie), self.token)
        if _matches(given, self.token) or (has_cookie and given is not None):
            return self._admit(request)
        if has_cookie:
            return None
        return _refusal(
            "This browser has not been let in",
            "Open the whole address that `agentlogd ui` has printed. Each start makes a new one.",
        )

    def _is_own_host(self, request: Request) -> bool:
        """A site that has pointed its own name at this machine sends that name.

        Any port will do, since a tunnel may have changed it.
        """
        host = request.headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        name = (name if port.isdecimal() else host).strip("[]")
        reached_at = request.scope["server"][0]
        return name in (*LOOPBACK_NAMES, self._address.host.lower(), reached_at)

    def _admit(self, request: Request) -> Response:
        """Move the token from the address to a cookie."""
        rest = urlencode(
            [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        )
        target = "/" + quote(request.scope["path"].lstrip("/")) + (rest and f"?{rest}")
        response: Response = RedirectResponse(target, HTTPStatus.SEE_OTHER)
        if request.headers.get("sec-fetch-site") == "cross-site":
            # After a click on another site, a redirect would still go without a strict cookie.
            response = HTMLResponse(headers={"Refresh": f"0; url={target}"})
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="strict")
        return response


def _matches(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and given.isascii() and secrets.compare_digest(given, secret))


def _is_embedded_elsewhere(request: Request) -> bool:
    """A page on another port of this machine is the same site, so the cookie is sent for it."""
    is_foreign = request.headers.get("sec-fetch-site") in ("same-site", "cross-site")
    return is_foreign and request.headers.get("sec-fetch-dest") != "document"


def _refusal(problem: str, next_step: str, status: int = HTTPStatus.FORBIDDEN) -> Response:
    return HTMLResponse(render("refused.html", problem=problem, next_step=next_step), status)
