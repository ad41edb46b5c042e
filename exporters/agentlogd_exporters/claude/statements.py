"""`sessions/<pid>.json`, in which Claude Code says what each of its processes is doing."""

import glob
import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentlogd_exporters.claude import LAYOUT
from agentlogd_exporters.discovery import Source, discover_path
from agentlogd_exporters.files import read_object
from agentlogd_exporters.liveness import State, Statement
from agentlogd_exporters.values import integer, text, timestamp

STATES: dict[str | None, State] = {"busy": "working", "waiting": "waiting", "idle": "idle"}


def read_statements(root: Path) -> list[Statement] | None:
    try:
        names = os.listdir(root / "sessions")
    except OSError:
        return None
    statements = []
    for name in names:
        with suppress(OSError):  # It goes when its process ends.
            if name.endswith(".json") and (statement := _read(root, f"{root}/sessions/{name}")):
                statements.append(statement)
    return statements


def _read(root: Path, path: str) -> Statement | None:
    stated = read_object(path)
    pid, session_id = integer(stated.get("pid")), text(stated.get("sessionId")) or ""
    if not (pid and re.fullmatch(r"[\w-]{1,128}", session_id, re.ASCII)):
        return None
    ticks = str(stated.get("procStart"))
    return Statement(
        pid,
        int(ticks) if re.fullmatch(r"[0-9]{1,20}", ticks) else None,
        os.stat(path).st_mtime,
        session_id,
        text(stated.get("cwd")),
        STATES.get(text(stated.get("status"))),
        timestamp(stated.get("statusUpdatedAt")),
        text(stated.get("waitingFor")),
        partial(_transcripts, str(root), session_id),
    )


def _transcripts(root: str, session_id: str) -> list[Source]:
    """A session's file moves to another project's folder when it enters a worktree."""
    return [
        source
        for file in glob.glob(f"{glob.escape(root)}/projects/*/{session_id}.jsonl")
        for path in (file, file.removesuffix(".jsonl"))
        for source in discover_path(LAYOUT, root, path, {}).sources
    ]
