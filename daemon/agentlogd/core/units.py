"""Durations, sizes and times, as people write and read them."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
DURATION_HINT = "a duration such as 0, 30s, 5m, 24h or 3650d"
SIZE_HINT = "a size such as 500MB or 2GB"
MOMENT_HINT = (
    "a date such as 2026-03-01, a time such as 2026-03-01T14:30, an age such as 7d,"
    " or today, yesterday, week or month"
)

_QUANTITY = re.compile(r"(\d{1,12}(?:\.\d+)?) ?([a-z]*)", re.ASCII)


def _parse_quantity(text: str, units: dict[str, float] | dict[str, int], hint: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if match and match[2] in units:
        return float(match[1]) * units[match[2]]
    if match and not match[2] and float(match[1]) == 0:
        return 0
    raise ValueError(f"{text!r} is not {hint}")


def parse_duration(text: str) -> float:
    """Seconds. Raises ValueError."""
    return _parse_quantity(text, SECONDS, DURATION_HINT)


def parse_size(text: str) -> int:
    """Bytes. Raises ValueError."""
    return int(_parse_quantity(text, BYTES, SIZE_HINT))


def format_duration(seconds: float) -> str:
    """A rough length of time, such as `45s` or `3d`."""
    for unit in ("d", "h", "m"):
        if seconds >= 2 * SECONDS[unit]:
            return f"{int(seconds // SECONDS[unit])}{unit}"
    return f"{max(int(seconds), 0)}s"


def format_size(size: float) -> str:
    for unit in ("GB", "MB", "kB"):
        if size >= BYTES[unit.lower()]:
            return f"{size / BYTES[unit.lower()]:.1f} {unit}"
    return f"{int(size)} B"


def format_dollars(cost: float | None, is_partial: bool = False) -> str:
    """`?` if nothing has a price, and a final `+` if something has none."""
    if cost is None:
        return "?" if is_partial else ""
    return ("<$0.01" if 0 < cost < 0.005 else f"${cost:,.2f}") + "+" * is_partial


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_time(epoch_seconds: float) -> str:
    """UTC in RFC 3339 with milliseconds, the form of every time that agentlogd stores."""
    moment = datetime.fromtimestamp(epoch_seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> float:
    """Epoch seconds for ISO 8601 text, which is local time if it has no zone."""
    return datetime.fromisoformat(text).timestamp()


def parse_since(text: str) -> str:
    """The `ts` of a local date or time, of an age, or of a word's first day. Raises ValueError."""
    if days := _days_of(text):
        text = days[0].isoformat()
    with suppress(ValueError, OverflowError, OSError):
        return format_time(max(time.time() - parse_duration(text), 0))
    with suppress(ValueError, OverflowError, OSError):
        return format_time(parse_time(text))
    raise ValueError(f"{text!r} is not {MOMENT_HINT}")


def parse_until(text: str) -> str:
    """A day as the end of a period includes that day."""
    if days := _days_of(text):
        text = days[1].isoformat()
    with suppress(ValueError, OverflowError):
        text = (date.fromisoformat(text) + timedelta(days=1)).isoformat()
    return parse_since(text)


def _days_of(word: str) -> tuple[date, date] | None:
    """The first and the last day of today, yesterday, this week from Monday, or this month."""
    today, day = datetime.now().astimezone().date(), timedelta(days=1)
    monday, first = today - today.weekday() * day, today.replace(day=1)
    return {
        "today": (today, today),
        "yesterday": (today - day, today - day),
        "week": (monday, monday + 6 * day),
        "month": (first, (first + 31 * day).replace(day=1) - day),
    }.get(word.strip().lower())


def time_or_zero(text: str | None) -> float:
    """As `parse_time`, for a stored time that may be missing or garbled."""
    try:
        return parse_time(text or "")
    except (ValueError, OverflowError):
        return 0
