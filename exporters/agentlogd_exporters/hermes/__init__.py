"""Hermes Agent: `state.db`, and the JSON and JSONL files of older releases, in every profile."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving, Capture
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import read_small_file
from agentlogd_exporters.liveness import Liveness
from agentlogd_exporters.session_ids import is_plain

DEFAULT_RETENTION_DAYS = 90

# Each profile is a complete further home.
_HOME = r"(?:profiles/[^/]+/)?"
LAYOUT = Layout(
    folders=rf"profiles|profiles/[^/]+|{_HOME}sessions",
    sources=rf"{_HOME}(?:state\.db|sessions/(?:session_[^/]+\.json|[^/.][^/]*\.jsonl))",
    session_folders=rf"{_HOME}sessions",
    ignored=rf"{_HOME}sessions/"
    r"(?:sessions\.json|request_dump_[^/]*|saved|\.[^/]*|[^/]*\.(?:tmp|lock|bak))",
    databases=rf"{_HOME}state\.db",
)


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    if not (value := environment.get("HERMES_HOME", "").strip()):
        return []
    home = Path(os.path.expanduser(value))
    return [home.parent.parent if home.parent.name == "profiles" else home]


def _order(sources: list[Source]) -> list[Source]:
    """Databases first, as they know most. Session ids start with the time, so parents lead."""

    def rank(source: Source) -> tuple[bool, str, bool, str]:
        name = os.path.basename(source.path).removeprefix("session_")
        in_profile = source.relative_path.startswith("profiles/")
        return not source.is_database, name, in_profile, source.path

    return sorted(sources, key=rank)


def _resume_command(origin: Origin) -> list[str] | None:
    is_resumable = is_plain(origin.session_id) and not origin.subagent
    return ["hermes", "--resume", origin.session_id] if is_resumable else None


def _retention(root: Path) -> timedelta | None:
    """Two scalars of the `sessions` block in config.yaml, which is not worth a YAML parser.

    Releases up to 0.19 prune only if told to, but a later one does so as soon as it is started.
    """
    config = read_small_file(f"{root}/config.yaml").decode("utf-8-sig", "replace")
    block = re.search(r"^sessions:.*(?:\n(?:[ \t#\r].*)?)*", config, re.M)
    settings = re.sub("#.*", "", block[0]) if block else ""
    if re.search(r"\bauto_prune: *(?i:false|no|off|0)\b", settings):
        return None
    days = re.search(r"\bretention_days: *(\d{1,6})\b", settings)
    return timedelta(days=int(days[1]) if days else DEFAULT_RETENTION_DAYS)


def _capture() -> Capture:
    from agentlogd_exporters.hermes import capture

    return capture


AGENT = Agent(
    name="hermes",
    title="Hermes",
    version=2,
    default_roots=(".hermes",),
    variables=("HERMES_HOME",),
    override_roots=_override_roots,
    layout=LAYOUT,
    read=deferred(f"{__name__}.reader", "read"),
    resume_command=_resume_command,
    liveness=Liveness(("hermes",)),
    order=_order,
    retention=_retention,
    credentials=(".env", "auth.json", "profiles/*/.env", "profiles/*/auth.json"),
    archiving=Archiving(capture=_capture),
    database_health=deferred(f"{__name__}.store", "read_health"),
    adds_up_requests=True,
    symbolic_reads=("skill_view", "session_search"),
    counted_keys={"memory_action": "memory_", "skill_action": "skill_"},
)
