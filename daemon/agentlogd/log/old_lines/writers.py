"""Noticing that an older script or the Claude Code hook is still at work in a repository."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentlogd.core.errors import Notice
from agentlogd.log.files import day_files, read_records
from agentlogd.log.old_lines.matching import is_old_line, time_of
from agentlogd_exporters.decoding import load_object

# The scripts ran at least daily.
FRESH_SECONDS = 2 * 86_400
MAX_FILE_BYTES = 1 << 20
STATE_FILES = (".export-state.json", ".last-export-ts")
HOOK_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
OLD_WRITER_ADVICE = "Remove it from cron or the agent's settings, then run with --all."

_NAMES_OLD_LOG = re.compile(r"session-logger|logs/orchestrator")
_SCRIPT = re.compile(r"(?<![\w.-])[\w.-][\w./-]{0,200}\.(?:sh|py|js)\b")


def find_old_writer(repository: Path, folder: Path, last_run: float | None) -> Notice | None:
    """Evidence for one provider's folder. After the first run, adoption sees any new old line."""
    if folder.name == "claude" and (settings := _settings_with_hook(repository)):
        problem = "the older logging hook is still set up here, and repeats calls"
        return Notice("old_writer", str(settings), problem, OLD_WRITER_ADVICE)
    since = last_run or time.time() - FRESH_SECONDS
    fresh = [folder / name for name in STATE_FILES if _modified_at(folder / name) > since]
    if path := next(iter(fresh), None) or (not last_run and _file_with_fresh_line(folder, since)):
        problem = "an older export script or hook wrote this lately, and may still repeat calls"
        return Notice("old_writer", str(path), problem, OLD_WRITER_ADVICE)
    return None


def _file_with_fresh_line(folder: Path, since: float) -> Path | None:
    """A clone or a copy renews the times of files, so it is the lines that count."""
    for path in day_files(folder.parent, folder.name, "session"):
        records = read_records([path] if _modified_at(path) > since else [])
        if any(is_old_line(record) and time_of(record) > since for record in records):
            return path
    return None


def _settings_with_hook(repository: Path) -> Path | None:
    for name in HOOK_SETTINGS:
        hooks = load_object(_content(repository / name)).get("hooks")
        if not isinstance(hooks, dict):
            continue
        for command in _commands([hooks.get("PreToolUse"), hooks.get("PostToolUse")]):
            # A script is named from the repository's root, often after a variable that holds it.
            inside = re.sub(r'\$\{?\w+(?::-[^}]*)?\}?"?/', "", command)
            scripts = (_content(repository / script) for script in _SCRIPT.findall(inside))
            if any(map(_NAMES_OLD_LOG.search, (command, *scripts))):
                return repository / name
    return None


def _commands(value: object) -> Iterator[str]:
    match value:
        case list():
            for item in value:
                yield from _commands(item)
        case {"command": str(command)} if "agentlogd" not in command:
            yield command
        case {"hooks": hooks}:
            yield from _commands(hooks)


def _content(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(MAX_FILE_BYTES)
    return ""


def _modified_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
