"""One request for a page: what its address asks for, and the history to answer from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

from starlette.requests import Request

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.text import one_line
from agentlogd.core.units import parse_since
from agentlogd.history import Choices, Filter, History, Session, list_choices, live_sessions
from agentlogd.live import LiveSession
from agentlogd.web.rendering import link

ALL_TIME = "all"
PERIODS = {
    "today": "Today",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    ALL_TIME: "All time",
}
FILTERS = ("provider", "project", "host", "since", "until")
MAX_DIGITS = 9


class NotFoundError(AgentlogdError):
    pass


class Page(NamedTuple):
    template: str
    values: Mapping[str, object]


@dataclass
class Visit:
    request: Request
    config: Config
    history: History
    usual_period: str = ALL_TIME

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def number(self, name: str, default: int = 0) -> int:
        """Raises UsageError."""
        if not (text := self.text(name)):
            return default
        if not text.isdecimal() or len(text) > MAX_DIGITS or not int(text):
            problem = f"{name} must be a number from 1 on, and not {one_line(text, 40)!r}"
            raise UsageError(problem, "Correct the address.")
        return int(text)

    @property
    def period(self) -> str:
        return self.text("since") or (ALL_TIME if self.text("until") else self.usual_period)

    @property
    def periods(self) -> dict[str, str]:
        """What the list of periods offers, with a period that was typed."""
        since, until = self.period, self.text("until")
        if not until:
            return {since: f"Since {since}"} | PERIODS if since not in PERIODS else PERIODS
        chosen = f"Until {until}" if since == ALL_TIME else f"{since} to {until}"
        return PERIODS | {since: since if since == until else chosen}

    @cached_property
    def wanted(self) -> Filter:
        """Raises UsageError."""
        typed = Filter(
            providers=[name for name in self.request.query_params.getlist("provider") if name],
            host=self.text("host") or None,
            project=self.text("project") or None,
            since=None if self.period == ALL_TIME else self.period,
            until=self.text("until") or None,
            subagents=bool(self.text("subagents")),
        )
        try:
            return typed.resolved()
        except ValueError as error:
            raise UsageError(one_line(str(error), 300), "Correct the address.") from None

    @cached_property
    def choices(self) -> Choices:
        return list_choices(self.history)

    @cached_property
    def live(self) -> list[LiveSession]:
        return live_sessions(self.config)

    def find_session(self, session_id: str, wanted: Filter) -> Session:
        """Raises NotFoundError, which says the same of a hidden session as of any other."""
        try:
            return self.history.find(session_id, wanted)
        except AgentlogdError:
            raise NotFoundError(
                "there is no such session",
                "It may be excluded or forgotten, or not indexed yet. Look for it under Sessions.",
            ) from None

    def here(self, **changes: object) -> str:
        """This address with some values changed, and from its first page on."""
        query = self.request.query_params
        kept = {name: query.getlist(name) for name in query if name != "page" and query[name]}
        return link(self.request.scope["path"], **kept | changes)

    def during(self, path: str, /, **query: object) -> Callable[[date, date], str]:
        """Gives the address of another page for some days, of which the first may be cut."""

        def address(first: date, last: date) -> str:
            is_cut = parse_since(str(first)) < (self.wanted.since or "")
            return self.to(path, since=self.period if is_cut else first, until=last, **query)

        return address

    def to(self, path: str, /, **query: object) -> str:
        """Another page, about the same sessions and period."""
        kept = {
            name: self.request.query_params.getlist(name) for name in FILTERS if self.text(name)
        }
        return link(path, **{**kept, "since": self.period, **query})
