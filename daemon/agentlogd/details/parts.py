"""From a reader's raw detail to what may be shown: redacted, free of binary data, and short."""

import re
from collections.abc import Callable

from msgspec import Struct

from agentlogd.core.units import format_count
from agentlogd_exporters.events import Detail, PartKind

MAX_CHARACTERS = 20_000
MAX_LINES = 400
# With a larger share of control characters and undecodable bytes, it is no text.
MAX_ODD_SHARE = 0.1
GAP = "…"

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_ODD = re.compile("[\0-\x06\x0e-\x1a\ufffd]")
_ENCODED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]+|(?<![\w+/])[A-Za-z0-9+/]{1000,}=*")


class DetailPart(Struct, frozen=True):
    kind: PartKind
    text: str  # Redacted, but still untrusted.
    note: str | None = None  # A sentence on what was left out.


def shown_part(detail: Detail, redact: Callable[[str], str]) -> DetailPart:
    # A colour can stand in the middle of a secret, as in what `grep` prints.
    text = _COLOUR.sub("", detail.text).encode(errors="replace").decode()
    if len(_ODD.findall(text, 0, MAX_CHARACTERS)) > MAX_ODD_SHARE * min(len(text), MAX_CHARACTERS):
        return DetailPart(detail.part, "", "Binary data is not shown.")
    text = _redact_diff(text, redact) if detail.part == "diff" else redact(text)
    text = _ENCODED.sub("[encoded data]", text).strip("\r\n")
    return _shortened(detail.part, text)


def _redact_diff(diff: str, redact: Callable[[str], str]) -> str:
    """The signs would hide a secret of several lines, or one that must begin its line."""
    lines = diff.split("\n")
    signs = [line[:1] if line.startswith(("-", "+", " ")) else "" for line in lines]
    bare = [line[len(sign) :] for line, sign in zip(lines, signs, strict=True)]
    redacted = redact("\n".join(bare)).split("\n")
    if len(redacted) != len(bare):
        signs = _signs_left(signs, bare, redacted)
    return redact("\n".join(map(str.__add__, signs, redacted)))


def _signs_left(signs: list[str], before: list[str], after: list[str]) -> list[str]:
    """The sign of each line, now that some runs of lines have become one marker each."""
    left, place, last = [], 0, len(before) - 1
    for line in after:
        while place < last and line != before[place] and "[REDACTED:" not in line:
            place += 1
        left.append(signs[place])
        place = min(place + 1, last)
    return left


def _shortened(kind: PartKind, text: str) -> DetailPart:
    """An output keeps both ends, since the cause of a failure mostly stands last."""
    if len(text) <= MAX_CHARACTERS and text.count("\n") < MAX_LINES:
        return DetailPart(kind, text)
    ends = 2 if kind == "output" else 1
    characters, lines = MAX_CHARACTERS // ends, MAX_LINES // ends
    start = "\n".join(text[:characters].split("\n")[:lines])
    end = "\n".join(text[-characters:].split("\n")[-lines:]) if ends == 2 else ""
    cut = text[len(start) : len(text) - len(end)].strip("\n")
    size = format_count(len(cut), "character")
    if "\n" in cut:
        size = format_count(cut.count("\n") + 1, "line")
    note = f"Left out {'in the middle' if end else 'at the end'}: {size}."
    return DetailPart(kind, f"{start}\n{GAP}\n{end}".removesuffix("\n"), note)
