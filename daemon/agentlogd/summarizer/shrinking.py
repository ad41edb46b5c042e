"""Making a session smaller without losing its story. No entry is dropped.

What was said, what tools were given and what failed stays. The bulk of a session is the output
of calls that went well, and that is what gets cut.
"""

import hashlib
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from agentlogd.summarizer.inputs import InputCall, InputMessage, InputStep, with_texts

WHOLE_ENTRIES_AT_EACH_END = 3
LINES_AT_EACH_END = 40
CHARACTERS_AT_EACH_END_OF_A_LINE = 500
SHORTEST_REPEAT = 200
# More than digits, hexadecimal or a gene sequence would have.
DISTINCT_CHARACTERS_OF_BASE64 = 32

_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}+=*|(?:^[A-Za-z0-9+/]{76}\n){12,}+", re.M
)
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\a\x1b\n]*+(?:\a|\x1b\\))")
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1a\ufffd]")
_REMINDER = re.compile(r"<system-reminder>(?:[^<]|<(?!/?system-reminder>))*+</system-reminder>")
_TROUBLE = re.compile(r"(?:Error|Exception)\b|(?i:\b(?:error|fatal|failed|failure|panic)\b)")
# The frame that failed comes last in Python, and first in JavaScript, Java and C#.
_OUTER_PYTHON_FRAMES = re.compile(r'^(?:  File "[^\n]*+\n(?:    [^\n]*+\n)*+(?=  File "))++', re.M)
_OUTER_FRAMES = re.compile(r"^([ \t]++at [^\n]*\d\)?)(?:\n[ \t]++at [^\n]*[\d)]$)++", re.M)


def shrink(entries: Iterable[InputStep]) -> Iterator[InputStep]:
    """The same entries, smaller. Each must have its `seq`."""
    repeats = _Repeats()
    last: deque[InputStep] = deque()
    for position, entry in enumerate(entries):
        entry = with_texts(entry, _without_encoded_data)
        if position < WHOLE_ENTRIES_AT_EACH_END:
            yield entry
            continue
        last.append(entry)
        if len(last) > WHOLE_ENTRIES_AT_EACH_END:
            yield _shrink_entry(last.popleft(), repeats)
    yield from last


class _Repeats:
    def __init__(self) -> None:
        self._first_seq: dict[bytes, int | None] = {}

    def once(self, text: str, seq: int | None) -> str:
        """`text` the first time, and after that a reference to it."""
        if len(text) < SHORTEST_REPEAT:
            return text
        digest = hashlib.sha256(text.encode()).digest()
        if digest in self._first_seq:
            return f"[the same as in entry {self._first_seq[digest]}]"
        self._first_seq[digest] = seq
        return text


def _shrink_entry(entry: InputStep, repeats: _Repeats) -> InputStep:
    def reminded_once(text: str) -> str:
        return _REMINDER.sub(lambda reminder: repeats.once(reminder[0], entry.seq), text)

    if isinstance(entry, InputMessage):
        text = repeats.once(entry.text, entry.seq) if entry.role == "system" else entry.text
        return replace(entry, text=reminded_once(text))
    output = reminded_once(entry.output)
    if entry.status == "error":
        return replace(entry, output="\n".join(_quiet_lines(output)))
    if len(_NOT_TEXT.findall(output)) > len(output) / 10:
        return replace(entry, output=f"[{len(output)} characters of binary output]")
    lines = _quiet_lines(repeats.once(output, entry.seq))
    return replace(entry, output="\n".join(map(_cut_line, _cut_middle(lines, entry))))


def _without_encoded_data(text: str) -> str:
    """Images and other attachments travel as base64, which no model can read."""

    def describe(match: re.Match[str]) -> str:
        is_announced = text.endswith("base64,", 0, match.start())
        if is_announced or len(set(match[0])) >= DISTINCT_CHARACTERS_OF_BASE64:
            return f"[{len(match[0])} characters of encoded data]"
        return match[0]

    return _BASE64.sub(describe, text)


def _quiet_lines(output: str) -> list[str]:
    """Lines without colours, redrawn progress bars, repeats and the outer frames of a trace."""
    lines = _ESCAPE_SEQUENCE.sub("", output).split("\n")
    output = "\n".join(line.rstrip().rpartition("\r")[2] for line in lines)
    output = _OUTER_PYTHON_FRAMES.sub("  [outer frames left out]\n", output)
    output = _OUTER_FRAMES.sub("\\1\n  [outer frames left out]", output)
    counted = ((line, len(list(run))) for line, run in groupby(output.split("\n")))
    return [f"{line} [{times} times]" if line and times > 1 else line for line, times in counted]


def _cut_middle(lines: list[str], call: InputCall) -> list[str]:
    middle = lines[LINES_AT_EACH_END:-LINES_AT_EACH_END]
    # Not every agent marks a call as failed. In a file that was read, "error" is only a word.
    kept = [] if call.tool == "Read" else [*dict.fromkeys(filter(_TROUBLE.search, middle))]
    if len(kept) == len(middle):
        return lines
    note = f"[{len(middle) - len(kept)} lines left out]"
    return [*lines[:LINES_AT_EACH_END], note, *kept, *lines[-LINES_AT_EACH_END:]]


def _cut_line(line: str) -> str:
    end = CHARACTERS_AT_EACH_END_OF_A_LINE
    if len(line) <= 3 * end:
        return line
    return f"{line[:end]} [{len(line) - 2 * end} characters left out] {line[-end:]}"
