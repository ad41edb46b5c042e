"""What a session's files say of it as a whole: its start, its ancestors and its title."""

import os
import re
from contextlib import suppress

from msgspec import Struct

from agentlogd_exporters.copilot import session_in_path
from agentlogd_exporters.copilot.records import DATA, RECORD
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode, load_object
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin, SessionFacts
from agentlogd_exporters.files import first_records, read_small_file
from agentlogd_exporters.values import modified_time, text, timestamp

WORKSPACE = "workspace.yaml"
MAX_WORKSPACE_BYTES = 256 << 10

# The parent's title may come first, in quotes.
_FORKED_FROM = re.compile(r'Forked from (?:".*?" \()?([0-9a-f]{8}-[0-9a-f-]{27})', re.DOTALL)


class Fork(Struct, array_like=True):
    """What was written before this time was written in the parent."""

    forked_at: str
    parent: str


class Header(Struct, array_like=True):
    session_id: str = ""
    started_at: str = ""
    cwd: str | None = None  # Where it began; for a fork, where its parent then was.
    # The oldest first. The last one made this session.
    forks: list[Fork] = []

    @property
    def parent(self) -> str | None:
        return self.forks[-1].parent if self.forks else None


def is_workspace(source: Source) -> bool:
    return os.path.basename(source.path) == WORKSPACE


def read_header(source: Source) -> Header:
    """A fork names its parent only after all that it copied, so this reads on to there."""
    header = Header(session_in_path(source).session_id)
    for record in first_records(_events_path(source), RECORD):
        written_at = timestamp(record.timestamp)
        is_own = bool(written_at and written_at >= header.started_at)
        with suppress(*SHAPE_ERRORS):
            if record.type == "session.start":
                data = decode(DATA, record.data)
                header.session_id = text(data.session_id) or header.session_id
                header.started_at = timestamp(data.start_time) or written_at or ""
                header.cwd = text(load_object(data.context).get("cwd"))
                continue
            if record.type == "session.info" and written_at:
                notice = _FORKED_FROM.match(decode(DATA, record.data).message)
                header.forks += [Fork(written_at, notice[1])] if notice else []
            elif record.type in ("session.resume", "session.context_changed") and not is_own:
                data = decode(DATA, record.data)
                header.cwd = text(data.cwd or load_object(data.context).get("cwd")) or header.cwd
        if is_own:
            break
    header.cwd = header.cwd or text(_read_workspace(source).get("cwd"))
    return header


def facts_of(source: Source, header: Header) -> list[SessionFacts]:
    """A session that has no events yet has none."""
    if not header.started_at:
        return []
    workspace = _read_workspace(source)
    title = text(workspace.get("name")) or text(workspace.get("summary"))
    origin = Origin(header.session_id, header.cwd, parent_session_id=header.parent)
    return [SessionFacts(origin, title, header.started_at)]


def oldest_first(sources: list[Source]) -> list[Source]:
    def start(source: Source) -> tuple[str, str]:
        first = None if is_workspace(source) else next(first_records(source.path, RECORD), None)
        return timestamp(first and first.timestamp) or modified_time(
            source.modified_at
        ), source.path

    return sorted(sources, key=start) if len(sources) > 1 else sources


def _events_path(source: Source) -> str:
    return f"{os.path.dirname(source.path)}/events.jsonl" if is_workspace(source) else source.path


def _read_workspace(source: Source) -> dict[str, object]:
    # Imported late, since the export needs it only for a session that does not name its folder.
    import yaml  # type: ignore[import-untyped]

    data = read_small_file(f"{os.path.dirname(source.path)}/{WORKSPACE}")[:MAX_WORKSPACE_BYTES]
    try:
        # This loader leaves every value as text, and builds no objects.
        workspace = yaml.load(data.decode(errors="replace"), yaml.BaseLoader)
    except (yaml.YAMLError, *SHAPE_ERRORS):
        return {}
    return workspace if isinstance(workspace, dict) else {}
