"""GitHub Copilot CLI: a folder per session, with its events in JSONL and its title in YAML."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.liveness import Liveness

HOME_VARIABLE = "COPILOT_HOME"

_SESSION = r"session-state/[^/.][^/]*"

LAYOUT = Layout(
    folders=rf"session-state|{_SESSION}",
    # A new title changes only the YAML, so that is a source too. The first releases had no folders.
    sources=rf"{_SESSION}(?:/events\.jsonl|/workspace\.yaml|\.jsonl)",
    session_folders=_SESSION,
    sidecars=rf"{_SESSION}/(?:plan|checkpoints/[^/]+)\.md",
    sidecar_folders=rf"{_SESSION}/checkpoints",
    # The model keeps files of its own here, so only what could be a transcript is news.
    ignored=r"(?!.*\.jsonl(?:\.gz|\.zst)?\Z).*",
)


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    folder = environment.get(HOME_VARIABLE)
    return [Path(os.path.expanduser(folder))] if folder else []


def _resume_command(origin: Origin) -> list[str] | None:
    resumable = re.fullmatch(r"\w[\w-]*", origin.session_id)
    return ["copilot", f"--resume={origin.session_id}"] if resumable else None


def session_in_path(source: Source) -> Origin:
    return Origin(source.relative_path.split("/")[1].removesuffix(".jsonl"))


AGENT = Agent(
    name="copilot",
    title="Copilot CLI",
    version=1,
    default_roots=(".copilot",),
    variables=(HOME_VARIABLE,),
    override_roots=_override_roots,
    layout=LAYOUT,
    read=deferred(f"{__name__}.session", "read"),
    resume_command=_resume_command,
    liveness=Liveness(("copilot",)),
    order=deferred(f"{__name__}.session_files", "oldest_first"),
    credentials=("config.json", "providers.json", "mcp-oauth-config", "mcp-secrets"),
    archiving=Archiving(owner=session_in_path),
)
