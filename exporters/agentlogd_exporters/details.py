"""Giving a call's details: its arguments, the diff of an edit, and its output.

Agents name the arguments of an edit in only a few ways, so those are all known here.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, TypeVar

from msgspec import Raw
from msgspec.json import Decoder

from agentlogd_exporters.agent import Request
from agentlogd_exporters.decoding import decode, load_object
from agentlogd_exporters.events import Detail, Event, Kind, PartKind, ToolCall
from agentlogd_exporters.files import Tail
from agentlogd_exporters.values import objects, text

T = TypeVar("T")

NO_FILE = "/dev/null"
PATCH_START = "*** Begin Patch"
REPLACEMENT_NAMES = (
    ("old_string", "new_string"),
    ("oldString", "newString"),
    ("oldText", "newText"),
    ("old_str", "new_str"),
)
CONTENT_NAMES = ("content", "contents", "file_text", "new_source")
# Matching lines is quadratic. Beyond this, a replacement is shown as all removed and all added.
MAX_MATCHED_LINES = 500

_PREAMBLE = re.compile(r"^(?:Index: |={10}|diff --git |index |\w+ file mode ).*\n", re.MULTILINE)
# What Gemini CLI and its descendants put around the output of a command.
_SHELL_FRAME = re.compile(
    r"\A(?:Command: (?s:.*?)\nDirectory: .*\n)?Output: (?:\(empty\))?"
    r"|(?:\n(?:Error: \(none\)|(?:Exit Code|Signal|Background PIDs|Process Group PGID): .*+))"
    r"{1,5}\Z"
)
_PATCH_FILE = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: *+(.*)(?:\n\*\*\* Move to: *+(.*))?", re.MULTILINE
)
_PATCH_FRAME = re.compile(r"^\*\*\* (?:Begin Patch|End Patch|End of File).*\n?", re.MULTILINE)


class Details:
    """Adds the details of the wanted calls to a reading's events."""

    def __init__(self, request: Request, events: list[Event]) -> None:
        self.wants = request.wants_details_of
        self.line = Raw()  # The one that `feed_lines` is at.
        self._events = events

    def arguments(self, call: ToolCall, arguments: object) -> None:
        """Gives the change that they ask for, and whatever else the call does not say itself."""
        if not self.wants(call.key):
            return
        rest = dict(load_object(arguments)) or {"input": text(arguments)}
        self.diff(call.key, _take_diff(call, rest))
        said = (call.cmd, call.file, call.query, call.search_root, call.skill_name)
        rest = {name: value for name, value in rest.items() if value not in (*said, None, "", [])}
        self._add(call.key, "arguments", "\n".join(_outline(rest)))

    def diff(self, key: str, diff: object) -> None:
        """A unified diff, as the agent has stored it."""
        if self.wants(key):
            self._add(key, "diff", _PREAMBLE.sub("", text(diff) or "").strip("\n"))

    def output(self, key: str, output: object) -> None:
        """Text, a list of content blocks, or any other JSON value."""
        if self.wants(key):
            self._add(key, "output", plain_text(output))

    def _add(self, key: str, part: PartKind, words: str | None) -> None:
        if words:
            self._events.append(Detail(key, part, words))


def details_if_wanted(request: Request, events: list[Event]) -> Details | None:
    return Details(request, events) if Kind.DETAILS in request.kinds else None


def feed_lines(
    tail: Tail,
    decoder: Decoder[T],
    handle: Callable[[T], object],
    request: Request,
    details: Details | None,
) -> None:
    """`Tail.feed` for a decoder that steps over the details. They are then in `details.line`."""
    if details is None:
        tail.feed(decoder, handle, request.budget_bytes)
        return

    def handle_line(line: Raw) -> None:
        details.line = line
        handle(decode(decoder, line))

    tail.feed(Decoder(Raw), handle_line, request.budget_bytes)


