"""Gormes: in each profile a log of calls, turns in SQLite, and facts about sessions in bbolt."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving, Capture
from agentlogd_exporters.discovery import NOTHING, Layout, Source
from agentlogd_exporters.events import Origin

AUDIT, MEMORY, SESSIONS = "tools/audit.jsonl", "memory.db", "sessions.db"
METADATA_BUCKET = "session_meta_v1"  # In SESSIONS.
SECRETS = ("auth.json", ".env", "config.toml", "config.yaml")
# Each folder in this one is a complete further home.
PROFILES = "profiles"
HOME_VARIABLE, DATA_VARIABLE = "GORMES_HOME", "XDG_DATA_HOME"
# The second is where 0.2.0-scout kept its files.
USUAL_HOMES = (".gormes", ".local/share/gormes")
# For what is stored before a server has named the session.
NO_SESSION = "no-session"

_HOME = rf"(?:{PROFILES}/[^/]+/)?"
_DATABASE = _HOME + re.escape(MEMORY)
_OTHERS = rf"{_HOME}(?:{re.escape(AUDIT)}|{re.escape(SESSIONS)})"


def named_homes(environment: Mapping[str, str]) -> list[Path]:
    """Those that Gormes's variables name. The first may be a profile."""
    homes = []
    if home := environment.get(HOME_VARIABLE, "").strip():
        homes.append(Path(os.path.expanduser(home)))
    if os.path.isabs(data := environment.get(DATA_VARIABLE, "")):
        homes.append(Path(data, "gormes"))
    return homes


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    homes = named_homes(environment)
    return [home.parent.parent if home.parent.name == PROFILES else home for home in homes]


def _resume_command(origin: Origin) -> list[str] | None:
    # This leaves out a scheduled job, whose id has colons, and an id that would be an option.
    is_plain = re.fullmatch(r"\w[\w.-]*", origin.session_id) and origin.session_id != NO_SESSION
    return ["gormes", "--resume", origin.session_id] if is_plain and not origin.subagent else None


def _calls_first(sources: list[Source]) -> list[Source]:
    """Only a call can name a folder, and so show that its session is excluded."""
    return sorted(sources, key=lambda source: (not source.path.endswith(AUDIT), source.path))


def _capture() -> Capture:
    from agentlogd_exporters.gormes import capture

    return capture


AGENT = Agent(
    name="gormes",
    title="Gormes",
    version=1,
    default_roots=USUAL_HOMES,
    variables=(HOME_VARIABLE, DATA_VARIABLE),
    override_roots=_override_roots,
    layout=Layout(
        folders=rf"{PROFILES}(?:/[^/]+)?|{_HOME}tools",
        sources=f"{_DATABASE}|{_OTHERS}",
        session_folders=NOTHING,
        databases=_DATABASE,
        shared=_OTHERS,
    ),
    read=deferred(f"{__name__}.reader", "read"),
    resume_command=_resume_command,
    order=_calls_first,
    credentials=(*SECRETS, *(f"{PROFILES}/*/{name}" for name in SECRETS)),
    archiving=Archiving(capture=_capture),
)
