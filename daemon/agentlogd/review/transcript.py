"""The content of a session's `raw.jsonl`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from agentlogd.review.ledger import OxSession
from agentlogd.summarizer import InputCall, InputMessage, InputStep
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.events import Status
from agentlogd_exporters.files import BLANK, open_file
from agentlogd_exporters.values import integer

# As the user types it, or as Claude Code records a slash command that has no arguments.
_START_OR_STOP = re.compile(
    r"(?:\s*+(?:</?command-(?:name|message|args)>|/?ox-session-(?:start|stop)))++\s*"
)


def read_entries(path: Path) -> Iterator[InputStep]:
    """Raises OSError or UnreadableError."""
    return map(_entry, _records(path))


def is_idle(session: OxSession) -> bool:
    """Whether the cache proves that the recording was only started and stopped."""
    commands = 0
    if not session.is_cached or session.cache_file.is_symlink():
        return False
    try:
        for record in _records(session.cache_file):
            kind = record.get("type")
            if kind == "user" and _START_OR_STOP.fullmatch(_text(record.get("content"))):
                commands += 1
            elif kind not in ("assistant", "system"):
                return False
    except (OSError, UnreadableError):
        return False
    # The start of any session looks idle, so a copy that was cut off proves nothing.
    return commands > 0 and session.cache_is_intact()


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """The entries, without header and footer. A damaged line is one with no type."""
    with open_file(str(path)) as file:
        for line in file:
            if not line.strip(BLANK):
                continue
            record = load_object(line) or {"content": line.decode(errors="replace")}
            if isinstance(nested := record.get("data"), dict):
                record = record | nested
            if record.get("type") not in ("header", "footer") and "_meta" not in record:
                yield record


def _entry(record: dict[str, Any]) -> InputStep:
    kind, seq = record.get("type"), integer(record.get("seq"))
    content = _text(record.get("content"))
    if kind == "tool":
        output = "\n".join(filter(None, dict.fromkeys([content, _text(record.get("tool_output"))])))
        status: Status = "error" if record.get("is_error") else "unknown"
        tool, arguments = _text(record.get("tool_name")), _text(record.get("tool_input"))
        return InputCall(tool, arguments, output, status, seq)
    if kind in ("user", "assistant"):
        return InputMessage(kind, content, seq)
    return InputMessage("system", content or _text(record), seq)


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
