"""Telling what was typed and said from what the CLI put into the conversation."""

from datetime import datetime, timedelta

from agentlogd_exporters.gemini.records import StoredMessage, value_of
from agentlogd_exporters.values import text

CONTEXT = "<session_context>"
SNAPSHOTS = ("<state_snapshot>", "<scratchpad>")
INJECTED = (
    CONTEXT,
    *SNAPSHOTS,
    "<hook_context>",
    "[Function Response: ",
    "System: Please continue",
)
INLINED_FILES = "--- Content from referenced files ---"
# Restated messages are written in one go. Nobody types a new prompt this soon after.
RESTATING_TIME = timedelta(seconds=1)


def text_parts(entry: StoredMessage) -> list[str]:
    """The visible texts of a message. Those beside a tool's response are the tool's too."""
    content = value_of(entry.display_content) or value_of(entry.content)
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            if "functionResponse" in part:
                return []
            part = None if part.get("thought") else part.get("text")
        if words := text(part):
            texts.append(words)
    return texts


def typed(parts: list[str]) -> str:
    """What the user wrote, without the files that an `@` reference pulled in."""
    own = "\n".join(part for part in parts if not part.lstrip().startswith(INJECTED))
    return own.partition(INLINED_FILES)[0].strip()


def opens_restatement(parts: list[str]) -> bool:
    """Whether old messages follow under new ids, as after compression or `/chat resume`."""
    first = parts[0].lstrip() if parts else ""
    return first.startswith(SNAPSHOTS) or (first.startswith(CONTEXT) and bool(typed(parts)))


def is_restated(ts: str, restating_since: str | None) -> bool:
    if restating_since is None:
        return False
    elapsed = datetime.fromisoformat(ts) - datetime.fromisoformat(restating_since)
    return abs(elapsed) < RESTATING_TIME
