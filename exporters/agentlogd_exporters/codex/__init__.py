"""OpenAI Codex CLI: one JSONL rollout per thread, and an index of the names given to threads."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving, IsAllowed
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.liveness import Liveness

UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-(?P<version>[0-9a-f])[0-9a-f]{3}-[-0-9a-f]{17}")
NAME_INDEX = "session_index.jsonl"
FOLDERS = r"(?:sessions|archived_sessions)(?:/\d+){0,3}"


def override_roots(environment: Mapping[str, str]) -> list[Path]:
    return [Path(home)] if (home := environment.get("CODEX_HOME")) else []


def oldest_first(sources: list[Source]) -> list[Source]:
    """A rollout's name begins with its time of creation, and stays when it is archived."""
    return sorted(sources, key=lambda source: (os.path.basename(source.path), source.path))


def resume_command(origin: Origin) -> list[str] | None:
    return ["codex", "resume", origin.session_id] if UUID.fullmatch(origin.session_id) else None


def allowed_names(index: bytes, is_allowed: IsAllowed) -> bytes:
    threads = ((load_object(line).get("id"), line) for line in index.splitlines(keepends=True))
    return b"".join(
        line for thread, line in threads if isinstance(thread, str) and is_allowed(Origin(thread))
    )


AGENT = Agent(
    name="codex",
    title="Codex",
    version=2,
    default_roots=(".codex", "Library/Developer/Xcode/CodingAssistant/codex"),
    variables=("CODEX_HOME",),
    override_roots=override_roots,
    layout=Layout(
        folders=FOLDERS,
        sources=rf"{FOLDERS}/rollout-[^/]+\.jsonl(?:\.zst)?|session_index\.jsonl",
        session_folders=FOLDERS,
        ignored=rf"{FOLDERS}/[^/]+\.(?:tmp|lock)",
    ),
    read=deferred(f"{__name__}.reader", "read"),
    resume_command=resume_command,
    liveness=Liveness(("codex",), holds_open=True, titles=NAME_INDEX),
    order=oldest_first,
    credentials=("auth.json", ".credentials.json", ".env"),
    archiving=Archiving(indexes={NAME_INDEX: allowed_names}),
    counted_keys={"codex_tool": ""},
)
