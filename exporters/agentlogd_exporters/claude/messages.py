"""What the user typed, without what Claude Code put there in the user's name."""

import re

from agentlogd_exporters.claude.outcomes import words_of_refusal
from agentlogd_exporters.claude.records import (
    ATTACHMENT,
    CONTENT,
    Block,
    Body,
    Content,
    Record,
    ResultDetails,
    texts,
)
from agentlogd_exporters.decoding import decode, load_object, loads
from agentlogd_exporters.values import text

NOT_TYPED = (
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
    "<user-prompt-submit-hook>",
    "[Request interrupted",
)
# Their arguments are settings, which would make poor titles.
SETTING_COMMANDS = frozenset(
    {
        *("/add-dir", "/advisor", "/agents", "/color", "/config", "/effort", "/export", "/fast"),
        *("/login", "/mcp", "/model", "/output-style", "/permissions", "/plugin", "/rename"),
        *("/resume", "/sandbox", "/theme"),
    }
)
# What stands in the place of the user's words after "Chat about this".
CLARIFICATION = "The user wants to clarify these questions"
ANSWERED = ("User has answered your questions:", "Your questions have been", "The user answered:")

_INJECTED = re.compile(
    r"^<(system-reminder|ide_opened_file|ide_selection)>.*?(?:</\1>|\Z)", re.DOTALL | re.MULTILINE
)
_NOTICE = re.compile(
    r"<(?:teammate|cross-session)-message[ >]|Another Claude session sent a message"
    r"|Operation stopped by hook|[A-Z][\w:]+ (?:hook feedback|operation blocked by hook):"
)
_ANSWER = re.compile(r'"="([^"]*)"')


def prompt_of(record: Record, body: Body) -> Content:
    if record.is_meta or record.is_compact_summary or not _is_human(record.sender):
        return None
    return body.content


def queued_prompt_of(record: Record) -> Content:
    """One that came while a turn was running. It is stored as an attachment."""
    attachment = decode(ATTACHMENT, record.attachment)
    if attachment.type != "queued_command" or attachment.command_mode not in (None, "prompt"):
        return None
    return attachment.prompt if _is_human(attachment.sender) and not attachment.is_meta else None


def typed_in(prompt: Content) -> tuple[str, bool]:
    """The user's own words, and whether a notice from a hook or a teammate was left out."""
    parts, has_notice = [], False
    for part in texts(prompt):
        part = _INJECTED.sub("", part).strip()
        if part.startswith("<bash-input>"):
            part = "!" + part.removeprefix("<bash-input>").removesuffix("</bash-input>")
        elif part.startswith(("<command-name>", "<command-message>")):
            part = _slash_command(part)
        elif _NOTICE.match(part):
            part, has_notice = "", True
        if part and not part.startswith(NOT_TYPED):
            parts.append(part)
    return "\n\n".join(parts), has_notice


def typed_in_result(block: Block, record: Record, is_question: bool) -> str:
    """The words of a refusal, or the answers to a question."""
    if block.is_error is True:
        words = words_of_refusal(block, record) or ""
        return "" if words.startswith(CLARIFICATION) else words
    if not is_question:
        return ""
    details = record.tool_use_result
    if type(details) is ResultDetails:
        remarks = load_object(details.annotations).values()
        answers = [
            *load_object(details.answers).values(),
            *(remark.get("notes") for remark in remarks if isinstance(remark, dict)),
            loads(details.response),
        ]
        if found := "\n".join(filter(None, map(text, answers))):
            return found
    output = "\n".join(texts(decode(CONTENT, block.content)))
    return "\n".join(_ANSWER.findall(output)) if output.startswith(ANSWERED) else ""


def _is_human(sender: object) -> bool:
    return not isinstance(sender, dict) or sender.get("kind") in (None, "human")


def _slash_command(tags: str) -> str:
    """As it was typed, if it was given something to work on."""
    name = "/" + tags.partition("<command-name>")[2].partition("<")[0].strip().removeprefix("/")
    arguments = tags.partition("<command-args>")[2].rpartition("</command-args>")[0].strip()
    return f"{name} {arguments}" if arguments and name not in SETTING_COMMANDS else ""
