"""The routes, and what all pages share: the frame around them, and how a failure is told."""

from collections.abc import Callable
from hashlib import blake2b
from http import HTTPStatus

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from agentlogd.core.config import Overrides
from agentlogd.core.errors import AgentlogdError, UsageError, explain
from agentlogd.health.stats import enabled_stats
from agentlogd.history import index_revision, open_history
from agentlogd.web.catching_up import CatchingUp
from agentlogd.web.pages import calls, cost, home, session, sessions
from agentlogd.web.rendering import STATIC, render
from agentlogd.web.visit import ALL_TIME, NotFoundError, Page, Visit


class NotReadyError(AgentlogdError):
    pass


def _frame(visit: Visit) -> Page:
    return Page("frame.html", {})


ONE_SESSION = "{provider}/{session_id:path}"
MONTH = "30d"
# By path: the page, and its period if the address names none.
PAGES: dict[str, tuple[Callable[[Visit], Page], str]] = {
    "/": (home.home, ALL_TIME),
    "/sessions": (sessions.sessions, ALL_TIME),
    f"/sessions/{ONE_SESSION}": (session.session, ALL_TIME),
    f"/subagent/{ONE_SESSION}": (session.subagent, ALL_TIME),
    f"/details/{ONE_SESSION}": (session.details, ALL_TIME),
    "/failures": (calls.failures, MONTH),
    "/files": (calls.files, MONTH),
    "/tools": (calls.tools, MONTH),
    "/calls": (calls.calls, MONTH),
    "/cost": (cost.cost, MONTH),
    # An open page asks for this every few seconds, and for itself if the revision has changed.
    "/pulse": (_frame, ALL_TIME),
}


def make_app(
    overrides: Overrides, catching_up: CatchingUp, warn: Callable[[str], None]
) -> Starlette:
    def route(path: str, page: Callable[[Visit], Page], period: str) -> Route:
        def answer(request: Request) -> Response:
            try:
                # Loaded each time, so that a new exclusion holds from the next page on.
                config = overrides.load()
                with open_history(config) as history:
                    return _respond(page, Visit(request, config, history, period), catching_up)
            except Exception as error:
                if not isinstance(error, AgentlogdError | OSError):
                    warn(f"{path}: {explain(error)}")
                return _failure(explain(error))
            finally:
                if "unseen" not in request.query_params:  # As from a tab in the background.
                    catching_up.ask()

        return Route(path, answer)

    def not_found(request: Request, error: Exception) -> Response:
        return _failure(NotFoundError("there is no such page", "Choose one from the top."))

    routes = [route(path, *entry) for path, entry in PAGES.items()]
    return Starlette(
        routes=[*routes, Mount("/static", StaticFiles(directory=STATIC))],
        exception_handlers={HTTPException: not_found},
    )


def _respond(page: Callable[[Visit], Page], visit: Visit, catching_up: CatchingUp) -> Response:
    progress = catching_up.progress
    if progress and visit.history.lacks_sums and page is not _frame:
        raise NotReadyError("the index is being upgraded", "This page opens by itself after that.")
    template, values = page(visit)
    state = msgspec.json.encode([index_revision(visit.history), visit.live, bool(progress)])
    shared = {
        "visit": visit,
        "revision": blake2b(state, digest_size=8).hexdigest(),
        "waiting": sum(each.state == "waiting" for each in visit.live),
        "progress": progress,
        "logged": enabled_stats(visit.config) if progress else {},
        "warnings": catching_up.warnings,
    }
    return HTMLResponse(render(template, **shared, **values))


def _failure(error: AgentlogdError) -> Response:
    status = HTTPStatus.INTERNAL_SERVER_ERROR
    if isinstance(error, NotFoundError):
        status = HTTPStatus.NOT_FOUND
    elif isinstance(error, NotReadyError):
        status = HTTPStatus.SERVICE_UNAVAILABLE
    elif isinstance(error, UsageError):
        status = HTTPStatus.BAD_REQUEST
    return HTMLResponse(render("error.html", error=error), status)
