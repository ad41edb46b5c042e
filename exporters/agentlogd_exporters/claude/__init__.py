"""Claude Code: a JSONL transcript per session and sub-agent, and memory files in Markdown."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import read_object
from agentlogd_exporters.liveness import Liveness
from agentlogd_exporters.values import integer

CONFIG_VARIABLE = "CLAUDE_CONFIG_DIR"
DEFAULT_RETENTION_DAYS = 30

_PROJECT = r"projects/[^/]+"
_SESSION = rf"{_PROJECT}/[^/.]+"
_SUBAGENTS = rf"{_SESSION}/subagents(?:/workflows(?:/[^/.]+)?)?"
_JSONL = r"[^/]+\.jsonl(?:\.superseded-[^/]*)?"

LAYOUT = Layout(
    folders=rf"projects|{_PROJECT}|{_SESSION}|{_SUBAGENTS}",
    sources=rf"{_PROJECT}/{_JSONL}|{_SUBAGENTS}/agent-{_JSONL}|{_PROJECT}/memory/[^/]+\.md",
    session_folders=rf"{_PROJECT}|{_SUBAGENTS}",
    sidecars=(
        rf"{_SUBAGENTS}/agent-[^/]+\.meta\.json"
        rf"|{_SESSION}/(?:custom-title\.json|tool-results/[^/]+\.[^/]+|tool-results/[^/]+/[^/]+)"
    ),
    sidecar_folders=rf"{_SESSION}/tool-results(?:/[^/.]+)?",
    ignored=(
        # Indexes, state kept beside a session, terminal recordings and temporary files.
        r".*/(?:sessions-index\.json|bridge-pointer\.json|\.[^/]+"
        r"|[^/.]+\.[a-z-]+\.json|[^/]+\.(?:cast|md|lock)|[^/]+\.tmp(?:\.[^/]*)?)"
        rf"|{_SUBAGENTS}/(?:model-calls|journal\.jsonl)"
    ),
)


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    folder = environment.get(CONFIG_VARIABLE)
    return [Path(os.path.expanduser(folder))] if folder else []


def _resume_command(origin: Origin) -> list[str] | None:
    # This leaves out a project's memory, and an id that would be taken for an option.
    resumable = re.fullmatch(r"\w[\w-]*", origin.session_id)
    return ["claude", "--resume", origin.session_id] if resumable else None


def _retention(root: Path) -> timedelta:
    days = integer(read_object(f"{root}/settings.json").get("cleanupPeriodDays"))
    if days is None or days < 0:
        days = DEFAULT_RETENTION_DAYS
    return timedelta(days=min(days, timedelta.max.days))


def _owner(sidecar: Source) -> Origin:
    """Every sidecar is below `projects/<slug>/<session id>/`."""
    return Origin(sidecar.relative_path.split("/")[2])


AGENT = Agent(
    name="claude",
    title="Claude Code",
    version=2,
    default_roots=(
        ".claude",
        ".config/claude",
        # Each task of the desktop app has a root of its own.
        "Library/Application Support/Claude/local-agent-mode-sessions/*/*/local_*/.claude",
        "Library/Developer/Xcode/CodingAssistant/ClaudeAgentConfig",
    ),
    variables=(CONFIG_VARIABLE,),
    override_roots=_override_roots,
    layout=LAYOUT,
    read=deferred(f"{__name__}.transcript", "read"),
    resume_command=_resume_command,
    liveness=Liveness(("claude",), deferred(f"{__name__}.statements", "read_statements")),
    order=deferred(f"{__name__}.project", "oldest_first"),
    retention=_retention,
    credentials=(".credentials.json",),
    archiving=Archiving(owner=_owner),
)
