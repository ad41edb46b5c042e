"""A message from a transcript, with its lists, tables, emphasis and code, and no other markup.

The parser knows no HTML, image or link, so those are text to it. What it finds is written anew with
all text escaped, since the renderer of a git host or of Obsidian knows much more.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from agentlogd.core.tables import markdown_table
from agentlogd.core.text import WORD_JOINER, markdown_block, markdown_text, one_line, printable

# These only colour a block. Others, such as `mermaid` and `dataviewjs`, have it drawn or run.
LANGUAGES = frozenset(
    {"bash", "c", "console", "cpp", "css", "diff", "go", "html", "java", "javascript", "js", "json"}
    | {"py", "python", "ruby", "rust", "sh", "shell", "sql", "toml", "ts", "typescript", "yaml"}
)
_EMPHASIS = {"em": "*", "strong": "**", "s": "~~"}
_DUNDER = re.compile(r"__[a-z][a-z_]{0,40}?__")


def markdown_message(text: str) -> str:
    """Markdown blocks that fetch nothing, run nothing and link nowhere. Headings become bold."""
    text = printable(text)
    try:
        return _blocks(SyntaxTreeNode(_PARSER.parse(text)))
    except RecursionError:  # The parser limits how deep blocks nest, but not emphasis.
        return markdown_block(_inert(text))


def html_message(text: str) -> str:
    """The same as HTML, to stand between two tags."""
    html: str = _PARSER.render(markdown_message(text))
    return html


def markdown_code(text: str, width: int | None = None, *, in_table: bool = False) -> str:
    """One line as code, or as plain text if renderers would not agree on where the code ends."""
    line = one_line(text, width)
    if not line or "`" in line or (in_table and "\\" in line):
        return markdown_text(line)
    return "`" + _inert(line.replace("|", "\\|") if in_table else line) + "`"


def _inert(code: str) -> str:
    """Obsidian's Dataview plugin runs code that begins like a formula."""
    return WORD_JOINER * code.lstrip().startswith(("=", "$=")) + code


def _blocks(parent: SyntaxTreeNode) -> str:
    return "\n\n".join(filter(None, map(_block, parent.children)))


def _block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "paragraph":
            lines = (line.strip() for line in _inline(node).split("\n"))
            # A line such as `:--` would make a table of those around it.
            return "  \n".join("\\" * line.startswith(":") + line for line in lines if line)
        case "heading":
            title = _inline(node, plain=True).strip()
            return title and f"**{title}**"
        case "fence" | "code_block":
            language = node.info.strip().lower()
            return markdown_block(
                _inert(node.content), language if language in LANGUAGES else "text"
            )
        case "blockquote":
            return block_quote(_blocks(node))
        case "bullet_list" | "ordered_list":
            return "\n".join(filter(None, map(_list_item, node.children)))
        case "table":
            header, *rows = (
                [_inline(cell, in_table=True) for cell in row.children]
                for part in node.children
                for row in part.children
            )
            return markdown_table(header, rows or [[""] * len(header)])
    return ""  # A rule.


def block_quote(markdown: str) -> str:
    return markdown and "\n".join(f"> {line}" if line else ">" for line in markdown.split("\n"))


def _list_item(item: SyntaxTreeNode) -> str:
    marker = f"{item.info}. " if item.info else "- "
    content = _blocks(item)
    return content and marker + re.sub(r"\n(?=.)", "\n" + " " * len(marker), content)


def _inline(node: SyntaxTreeNode, *, plain: bool = False, in_table: bool = False) -> str:
    if node.type == "text":
        before, after = (" " * edge.isspace() for edge in (node.content[:1], node.content[-1:]))
        words = markdown_text(node.content)
        return before + words + after if words else before
    if node.type == "code_inline":
        code = markdown_code(node.content, in_table=in_table)
        # As text, it must not join its neighbours into an address.
        return code if code.startswith("`") else f" {code} "
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    inside = "".join(_inline(child, plain=plain, in_table=in_table) for child in node.children)
    if node.type not in _EMPHASIS:
        return inside
    # Too many marks in a row could begin a rule or a fence.
    inside = inside.strip()
    is_marked = inside and not (plain or (node.type == "s" and inside.startswith("~")))
    mark = _EMPHASIS[node.type] if is_marked else WORD_JOINER
    return mark + inside + mark


def _keep_dunder(state: StateInline, silent: bool) -> bool:
    """In a talk about code, `__init__` is a name and no emphasis."""
    if match := _DUNDER.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


_PARSER = MarkdownIt("commonmark", {"html": False})
_PARSER.enable(["table", "strikethrough"]).disable(["link", "image", "autolink", "reference"])
_PARSER.disable("lheading")  # A line of dashes in pasted output makes no heading.
_PARSER.inline.ruler.before("emphasis", "dunder", _keep_dunder)
