"""The pieces of a page. A parameter named `text` is untrusted; any other is Markdown already."""

import posixpath

from agentlogd.core.text import markdown_text, printable
from agentlogd.wiki import names

UNKNOWN_PROJECT = "Unknown project"


def link(label: str, target: str, here: str) -> str:
    """From the page `here` to another. A git host and Obsidian both follow a relative link."""
    folder = posixpath.dirname(here)
    if not folder or target.startswith(f"{folder}/"):
        return f"[{label}]({target.removeprefix(f'{folder}/')})"
    return f"[{label}]({'../' * here.count('/')}{target})"


def project_label(text: str) -> str:
    return markdown_text(text) or UNKNOWN_PROJECT


def trail(here: str, project: str | None = None) -> str:
    """The way back to the index, and to the project's page."""
    links = [link("Index", names.INDEX, here)]
    if project is not None:
        links.append(link(project_label(project), names.project_page(project), here))
    return " / ".join(links)


def moment(text: str) -> str:
    """A `ts` to the minute."""
    return markdown_text(text[: len("2026-03-01T14:30")].replace("T", " "))


def quote(text: str, width: int) -> str:
    """A block quote that keeps the lines and paragraphs of `text`, cut to `width` characters."""
    text = text.strip()
    lines = printable(text[:width] + "…" * (len(text) > width)).split("\n")
    paragraphs = "\n".join(map(markdown_text, lines)).split("\n\n")
    quoted = ("> " + each.strip().replace("\n", "  \n> ") for each in paragraphs if each.strip())
    return "\n>\n".join(quoted)


def section(heading: str, *blocks: str) -> str:
    """Empty if all of its blocks are."""
    return "\n\n".join([f"## {heading}", *filter(None, blocks)]) if any(blocks) else ""
