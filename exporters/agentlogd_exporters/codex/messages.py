"""What the user typed and the assistant said, without the text that Codex adds in their name."""

import re
import zlib
from typing import Literal

from msgspec import Struct

from agentlogd_exporters.codex.records import Line, Payload, ResponseItem, head, text_parts
from agentlogd_exporters.codex.thread import Thread
from agentlogd_exporters.decoding import loads
from agentlogd_exporters.events import Message
from agentlogd_exporters.values import text

Role = Literal["user", "assistant"]

ROLES: dict[str, Role] = {
    "user_message": "user",
    "UserMessage": "user",
    "agent_message": "assistant",
    "AgentMessage": "assistant",
}
ENVIRONMENT = "<environment_context>"
INJECTED = (
    ENVIRONMENT,
    "# AGENTS.md instructions",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_action>",
    "<user_instructions>",
    "<user_shell_command>",
)
# Editor extensions put their open tabs and selection before the prompt.
EDITOR_CONTEXT = ("# Context from my IDE setup", "# Files mentioned by the user")
END_OF_EDITOR_CONTEXT = "## My request for Codex:"

_CWD = re.compile(r"<cwd>(.{1,4096}?)</cwd>|^Current working directory: (.+)", re.MULTILINE)


class MessageState(Struct):
    bare_count: int = 0


class Messages:
    def __init__(self, state: MessageState, thread: Thread) -> None:
        self._state = state
        self._thread = thread

    def read_event(self, event: Payload, line: Line) -> None:
        self._say(ROLES[event.type], [loads(event.message)], line)

    def read_item(self, item: ResponseItem, line: Line) -> None:
        self._say(ROLES[item.type], [loads(part) for part in text_parts(item.content)], line)

    def read_bare(self, line: Line) -> None:
        """Only bare files need the model's view of a message; later ones repeat it as an event."""
        if line.role in ("user", "assistant"):
            self._state.bare_count += 1
            self._say(line.role, [loads(part) for part in text_parts(line.content)], line)

    def _say(self, role: Role, parts: list[object], line: Line) -> None:
        thread = self._thread
        if thread.state.copied:
            return
        texts = [words for part in parts if (words := text(part))]
        if role == "user":
            texts = [typed for words in texts if (typed := _typed(words))]
        if words := "\n".join(texts).strip():
            # Migration renames messages, and keeps their times. Bare files have no times.
            ts = thread.time(line)
            place = ts if line.payload else self._state.bare_count
            key = f"{thread.origin.session_id}:{place}:{role}:{zlib.crc32(words.encode()):08x}"
            thread.emit(Message(key, thread.origin, ts, role, words))


def announced_cwd(line: Line) -> str | None:
    """A bare file names its folder only in a message to the model."""
    for words in map(head, text_parts(line.content) if line.role == "user" else []):
        if words.startswith(ENVIRONMENT) and (match := _CWD.search(words)):
            return match[1] or match[2]
    return None


def _typed(words: str) -> str:
    start = words.lstrip()
    if start.startswith(EDITOR_CONTEXT):
        return words.rpartition(END_OF_EDITOR_CONTEXT)[2]
    return "" if start.startswith(INJECTED) else words
