"""The daemon's own log: one logfmt line for each event that matters."""

import json
import logging
import re
import sys
import time
from dataclasses import dataclass
from functools import partial
from logging.handlers import RotatingFileHandler

from agentlogd.core import paths
from agentlogd.core.storage import make_folder
from agentlogd.core.units import format_time

MAX_BYTES = 5 << 20
OLD_FILES = 3
FIRST_SILENCE_SECONDS = 3600.0
LONGEST_SILENCE_SECONDS = 86_400.0
MAX_REMEMBERED_FAULTS = 10_000

_BARE_VALUE = re.compile(r"[\w.,:/@+~-]+", re.ASCII)
_logger = logging.getLogger("agentlogd")


@dataclass
class _Silence:
    ends_at: float
    seconds: float
    repeats: int = 0


_silences: dict[tuple[object, ...], _Silence] = {}


def start(to_stderr: bool) -> None:
    make_folder(paths.state_folder())
    _logger.addHandler(
        RotatingFileHandler(paths.daemon_log(), "a", MAX_BYTES, OLD_FILES, encoding="utf-8")
    )
    if to_stderr:
        _logger.addHandler(logging.StreamHandler(sys.stderr))
    _logger.setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk is reported once, and not with every line.
    # What goes wrong in these libraries is noticed, and logged, by the code that uses them.
    for library in ("apscheduler", "watchdog"):
        logging.getLogger(library).addHandler(logging.NullHandler())


def info(event: str, **fields: object) -> None:
    _write(logging.INFO, event, fields)


def recovered(event: str, **fields: object) -> None:
    """Say that a fault is over, if one was logged with these fields. Its return is then news."""
    wanted = {event, *fields.items()}
    if ended := [key for key in [*_silences] if wanted <= set(key)]:
        for key in ended:
            _silences.pop(key, None)
        info("recovered", fault=event, **fields)


def _write_rarely(level: int, event: str, **fields: object) -> None:
    """The same fault is logged once, again after an hour, and in the end once a day."""
    key, now = (event, *fields.items()), time.monotonic()
    silence = _silences.get(key)
    if silence and now < silence.ends_at:
        silence.repeats += 1
        return
    if len(_silences) >= MAX_REMEMBERED_FAULTS:
        _silences.clear()
    seconds = (
        min(2 * silence.seconds, LONGEST_SILENCE_SECONDS) if silence else FIRST_SILENCE_SECONDS
    )
    _silences[key] = _Silence(now + seconds, seconds)
    _write(level, event, fields | {"repeats": silence and silence.repeats})


warning = partial(_write_rarely, logging.WARNING)
error = partial(_write_rarely, logging.ERROR)


def _write(level: int, event: str, fields: dict[str, object]) -> None:
    """Fields that are empty or 0 are left out."""
    head = {"ts": format_time(time.time()), "level": logging.getLevelName(level).lower()}
    pairs = (head | {"event": event} | fields).items()
    _logger.log(level, " ".join(f"{key}={_quoted(str(value))}" for key, value in pairs if value))


def _quoted(value: str) -> str:
    if _BARE_VALUE.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
