"""Where session files lie, and how one descends from another."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.files import open_file
from agentlogd_exporters.pi.entries import ENTRY, Entry
from agentlogd_exporters.values import modified_time, text, timestamp

MAX_HEADER_BYTES = 64 << 10
# A title or blank lines may come first.
MAX_LINES_BEFORE_HEADER = 4
MAX_GENERATIONS = 32

_STEM = r"\d{4}-\d\d-\d\dT[\d-]+Z_[^/]+"
_PROJECT = r"(?:sessions/-[^/]*|--[^/]*--)"
_SUBAGENTS = rf"(?:{_PROJECT}/)?{_STEM}"
_TIME_IN_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)-(\d{3})Z_")

# A root is pi's own folder or one named for sessions. The latter may hold anything else too, so
# outside a project's folder only the names that pi gives are taken, and no file counts as unknown.
LAYOUT = Layout(
    folders=rf"sessions(?:/[^/]+)?|{_PROJECT}|{_SUBAGENTS}",
    sources=rf"(?:{_PROJECT}|{_SUBAGENTS})/[^/]+\.jsonl|(?:sessions/(?:[^/]+/)?)?{_STEM}\.jsonl",
    session_folders=_PROJECT,
    ignored=r".*/(?:\.[^/]+|[^/]+\.(?:tmp|bak|lock)|subagent-artifacts)",
)


class Header(Struct, array_like=True):
    session_id: str
    cwd: str | None = None
    started_at: str = ""
    parent_path: str | None = None


def parse_header(entry: Entry, path: str) -> Header:
    return Header(
        text(entry.id) or _id_in_name(path),
        text(entry.cwd),
        timestamp(entry.timestamp) or "",
        text(entry.parent_session) or text(entry.branched_from),
    )


def guess_header(path: str, known_folders: Iterable[str]) -> Header:
    """What the path alone tells, for a file that is gone or has lost its first line."""
    project = os.path.basename(os.path.dirname(path))
    cwd = next((folder for folder in known_folders if _project_name(folder) == project), None)
    return Header(_id_in_name(path), cwd)


def oldest_first(sources: list[Source]) -> list[Source]:
    """A name that pi gave repeats the time of the header, so only other files are opened."""

    def start(source: Source) -> tuple[str, str]:
        if named := _TIME_IN_NAME.match(os.path.basename(source.path)):
            return "{}:{}:{}.{}Z".format(*named.groups()), source.path
        header = _read_header(source.path)
        return (header and header.started_at) or modified_time(source.modified_at), source.path

    return sorted(sources, key=start) if len(sources) > 1 else sources


def ancestors(source: Source, header: Header, known_folders: Iterable[str]) -> list[Header]:
    """The sessions that this one was forked from, the nearest first."""
    found: list[Header] = []
    folder = os.path.dirname(source.path)
    while (path := header.parent_path) and len(found) < MAX_GENERATIONS:
        # The path dates from the fork, and the home may have moved. Only its end is trusted.
        project, name = os.path.basename(os.path.dirname(path)), os.path.basename(path)
        places = [folder]
        if project.startswith("-"):
            places += [f"{source.root}/sessions/{project}", f"{source.root}/{project}"]
        parent = next(filter(None, (_read_header(f"{place}/{name}") for place in places)), None)
        if parent is None and not name.endswith(".jsonl"):
            parent = Header(name, header.cwd)  # Oh My Pi may give an id in place of the path.
        elif parent is None:
            parent = guess_header(path, [*filter(None, [header.cwd]), *known_folders])
            if not project.startswith("-"):
                parent.cwd = header.cwd
        found.append(header := parent)
    return found


def launcher(source: Source) -> str | None:
    """For a sub-agent's file, the id of the session whose file its folder is named after."""
    folder = os.path.dirname(source.path)
    if folder == source.root or not re.fullmatch(_STEM, os.path.basename(folder)):
        return None
    path = f"{folder}.jsonl"
    return (_read_header(path) or guess_header(path, ())).session_id


def _read_header(path: str) -> Header | None:
    # ValueError is for a path with a NUL in it.
    with suppress(OSError, UnreadableError, ValueError), open_file(path) as file:
        lines = iter(lambda: file.readline(MAX_HEADER_BYTES), b"")
        for line in islice(lines, MAX_LINES_BEFORE_HEADER + 1):
            with suppress(*SHAPE_ERRORS):
                if (entry := decode(ENTRY, line)).type == "session":
                    return parse_header(entry, path)
    return None


def _id_in_name(path: str) -> str:
    return os.path.basename(path).removesuffix(".jsonl").split("Z_", 1)[-1]


def _project_name(cwd: str) -> str:
    return "--" + re.sub(r"[/\\:]", "-", cwd.removeprefix("/")) + "--"
