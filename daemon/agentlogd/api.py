"""Read and follow the log, and ask the history. docs/reference/python-api.md has examples.

Later releases keep what is in `__all__`, and only add to it. Every function takes `config`, a file
in place of the usual one, and raises AgentlogdError with a message for the user.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack, cast

from agentlogd import details, history
from agentlogd.core.config import load_config
from agentlogd.core.errors import AgentlogdError, UsageError, explain
from agentlogd.details import CallDetails, DetailPart
from agentlogd.history import (
    CallGroup,
    CallStep,
    Excerpt,
    FoundCall,
    Hit,
    MessageStep,
    Report,
    RepositoryReport,
    Session,
    Tokens,
    UsageRow,
    UsageTable,
)
from agentlogd.live import LiveSession
from agentlogd.log.reader import LogCursor, LogReader
from agentlogd.log.record import CallRecord, UsageRecord
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.events import STATUS_OF_REASON

__all__ = [
    "AgentlogdError",
    "CallDetails",
    "CallFilters",
    "CallGroup",
    "CallRecord",
    "CallStep",
    "DetailPart",
    "Excerpt",
    "Filters",
    "FoundCall",
    "Hit",
    "LiveSession",
    "LogCursor",
    "MessageStep",
    "RecordBatch",
    "Report",
    "RepositoryReport",
    "Session",
    "Tokens",
    "UsageRecord",
    "UsageRow",
    "UsageTable",
    "call_details",
    "calls",
    "catch_up",
    "count_calls",
    "details_of_calls",
    "follow_log",
    "now",
    "read_log",
    "report",
    "search",
    "sessions",
    "show",
    "usage",
]


class RecordBatch(NamedTuple):
    records: list[CallRecord | UsageRecord]  # There may be none.
    cursor: LogCursor  # Save it once the records are dealt with.


def read_log(
    cursor: LogCursor | None = None, *, providers: Sequence[str] = (), config: Path | None = None
) -> Iterator[RecordBatch]:
    """The records after `cursor`, or all, up to the present end of the log.

    None is skipped. A day that was rewritten is given again, so let a record replace any earlier
    one with its `id`.
    """
    _check_choices(providers, PROVIDERS)
    try:
        for batch in LogReader(load_config(config).output, cursor, providers or PROVIDERS):
            yield RecordBatch(batch.records(), batch.cursor)
    except OSError as error:
        raise explain(error) from error


def follow_log(
    cursor: LogCursor | None = None,
    *,
    providers: Sequence[str] = (),
    poll_seconds: float = 1.0,
    config: Path | None = None,
) -> Iterator[RecordBatch]:
    """As `read_log`, and then whatever is added, without end."""
    while True:
        for batch in read_log(cursor, providers=providers, config=config):
            cursor = batch.cursor
            yield batch
        time.sleep(poll_seconds)


class Filters(TypedDict, total=False):
    """The keywords of every question. They take what the options of `agentlogd sessions` take."""

    providers: Sequence[str]
    host: str | None
    project: str | None
    since: str | None
    until: str | None
    subagents: bool


class CallFilters(Filters, total=False):
    """The further keywords of `calls` and `count_calls`, as the options of `agentlogd calls`."""

    file: str | None
    tools: Sequence[str]
    failed: bool
    reason: str | None
    session: str | None
    command: str | None
    error: str | None
    skill: str | None
    server: str | None


def catch_up(*, config: Path | None = None) -> list[str]:
    """Export and index what is new, which no other function does. Returns any warnings."""
    return history.catch_up(load_config(config))


def sessions(
    *,
    limit: int | None = None,
    offset: int = 0,
    config: Path | None = None,
    **filters: Unpack[Filters],
) -> list[Session]:
    """The last to be active come first."""
    with _asking(config, filters, limit, offset) as (index, wanted):
        return index.sessions(wanted, limit, offset)


def search(
    text: str,
    *,
    limit: int = 10,
    offset: int = 0,
    config: Path | None = None,
    **filters: Unpack[Filters],
) -> list[Hit]:
    """The best sessions first, each with its best passage."""
    with _asking(config, filters, limit, offset) as (index, wanted):
        return history.find_sessions(index, text, wanted, limit, offset=offset)


def show(
    session_id: str,
    *,
    around: int | str | None = None,
    context: int = 5,
    limit: int | None = None,
    offset: int = 0,
    config: Path | None = None,
    **filters: Unpack[Filters],
) -> Excerpt:
    """A session's steps: all, a page, or `context` on each side of a step, a `ts` or words."""
    with _asking(config, filters, limit, offset, context) as (index, wanted):
        place = None if around is None else str(around)
        return history.load_excerpt(
            index, session_id, wanted, around=place, context=context, limit=limit, offset=offset
        )


