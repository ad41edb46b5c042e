"""A host's files as the agents wrote them: parts joined, and databases made from their captures.

The clone's content comes from the remote, so only what is on an agent's allow-list is believed.
"""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from agentlogd.archive import layout, parts
from agentlogd.archive.layout import is_named_like_a_credential, is_storable
from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.archiving import CAPTURE_VERSION, NewerCaptureError

_CAPTURED = re.compile(rf"(.+){re.escape(layout.CAPTURE_SUFFIX)}/[^/]+")


@dataclass(frozen=True)
class MirroredRoot:
    agent: Agent
    path: Path
    # By native path below the root: the stored files that make it up.
    files: dict[str, list[str]]

    def is_native(self, name: str) -> bool:
        """Whether the clone has it just as the agent did."""
        return self.files[name] == [name] and (self.path / name).is_file()

    def stats(self, name: str) -> Iterator[os.stat_result]:
        for stored in self.files[name]:
            try:
                yield os.lstat(f"{self.path}/{stored}")  # `pathlib` would triple the cost.
            except FileNotFoundError:
                yield from map(os.lstat, parts.pieces_of(self.path / stored))

    def write(self, name: str, target: Path, stored: list[str] | None = None) -> None:
        """Make the native file at `target`. For a database, `stored` may pick some sessions."""
        capture = self.agent.archiving.capture
        if layout.without_case_folders(first := self.files[name][0]) == name or not capture:
            parts.write_chunks(target, parts.read_joined(self.path / first))
            return
        try:
            capture().rebuild((_lines(self.path / s) for s in stored or self.files[name]), target)
        except NewerCaptureError as error:
            raise NewerFormatError(self.path / name, error, CAPTURE_VERSION) from None
        except sqlite3.Error as error:
            problem = (
                f"cannot make {target} from {self.path / name}{layout.CAPTURE_SUFFIX}: {error}"
            )
            raise AgentlogdError(problem, "Check the free disk space, and those files.") from None


def mirrored_roots(host_folder: Path, only: Set[str] | None = None) -> Iterator[MirroredRoot]:
    """`only` has paths in the host's folder."""
    for folder in sorted(host_folder.iterdir()):
        if not (provider := layout.provider_of(folder.name)):
            continue
        agent = load_agent(provider)
        allowed = re.compile(f"(?:{agent.layout.sources})|(?:{agent.layout.sidecars})", re.DOTALL)
        files = defaultdict(list)
        for stored in parts.stored_files(folder):
            if only is not None and f"{folder.name}/{stored}" not in only:
                continue
            name = layout.without_case_folders(stored)
            captured = _CAPTURED.fullmatch(name) if agent.archiving.capture else None
            name = captured[1] if captured and agent.layout.is_captured(captured[1]) else name
            # A part of nothing could otherwise name a folder, such as `..`.
            is_file = name.rpartition("/")[2] not in ("", ".", "..")
            is_safe = is_storable(name) and not is_named_like_a_credential(name)
            if is_file and is_safe and allowed.fullmatch(name):
                files[name].append(stored)
        yield MirroredRoot(agent, folder, dict(files))


def _lines(path: Path) -> Iterator[bytes]:
    unfinished = b""
    for piece in parts.pieces_of(path):
        with piece.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield unfinished + line
                unfinished = b"" if line.endswith(b"\n") else unfinished + line
