"""OpenCode: SQLite databases whose rows change in place, and before 1.2 a tree of JSON files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.archiving import Archiving, Capture
from agentlogd_exporters.discovery import Layout, Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.liveness import Liveness

DATA_VARIABLE = "XDG_DATA_HOME"
IN_MEMORY = ":memory:"

_TREE = r"storage/(?:session|message|part)"
# Early releases kept a tree for each project.
_EARLY = r"project/[^/]+/storage/session"
_SESSIONS = rf"storage/session/[^/]+|{_EARLY}/info"
_MESSAGES = rf"(?:storage|{_EARLY})/message/[^/]+"
_PARTS = rf"(?:storage/part|{_EARLY}/part/[^/]+)/[^/]+"


def agent_named(name: str, title: str) -> Agent:
    """OpenCode, or a fork that has only another name for its program, folder and variables."""
    database_variable = f"{name.upper()}_DB"
    usual_root = f".local/share/{name}"

    def override_roots(environment: Mapping[str, str]) -> list[Path]:
        data = environment.get(DATA_VARIABLE)
        roots = [Path(data, name)] if data else []
        if (database := environment.get(database_variable)) and database != IN_MEMORY:
            usual = Path(environment.get("HOME") or Path.home(), usual_root)
            roots.append(((roots or [usual])[0] / database).parent)
        return roots

    def resume_command(origin: Origin) -> list[str] | None:
        is_plain = re.fullmatch(r"\w+", origin.session_id)
        return [name, "--session", origin.session_id] if is_plain else None

    return Agent(
        name=name,
        title=title,
        version=1,
        default_roots=(usual_root,),
        variables=(DATA_VARIABLE, database_variable),
        override_roots=override_roots,
        layout=_layout(name, os.path.basename(os.environ.get(database_variable, ""))),
        read=deferred(f"{__name__}.reader", "read"),
        resume_command=resume_command,
        liveness=Liveness((name, f".{name}", f"{name}.exe")),
        order=_databases_last,
        credentials=("auth.json", "mcp-auth.json"),
        archiving=Archiving(capture=_capture),
    )


def _layout(name: str, chosen_database: str) -> Layout:
    databases = rf"(?:opencode|{name})[^/]*\.db"  # Kilo goes on in one of the old name.
    databases += f"|{re.escape(chosen_database)}" if chosen_database else ""
    leaves = f"{_SESSIONS}|{_MESSAGES}|{_PARTS}"
    return Layout(
        folders=rf"storage|{_TREE}|project(?:/[^/]+(?:/storage)?)?"
        rf"|{_EARLY}(?:/message|/part(?:/[^/]+)?)?|{leaves}",
        sources=rf"{databases}|(?:(?:{_SESSIONS})/ses|{_MESSAGES}/msg|{_PARTS}/prt)[^/]*\.json",
        session_folders=leaves,
        ignored=r".*\.(?:tmp|lock)",
        databases=databases,
    )


def _databases_last(sources: list[Source]) -> list[Source]:
    """An upgrade leaves the tree behind, so a database has the later title of a session in both."""
    return sorted(sources, key=lambda source: (source.is_database, source.path))


def _capture() -> Capture:
    from agentlogd_exporters.opencode import capture

    return capture


AGENT = agent_named("opencode", "OpenCode")
