"""Untrusted text on its way to a terminal, Markdown or HTML, where it must stay text."""

import re

MAX_TITLE_CHARACTERS = 120
WORD_JOINER = "\u2060"  # Invisible.

# C0 and C1 controls, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*_\[\]|~#$!%=^]|(?<=\w):(?=//)|(?<=www)\.|@|^[-+]|(?<=\d)[.)](?!\S)"
)
# GitHub links a mail address however it is escaped, unless an invisible word joiner splits it.
_MAIL_DOMAIN = re.compile(r"(?<=\S\\@)(?=[\w\\-]*\.)")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def printable(text: str) -> str:
    """Text with its control characters spelled out, as `\\x1b`. Newlines and tabs stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Printable text on one line, cut to `width` characters."""
    line = " ".join(printable(text).split())
    return line if width is None or len(line) <= width else line[: max(width - 1, 0)] + "…"


def html_text(text: str, width: int | None = None) -> str:
    """One line that a browser shows as it is, between two tags. Not for an attribute."""
    return one_line(text, width).translate(_HTML_ENTITIES)


def markdown_text(text: str, width: int | None = None) -> str:
    """One line that Markdown shows as it is: in a heading, a list, a link's label or a table."""
    line = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text, width)).translate(_HTML_ENTITIES)
    return _MAIL_DOMAIN.sub("&#8288;", line) if "@" in line else line


def markdown_block(text: str, language: str = "text") -> str:
    """A fenced block that nothing in `text` can close."""
    text = re.sub("`{200}", rf"\g<0>{WORD_JOINER}", text)  # GitHub counts a fence only to 255.
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def as_title(text: str) -> str:
    return one_line(text[: MAX_TITLE_CHARACTERS * 8], MAX_TITLE_CHARACTERS)
