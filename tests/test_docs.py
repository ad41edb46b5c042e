"""The manual's links lead somewhere, and so do the pages that code and config name."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed = tokens(page)
    titles = (parsed[at + 1] for at, token in enumerate(parsed) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def relative_links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    links = (part.attrs.get("href") or part.attrs.get("src") for part in parts)
    return [link for link in links if link and not urlsplit(link).scheme]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


def test_the_first_page_lists_every_other():
    first = ROOT / "docs/README.md"
    listed = {first.parent / link.partition("#")[0] for link in relative_links(first)}
    assert set(MANUAL) - listed == {first}


def test_the_pages_that_code_and_config_name_exist():
    patterns = ["daemon/**/*.py", "config/config.*", "config/prometheus/*", "systemd/*"]
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    named = set(re.findall(r"docs/[a-z/-]+\.md(?:#[a-z-]+)?", text))
    assert named
    assert [link for link in named if not resolves(ROOT / "README.md", link)] == []
