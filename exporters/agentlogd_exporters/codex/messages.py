"""What the user typed and the assistant said, without the text that Codex adds in their name."""

import re
import zlib
from typing import Literal

from msgspec import Struct

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.codex.records import Line, Payload, ResponseItem, head, text_parts, whole
from agentlogd_exporters.codex.thread import Thread
from agentlogd_exporters.decoding import load_object, loads
from agentlogd_exporters.events import Message
from agentlogd_exporters.values import objects, text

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
# Version 1 of the reader gave notices and replies as they stand, so those keys are retracted.
NOTICES = ("<codex_internal_context", "<hook_prompt")
REPLY_START, REPLY_END = "<send_user_message_question_reply>", "</send_user_message_question_reply>"
# Marks an answer that was typed, and not picked from a list.
NOTE_PREFIX = "user_note: "

_CWD = re.compile(r"<cwd>(.{1,4096}?)</cwd>|^Current working directory: (.+)", re.MULTILINE)


class MessageState(Struct):
    bare_count: int = 0
    # The call that waits for the user's answers. The turn stands still until they come.
    question_id: str | None = None


class Messages:
    def __init__(self, state: MessageState, thread: Thread, reading: Reading) -> None:
        self._retract = reading.retracted_messages.append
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

    def read_request(self, item: ResponseItem, line: Line) -> None:
        if item.name == "request_user_input":
            asked = objects(load_object(item.arguments).get("questions"))
            is_secret = any(each.get("isSecret") or each.get("is_secret") for each in asked)
            self._state.question_id = None if is_secret else text(item.call_id)

    def read_result(self, item: ResponseItem, line: Line) -> None:
        if self._state.question_id and item.call_id == self._state.question_id:
            self._state.question_id = None
            self._say("user", _answers(whole(item.output)), line)

    def read_goal(self, event: Payload, line: Line) -> None:
        """The argument of `/goal`. A goal that the model sets or updates names its turn."""
        goal, thread = load_object(event.goal), self._thread
        own, objective = thread.state.own, text(goal.get("objective"))
        if objective and goal.get("threadId") == own.session_id and not event.goal_turn_id:
            key = _key(own.session_id, "goal", "user", objective)
            thread.emit(Message(key, own, thread.time(line), "user", objective))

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
            key = _key(thread.origin.session_id, place, role, words)
            if role == "user" and (own_words := _unwrapped(words)) != words:
                self._retract(key)
                words, key = own_words, _key(thread.origin.session_id, place, role, own_words)
            if words:
                thread.emit(Message(key, thread.origin, ts, role, words))


def _key(session_id: str, place: str | int, role: Role, words: str) -> str:
    return f"{session_id}:{place}:{role}:{zlib.crc32(words.encode()):08x}"


def _answers(output: str) -> list[object]:
    """From the result of `request_user_input`."""
    found: list[object] = []
    for answer in load_object(load_object(output).get("answers")).values():
        if isinstance(picked := load_object(answer).get("answers"), list):
            found += [words.removeprefix(NOTE_PREFIX) for words in picked if isinstance(words, str)]
    return found


def _unwrapped(words: str) -> str:
    """Nothing of a notice, and only the answers of a reply to `request_user_input_async`."""
    if not words.startswith(REPLY_START):
        return "" if words.startswith(NOTICES) else words
    listed = words.removeprefix(REPLY_START).removesuffix(REPLY_END)
    if not isinstance(replies := load_object(f'{{"replies":{listed}}}').get("replies"), list):
        return words
    return "\n".join(filter(None, (text(load_object(reply).get("answer")) for reply in replies)))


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
