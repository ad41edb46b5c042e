"""The notes that Claude Code keeps for itself about a project."""

import os

from agentlogd_exporters.agent import Reading, Request
from agentlogd_exporters.claude.project import project_cwd, slug_of
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts
from agentlogd_exporters.files import open_file
from agentlogd_exporters.values import modified_time

MAX_MEMORY_BYTES = 4 << 20


def read_memory(source: Source, request: Request) -> Reading:
    """Each file is one message of a session that stands for the project's memory."""
    reading = Reading()
    if not request.kinds & (Kind.MESSAGES | Kind.SESSIONS):
        return reading
    if source.size > MAX_MEMORY_BYTES:
        reading.skip("oversize")
        return reading
    origin = Origin(f"memory:{slug_of(source)}", project_cwd(source, request.known_folders))
    if Kind.SESSIONS in request.kinds:
        reading.events.append(SessionFacts(origin, title="Project memory"))
    if Kind.MESSAGES in request.kinds:
        with open_file(source.path) as file:
            notes = file.read(MAX_MEMORY_BYTES).decode("utf-8-sig", "replace")
        if notes := notes.replace("\r\n", "\n").strip():
            key = f"{origin.session_id}/{os.path.basename(source.path)}"
            ts = modified_time(source.modified_at)
            reading.events.append(Message(key, origin, ts, "memory", notes))
    return reading
