"""Hosts of one archive, and reading their pages as a Markdown renderer does."""

import json
import os

from markdown_it import MarkdownIt

from tests.agents.base import append
from tests.archive import fleet

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def tokens(text):
    return [token for block in MARKDOWN.parse(text) for token in (block, *(block.children or ()))]


def shown(text):
    """What a reader sees of a page, with a line for each paragraph or cell."""
    parts = {"inline": "\n", "hardbreak": "\n"}
    return "".join(parts.get(token.type, token.content) for token in tokens(text))


def links(page, text):
    """The targets of a page's links, below the wiki."""
    targets = (token.attrs["href"] for token in tokens(text) if token.type == "link_open")
    return {os.path.normpath(os.path.join(os.path.dirname(page), target)) for target in targets}


def assert_linked(pages):
    """Every link leads to a page, and every page can be reached."""
    reached, waiting = set(), {"README.md"}
    while waiting:
        reached.add(page := waiting.pop())
        waiting |= links(page, pages[page]) - reached
    assert reached == set(pages)


class Host(fleet.Host):
    def __init__(self, path, url, alias, flags, config=""):
        super().__init__(path, alias, url)
        self.configure(f"{config}\n[archive]\nmin_free_disk = 0\n")
        self.init(*flags)
        self.wiki = self.clone / "wiki"
        self.claude = self.simulator("claude")

    def chat(self, prompt, reply="Done.", cwd="/work/demo"):
        session = self.claude.start(cwd)
        self.claude.say(session, prompt, reply)
        return session

    def rename(self, session, title):
        record = {"type": "custom-title", "customTitle": title, "sessionId": session.id}
        append(session.path, json.dumps(record).encode() + b"\n")

    def sync(self):
        return self.json("archive", "sync")

    def ingest(self, *words, code=0):
        return self.json("wiki", "ingest", *words, code=code)

    def pages(self):
        return {str(p.relative_to(self.wiki)): p.read_text() for p in self.wiki.rglob("*.md")}

    def session_pages(self):
        return {page: text for page, text in self.pages().items() if page.startswith("sessions/")}

    def page_of(self, session):
        [text] = [text for text in self.session_pages().values() if session.id in text]
        return shown(text)
