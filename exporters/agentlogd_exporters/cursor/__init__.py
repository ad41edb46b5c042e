"""Cursor: text and JSONL transcripts, and the CLI's SQLite store. Known only from third parties."""

from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving, Capture
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.liveness import Liveness
from agentlogd_exporters.session_ids import is_plain

# Each variable, and the root's place below the folder that it names.
OVERRIDES = {"CURSOR_CONFIG_DIR": "", "CURSOR_DATA_DIR": "", "XDG_CONFIG_HOME": "cursor"}

_CHAT = r"(chats/[^/]+|acp-sessions)/[^/]+"
_TRANSCRIPTS = r"projects/[^/]+/agent-transcripts(/[^/]+(/subagents)?)?"


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    named = [(environment.get(variable), below) for variable, below in OVERRIDES.items()]
    return [Path(folder, below) for folder, below in named if folder]


def _resume_command(origin: Origin) -> list[str] | None:
    return ["cursor-agent", "--resume", origin.session_id] if is_plain(origin.session_id) else None


def _owner(sidecar: Source) -> Origin:
    return Origin(Path(sidecar.path).parent.name)


def _capture() -> Capture:
    from agentlogd_exporters.cursor import capture

    return capture


AGENT = Agent(
    name="cursor",
    title="Cursor",
    version=2,
    default_roots=(".cursor",),
    variables=tuple(OVERRIDES),
    override_roots=_override_roots,
    layout=Layout(
        folders=rf"(projects|chats|acp-sessions)(/[^/]+)?|{_TRANSCRIPTS}|{_CHAT}",
        sources=rf"{_TRANSCRIPTS}/[^/]+\.(jsonl|txt)|{_CHAT}/store\.db",
        session_folders=rf"{_TRANSCRIPTS}|{_CHAT}",
        sidecars=rf"{_CHAT}/meta\.json",
        ignored=rf"{_CHAT}/(store\.db-(wal|shm|journal)|prompt_history\.json)",
        databases=rf"{_CHAT}/store\.db",
    ),
    read=deferred(f"{__name__}.session", "read"),
    resume_command=_resume_command,
    liveness=Liveness(("cursor-agent",)),
    order=deferred(f"{__name__}.places", "best_first"),
    credentials=("auth.json", "mcp.json"),
    archiving=Archiving(owner=_owner, capture=_capture),
)
