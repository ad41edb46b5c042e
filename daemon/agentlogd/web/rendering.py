"""Filling in the templates, and how times and numbers are written. Every value is escaped."""

import time
from base64 import b64encode
from collections.abc import Iterator
from datetime import date
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from agentlogd.core import paths
from agentlogd.core.causes import cause_line
from agentlogd.core.markdown import html_message
from agentlogd.core.text import one_line, printable
from agentlogd.core.units import format_count, time_or_zero
from agentlogd.history import CallStep
from agentlogd.web.outcomes import TROUBLE, outcome_of
from agentlogd_exporters import PROVIDERS, load_agent

STATIC = Path(__file__).with_name("static")
# A longer message is a pasted log, and would take long to parse.
MAX_MARKDOWN_CHARACTERS = 20_000


class InlineAsset(NamedTuple):
    text: Markup
    hash: str  # As a content policy names it.


@cache
def inline_asset(name: str) -> InlineAsset:
    text = (STATIC / name).read_text(encoding="utf-8")
    return InlineAsset(
        Markup(text), f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
    )


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


def link(path: str, /, **query: object) -> str:
    """An address on this server. What is None or empty is left out."""
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


def session_link(provider: str, session_id: str, step: int | None = None, **query: object) -> str:
    path = f"/sessions/{quote(provider, safe='')}/{quote(session_id, safe='', errors='replace')}"
    return link(path, step=step, **query) + (f"#step-{step}" if step else "")


def clock(ts: str, pattern: str = "%H:%M") -> str:
    return time.strftime(pattern, time.localtime(time_or_zero(ts)))


def local_day(epoch_seconds: float | None = None) -> date:
    """Of that time, or of now."""
    return date(*time.localtime(epoch_seconds)[:3])


def day_name(day: date) -> str:
    return f"{day:%b} {day.day}" + f", {day.year}" * (day.year != local_day().year)


def moment(ts: str) -> str:
    """Such as `Today 14:02` or `Mar 3, 09:30`."""
    day = local_day(time_or_zero(ts))
    recent = {0: "Today", 1: "Yesterday"}.get((local_day() - day).days)
    return f"{recent or day_name(day) + ','} {clock(ts)}"


def length(seconds: float) -> str:
    """A length of time. The script writes those that keep growing in the same way."""
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours >= 48:
        return f"{hours // 24} days"
    if minutes:
        return f"{hours} h {minutes % 60} min" if hours else f"{minutes} min"
    return f"{max(int(seconds), 0)} s"


def between(start: str, end: str | None = None) -> str:
    return length((time_or_zero(end) if end else time.time()) - time_or_zero(start))


def call_time(call: CallStep) -> str:
    """The agent's own figure, or else the time until the result, with any wait for permission."""
    if call.duration_ms is not None:
        seconds = call.duration_ms / 1000
    elif call.ended_at:
        seconds = max(time_or_zero(call.ended_at) - time_or_zero(call.ts), 0)
    else:
        return ""
    return f"{seconds:.1f} s" if seconds < 10 else length(seconds)


def rough(number: float) -> str:
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + unit
    return f"{number:.0f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "no price"
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def agent_name(provider: str) -> str:
    return load_agent(provider).title if provider in PROVIDERS else provider


def tool_name(tool: str) -> str:
    """Of `mcp__server__tool`, the two names."""
    return one_line(tool.removeprefix("mcp__").replace("__", " · ", 1), 60)


def within(text: str, folder: str | None) -> str:
    """A path as seen from a session's folder."""
    return text.removeprefix(f"{folder}/") if folder else text


def diff_lines(diff: str, folder: str | None) -> Iterator[tuple[str, str]]:
    """Each line with its kind. A file's two header lines become one."""
    lines, number = diff.split("\n"), 0
    while number < len(lines):
        line, following = lines[number], "".join(lines[number + 1 : number + 2])
        if line.startswith("--- ") and following.startswith("+++ "):
            names = dict.fromkeys(within(each[4:], folder) for each in (line, following))
            yield "file", " → ".join(names)
            number += 1
        else:
            yield {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "kept"), line
        number += 1


def _markdown(text: str) -> Markup:
    if len(text) > MAX_MARKDOWN_CHARACTERS:
        return Markup("<pre>{}</pre>").format(printable(text))
    return Markup(html_message(text))


def _spelled_out(value: object) -> object:
    """Marks that reorder text could make a command look like another."""
    return printable(value) if type(value) is str else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("agentlogd.web"),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spelled_out,
    )
    environment.filters |= {
        "abbreviated": paths.abbreviated,
        "agent_name": agent_name,
        "between": between,
        "call_time": call_time,
        "cause_line": cause_line,
        "clock": clock,
        "counted": format_count,
        "diff_lines": diff_lines,
        "dollars": dollars,
        "line": one_line,
        "markdown": _markdown,
        "moment": moment,
        "number": "{:,}".format,
        "rough": rough,
        "tool_name": tool_name,
        "within": within,
    }
    environment.globals |= {
        "inline_asset": inline_asset,
        "link": link,
        "outcome_of": outcome_of,
        "session_link": session_link,
        "TROUBLE": TROUBLE,
    }
    return environment