def plain_text(value: object) -> str:
    """Strings stay unescaped, so that a secret in one looks the way it does anywhere else."""
    match value:
        case None:
            return ""
        case str():
            return value
        case {"type": str(), "text": str(words)}:
            return words
        case {"type": "image" | "input_image" | "image_url" | "audio" | "document" as kind}:
            return f"[{'image' if 'image' in kind else kind}]"
        case [{"type": str()}, *_]:
            return "\n".join(map(plain_text, value))
    return "\n".join(_outline(value))


def output_of_function(call_is_command: bool, response: Mapping[str, Any]) -> str:
    """Of the `response` of a `functionResponse`, as Gemini CLI and its descendants store it."""
    words = plain_text(response.get("error") or response.get("output", response or None))
    words = words.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    return _SHELL_FRAME.sub("", words) if call_is_command else words


def _outline(value: object, indent: str = "", label: str = "") -> Iterator[str]:
    """A line `name: value` for each value. A text of several lines starts below its name."""
    if isinstance(value, dict | list):
        if label:
            yield indent + label
        named = isinstance(value, dict)
        for name, each in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _outline(each, indent + "  " * bool(label), f"{name}{':' if named else '.'}")
    elif isinstance(value, str) and "\n" in value.rstrip():
        yield f"{indent}{label}\n{value.rstrip()}"
    else:
        words = value.rstrip() if isinstance(value, str) else json.dumps(value)
        yield f"{indent}{label} {words}" if label else words


# Unified diffs. Where an agent does not store the numbers of the lines, a hunk has a bare `@@`.


def file_diff(old_path: str | None, new_path: str | None, hunks: str) -> str:
    return f"--- {old_path or NO_FILE}\n+++ {new_path or NO_FILE}\n{hunks}".removesuffix("\n")


def hunk(old: str, new: str) -> str:
    before, after = (each.removesuffix("\n").split("\n") if each else [] for each in (old, new))
    kept = [(len(before), len(after), 0)]
    if max(len(before), len(after)) <= MAX_MATCHED_LINES:
        kept = [*SequenceMatcher(None, before, after).get_matching_blocks()]
    lines, old_end, new_end = ["@@"], 0, 0
    for old_start, new_start, length in kept:
        lines += [f"-{line}" for line in before[old_end:old_start]]
        lines += [f"+{line}" for line in after[new_end:new_start]]
        old_end, new_end = old_start + length, new_start + length
        lines += [f" {line}" for line in before[old_start:old_end]]
    return "\n".join(lines)


def diff_of_patch(patch: str) -> str:
    """For a `*** Begin Patch` text."""

    def header(match: re.Match[str]) -> str:
        action, path, moved_to = match.groups()
        if action == "Add":
            return file_diff(None, path, "@@")
        return file_diff(path, None if action == "Delete" else moved_to or path, "")

    return _PATCH_FILE.sub(header, _PATCH_FRAME.sub("", patch)).strip("\n")


def _take_diff(call: ToolCall, arguments: dict[str, Any]) -> str | None:
    """The diff that the arguments describe. Those that went into it are removed."""
    if not (call.file and (call.tool in ("Edit", "Write") or call.lines_added is not None)):
        return None
    for name, value in arguments.items():
        patch = value[-1] if isinstance(value, list) and value else value
        if isinstance(patch, str) and patch.lstrip().startswith(PATCH_START):
            del arguments[name]
            return diff_of_patch(patch)
    hunks = []
    for edit in (*objects(arguments.get("edits")), arguments):
        if names := _replacement_in(edit):
            hunks.append(hunk(*(edit[name] for name in names)))
            for name in (*names, "edits"):
                arguments.pop(name, None)
    for name in CONTENT_NAMES:
        if not hunks and isinstance(arguments.get(name), str):
            hunks.append(hunk("", arguments.pop(name)))
    return file_diff(call.file, call.file, "\n".join(hunks)) if hunks else None


def _replacement_in(edit: Mapping[str, Any]) -> tuple[str, str] | None:
    pairs = (pair for pair in REPLACEMENT_NAMES if all(type(edit.get(n)) is str for n in pair))
    return next(pairs, None)
