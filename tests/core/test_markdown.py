"""A transcript's Markdown renders, and nothing in it can fetch, run or link."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agentlogd.core.markdown import html_message, markdown_message

# It knows HTML, images and links, as a git host's renderer does.
TRUSTING = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HARMLESS_TAG = re.compile(
    r"</?(?:p|br /|em|strong|s|code|pre|ul|ol|li|blockquote|table|thead|tbody|tr|th|td)>"
    r'|<ol start="\d+">|<code class="language-[a-z]+">'
)
PIECES = [
    *("<img src=x>", "![a](b)", "[a](b)", "[a]: b", "[a]", "<a:b>", "<!--", "&#10;", "&#32;"),
    *("`", "``", "```", "~~~", "~~", "*", "**", "_", "\\", "|", "|-|", ":-", "---", "===", "# "),
    *("\n", "\n", "\n\n", "\r", "\t", " ", "    ", "- ", "1. ", "999999999. ", "> ", "a"),
]


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("A **bold**, *thin* `a<b`", "<strong>bold</strong>, <em>thin</em> <code>a&lt;b</code>"),
        ("- one\n- two", "<ul><li>one</li><li>two</li></ul>"),
        ("3. one\n   - two", '<ol start="3"><li><p>one</p><ul><li>two</li></ul></li></ol>'),
        ("```python\nif a < b:\n```", '<code class="language-python">if a &lt; b:</code>'),
        ("```mermaid\ngraph\n```", '<code class="language-text">graph</code>'),
        ("## Cause", "<p><strong>Cause</strong></p>"),
        ("a | b\n-|-\n`x\\|y` | 2", "<td><code>x|y</code></td><td>2</td>"),
        ("one\ntwo", "one<br />two"),
        ("Edit __init__.py", "Edit __init__.py"),
        ("<b>x</b> ![a](b) [c](javascript:d)", "&lt;b&gt;x&lt;/b&gt; ![a](b) [c](javascript:d)"),
        ("\x1b[31m &#x202e;", "\\x1b[31m \\u202e"),
        ("*" * 3000 + "deep" + "*" * 3000, "deep"),
    ],
    ids=lambda text: text[:20],
)
def test_both_forms_show_the_same(text, html):
    assert html in html_message(text).replace("\n", "")
    assert TRUSTING.render(markdown_message(text)) == html_message(text)


def test_obsidians_own_markup_stays_text():
    written = markdown_message("[[Note]] #tag %%c%% ==m== $x$ https://a.example `$= run()`")
    assert not re.search(r"\[\[|#tag|%%|==|\$x|://|`\$=", re.sub(r"\\.", " ", written))


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_only_harmless_tags_come_out(text):
    page = TRUSTING.render(markdown_message(text) + "\n\nEnd")
    assert page.endswith("<p>End</p>\n")
    assert "<" not in HARMLESS_TAG.sub("", page + html_message(text))
