"""A conversation in the one form that all three of Cursor's stores are read into."""

import re
from collections import Counter
from datetime import datetime, timedelta, timezone
from hashlib import sha256
from typing import Literal

from msgspec import Struct, field

from agentlogd_exporters.cursor.tools import CallDescription
from agentlogd_exporters.events import Outcome
from agentlogd_exporters.values import text, timestamp

Role = Literal["user", "assistant"]

HIDDEN_REASONING = "[REDACTED]"
# Cursor sends these as prompts of its own, when a task in the background has ended.
NOTICES = (
    "Briefly inform the user about the task result and perform",
    "Perform any necessary follow-up actions",
)
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# Like "Monday, Sep 7, 2026, 2:05 PM (UTC+2)". strptime would depend on the locale.
_CLOCK = re.compile(
    r"<timestamp>\s*(?:\w+, )?(?P<month>[A-Z][a-z]{2})[a-z]* (?P<day>\d\d?), (?P<year>\d{4})"
    r"(?:,| at)? (?P<hour>\d\d?):(?P<minute>\d\d)(?:\s?(?P<half>[AP])M)?"
    r" \((?:UTC|GMT)(?:(?P<sign>[-+\u2212])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?\)"
)
_INJECTED_BLOCK = re.compile(r"\s*<(timestamp|rules|[a-z]+(?:_[a-z]+)+)(?: [^<>]{0,500})?>")


class MessageItem(Struct):
    key: str
    turn: int
    role: Role
    text: str
    category: str  # The role, or `answer`.


class CallItem(Struct):
    key: str
    turn: int
    description: CallDescription
    id: str | None = None
    awaits_result: bool = False  # Only in `store.db`: transcripts hold no results.
    outcome: Outcome | None = None

    @property
    def category(self) -> str:
        return self.description.tool


class Conversation(Struct):
    """Keys are made of the stem, the content and the number of equal things so far."""

    stem: str
    wants_calls: bool
    wants_messages: bool
    items: list[MessageItem | CallItem] = field(default_factory=list)
    # When each prompt was sent, if it says so. A turn is the number of prompts so far.
    prompt_times: list[str | None] = field(default_factory=list)
    title: str | None = None
    model: str | None = None
    created_at: str | None = None
    workspaces: tuple[str, ...] = ()
    parent_session_id: str | None = None  # Of a sub-agent that has a store of its own.
    parent_call_id: str | None = None
    retracted: list[str] = field(default_factory=list)  # Keys of what only looks like a message.
    counts: Counter[str] = field(default_factory=Counter)

    def add_prompt(self, content: str) -> None:
        before, tag, rest = content.partition("<user_query>")
        typed = rest.rsplit("</user_query>", 1)[0] if tag else _without_injected(content)
        if tag or typed.strip():
            self.prompt_times.append(_prompt_time(before))
            self._add_message("user", "user", typed)

    def add_answer(self, content: str) -> None:
        self._add_message("user", "answer", content)

    def add_reply(self, content: str) -> None:
        self._add_message("assistant", "assistant", content.replace(HIDDEN_REASONING, ""))

    def add_call(self, description: CallDescription, call_id: object = None) -> CallItem:
        key = self.next_key(description.signature)
        call = CallItem(key, len(self.prompt_times), description, text(call_id))
        self.items.append(call)
        return call

    def next_key(self, signature: str) -> str:
        self.counts[signature] += 1
        digest = sha256(signature.encode()).hexdigest()[:24]
        return f"{self.stem}:{digest}:{self.counts[signature]}"

    def _add_message(self, role: Role, category: str, content: str) -> None:
        if self.wants_messages and (content := content.strip()):
            key = self.next_key(f"{category} {' '.join(content.split())}")
            if category == "user" and content.startswith(NOTICES):
                self.retracted.append(key)
            else:
                self.items.append(MessageItem(key, len(self.prompt_times), role, content, category))


def text_of(content: object) -> str:
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return content
    texts = (text(part.get("text")) for part in parts_of(content, "text"))
    return "\n".join(filter(None, texts))


def parts_of(content: object, part_type: str) -> list[dict[str, object]]:
    parts = content if isinstance(content, list) else []
    return [part for part in parts if isinstance(part, dict) and part.get("type") == part_type]


def _without_injected(content: str) -> str:
    start = 0
    while block := _INJECTED_BLOCK.match(content, start):
        closing = f"</{block[1]}>"
        if (end := content.find(closing, block.end())) < 0:
            break
        start = end + len(closing)
    return content[start:]


def _prompt_time(content: str) -> str | None:
    if not (clock := _CLOCK.search(content)):
        return None
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "P" else 0)
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    try:
        zone = timezone(offset if clock["sign"] == "+" else -offset)
        day = (int(clock["year"]), MONTHS.index(clock["month"]) + 1, int(clock["day"]))
        return timestamp(datetime(*day, hour, int(clock["minute"]), tzinfo=zone).isoformat())
    except ValueError:
        return None
