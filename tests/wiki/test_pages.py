"""What the pages say, and that nothing in a transcript or a reply becomes markup."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agentlogd.history import CallStep, MessageStep, Session, Tokens
from agentlogd.wiki import names
from agentlogd.wiki.extraction import extract, make_entry
from agentlogd.wiki.manifest import PageSummary
from agentlogd.wiki.pages import overview_pages, session_page
from agentlogd.wiki.topics import Topic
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


def call(tool, subject, error=None, **more):
    cmd, files = (subject, []) if tool == "Bash" else (None, [subject])
    status = "error" if error else "success"
    return CallStep(0, TS, False, tool, status, cmd, None, files, None, None, error, **more)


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
    pages = wiki_saying(text)
    for page in pages.values():
        found = tokens(page)
        assert not {token.type for token in found} & {"html_block", "html_inline", "image"}
        assert {token.info for token in found if token.type == "fence"} <= {"text"}
        assert page.startswith("# ") and [token.tag for token in found].count("h1") == 2
        prose = re.sub(r"(?ms)^(?:> )?(`{3,})text$.*?^(?:> )?\1$", "", page)
        prose = re.sub(r"\\.|`[^`=$][^`]*`", "", prose)
        assert not re.search(r"\[\[|\[!|#tag|%%|==|\$|\^|`|://", prose)  # Obsidian's own.
    assert_linked(pages)
    assert text.split("\n")[0] in shown([*pages.values()][-2])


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
            call("Edit", path, lines_added=number, lines_removed=1),
            call("Edit", "refused.py", "no match"),
            call("Read", "read.py"),
            call("Bash", f"cd x && pytest t{number}.py", f"Exit code 1\nTimeoutError: {number} s"),
            call("Bash", f"tool-{number}", f"once, with {'ab'[number - 1]}"),
        ]
        return written(steps, session_id=str(number), cwd=cwd)

    sessions = [work(1, "/work/demo", "/work/demo/src/a.py"), work(2, "/Users/x/demo/src", "a.py")]
    page = shown(wiki_of(sessions)["projects/demo.md"])
    assert "\nsrc/a.py\n2\n+3 \N{MINUS SIGN}2\n2\n" in page
    assert "\nTimeoutError: N s\npytest\n2\n2\n" in page
    assert not re.search("refused.py|read.py|once", page)


def sections(steps, account=None):
    parts = written(steps, account)[1].split("\n## ")
    return {part.partition("\n")[0]: shown(part) for part in parts}


DEBUGGING = [
    said("user", "The totals are wrong"),
    said("assistant", "Let me run the tests to see why the issue is there."),
    call("Bash", "pytest", "== FAILURES ==\nE   assert 18 == 19\n== 1 failed ==", branch="fix"),
    said("assistant", "The total is off because `round` is applied to each line."),
    call("Read", "cart.py"),
    said("assistant", "Die Steuer wird außerdem zweimal aufgeschlagen."),
    call("Edit", "cart.py", lines_added=3, lines_removed=1),
    replace(call("Edit", "", lines_added=5, lines_removed=0), files=["cart.py", "tax.py"]),
    call("Bash", "pytest"),
    said("assistant", "Fixed:\n\n- **one** rounding"),
    said("user", "Commit it"),
    call("Bash", "git commit"),
    said("assistant", "Committed."),
    said("user", "Thanks"),
    said("assistant", "You are welcome."),
]


@pytest.mark.parametrize("account", [None, PageSummary("A b", "C d", ["E"], "success", "F")])
def test_a_page_tells_the_story_with_or_without_a_summary(account):
    page = sections(DEBUGGING, account)
    assert ("Summary" in page) == bool(account)
    assert "Branch: fix" in page["# Title"]
    assert "The totals are wrong" in page["Request"]
    assert re.findall("because round|Steuer|Let me", page["What was found"]) == [
        "because round",
        "Steuer",
    ]
    assert (
        "Changed 2 files (+8 \N{MINUS SIGN}1). The last check, pytest, passed." in page["Outcome"]
    )
    assert page["Outcome"].endswith("Fixed:\none rounding")
    assert page["Files changed"].endswith("cart.py\n2\n+3 \N{MINUS SIGN}1 or more\ntax.py\n1\n")
    assert page["Failures"].endswith("assert 18 == 19\npytest\npassed")


@pytest.mark.parametrize(
    ("later", "sequel"),
    [
        ([], "not run again"),
        ([call("Bash", "pytest  a.py")], "passed"),
        ([call("Bash", "pytest a.py", background=True)], "not run again"),
        ([call("Bash", "pytest a.py"), call("Bash", "pytest a.py", "KeyError")], "failed again"),
        ([call("Bash", "pytest -q")], "not run again, but pytest -q passed"),
    ],
)
def test_only_the_same_call_shows_that_a_failure_has_passed(later, sequel):
    page = sections([call("Bash", "pytest a.py"), call("Bash", "pytest a.py", "KeyError"), *later])
    assert page["Failures"].endswith(f"pytest a.py\n{sequel}")
    assert ("1 passed later" in page["Outcome"]) == (sequel == "passed")


@pytest.mark.parametrize("command", ["pytest | tail", "make || true", "ls build", "test -f a"])
def test_only_a_checks_own_exit_code_shows_that_it_passed(command):
    assert "passed" not in sections([call("Bash", command)])["Outcome"]


def test_a_check_says_nothing_of_later_edits():
    page = sections([call("Bash", "npm test"), call("Edit", "a.js")])
    assert "npm test, passed, but files were edited after it" in page["Outcome"]


def test_failures_with_one_cause_stand_together_and_name_their_files():
    steps = [
        call("Read", f"/work/demo/{name}", f"No such file: {name}") for name in ("a.md", "b.md")
    ]
    assert sections(steps)["Failures"].endswith(
        "No such file: <path> (2 times)\nRead a.md\nnot run again"
        "\nThe same\nRead b.md\nnot run again"
    )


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
