"""Where session files lie, and how one descends from another."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import SHAPE_ERRORS, decode
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.files import open_file
from agentlogd_exporters.pi import HASHED, STEM
from agentlogd_exporters.pi.entries import ENTRY, Entry
from agentlogd_exporters.values import modified_time, text, timestamp

MAX_HEADER_BYTES = 64 << 10
# A title or blank lines may come first.
MAX_LINES_BEFORE_HEADER = 4
MAX_GENERATIONS = 32

_SESSION_NAME = re.compile(STEM)
_PROJECT_NAME = re.compile(rf"-.*|{HASHED}", re.DOTALL)
_TIME_IN_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)-(\d{3})Z_")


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
    project = _from_project_on(path).partition("/")[0]
    cwd = next((folder for folder in known_folders if _is_named(folder, project)), None)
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
    while (path := header.parent_path) and len(found) < MAX_GENERATIONS:
        # The path dates from the fork, and the home may have moved. Only its end is trusted.
        end, name = _from_project_on(path), os.path.basename(path)
        places = [f"{source.root}/sessions/{end}", f"{source.root}/{end}"] if end else []
        places += [f"{above}/{name}" for above in _folders_above(source)]
        others = (place for place in places if place != source.path)
        parent = next(filter(None, map(_read_header, others)), None)
        if parent is None and not name.endswith(".jsonl"):
            parent = Header(name, header.cwd)  # Oh My Pi may give an id in place of the path.
        elif parent is None:
            parent = guess_header(path, [*filter(None, [header.cwd]), *known_folders])
            if not end:
                parent.cwd = header.cwd
        found.append(header := parent)
    return found


def launcher(source: Source) -> str | None:
    """For a sub-agent's file, the id of the nearest session that has a folder above it."""
    if not any(map(_SESSION_NAME.fullmatch, source.relative_path.split("/")[:-1])):
        return None
    for folder in _folders_above(source):
        if header := _read_header(f"{folder}.jsonl"):
            return header.session_id
        if _SESSION_NAME.fullmatch(os.path.basename(folder)):
            break
    return _id_in_name(folder)


def may_be_foreign(source: Source) -> bool:
    """Whether the file lies deep in a session's folder, where extensions keep other logs too."""
    return any(map(_SESSION_NAME.fullmatch, source.relative_path.split("/")[:-2]))


def is_session_path(path: str) -> bool:
    """Whether a stored path is that of a session, or lies in the folder of one."""
    return any(map(_SESSION_NAME.fullmatch, path.replace("\\", "/").split("/")))


def _folders_above(source: Source) -> list[str]:
    """From the file's own folder up to the root."""
    names = source.relative_path.split("/")
    return ["/".join([source.root, *names[:depth]]) for depth in reversed(range(len(names)))]


def _from_project_on(path: str) -> str:
    """The end of a path, beginning with the project's folder. Empty if it has none."""
    names = path.split("/")
    for depth in reversed(range(len(names) - 1)):
        if _PROJECT_NAME.fullmatch(names[depth]):
            return "" if ".." in names[depth:] else "/".join(names[depth:])
    return ""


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
    *folders, name = path.removesuffix(".jsonl").split("/")
    if name == "session":  # Every run of some extensions has this name.
        return "-".join(folders[-2:]) or name
    return name.split("Z_", 1)[-1]


def _is_named(cwd: str, project: str) -> bool:
    """Whether pi or Oh My Pi would keep the sessions of `cwd` in a folder called `project`."""
    if not project.startswith("-"):
        return project.endswith(hashlib.sha256(cwd.encode(errors="replace")).hexdigest())
    names = [f"-{cwd}--", cwd.removeprefix(os.path.expanduser("~")) or "/"]
    if not cwd.startswith("/"):
        names = [f"--{cwd}--"]
    return project in (re.sub(r"[/\\:]", "-", name) for name in names)
