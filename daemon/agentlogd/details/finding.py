"""Which of an agent's sources on this machine may hold some calls, the likeliest first."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO

from agentlogd.core.config import Config
from agentlogd.history import Session, short_key
from agentlogd.log.files import day_files, read_blocks
from agentlogd.sources.listing import list_sources
from agentlogd_exporters import load_agent
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.discovery import Source, discover_path

# Gemini CLI puts only so much of a session's id into the name of its file.
NAMED_ID_CHARACTERS = 8
# So few files are all tried, as they must be where one holds the calls of every session.
FEW_SOURCES = 16


def own_sources(config: Config, session: Session, calls: Mapping[int, str]) -> Iterator[Source]:
    """`calls` has the `ts` of each, by its key in the index. A source may be given twice.

    The log names the file that a call came from. The roots are listed only if that is not enough.
    """
    agent = load_agent(session.provider)
    roots = config.roots(agent)
    stems = set()
    for path in _logged_paths(config, session, calls):
        if len(stem := _stem(path)) > NAMED_ID_CHARACTERS:  # Not `events`, which all may have.
            stems.add(stem)
        for root in map(str, roots):
            if path.startswith(f"{root}/"):
                yield from discover_path(agent.layout, root, path, {}).sources
    sources = list_sources(agent, roots).sources
    for name in (session.session_id, session.session_id[:NAMED_ID_CHARACTERS]):
        if named := [source for source in sources if name in source.relative_path]:
            yield from named
            break
    yield from (each for each in sources if each.is_database or _stem(each.path) in stems)
    yield from sources if len(sources) <= FEW_SOURCES else ()


def _logged_paths(config: Config, session: Session, calls: Mapping[int, str]) -> Iterator[str]:
    days = tuple({f"session_{ts[:10].replace('-', '')}" for ts in calls.values()})
    # What only the lines of these calls have: the start of the one's id, or else the session's.
    mark = (f"{min(calls) << 1:016x}"[:15] if len(calls) == 1 else session.session_id).encode()
    given = set()
    for day in day_files(config.output, session.provider):
        if not day.name.startswith(days):
            continue
        with suppress(OSError), day.open("rb") as file:
            lines = (
                line for block in read_blocks(file) if mark in block for line in BytesIO(block)
            )
            for line in (line for line in lines if mark in line):
                match load_object(line):
                    case {"id": str(identity), "native_session_file": str(path)}:
                        with suppress(ValueError):
                            if path not in given and short_key(identity) in calls:
                                given.add(path)
                                yield path


def _stem(path: str) -> str:
    """What a move, compression or migration leaves of a path."""
    return os.path.basename(path).partition(".")[0]
