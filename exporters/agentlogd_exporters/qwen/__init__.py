"""Qwen Code: a JSONL transcript per session and sub-agent, filed by project."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import read_object
from agentlogd_exporters.liveness import Liveness
from agentlogd_exporters.values import text

HOME_VARIABLE = "QWEN_HOME"
RUNTIME_VARIABLE = "QWEN_RUNTIME_DIR"
SESSION_ID = r"\w[\w-]{0,200}"

_PROJECT = r"projects/[^/]+"
_CHATS = rf"{_PROJECT}/chats(?:/archive)?"
_SUBAGENTS = rf"{_PROJECT}/subagents/[^/]+"

LAYOUT = Layout(
    folders=rf"projects|{_PROJECT}(?:/subagents)?|{_CHATS}|{_SUBAGENTS}",
    sources=rf"{_CHATS}/[^/.]+\.jsonl|{_SUBAGENTS}/agent-[^/]+\.jsonl",
    session_folders=rf"{_CHATS}|{_SUBAGENTS}",
    sidecars=rf"{_SUBAGENTS}/agent-[^/]+\.meta\.json",
    # State kept beside a session, and temporary files.
    ignored=(
        r".*/(?:\.[^/]+|[^/.]+\.(?:[a-z-]+\.json|ledger\.jsonl)"
        r"|[^/]+\.(?:lock|stream|tmp)(?:\.[^/]*)?)"
    ),
)


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    moved = environment.get(HOME_VARIABLE)
    settings = read_object(os.path.expanduser(f"{moved or '~/.qwen'}/settings.json"))
    configured = text(load_object(settings.get("advanced")).get("runtimeOutputDir"))
    named = (moved, environment.get(RUNTIME_VARIABLE), configured)
    roots = (Path(os.path.expanduser(name)) for name in named if name and "\0" not in name)
    # A relative folder lies in whichever project Qwen was started in.
    return [root for root in roots if root.is_absolute()]


def _resume_command(origin: Origin) -> list[str] | None:
    resumable = re.fullmatch(SESSION_ID, origin.session_id)
    return ["qwen", "--resume", origin.session_id] if resumable else None


def is_subagent(source: Source) -> bool:
    return source.relative_path.split("/")[2] == "subagents"


def session_in_path(source: Source) -> Origin:
    *_, folder, name = source.path.split("/")
    return Origin(folder if is_subagent(source) else name.removesuffix(".jsonl"))


AGENT = Agent(
    name="qwen",
    title="Qwen Code",
    version=1,
    default_roots=(".qwen",),
    variables=(HOME_VARIABLE, RUNTIME_VARIABLE),
    override_roots=_override_roots,
    layout=LAYOUT,
    read=deferred(f"{__name__}.transcript", "read"),
    resume_command=_resume_command,
    liveness=Liveness(("qwen",)),
    order=deferred(f"{__name__}.forks", "originals_first"),
    credentials=("oauth_creds.json", "mcp-oauth-tokens.json", ".env"),
    archiving=Archiving(owner=session_in_path),
)
