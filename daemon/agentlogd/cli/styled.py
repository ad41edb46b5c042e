"""Colour, wrapping and paging on a terminal; plain text anywhere else.

Text is never parsed for markup, and is made printable here, so it cannot steer the terminal.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import click

from agentlogd.cli.output import format_table, print_text
from agentlogd.core import paths
from agentlogd.core.tables import terminal_cells
from agentlogd.core.text import one_line, printable

if TYPE_CHECKING:
    from rich.console import Console

WIDEST_PROSE = 120
# Below this many columns, a title or command needs all the room that the rest can spare.
ROOMY_WIDTH = 110
# Show colours, and leave the text on the screen afterwards.
LESS_OPTIONS = "-RX"

Span = tuple[str, str]  # Text, and the name of its style in rich.


@dataclass
class Paragraph:
    spans: Sequence[Span] = ()
    indent: int = 0
    wrap: bool = True  # A command that is to be copied must stay on one line.


def on_terminal() -> bool:
    return sys.stdout.isatty()


def is_narrow() -> bool:
    return on_terminal() and shutil.get_terminal_size().columns < ROOMY_WIDTH


def _console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def render(paragraphs: Iterable[Paragraph]) -> list[str]:
    """Each paragraph as it is to be written, without a final newline."""
    if not on_terminal():
        return [
            printable(" " * paragraph.indent + "".join(text for text, _ in paragraph.spans))
            for paragraph in paragraphs
        ]
    from rich.text import Text

    console = _console()
    width = min(console.width, WIDEST_PROSE)
    rendered = []
    for paragraph in paragraphs:
        whole = Text.assemble(*((printable(text), style) for text, style in paragraph.spans))
        room = max(width - paragraph.indent, 10)
        lines = whole.wrap(console, room, tab_size=4) if paragraph.wrap else [whole]
        with console.capture() as capture:
            margin = Text(" " * paragraph.indent)
            console.print(Text("\n").join(margin + line for line in lines), end="", soft_wrap=True)
        rendered.append(capture.get())
    return rendered


def print_paragraphs(paragraphs: Iterable[Paragraph]) -> None:
    print("\n".join(render(paragraphs)))


def pager_can_jump() -> bool:
    pager = (os.environ.get("PAGER", "").split() or ["less"])[0]
    return on_terminal() and os.path.basename(pager) == "less" and bool(shutil.which(pager))


def page(paragraphs: Iterable[Paragraph], open_at: int = 0) -> None:
    """Print, through the pager if it is more than a screen. `open_at` counts paragraphs."""
    rendered = render(paragraphs)
    text = "\n".join(rendered)
    if text.count("\n") + 2 < shutil.get_terminal_size().lines:
        print(text)
        return
    line = sum(paragraph.count("\n") + 1 for paragraph in rendered[:open_at])
    jump = f" +{line}g" if open_at else ""
    os.environ["LESS"] = f"{os.environ.get('LESS', '')} {LESS_OPTIONS}{jump}"
    click.echo_via_pager(text, color=True)


def print_table(
    columns: dict[str, str],
    rows: Sequence[Sequence[str | int]],
    *,
    cut_last: bool = False,
    ends_in_total: bool = False,
) -> None:
    """`columns` has each heading's style. Only the last column is ever cut to fit."""
    if not on_terminal():
        print_text(format_table(list(columns), rows))
        return
    from rich.cells import cell_len
    from rich.text import Text

    header, *body = terminal_cells(list(columns), rows, cell_len)
    widths = [*map(cell_len, header)]
    grid = [[Text(heading, "bold") for heading in header]]
    grid += [[*map(Text, row, columns.values())] for row in body]
    console = _console()
    for row in grid:
        line = Text("  ").join(row)
        line.rstrip()
        if cut_last:
            line.truncate(max(console.width, sum(widths[:-1]) + 3 * len(row)), overflow="ellipsis")
        if ends_in_total and row is grid[-1]:
            line.stylize("bold")
        console.print(line, soft_wrap=True)


def local_time(ts: str, pattern: str = "%Y-%m-%d %H:%M") -> str:
    try:
        return datetime.fromisoformat(ts).astimezone().strftime(pattern)
    except (ValueError, OverflowError, OSError):
        return one_line(ts)


def brief_time(ts: str) -> str:
    """The time if it is today, the day if it is this year, and else the month."""
    day, today = local_time(ts), time.strftime("%Y-%m-%d")
    pattern = "%H:%M" if day.startswith(today) else "%b %d" if day[:4] == today[:4] else "%Y-%m"
    return local_time(ts, pattern)


def brief_path(path: str) -> str:
    """On a terminal, with `~` for the home."""
    return paths.abbreviated(path) if on_terminal() else path


def shortened(text: str, cells: int, *, keep_end: bool = False) -> str:
    """One printable line that takes no more than this many cells of a terminal."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(line := one_line(text)) <= cells:
        return line
    step = -1 if keep_end else 1
    return (set_cell_size(line[::step], max(cells - 1, 0)).rstrip() + "…")[::step]
