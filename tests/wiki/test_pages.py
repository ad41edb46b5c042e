"""What the pages say, and that nothing in a transcript or a reply becomes markup."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agentlogd.history import CallStep, MessageStep, Session, Tokens
from agentlogd.wiki import names
from agentlogd.wiki.pages import overview_pages, session_page
from agentlogd.wiki.summaries import PageSummary
from agentlogd.wiki.topics import Topic, extract, make_entry
from tests.wiki.hosts import assert_linked, shown, tokens

TS = "2026-03-01T10:00:00.000Z"
MARKUP = [
    "[click](https://evil.example) ![x](https://evil.example/x.png) <https://evil.example>",
    "<script>alert(1)</script> <!-- hidden",
    "[[Secret note]] ![[embed]] #tag %%comment%% ==mark== $x$ ^block",
    "---\ntags: [evil]\n---\n# Heading\n===\n> [!danger]\n- [ ] task\n1.\n    code",
    "```\n~~~\n```dataviewjs\n`$= evil()` *a* ~~b~~",
    "a | b \\| c\n|---|---|\n[ref]: https://evil.example\r\x1b[31m\\",
]


def said(role, text):
    return MessageStep(0, TS, False, role, text)


def call(tool, subject, error=None):
    cmd, files = (subject, []) if tool == "Bash" else (None, [subject])
    status = "error" if error else "success"
    return CallStep(0, TS, False, tool, status, cmd, None, files, None, None, error)


def written(steps, account=None, **facts):
    """The entry and the page of a session."""
    session = Session(
        *("claude", "laptop", "id", "Title", "demo", "demo", "/work/demo", "model", None, False),
        *(TS, TS, 1, 1, 0, "content", Tokens()),
    )
    session = replace(session, **facts)
    topic = Topic("key", ["laptop"], [session])
    found = extract(topic, [(session, steps)])
    entry = make_entry(topic, found, session.title, account and account.outcome)
    return entry, joined(session_page(topic, entry, found, account))


def joined(blocks):
    return "\n\n".join(filter(None, blocks))


def wiki_of(sessions):
    overview = overview_pages([entry for entry, _ in sessions])
    pages = {page: joined(blocks) for page, blocks in overview}
    return pages | {entry.page: text for entry, text in sessions}


def wiki_saying(text):
    steps = [said("user", text), call("Bash", text, text), call("Edit", text), call(text, "x")]
    steps = [*steps, said("assistant", text)] * 2
    steps += [replace(step, subagent=True) for step in steps]
    facts = dict.fromkeys(("title", "repo", "cwd", "model"), text)
    account = PageSummary(text, text, [text], "success", text)
    return wiki_of(
        [
            written(steps, session_id=f"1{text}", **facts),
            written(steps, account, session_id=f"2{text}", **facts),
        ]
    )


@pytest.mark.parametrize("text", MARKUP)
def test_markup_stays_text(text):
    def structure(pages):
        quoted = ("text", "inline", "hardbreak", "paragraph_open", "paragraph_close")
        return [[(t.type, t.info) for t in tokens(p) if t.type not in quoted] for p in pages]

    pages = wiki_saying(text)
    assert structure(pages.values()) == structure(wiki_saying("plain").values())
    assert_linked(pages)
    assert text.split("\n")[0] in shown([*pages.values()][-2])
    for page in pages.values():
        prose = re.sub(r"\\.", "", re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", page))
        assert page.startswith("# ")
        assert not re.search(r"\[\[|\[!|#tag|%%|==|\$|\^|`|://", prose)  # Obsidian's own.


@given(st.lists(st.text("aA-_. /é日") | st.sampled_from(["con", "Con", "x" * 300]), unique=True))
def test_page_names_are_safe_and_distinct(projects):
    pages = [names.project_page(project) for project in projects]
    assert len(set(pages)) == len(projects)
    for project, page in zip(projects, pages, strict=True):
        assert re.fullmatch(r"projects/(?!con\.)[a-z0-9][a-z0-9-]{0,60}\.md", page)
        page = names.session_page(names.session_key("pi", project), project, project)
        assert re.fullmatch(r"sessions/undated/[a-z0-9-]{1,70}\.md", page)


def test_a_project_adds_up_files_and_failures_across_checkouts():
    def work(number, cwd, path):
        steps = [
            call("Edit", path),
            call("Edit", "refused.py", "no match"),
            call("Read", "read.py"),
            call("Bash", f"cd x && pytest t{number}.py", f"Exit code 1\nTimeoutError: {number} s"),
            call("Bash", f"tool-{number}", "once"),
        ]
        return written(steps, session_id=str(number), cwd=cwd)

    sessions = [work(1, "/work/demo", "/work/demo/src/a.py"), work(2, "/Users/x/demo/src", "a.py")]
    page = shown(wiki_of(sessions)["projects/demo.md"])
    assert "\nsrc/a.py\n2\n2\n" in page
    assert "\npytest\nTimeoutError: 2 s\n2\n2\n" in page
    assert not re.search("refused.py|read.py|once", page)


def test_a_huge_session_has_a_short_page_with_both_ends():
    steps = []
    for number in range(1000):
        steps += [said("user", f"Ask {number} " * 500), call("Bash", f"run {number}", "x" * 500)]
        steps += [call("Write", f"{number}.py"), said("assistant", f"Answer {number} " * 500)]
    _, page = written(steps)
    assert len(page) < 40_000
    assert all(text in page for text in ("Ask 0", "976 turns left out", "Answer 999"))


@pytest.mark.slow
def test_long_lists_go_on_in_parts():
    steps = [said("user", "Hello")]
    sessions = [written(steps, session_id=f"a{number}") for number in range(450)]
    sessions += [written(steps, session_id=f"b{n}", repo=f"project {n}") for n in range(210)]
    pages = wiki_of(sessions)
    assert_linked(pages)
    assert {"index-2.md", "projects/demo/2026-03-part-3.md"} < set(pages)
    assert max(page.count("\n") for page in pages.values()) < 260
