"""The text of a message, without what Claude Code put there in the user's name."""

import re

from agentlogd_exporters.claude.records import ATTACHMENT, Block, Body, Content, Record
from agentlogd_exporters.decoding import decode, loads
from agentlogd_exporters.values import text

NOT_TYPED = (
    "<command-name>",
    "<command-message>",
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
    "<user-prompt-submit-hook>",
    "[Request interrupted",
)

_INJECTED = re.compile(
    r"^<(system-reminder|ide_opened_file|ide_selection)>.*?(?:</\1>|\Z)", re.DOTALL | re.MULTILINE
)


def texts(content: Content) -> list[str]:
    if not isinstance(content, list):
        return [content] if isinstance(content, str) else []
    blocks = (block for block in content if isinstance(block, Block) and block.type == "text")
    return [found for block in blocks if (found := text(loads(block.text)))]


def typed_prompt(record: Record, body: Body) -> str:
    if record.is_meta or record.is_compact_summary or not _is_human(record.sender):
        return ""
    return _typed(body.content)


def queued_prompt(record: Record) -> str:
    """What the user typed while a turn was running. It is stored as an attachment."""
    attachment = decode(ATTACHMENT, record.attachment)
    if attachment.type != "queued_command" or attachment.command_mode not in (None, "prompt"):
        return ""
    return (
        _typed(attachment.prompt) if _is_human(attachment.sender) and not attachment.is_meta else ""
    )


def _is_human(sender: object) -> bool:
    return not isinstance(sender, dict) or sender.get("kind") in (None, "human")


def _typed(content: Content) -> str:
    parts = []
    for part in texts(content):
        part = _INJECTED.sub("", part).strip()
        if part.startswith("<bash-input>"):
            part = "!" + part.removeprefix("<bash-input>").removesuffix("</bash-input>")
        if part and not part.startswith(NOT_TYPED):
            parts.append(part)
    return "\n\n".join(parts)
