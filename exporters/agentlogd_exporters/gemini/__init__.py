"""Gemini CLI: a JSON file per session that is rewritten, or from 0.39 a JSONL file that grows."""

import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving
from agentlogd_exporters.decoding import SHAPE_ERRORS, loads
from agentlogd_exporters.discovery import Layout
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import read_small_file
from agentlogd_exporters.liveness import Liveness
from agentlogd_exporters.session_ids import is_plain

# The second is where the CLI keeps its sessions under the macOS sandbox.
ROOTS = (".gemini", ".cache/.gemini")
REGISTRY = "projects.json"
HOME_VARIABLE = "GEMINI_CLI_HOME"
DEFAULT_RETENTION = timedelta(days=30)
HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 7 * 24, "m": 30 * 24}

_CHATS = r"tmp/[^/]+/chats"
_STRING_OR_COMMENT = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    home = environment.get(HOME_VARIABLE)
    return [Path(home, root) for root in ROOTS] if home else []


def _resume_command(origin: Origin) -> list[str] | None:
    session_id = origin.parent_session_id or origin.session_id
    return ["gemini", "--resume", session_id] if is_plain(session_id) else None


def _retention(root: Path) -> timedelta | None:
    plain = _STRING_OR_COMMENT.sub(rb"\1", read_small_file(f"{root}/settings.json"))
    try:
        settings = loads(plain)["general"]["sessionRetention"]
        if settings.get("enabled") is False:
            return None
        age = settings["maxAge"]
        return timedelta(hours=int(age[:-1]) * HOURS_PER_UNIT[age[-1]])
    except SHAPE_ERRORS:
        return DEFAULT_RETENTION


AGENT = Agent(
    name="gemini",
    title="Gemini CLI",
    version=2,
    default_roots=ROOTS,
    variables=(HOME_VARIABLE,),
    override_roots=_override_roots,
    layout=Layout(
        folders=rf"tmp|tmp/[^/]+|{_CHATS}(/[^/]+)?",
        sources=rf"{_CHATS}/(session-|[^/]+/)[^/]+\.jsonl?",
        session_folders=rf"{_CHATS}(/[^/]+)?",
        sidecars=r"projects\.json|tmp/[^/]+/\.project_root",
        ignored=r".*\.jsonl?\.(tmp|unreadable)-[^/]*",
    ),
    read=deferred(f"{__name__}.session", "read"),
    resume_command=_resume_command,
    liveness=Liveness(("gemini",)),
    order=deferred(f"{__name__}.session", "imports_last"),
    retention=_retention,
    credentials=(".env", "oauth_creds.json", "gemini-credentials.json", "*-oauth-tokens*.json"),
    archiving=Archiving(
        owner=deferred(f"{__name__}.projects", "marked_project"),
        indexes={REGISTRY: deferred(f"{__name__}.projects", "allowed_registry")},
    ),
)