def call_details(
    session_id: str, number: int, *, config: Path | None = None, **filters: Unpack[Filters]
) -> CallDetails:
    """The diff, output and arguments of the call that is step `number`, read from its source."""
    with _asking(config, filters) as (index, wanted):
        session = index.find(session_id, wanted)
        return details.call_details(load_config(config), index, session, number)


def details_of_calls(
    session_id: str,
    numbers: Iterable[int],
    *,
    config: Path | None = None,
    **filters: Unpack[Filters],
) -> dict[int, CallDetails]:
    """As `call_details` for many steps, in one reading. Those that are no calls are left out."""
    with _asking(config, filters) as (index, wanted):
        session = index.find(session_id, wanted)
        return details.details_of_calls(load_config(config), index, session, numbers)


def usage(
    by: str = "day",
    *,
    limit: int | None = None,
    offset: int = 0,
    config: Path | None = None,
    **filters: Unpack[Filters],
) -> UsageTable:
    """Tokens and dollars, grouped as by `agentlogd usage --by`. The totals cover every page."""
    _check_choices([by], [*history.GROUPINGS])
    with _asking(config, filters, limit, offset) as (index, wanted):
        return history.usage_table(index, by, wanted, limit, offset)


def calls(
    *,
    limit: int | None = None,
    offset: int = 0,
    config: Path | None = None,
    **filters: Unpack[CallFilters],
) -> list[FoundCall]:
    """The newest first, sub-agents included."""
    common, which = _split(filters)
    with _asking(config, common, limit, offset) as (index, wanted):
        return history.find_calls(index, wanted, which, limit, offset)


def count_calls(
    by: str,
    *,
    limit: int | None = None,
    offset: int = 0,
    config: Path | None = None,
    **filters: Unpack[CallFilters],
) -> list[CallGroup]:
    """Grouped as by `agentlogd calls --by`, the most calls first."""
    _check_choices([by], history.CALL_GROUPINGS)
    common, which = _split(filters)
    with _asking(config, common, limit, offset) as (index, wanted):
        return history.count_calls(index, by, wanted, which, limit, offset)


def report(*, config: Path | None = None, **filters: Unpack[Filters]) -> Report:
    """What was done in each repository. Without `since` and `until`, today."""
    if not (filters.get("since") or filters.get("until")):
        filters["since"] = "today"
    with _asking(config, filters) as (index, wanted):
        return history.make_report(index, wanted)


def now(*, config: Path | None = None, **filters: Unpack[Filters]) -> list[LiveSession]:
    """The sessions that are running, those that wait for the user first. It needs no `catch_up`."""
    try:
        return history.live_sessions(load_config(config), _resolved(filters))
    except OSError as error:
        raise explain(error) from error


def _split(filters: CallFilters) -> tuple[Filters, history.CallFilter]:
    own: dict[str, Any] = dict(filters)
    common = {name: own.pop(name) for name in Filters.__annotations__ if name in own}
    which = history.CallFilter(**own).resolved()
    _check_choices(which.tools, which.tools)  # Any name will do, but it must be a list.
    _check_choices([which.reason] if which.reason else [], [*STATUS_OF_REASON])
    return cast(Filters, common), which


@contextmanager
def _asking(
    config: Path | None, filters: Filters, *counts: int | None
) -> Iterator[tuple[history.History, history.Filter]]:
    if any(count and count < 0 for count in counts):
        raise UsageError("a limit, offset or context is negative", "Give 0 or more.")
    wanted = _resolved(filters)
    try:
        with history.open_history(load_config(config)) as index:
            yield index, wanted
    except OSError as error:
        raise explain(error) from error


def _resolved(filters: Filters) -> history.Filter:
    _check_choices(filters.get("providers", ()), PROVIDERS)
    try:
        return history.Filter(**filters).resolved()
    except ValueError as error:
        raise UsageError(str(error), "Correct `since` or `until`.") from None


def _check_choices(given: Sequence[str], choices: Sequence[str]) -> None:
    if isinstance(given, str):
        raise UsageError(f"{given!r} is not a list", f"Write [{given!r}].")
    for name in given:
        if name not in choices:
            raise UsageError(f"{name!r} is not known", f"Choose from: {', '.join(choices)}.")
